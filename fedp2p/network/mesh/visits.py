"""A visit to a member, by someone with an invitation or by a connection check. It is no link."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from ssl import SSLContext

from fedp2p.network.admission.certificates import Certificate
from fedp2p.network.mesh.dialling import DialFailed, dial
from fedp2p.network.mesh.frames import MAX_FRAME_BYTES, Frame, FrameStream, JoinRequest
from fedp2p.network.mesh.mesh import VISIT_S
from fedp2p.network.mesh.pipes import Closed, Pipe, TlsPipe

MAX_JOIN_REQUEST_BYTES = 1024
Ask = Callable[[JoinRequest], Awaitable[Frame]]


@asynccontextmanager
async def visit(address: str, federation: str, fingerprint: str, context: SSLContext) -> AsyncIterator[Ask]:
    """Nothing is sent before the member has proved that it holds that key. Raises `DialFailed`."""
    async with dial(address, federation, visiting=fingerprint) as pipe:
        tls = TlsPipe(pipe, context)
        stream = FrameStream(tls, MAX_FRAME_BYTES)

        async def ask(join_request: JoinRequest) -> Frame:
            await stream.send(join_request)
            return await stream.receive()

        try:
            async with asyncio.timeout(VISIT_S):
                host = await tls.handshake()
                if host is None or host.fingerprint != fingerprint:
                    raise Closed("it does not hold the key that was expected there")
                yield ask
        except (Closed, TimeoutError) as error:
            raise DialFailed("TLS", str(error) or "it did not answer in time") from error


async def receive(
    pipe: Pipe, context: SSLContext, answer: Callable[[Certificate | None, JoinRequest], Awaitable[Frame]]
) -> None:
    """One question to a visit. It ends when the visitor hangs up. Raises `Closed`."""
    tls = TlsPipe(pipe, context)
    visitor, stream = await tls.handshake(), FrameStream(tls, MAX_JOIN_REQUEST_BYTES)
    if isinstance(join_request := await stream.receive(), JoinRequest):
        await stream.send(await answer(visitor, join_request))
        await stream.receive()
