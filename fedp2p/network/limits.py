"""What a port grants its callers. Each limit is well above real use."""

MAX_CONNECTIONS = 4096  # or half of the files that the process may open, if that is fewer
MAX_CONNECTIONS_PER_HOST = 512
MAX_SITE_CONNECTIONS = 1024  # of a status port or `fedp2p serve`, or a quarter of those files
MAX_OPENINGS_PER_S = 50  # of links, from one host
FIRST_REQUEST_TIMEOUT_S = 10.0  # from connecting to the end of the headers, with the TLS handshake
IDLE_TIMEOUT_S = 40.0
KEEPALIVE_S = 15
