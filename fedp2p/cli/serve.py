"""`fedp2p serve`: answer over HTTP with a version or an export, and join nothing."""

import asyncio
import logging
import signal
import ssl
from argparse import ArgumentParser, Namespace
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path

from fedp2p.cli.flags.parser import add_options
from fedp2p.cli.flags.saved_model import add_model_flags, source_from
from fedp2p.cli.logs import log_to_stderr
from fedp2p.errors import BadInput
from fedp2p.network.endpoints import EVERY_INTERFACE, Endpoint, bind, parse_endpoint
from fedp2p.options.machine import ACCESS, read_token
from fedp2p.serving.server import serving

log = logging.getLogger(__name__)

HOST, PORT = "127.0.0.1", 8480


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="DIR", help="a state folder or an export, as for --state-dir")
    add("--listen", default=HOST, metavar="HOST:PORT", help=f"default: {HOST}:{PORT}")
    add("--tls-cert", type=Path, metavar="FILE", help="a certificate chain in PEM, to serve HTTPS")
    add("--tls-key", type=Path, metavar="FILE", help="its private key, if that file lacks it")
    add_options(parser, ACCESS, "who may ask the model")
    add_model_flags(parser, from_url=False)


def run(arguments: Namespace) -> None:
    if arguments.folder and arguments.state_dir:
        raise BadInput("give DIR or --state-dir, and not both")
    arguments.state_dir = arguments.folder or arguments.state_dir
    token, tls = read_token(arguments.token_file), _tls(arguments.tls_cert, arguments.tls_key)
    # Callers know a service by its port, so that never moves.
    wanted = replace(parse_endpoint(arguments.listen, "--listen", PORT, HOST), named=True)
    names = [wanted.host, *(arguments.allow_host or ())]
    log_to_stderr()
    source = source_from(arguments)
    source.predictor().scores(["A first text, so that no caller waits for the model to load."])
    with bind(wanted, "--listen") as sock:
        if not wanted.is_loopback and token is None:
            log.warning("whoever reaches this port can use the model: to prevent that, give --token-file")
        elif not wanted.is_loopback and tls is None:
            log.warning("the token and the texts cross the network in the clear: give --tls-cert")
        shown = Endpoint(HOST if wanted.host in EVERY_INTERFACE else wanted.host, sock.getsockname()[1])
        server = serving(sock, source.served, token=token, host_names=names, tls=tls)
        asyncio.run(_until_stopped(server, f"{'https' if tls else 'http'}://{shown}"))


async def _until_stopped(server: AbstractAsyncContextManager[None], url: str) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with server:
        log.info("serving at %s; POST texts to /predict, and see /openapi.json", url)
        await stopped.wait()


def _tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    def no_password() -> str:
        raise BadInput(f"the key in {key or certificate} has a passphrase: remove it with `openssl pkey`")

    if certificate is None:
        if key is not None:
            raise BadInput("--tls-key needs --tls-cert: give both")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, no_password)
    except OSError as error:
        cause = "they are no matching pair in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadInput(
            f"can't use the certificate in {certificate} with the key in {key or 'that file'} ({cause}): "
            "check --tls-cert and --tls-key"
        ) from None
    return context
