"""Carries envelopes to members, and keeps trying while they live."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from fedp2p.protocol.concurrency import abandon, now
from fedp2p.protocol.environment import Invalid, Transport, Unreachable
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Envelope, Hello, Message, Refused
from fedp2p.protocol.records import Position

ReplyT = TypeVar("ReplyT", bound=Message)

CALL_TIMEOUT_S = 30.0  # a death ends the wait sooner
DOUBT_AFTER_S = 1.5
TRIES = 6
RETRY_PAUSE_S = 0.15


class Declined(Exception):
    """A member answered with `Refused`."""

    def __init__(self, refusal: Refused) -> None:
        super().__init__(refusal.reason or refusal.kind)
        self.kind = refusal.kind


CALL_ERRORS = (Unreachable, Declined, Invalid)


class Rpc:
    def __init__(
        self,
        membership: Membership,
        transport: Transport,
        position: Callable[[], Position],
        answer_locally: Callable[[str, Message], Awaitable[Message]],
    ) -> None:
        self._membership = membership
        self._transport = transport
        self._changed = membership.changed
        self._position = position
        self._answer_locally = answer_locally

    def envelope(self, to: str, message: Message) -> Envelope:
        return Envelope(self._membership.me.id, to, self._position(), message)

    def note(self, envelope: Envelope) -> None:
        """Take from any envelope that its sender is up, and where it stands."""
        entry = self._membership.entries.get(envelope.sender)
        if entry and entry.alive:
            entry.heard_at = now()
            if envelope.position != entry.position:
                entry.position = envelope.position
                if envelope.position > self._position():
                    self._changed.notify()

    async def call(self, to: str, message: Message, timeout_s: float) -> Envelope:
        """One try."""
        reply = await self._transport.call(to, self.envelope(to, message), timeout_s)
        self.note(reply)
        stranger = isinstance(reply.message, Refused) and reply.message.kind == "stranger"
        if to in self._membership.entries and not (stranger or isinstance(message, Hello)):
            self._membership.entries[to].reached_at = now()
        return reply

    async def ask(self, to: str, message: Message, *expected: type[ReplyT]) -> ReplyT:
        """Keep trying while the member lives. Raises one of `CALL_ERRORS`."""
        local = to == self._membership.me.id
        reply = await (self._answer_locally(to, message) if local else self._insist(to, message))
        if isinstance(reply, Refused):
            raise Declined(reply)
        if not isinstance(reply, expected):
            raise Invalid(f"it answered {type(message).__name__} with {type(reply).__name__}")
        return reply

    async def _insist(self, to: str, message: Message) -> Message:
        for tries in range(1, TRIES + 1):
            try:
                reply = (await self._call_while_live(to, message)).message
                if not (isinstance(reply, Refused) and reply.kind == "stranger"):
                    return reply
            except Unreachable:
                pass
            self._membership.doubt(to)
            if await self._changed.until(lambda: not self._membership.is_live(to), RETRY_PAUSE_S * tries):
                break
        raise Unreachable("it does not answer")

    async def _call_while_live(self, to: str, message: Message) -> Envelope:
        if not self._membership.is_live(to):
            raise Unreachable("it is gone")
        entry = self._membership.entries[to]
        call = asyncio.create_task(self.call(to, message, CALL_TIMEOUT_S))
        started = now()
        try:
            while entry.alive:
                if (await asyncio.wait([call], timeout=DOUBT_AFTER_S / 3))[0]:
                    return call.result()
                if now() - max(started, entry.reached_at) > DOUBT_AFTER_S:
                    self._membership.doubt(to)
            raise Unreachable("it is gone")
        finally:
            abandon(call)
