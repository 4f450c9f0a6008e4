"""What `POST /predict` accepts. The server enforces these, and the client stays under them."""

from fedp2p.config.limits import MAX_MESSAGE_BYTES

MAX_BODY_BYTES = MAX_MESSAGE_BYTES
MAX_BODY_SECONDS = 20.0
MAX_TEXTS = 1024
MAX_CANDIDATES = 2**17  # texts times top_k
MAX_QUEUED_REQUESTS = 512  # or half of the port's connections, so that other callers still get in
