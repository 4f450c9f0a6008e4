import errno
import socket
from types import SimpleNamespace

import ifaddr
import msgspec
import pytest

from fedp2p.errors import BadInput
from fedp2p.network.endpoints import Address, Endpoint, bind, own_hosts, parse_destination, parse_endpoint


@pytest.mark.parametrize(
    ("typed", "meant", "named"),
    [
        ("192.0.2.7:9000", "192.0.2.7:9000", True),
        ("192.0.2.7", "192.0.2.7:7470", False),
        ("9000", "127.0.0.1:9000", True),
        (":9000", "127.0.0.1:9000", True),
        (" ward-3.local:9000 ", "ward-3.local:9000", True),
        ("http://ward_3:9000/", "ward_3:9000", True),
        ("HTTPS://ward3", "ward3:7470", False),
        ("[2001:DB8::0:7]:9000", "[2001:db8::7]:9000", True),
        ("[::1]", "[::1]:7470", False),
        ("2001:db8::7", "[2001:db8::7]:7470", False),
        ("::", "[::]:7470", False),
    ],
)
def test_an_address_is_read_as_typed_and_can_travel(typed, meant, named):
    endpoint = parse_endpoint(typed, "--listen", 7470, "127.0.0.1")
    assert (msgspec.convert(str(endpoint), Address), endpoint.named) == (meant, named)


@pytest.mark.parametrize(
    "typed",
    [
        *["", ":", "host:", "host:65536", "host:-1", "host:port", "a b", "host:1/path", "me@host", "a..b"],
        *["192.0.2", "192.0.2.300", "192.0.2.7.7470", "[::1", "[1.2]:1", "[fe80::1%eth0]:1", "wärd:1", "٩"],
    ],
)
def test_a_mistyped_address_is_refused_with_an_example(typed):
    with pytest.raises(BadInput, match=r"--listen .* is not an address: write HOST:PORT"):
        parse_endpoint(typed, "--listen", 7470, "127.0.0.1")


@pytest.mark.parametrize("typed", ["0.0.0.0:7470", "[::]:7470", "ward:0", "7470"])
def test_a_destination_names_one_machine_and_port(typed):
    with pytest.raises(BadInput, match="--join"):
        parse_destination(typed, "--join")


def test_loopback_is_recognised_in_every_form():
    hosts = ["127.0.0.1", "127.1.2.3", "::1", "LocalHost", "0.0.0.0", "::", "192.0.2.7", "ward"]
    assert [Endpoint(host, 1).is_loopback for host in hosts] == [True] * 4 + [False] * 4


def test_a_taken_port_moves_only_if_the_user_did_not_name_it():
    with bind(Endpoint("127.0.0.1", 0), "--listen") as first:
        port = first.getsockname()[1]
        with bind(Endpoint("127.0.0.1", port, named=False), "--listen") as second:
            assert second.getsockname()[1] != port
        with pytest.raises(BadInput, match=f"port {port} is taken.*--listen"):
            bind(Endpoint("127.0.0.1", port), "--listen")


@pytest.mark.parametrize("code", [errno.EADDRNOTAVAIL, errno.EACCES])
def test_an_address_that_cannot_be_bound_is_explained(monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, "refused")

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(BadInput, match=r"can't listen on 192\.0\.2\.7:80: give --status"):
        bind(Endpoint("192.0.2.7", 80), "--status")


def test_every_ipv6_interface_takes_the_ipv4_callers_that_it_announces_to(monkeypatch):
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: True)
    monkeypatch.setattr(socket, "create_server", lambda _, **options: options)
    assert bind(Endpoint("::", 1), "--listen")["dualstack_ipv6"]
    one = bind(Endpoint("::1", 1), "--listen")
    assert (one["family"], one["dualstack_ipv6"]) == (socket.AF_INET6, False)


def test_own_hosts_are_the_outward_ones_or_else_loopback(monkeypatch):
    ips = ["127.0.0.1", "192.0.2.7", ("fe80::1", 0, 2), "198.51.100.7", "192.0.2.7"]
    adapters = [SimpleNamespace(ips=[SimpleNamespace(ip=ip)]) for ip in ips]
    monkeypatch.setattr(ifaddr, "get_adapters", lambda: adapters)
    assert own_hosts(Endpoint("0.0.0.0", 1)) == ["192.0.2.7", "198.51.100.7"]
    assert own_hosts(Endpoint("192.0.2.7", 1)) == ["192.0.2.7"]
    del adapters[1:]
    assert own_hosts(Endpoint("0.0.0.0", 1)) == ["127.0.0.1"]
