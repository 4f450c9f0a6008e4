"""What the peer port grants its callers. Each limit is well above real use."""

MAX_CONNECTIONS = 4096  # or half of the files that the process may open, if that is fewer
MAX_CONNECTIONS_PER_HOST = 512
MAX_REQUESTS_PER_HOST = 128  # being read or answered at once
MAX_REQUESTS_PER_S = 2000  # from one host
MAX_HELD_BYTES = 256 * 2**20  # of the large bodies of all open requests
SMALL_BODY_BYTES = 2**15  # never refused for lack of room, so heartbeats pass a flood of large ones
FIRST_REQUEST_TIMEOUT_S = 10.0  # from connecting to the end of the headers, with the TLS handshake
BODY_TIMEOUT_S = 30.0
IDLE_TIMEOUT_S = 40.0
