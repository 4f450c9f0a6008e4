"""The wire format, HTTP, TLS and mDNS."""
