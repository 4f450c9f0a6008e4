"""One connection between two members. It carries calls both ways, whoever dialled, and relayed channels."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from fedp2p.network.mesh.channels import Channel, Channels
from fedp2p.network.mesh.frames import Call, Frame, Open, Reply
from fedp2p.network.mesh.pipes import Closed
from fedp2p.protocol.concurrency import TaskSet

MAX_CALLS = 64  # being answered at once
MAX_URGENT_BYTES = 2**14

CallHandler = Callable[[bytes], Awaitable[bytes]]
Attend = Callable[[Open, Channel], Awaitable[None]]


@dataclass(frozen=True)
class LinkPath:
    dialled: bool  # by this peer
    host: str = ""  # of the other side, unless it is relayed
    address: str = ""  # that was dialled
    relay_id: str | None = None
    sought_at: float | None = None  # if it is to replace links that have been silent since


class Link:
    def __init__(self, channels: Channels, member_id: str, instance: int, route: LinkPath) -> None:
        self.channels, self.member_id, self.instance, self.route = channels, member_id, instance, route
        self.is_cut = False
        self.told: set[bytes] = set()  # digests of signed records that the other side has
        self._tasks = TaskSet()
        self._answering, self._numbers = 0, itertools.count()
        self._waiting: dict[int, asyncio.Future[bytes | None]] = {}

    @property
    def is_direct(self) -> bool:
        return self.route.relay_id is None

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._answering or self.channels.is_relaying)

    async def run(self, answer: CallHandler, attend: Attend, hear: Callable[[Frame], None]) -> None:
        """Until `end`. Raises `Closed`."""
        for channel in (self.channels.urgent, self.channels.bulk):
            self._tasks.start(self._receive(channel, answer, hear))
        self._tasks.start(self._accept(attend))
        try:
            await self._tasks.supervise()
        finally:
            self.cut()

    def cut(self) -> None:
        """No call goes out or is answered from now on, and nothing more of long ones is sent."""
        self.is_cut = True
        self.channels.bulk.unsent.clear()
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
                self._post(Call(number, body))
                reply = await self._waiting[number]
            finally:
                del self._waiting[number]
        if reply is None:
            raise Closed("the connection broke")
        return reply

    def open_channel(self, member_id: str, visit: bool = False) -> Channel:
        """To be entered. Raises `Closed`."""
        channel = self.channels.open()
        channel.post(Open(member_id, visit))
        return channel

    def _post(self, frame: Call | Reply) -> None:
        (self.channels.bulk if len(frame.body) > MAX_URGENT_BYTES else self.channels.urgent).post(frame)

    async def _receive(self, channel: Channel, answer: CallHandler, hear: Callable[[Frame], None]) -> None:
        while True:
            match await channel.receive():
                case Call(number, body) if self._answering < MAX_CALLS:
                    self._answering += 1
                    self._tasks.start(self._reply(number, body, answer))
                case Call(number):
                    self._post(Reply(number, b""))
                case Reply(number, body):
                    if (reply := self._waiting.get(number)) and not reply.done():
                        reply.set_result(body)
                case frame:
                    hear(frame)

    async def _reply(self, number: int, request: bytes, answer: CallHandler) -> None:
        try:
            body = await answer(request) if request and not self.is_cut else b""
            self._post(Reply(number, b"" if self.is_cut else body))
        finally:
            self._answering -= 1

    async def _accept(self, attend: Attend) -> None:
        async def attend_to(channel: Channel) -> None:
            with suppress(Closed):
                async with channel:
                    request = await channel.receive()
                    if isinstance(request, Open) and self.is_direct and not self.is_cut:
                        await attend(request, channel)

        while await self.channels.arrivals.until(lambda: self.channels.begun):
            self._tasks.start(attend_to(self.channels.begun.popleft()))
