"""Reads an HTTP body without trusting its length."""

from aiohttp import StreamReader

from fedp2p.protocol.limits import MAX_MESSAGE_BYTES
from fedp2p.protocol.surroundings import Invalid


class TooLarge(Invalid):
    def __init__(self) -> None:
        super().__init__(f"a message is limited to {MAX_MESSAGE_BYTES} bytes")


async def read_body(stream: StreamReader, declared: int | None) -> bytearray:
    if (declared or 0) > MAX_MESSAGE_BYTES:
        raise TooLarge
    body = bytearray()
    async for piece in stream.iter_any():
        body += piece
        if len(body) > MAX_MESSAGE_BYTES:
            raise TooLarge
    return body
