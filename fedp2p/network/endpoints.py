"""Hosts, ports and this machine's own addresses."""

import errno
import ipaddress
import re
import socket
from dataclasses import dataclass

import ifaddr

from fedp2p.errors import BadInput
from fedp2p.protocol.limits import MAX_ADDRESSES

PEER_PORT = 7470
STATUS_PORT = 8470
EVERY_INTERFACE = ("0.0.0.0", "::")
_FORM = re.compile(
    r"(?:\[(?P<v6>[0-9a-fA-F:.]{2,45})\]|(?P<host>[\w.-]{0,253}))(?::(?P<port>[0-9]{1,5}))?", re.ASCII
)


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    named: bool = True  # the user chose the port, so it must not move

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"


def parse_endpoint(text: str, flag: str, default_port: int, default_host: str | None = None) -> Endpoint:
    """`HOST:PORT`, or either alone."""
    text = text.strip().removeprefix("http://").removesuffix("/")
    match = _FORM.fullmatch(f":{text}" if text.isdecimal() else text)
    host = match and (match["v6"] or match["host"] or default_host)
    if not match or not host or int(match["port"] or 0) > 65535:
        raise BadInput(
            f"{flag} {text!r} is not an address: write HOST:PORT, such as 192.0.2.7:{default_port}"
        )
    return Endpoint(host, int(match["port"] or default_port), named=match["port"] is not None)


def bind(endpoint: Endpoint, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        return socket.create_server((endpoint.host, endpoint.port), family=family, backlog=512)
    except (OSError, TypeError) as error:
        taken = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        if taken and not endpoint.named:
            return bind(Endpoint(endpoint.host, 0), flag)
        if taken:
            raise BadInput(
                f"port {endpoint.port} is taken: stop what uses it, or give {flag} another"
            ) from error
        raise BadInput(
            f"can't listen on {endpoint}: give {flag} an address of this machine and a port from 1024"
        ) from error


def own_hosts(listening: Endpoint) -> list[str]:
    """Where others may reach a socket. It can change while a peer runs."""
    if listening.host not in EVERY_INTERFACE:
        return [listening.host]
    found = [ip.ip for adapter in ifaddr.get_adapters() for ip in adapter.ips if isinstance(ip.ip, str)]
    outward = [host for host in dict.fromkeys(found) if not Endpoint(host, 0).is_loopback]
    return outward[:MAX_ADDRESSES] or ["127.0.0.1"]
