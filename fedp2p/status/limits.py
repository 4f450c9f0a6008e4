"""What `POST /predict` accepts. The server enforces these, and the client stays under them."""

from fedp2p.config.limits import MAX_MESSAGE_BYTES

MAX_BODY_BYTES = MAX_MESSAGE_BYTES
MAX_BODY_SECONDS = 20.0
MAX_HELD_BYTES = 256 * 2**20  # of the large bodies of a port's open requests
SMALL_BODY_BYTES = 2**15  # never refused for lack of room, so they pass a flood of large ones
MAX_TEXTS = 1024
MAX_CANDIDATES = 2**17  # texts times top_k
MAX_QUEUED_REQUESTS = 512  # or half of the port's connections, so that other callers still get in
