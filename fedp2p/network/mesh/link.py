"""One encrypted connection between two members. It carries calls both ways, whoever dialled, and channels.

Silence is counted in sleeps of this peer's own loop, so a peer that is itself starved blames nobody.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from fedp2p.network.admission.certificates import Certificate
from fedp2p.network.mesh import frames
from fedp2p.network.mesh.channel import Channel
from fedp2p.network.mesh.frames import Beat, Call, Close, Credit, Data, Frame, FrameStream, Open, Reply
from fedp2p.network.mesh.pipes import Closed, TlsPipe
from fedp2p.protocol.concurrency import Signal, TaskSet, now

TICK_S = 0.5
TICKS_PER_BEAT = 2  # beats also keep a NAT or a proxy from dropping an idle link
SILENT_TICKS = 7  # less than the failure detector waits, so another path is found before a member is given up
MAX_CALLS = 64  # being answered at once
MAX_CHANNELS = 128
MAX_QUEUED_BYTES = 256 * 2**20  # for a member that asks and doesn't read

CallHandler = Callable[[bytes], Awaitable[bytes]]
Attend = Callable[[Open, Channel], Awaitable[None]]


@dataclass(frozen=True)
class LinkPath:
    dialled: bool  # by this peer
    address: str | None = None  # that was dialled, or the host that called
    relay_id: str | None = None


class Link:
    def __init__(
        self, tls: TlsPipe, stream: FrameStream, member: Certificate, instance: int, route: LinkPath
    ) -> None:
        self.member, self.instance, self.route = member, instance, route
        self.heard_at = now()
        self.is_cut = False
        self.neighbours: frozenset[str] = frozenset()
        self.told: set[bytes] = set()  # digests of signed records that the other side has
        self.told_neighbours: frozenset[str] = frozenset()
        self._tls, self._stream = tls, stream
        self._tasks, self._posted = TaskSet(), Signal()
        # Short frames, the pieces of long ones, and channels' data take turns.
        self._lanes: tuple[deque[bytes], ...] = (deque(), deque(), deque())
        self._queued_bytes = self._answering = 0
        self._quiet_ticks = 0
        self._numbers = itertools.count(int(route.dialled), 2)  # the two sides never choose the same
        self._waiting: dict[int, asyncio.Future[bytes | None]] = {}
        self._channels: dict[int, Channel] = {}

    @property
    def is_direct(self) -> bool:
        return self.route.relay_id is None

    @property
    def is_lively(self) -> bool:
        return now() - self.heard_at < 2 * TICK_S * TICKS_PER_BEAT

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._answering or self._queued_bytes)

    async def run(self, answer: CallHandler, attend: Attend, hear: Callable[[Frame], None]) -> None:
        """Until `end`. Raises `Closed`."""
        for work in (self._receive(answer, attend, hear), self._send(), self._watch()):
            self._tasks.start(work)
        try:
            await self._tasks.supervise()
        finally:
            self.cut()
            for channel in self._channels.values():
                channel.end()

    def cut(self) -> None:
        """No call goes out or is answered from now on, and nothing more of earlier ones is sent."""
        self.is_cut = True
        self._queued_bytes -= sum(map(len, self._lanes[1]))
        self._lanes[1].clear()
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_result(None)

    def end(self) -> None:
        self._tasks.finish()

    async def call(self, body: bytes) -> bytes:
        """Raises `Closed`."""
        number, reply = next(self._numbers), None
        if not self.is_cut:
            self._waiting[number] = asyncio.get_running_loop().create_future()
            try:
                self.post(Call(number, body))
                reply = await self._waiting[number]
            finally:
                del self._waiting[number]
        if reply is None:
            raise Closed("the connection broke")
        return reply

    def open_channel(self, member_id: str, visit: bool = False) -> Channel:
        """To be entered. Raises `Closed`."""
        if self.is_cut or len(self._channels) >= MAX_CHANNELS:
            raise Closed("its relay has no room")
        number = next(self._numbers)
        self._channels[number] = Channel(number, self.post)
        self.post(Open(number, member_id, visit))
        return self._channels[number]

    def post(self, frame: Frame) -> None:
        if isinstance(frame, Close) and not self._channels.pop(frame.channel, None):
            return
        pieces = frames.pieces(frame)
        self._lanes[2 if isinstance(frame, Open | Data | Close) else len(pieces) > 1].extend(pieces)
        self._queued_bytes += sum(map(len, pieces))
        self._quiet_ticks = 0
        self._posted.notify()
        if self._queued_bytes > MAX_QUEUED_BYTES:
            self.end()

    async def _receive(self, answer: CallHandler, attend: Attend, hear: Callable[[Frame], None]) -> None:
        for count in itertools.count(1):
            frame = await self._stream.receive()
            self.heard_at = now()
            match frame:
                case Call(number, body) if not self.is_cut and self._answering < MAX_CALLS:
                    self._answering += 1
                    self._tasks.start(self._reply(number, body, answer))
                case Call(number):
                    self.post(Reply(number, b""))
                case Reply(number, body):
                    if (reply := self._waiting.get(number)) and not reply.done():
                        reply.set_result(body)
                case Open():
                    self._accept(frame, attend)
                case Data(number) | Credit(number):
                    if channel := self._channels.get(number):
                        channel.take(frame)
                case Close(number):
                    if channel := self._channels.pop(number, None):
                        channel.end()
                case Beat():
                    pass
                case _:
                    hear(frame)
            if not count % MAX_CALLS:
                await asyncio.sleep(0)  # a flood of frames must not hold up the loop

    async def _reply(self, number: int, request: bytes, answer: CallHandler) -> None:
        try:
            body = b"" if self.is_cut else await answer(request)  # it may have been cut since the call came
            self.post(Reply(number, b"" if self.is_cut else body))
        finally:
            self._answering -= 1

    def _accept(self, request: Open, attend: Attend) -> None:
        if request.channel in self._channels or request.channel % 2 == self.route.dialled:
            raise Closed("it opened a channel that is not its own")
        has_room = self.is_direct and not self.is_cut and len(self._channels) < MAX_CHANNELS
        self._channels[request.channel] = channel = Channel(request.channel, self.post)

        async def attend_to_its_end() -> None:
            with channel, suppress(Closed):
                await attend(request, channel)

        if has_room:
            self._tasks.start(attend_to_its_end())
        else:
            self.post(Close(request.channel))

    async def _send(self) -> None:
        while True:
            await self._posted.until(lambda: any(self._lanes))
            batch = [lane.popleft() for lane in self._lanes if lane]
            self._queued_bytes -= sum(map(len, batch))
            await self._tls.write(b"".join(batch))

    async def _watch(self) -> None:
        reads, silent_ticks = self._tls.reads, 0
        while silent_ticks < SILENT_TICKS:
            await asyncio.sleep(TICK_S)
            reads, silent_ticks = self._tls.reads, 0 if self._tls.reads != reads else silent_ticks + 1
            self._quiet_ticks += 1
            if self._quiet_ticks >= TICKS_PER_BEAT:
                self.post(Beat())
        raise Closed("it fell silent")
