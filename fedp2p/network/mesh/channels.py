"""Several streams of bytes over one TLS connection, none of which holds up another.

Channels take turns to send a piece. The receiver acknowledges each, and the sender keeps only as much under
way as arrives within half a second. So a heartbeat never waits long behind a model, whatever the buffers of
kernels, proxies and relays hold. The urgent channel does not wait for that room.
"""

import asyncio
import itertools
import struct
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ssl import SSLContext

import msgspec

from fedp2p.config.limits import MAX_MESSAGE_BYTES
from fedp2p.network.mesh.frames import Frame, decoded
from fedp2p.network.mesh.pipes import PIECE_BYTES, Closed, Pipe, TlsPipe
from fedp2p.protocol.concurrency import Signal, abandon, now, together

HEADER = struct.Struct("!II")  # a piece's channel and size; an empty piece ends its channel
LENGTH = struct.Struct("!I")  # of a frame
RECEIPT, URGENT, BULK = range(3)  # a receipt has a size, and no bytes
LEAST_WINDOW_BYTES, MOST_WINDOW_BYTES = 2**12, 2**22
QUEUE_S = 0.5
MAX_CHANNELS = 1024
MAX_STRANGER_BYTES = 2**18  # unread
MAX_UNREAD_BYTES = 2 * max(MAX_MESSAGE_BYTES, MOST_WINDOW_BYTES)
MAX_UNSENT_BYTES = 2**28  # for a member that asks and doesn't read


class Channel:
    """A pipe, which can carry frames too."""

    def __init__(self, channels: "Channels", number: int) -> None:
        self.number, self.problem = number, ""
        self.unread, self.unsent = bytearray(), bytearray()
        self.changed = Signal()
        self._channels = channels

    async def __aenter__(self) -> "Channel":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.end("the connection broke")
        self._channels.queue(self)

    async def read(self) -> bytes:
        return bytes(await self._take(len(self.unread) or 1) + await self._take(len(self.unread)))

    async def write(self, data: bytes) -> None:
        if self.problem or len(self.unsent) > MAX_UNREAD_BYTES:
            raise Closed(self.problem or "it sent more than its relay may hold")
        self.unsent += data
        self._channels.queue(self)

    async def receive(self) -> Frame:
        """Raises `Closed`."""
        (size,) = LENGTH.unpack(await self._take(LENGTH.size))
        if size > self._channels.limit:
            raise Closed("it sent a frame that is too long")
        return decoded(await self._take(size))

    def post(self, frame: Frame) -> None:
        packed = msgspec.msgpack.encode(frame)
        self.unsent += LENGTH.pack(len(packed))
        self.unsent += packed
        self._channels.queue(self)

    def end(self, problem: str) -> None:
        self.problem = self.problem or problem
        self.changed.notify()

    async def _take(self, size: int) -> bytearray:
        await self.changed.until(lambda: len(self.unread) >= size or self.problem)
        if len(self.unread) < size:
            raise Closed(self.problem)
        data = self.unread[:size]
        del self.unread[:size]
        return data


class Window:
    """How many bytes may be under way."""

    def __init__(self) -> None:
        self.size, self.used = LEAST_WINDOW_BYTES, 0
        self._pieces: deque[tuple[int, int, float]] = deque()  # a size, the bytes then under way, and when
        self._round_trip_s = QUEUE_S  # at its quickest, or else the queue is taken to be to blame

    def sent(self, size: int) -> None:
        self.used += size
        self._pieces.append((size, self.used, now()))

    def arrived(self, arrived_bytes: int) -> None:
        while self._pieces and arrived_bytes > 0:
            size, under_way, sent_at = self._pieces.popleft()
            self._round_trip_s = min(self._round_trip_s, took_s := max(now() - sent_at, 1e-6))
            fitting = int(under_way * (self._round_trip_s + QUEUE_S) / took_s)
            if fitting < under_way:
                self.size = max(LEAST_WINDOW_BYTES, min(self.size, fitting))
            elif 2 * under_way >= self.size:
                self.size = max(self.size, min(self.size + size, fitting, MOST_WINDOW_BYTES))
            self.used, arrived_bytes = self.used - size, arrived_bytes - size


class Channels:
    def __init__(self, tls: TlsPipe, their_key: bytes, dialled: bool) -> None:
        self.their_key, self.limit = their_key, MAX_STRANGER_BYTES
        self.urgent, self.bulk = Channel(self, URGENT), Channel(self, BULK)
        self.begun: deque[Channel] = deque()  # by the other side, and not yet attended to
        self.arrivals = Signal()
        self.began_at = self.heard_at = self.moved_at = now()  # heard any piece; moved one of a long transfer
        self._tls, self._window, self._queued = tls, Window(), Signal()
        self._open = {URGENT: self.urgent, BULK: self.bulk}
        self._turns: dict[Channel, None] = {}
        self._numbers = itertools.count(4 + dialled, 2)  # the two sides never choose the same
        self._their_last, self._unreceipted = 3 - dialled, 0

    @property
    def is_relaying(self) -> bool:
        return len(self._open) > 2

    def open(self) -> Channel:
        """To be entered, and written to at once. Raises `Closed`."""
        if self.urgent.problem or len(self._open) >= MAX_CHANNELS:
            raise Closed("its relay has no room")
        channel = Channel(self, next(self._numbers))
        return self._open.setdefault(channel.number, channel)

    def queue(self, channel: Channel) -> None:
        if len(channel.unsent) > MAX_UNSENT_BYTES:
            self.end("it does not read what it asks for")
        elif channel.number in self._open and channel is not self.urgent:
            self._turns[channel] = None
        self._queued.notify()

    def end(self, problem: str) -> None:
        for channel in self._open.values():
            channel.end(problem)

    async def carry(self) -> None:
        try:
            await together(self._receive(), self._send())
        except Closed as error:
            self.end(str(error))

    async def _receive(self) -> None:
        unread = bytearray()
        while True:
            unread += await self._tls.read()
            self.heard_at = now()
            while len(unread) >= HEADER.size:
                number, size = HEADER.unpack_from(unread)
                end = HEADER.size + (size if number != RECEIPT else 0)
                if end > HEADER.size + PIECE_BYTES:
                    raise Closed("it sent a piece that is too long")
                if len(unread) < end:
                    break
                self._deliver(number, size, unread[HEADER.size : end])
                del unread[:end]
            await asyncio.sleep(0)  # a flood must not hold up the loop

    def _deliver(self, number: int, size: int, data: bytearray) -> None:
        if number != URGENT:
            self.moved_at, self._unreceipted = now(), self._unreceipted + len(data)
            self._queued.notify()
        if number == RECEIPT:
            return self._window.arrived(size)
        if number == self._their_last + 2:
            if len(self._open) >= MAX_CHANNELS or self.limit == MAX_STRANGER_BYTES:
                raise Closed("it opened too many channels")
            self._their_last, self._open[number] = number, Channel(self, number)
            self.begun.append(self._open[number])
            self.arrivals.notify()
        if channel := self._open.get(number):
            channel.unread += data
            channel.changed.notify()
            if len(channel.unread) > self.limit + PIECE_BYTES:
                raise Closed("it sent more than is read")
            if not size:
                channel.unsent.clear()
                self._open.pop(number).end("its relay ended the connection")
        return None

    async def _send(self) -> None:
        urgent, window = self.urgent, self._window
        while True:
            await self._queued.until(
                lambda: self._unreceipted or urgent.unsent or (self._turns and window.used < window.size)
            )
            batch = HEADER.pack(RECEIPT, self._unreceipted) if self._unreceipted else b""
            self._unreceipted = 0
            if urgent.unsent:
                batch += self._piece(urgent)
            if self._turns and window.used < window.size:
                del self._turns[channel := next(iter(self._turns))]
                if channel.unsent:
                    batch += (piece := self._piece(channel))
                    window.sent(len(piece) - HEADER.size)
                    if channel.unsent or channel.problem:
                        self._turns[channel] = None
                elif channel.problem and channel.number in self._open:
                    del self._open[channel.number]
                    batch += HEADER.pack(channel.number, 0)
            if batch:
                await self._tls.write(batch)

    def _piece(self, channel: Channel) -> bytes:
        data = channel.unsent[: min(PIECE_BYTES, self._window.size // 4)]
        del channel.unsent[: len(data)]
        return HEADER.pack(channel.number, len(data)) + data


@asynccontextmanager
async def secured(pipe: Pipe, context: SSLContext, dialled: bool) -> AsyncIterator[Channels]:
    """Raises `Closed`."""
    tls = TlsPipe(pipe, context)
    channels = Channels(tls, await tls.handshake(), dialled)
    carrying = asyncio.create_task(channels.carry())
    try:
        yield channels
    finally:
        channels.end("the connection broke")
        abandon(carrying)
