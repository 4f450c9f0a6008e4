"""What `POST /predict` accepts. The server enforces these, and the client stays under them."""

MAX_BODY_BYTES = 4 * 2**20
MAX_BODY_SECONDS = 20.0
MAX_TEXTS = 1024
MAX_QUEUED_REQUESTS = 64
