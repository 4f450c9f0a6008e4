"""Who is calling: pure checks on addresses and headers.

Any page that the user has open can make the browser call a port on this machine. The page may post
straight to it (cross-site), or point its own name at this machine and read the answers (DNS rebinding).
"""

import hmac
from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit


def names_this_peer(host_header: str | None, host_names: Collection[str]) -> bool:
    """Rebinding needs a name that a stranger controls, so any IP address is safe."""
    if host_header is None:  # HTTP/1.0, which no browser speaks
        return True
    try:
        host = urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return False
    known = {name.lower().rstrip(".") for name in ("localhost", *host_names)}
    return host.rstrip(".") in known or _address(host) is not None


def is_cross_site(host_header: str | None, origin: str | None, fetch_site: str | None) -> bool:
    """Scripts send neither header. Over plain HTTP to another machine, browsers send Origin alone."""
    if fetch_site is not None:
        return fetch_site not in ("same-origin", "none")
    return origin is not None and origin.partition("://")[2].lower() != (host_header or "?").lower()


def is_this_machine(caller: str, called: str) -> bool:
    """A local program that calls one of this machine's network addresses comes from that address."""
    address = _address(caller)
    return address is not None and (address.is_loopback or address == _address(called))


def has_token(authorization: str | None, token: str) -> bool:
    scheme, _, given = (authorization or "").partition(" ")
    same = hmac.compare_digest(given.strip().encode(errors="surrogateescape"), token.encode())
    return same and scheme.lower() == "bearer"


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
