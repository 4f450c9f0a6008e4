"""What `POST /predict` accepts. The server enforces these, and the client stays under them."""

MAX_BODY_BYTES = 4 * 2**20
MAX_BODY_SECONDS = 20.0
MAX_TEXTS = 1024
MAX_CANDIDATES = 2**17  # texts times top_k
MAX_QUEUED_REQUESTS = 512
MAX_QUEUED_BYTES = 64 * MAX_BODY_BYTES
