"""The connection check, and so the dialling that peers do too, against servers on loopback."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest
from msgspec import structs

from fedp2p.errors import Failure
from fedp2p.network.admission.invitation import Invitation
from fedp2p.network.mesh.pipes import wrapper_context
from tests.harness.federation import TINY_MODEL

NAME = "federation.invalid"


@contextmanager
def serving(handle):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def pass_on(caller, address, first=b""):
    host, port = address.split(":")
    with socket.create_connection((host, int(port))) as target:
        target.sendall(first)
        while data := (source := select.select([caller, target], [], [])[0][0]).recv(2**16):
            (target if source is caller else caller).sendall(data)


def answering(head, tls=True):
    context = wrapper_context()

    def handle(caller):
        caller = context.wrap_socket(caller, server_side=True) if tls else caller
        caller.recv(2**16)
        caller.sendall(f"HTTP/1.1 {head}\r\nContent-Length: 0\r\n\r\n".encode())

    return serving(handle)


@pytest.fixture
def check(founder, fedp2p, monkeypatch):
    """The founder's invitation, as if it named another address."""
    invitation = Invitation.parse(fedp2p(founder, "invite", "b"))
    for name in ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
    lookup = socket.getaddrinfo

    def local_lookup(host, *rest, **named):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return lookup(host, *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", local_lookup)

    def run(address, **changes):
        return fedp2p(
            None, "check", f"--invitation={structs.replace(invitation, addresses=(address,), **changes).code}"
        )

    return run


def fails(step, words=""):
    return pytest.raises(Failure, match=rf"failed step: {step}\).*{words}")


def test_the_check_names_the_step_that_fails(founder, check):
    with fails("name"):
        check(f"{NAME}:443")
    with socket.socket() as closed, fails("port", "refused"):
        closed.bind(("127.0.0.1", 0))
        check(f"127.0.0.1:{closed.getsockname()[1]}")
    with answering("400 Bad", tls=False) as address, fails("TLS"):
        check(address)
    with answering("502 Bad Gateway") as address, fails("port", "502"):
        check(address)
    with (
        answering(f"302 Found\r\nLocation: https://{founder.address}/fedp2p") as address,
        fails("port", "redirects"),
    ):
        check(address)
    with fails("invitation", "not one that its issuer knows"):
        check(founder.address, secret=bytes(16))
    assert "--epochs 7" in check(founder.address) and "FAILED" not in check(founder.address)


def test_a_proxy_carries_the_connection_and_its_password_is_never_shown(founder, check, monkeypatch):
    asked = []

    def tunnel(caller):
        asked.append(caller.recv(2**16).decode())
        caller.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        pass_on(caller, founder.address)

    with serving(tunnel) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"user:hidden@{proxy}")
        assert "proxy      ok" in check(f"{NAME}:443")
        assert asked[0].startswith(f"CONNECT {NAME}:443 ") and "Proxy-Authorization" in asked[0]
        monkeypatch.setenv("NO_PROXY", ".invalid")
        with fails("name"):
            check(f"{NAME}:443")
        monkeypatch.delenv("NO_PROXY")
    with fails("proxy", "can't be reached") as caught:
        check(f"{NAME}:443")
    assert "hidden" not in str(caught.value)
    with answering("403 Forbidden", tls=False) as proxy, fails("proxy", "403"):
        monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy}")
        check(f"{NAME}:443")


def test_a_reverse_proxy_may_end_the_outer_tls(founder, check):
    context = wrapper_context()

    def reverse_proxy(caller, change=lambda head: head):
        caller = context.wrap_socket(caller, server_side=True)
        pass_on(caller, founder.address, change(caller.recv(2**16)))

    with serving(reverse_proxy) as address:
        assert "FAILED" not in check(address)
    no_upgrade = serving(lambda caller: reverse_proxy(caller, lambda head: head.replace(b"Upgrade:", b"X:")))
    with no_upgrade as address, fails("proxy", "Upgrade"):
        check(address)


def test_the_secret_goes_only_to_the_key_that_the_invitation_names(founder, check, join, monkeypatch):
    other, join_requests = join(founder, "other"), []
    mesh = other.network.member.mesh
    monkeypatch.setattr(mesh, "host_of_visit", lambda *_: mesh.own_id)
    monkeypatch.setattr(
        other.network._admission, "answer", lambda *join_request: join_requests.append(join_request)
    )
    with fails("TLS", "does not hold the key"):
        check(other.address)
    assert not join_requests


def test_a_member_checks_its_way_to_each_other_and_their_plans(founder, start, join, fedp2p):
    member = join(founder, "b")
    assert fedp2p(member, "check").count(" ok") == 5
    member.stop()
    with fails("plan", "--epochs is 9 here and 7"):
        fedp2p(start("b", "--epochs=9"), "check")


def test_a_peer_with_no_invitation_is_told_that_the_federation_is_invite_only(founder, start, until):
    stranger = start("stranger", f"--model={TINY_MODEL}", f"--join={founder.address}", "--open")
    until(lambda: "invite-only" in str(stranger.seen.refused))
    assert founder.members == ["founder"] and not founder.waiting
