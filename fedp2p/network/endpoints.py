"""Hosts, ports and this machine's own addresses."""

import errno
import ipaddress
import re
import socket
from dataclasses import dataclass
from typing import Annotated

import ifaddr
from msgspec import Meta

from fedp2p.config.limits import MAX_ADDRESSES
from fedp2p.errors import BadInput

PEER_PORT = 7470
STATUS_PORT = 8470
EVERY_INTERFACE = ("0.0.0.0", "::")
Address = Annotated[str, Meta(pattern=r"(?a)\A([\w.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\]):[0-9]{1,5}\Z")]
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
    bare = re.sub(r"(?i)^https?://", "", text.strip()).removesuffix("/")
    match = _FORM.fullmatch(f":{bare}" if bare.isdecimal() else f"[{bare}]" if _ipv6(bare) else bare)
    host = match and (_ipv6(match["v6"]) if match["v6"] else match["host"] or default_host)
    if not bare or not match or not host or _is_mistyped(host) or int(match["port"] or 0) > 65535:
        raise BadInput(
            f"{flag} {text!r} is not an address: write HOST:PORT, such as 192.0.2.7:{default_port}"
        )
    return Endpoint(host, int(match["port"] or default_port), named=match["port"] is not None)


def parse_destination(text: str, flag: str) -> Endpoint:
    """An address that a peer will dial. A URL means what it does in a browser."""
    url = re.fullmatch(r"(?i)https://([^:/]+|\[[^/]+\])/?", text.strip())
    endpoint = parse_endpoint(f"{url[1]}:443" if url else text, flag, PEER_PORT)
    if endpoint.host in EVERY_INTERFACE or not endpoint.port:
        raise BadInput(f"{flag} {text!r} can't be dialled: name one machine's address and port")
    return endpoint


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def is_local(host: str) -> bool:
    return Endpoint(host, 0).is_loopback or any(host in hosts for hosts in _outward_hosts())


def is_public(host: str) -> bool:
    """A name is taken to be, since it was given to --advertise."""
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return True


def bind(endpoint: Endpoint, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    both = endpoint.host == "::" and socket.has_dualstack_ipv6()  # `own_hosts` gives both kinds
    try:
        return socket.create_server(
            (endpoint.host, endpoint.port), family=family, backlog=512, dualstack_ipv6=both
        )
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
    ipv4, ipv6 = _outward_hosts()
    return (ipv4 + ipv6 if listening.host == "::" else ipv4)[:MAX_ADDRESSES] or ["127.0.0.1"]


def every_interface() -> str:
    """The default host. IPv6 only where there is no IPv4, since it can bypass the NAT that shields a LAN."""
    ipv4, ipv6 = _outward_hosts()
    return "::" if ipv6 and all(ipaddress.ip_address(host).is_link_local for host in ipv4) else "0.0.0.0"


def can_be_dialled(host: str) -> bool:
    """From another machine. A link-local IPv6 address would need the caller's name for its interface."""
    address = ipaddress.ip_address(host)
    scoped = address.version == 6 and address.is_link_local
    return not (scoped or address.is_loopback or address.is_unspecified or address.is_multicast)


def _outward_hosts() -> tuple[list[str], list[str]]:
    ips = [ip.ip for adapter in ifaddr.get_adapters() for ip in adapter.ips]
    hosts = list(filter(can_be_dialled, dict.fromkeys(ip if isinstance(ip, str) else ip[0] for ip in ips)))
    return [host for host in hosts if ":" not in host], [host for host in hosts if ":" in host]


def _ipv6(text: str) -> str | None:
    try:
        return str(ipaddress.IPv6Address(text))
    except ValueError:
        return None


def _is_mistyped(host: str) -> bool:
    """Such as 192.168.1 or 192.168.1.300, which a resolver would misread or look up as a name."""
    if re.fullmatch(r"[0-9.]+", host):
        try:
            ipaddress.IPv4Address(host)
        except ValueError:
            return True
    return host.startswith(".") or ".." in host
