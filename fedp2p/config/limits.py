"""What one peer accepts from another. Each limit is well above real use."""

MAX_MEMBERS = 1024
MAX_ADDRESSES = 16  # of one member
MAX_MESSAGE_BYTES = 4 * 2**20
CHUNK_BYTES = 2**20  # anything larger travels in pieces
MAX_ROWS = 10**9  # of one member
