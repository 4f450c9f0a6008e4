"""HTTP by hand, for sending what no client library would."""

import asyncio
import re

from fedp2p.network import wire

PATIENCE_S = 30


def head(length=None, *headers):
    lines = [f"POST {wire.PATH} HTTP/1.1", "Host: peer", f"Content-Type: {wire.CONTENT_TYPE}", *headers]
    lines += [] if length is None else [f"Content-Length: {length}"]
    return "\r\n".join([*lines, "", ""]).encode()


def post(body, *headers):
    return head(len(body), *headers) + body


async def response(reader):
    """The status and the body; no status if the other side hung up."""
    try:
        async with asyncio.timeout(PATIENCE_S):
            top = await reader.readuntil(b"\r\n\r\n")
            length = int(re.search(rb"(?i)content-length: (\d+)", top)[1])
            return int(top.split()[1]), await reader.readexactly(length)
    except (asyncio.IncompleteReadError, ConnectionError):
        return None, b""


async def status(reader):
    return (await response(reader))[0]
