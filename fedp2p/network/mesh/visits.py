"""A visit asks a peer one question, and makes no link: to use an invitation, or to learn its terms."""

import asyncio
from collections.abc import Callable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedp2p.network.admission.certificates import fingerprint_of
from fedp2p.network.mesh.channels import MAX_UNREAD_BYTES, secured
from fedp2p.network.mesh.dialling import DialFailed, Dialler
from fedp2p.network.mesh.frames import Frame, JoinRequest
from fedp2p.network.mesh.opening import STRANGER_S
from fedp2p.network.mesh.pipes import Closed, Contexts


async def visit(
    dialler: Dialler,
    address: str,
    fingerprint: str,
    key: Ed25519PrivateKey,
    request: Callable[[bytes], JoinRequest],
) -> tuple[bytes, Frame]:
    """The host's public key, which `request` is given too, and its answer. Raises `DialFailed`.

    With a fingerprint, nothing is sent before the host has proved that it holds that key.
    """
    async with dialler.dial(address, visiting=fingerprint) as pipe:
        try:
            async with asyncio.timeout(STRANGER_S), secured(pipe, Contexts.of(key).client, True) as channels:
                if fingerprint not in ("", fingerprint_of(channels.their_key)):
                    raise Closed("it does not hold the key that was expected there")
                channels.limit = MAX_UNREAD_BYTES
                channels.urgent.post(request(channels.their_key))
                return channels.their_key, await channels.urgent.receive()
        except (Closed, TimeoutError) as error:
            raise DialFailed("TLS", str(error) or "it did not answer in time") from error
