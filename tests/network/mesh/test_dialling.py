import asyncio
import socket
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from fedp2p.network import wire
from fedp2p.network.admission.certificates import certificate_builder
from fedp2p.network.mesh import pipes
from fedp2p.network.mesh.dialling import DialFailed, Dialler, PortClosed, proxy_for

FAR = "192.0.2.7:7470"  # only ever named to a proxy of the test's own


@pytest.fixture(autouse=True)
def _no_proxy_of_the_users(monkeypatch):
    for name in ("https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


async def failure(address, **options):
    with pytest.raises(DialFailed) as caught:
        async with Dialler(**options).dial(address):
            pass
    return caught.value


def answering(data, heard=None):
    async def attend(reader, writer):
        ([] if heard is None else heard).append(await reader.read(2**16))
        writer.write(data)
        writer.close()

    return attend


def reply(line, *headers):
    return "\r\n".join([f"HTTP/1.1 {line}", "Content-Length: 0", *headers, "", ""]).encode()


@pytest.mark.parametrize(
    ("data", "has_tls", "reason"),
    [
        (reply("200 OK"), True, "no peer runs behind it"),
        (reply("302 Found", "Location: https://127.0.0.1:1/"), True, "redirects"),
        (reply("404 Not Found", "Fedp2p-Version: 4"), True, f"{wire.PROTOCOL_VERSION} here, 4 there"),
        (reply("400 Bad Request"), False, "protocol differs"),
        (b"SSH-2.0-OpenSSH_9.6\r\n", False, "no peer port"),
        (b"", True, "hung up"),
    ],
)
async def test_a_bad_answer_is_named_and_never_taken_for_a_death(server, data, has_tls, reason):
    failed = await failure(await server(answering(data), ssl=pipes.wrapper_context() if has_tls else None))
    assert reason in str(failed) and type(failed) is DialFailed


async def test_a_port_where_nothing_listens_means_gone():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        assert type(await failure(f"127.0.0.1:{held.getsockname()[1]}")) is PortClosed


@pytest.mark.parametrize(
    ("exempt", "address", "is_proxied"),
    [
        ("10.0.0.0/8", "10.1.2.3:7470", False),
        ("localhost, 10.0.0.0/8", "10.1.2.3:7470", False),
        ("10.0.0.0/8", "11.1.2.3:7470", True),
        ("10.0.0.0/8", "peer.example:7470", True),
        ("fd00::/8", "[fd00::7]:7470", False),
        ("fd00::7", "[fd00::7]:7470", False),
        (".example", "peer.example:7470", False),
        ("", "127.0.0.1:7470", False),
    ],
)
def test_no_proxy_takes_names_addresses_and_ranges(monkeypatch, exempt, address, is_proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert (proxy_for(address) is not None) == is_proxied


@pytest.mark.parametrize("is_trusted", [False, True])
async def test_only_a_proxy_with_a_trusted_certificate_gets_its_password(
    server, monkeypatch, tmp_path, is_trusted
):
    key, context = ec.generate_private_key(ec.SECP256R1()), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    names = x509.SubjectAlternativeName([x509.DNSName("localhost")])
    builder = certificate_builder(pipes.SUBJECT, pipes.SUBJECT, key.public_key())
    pipes._load(context, key, certificate := builder.add_extension(names, critical=False).sign(key, SHA256()))
    if is_trusted:
        (trusted := tmp_path / "ca.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
        monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
    heard = []
    address = await server(answering(reply("403 Forbidden"), heard), ssl=context)
    monkeypatch.setenv("HTTPS_PROXY", f"https://user:secret@localhost:{address.partition(':')[2]}")
    failed = await failure(FAR)
    assert failed.step == "proxy" and "secret" not in str(failed)
    assert ("403" if is_trusted else "not trusted") in str(failed)
    assert (b"Proxy-Authorization" in b"".join(heard)) == is_trusted


async def test_a_link_runs_through_a_proxy(server, peer, monkeypatch):
    one, other, asked = peer(), peer(), []

    async def copy(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far = await other.connect()
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far.writer), copy(far.reader, writer), return_exceptions=True)

    monkeypatch.setenv("HTTPS_PROXY", f"http://{await server(tunnel)}")
    await one.meet(other, FAR)
    assert await other.ask(one) and asked[0].startswith(f"CONNECT {FAR}".encode())
