"""Carries envelopes to members: directly, or through another member where a link works only one way."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import structs

from fedp2p.protocol.concurrency import abandon, now
from fedp2p.protocol.environment import Gone, Invalid, Transport, Unreachable
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Envelope, Message, Refused
from fedp2p.protocol.records import Position

ReplyT = TypeVar("ReplyT", bound=Message)

CALL_TIMEOUT_S = 30.0  # long enough for a chunk on a crowded link; a death ends the wait sooner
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

    def envelope(self, to: str | None, message: Message) -> Envelope:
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

    async def dial(self, address: str, to: str | None, message: Message, timeout_s: float) -> Envelope:
        """One try at one address."""
        return self._checked(to, await self._transport.call(address, self.envelope(to, message), timeout_s))

    async def dial_through(self, relay: str, to: str, message: Message, timeout_s: float) -> Envelope:
        if relay not in self._membership.entries:
            raise Unreachable("its relay is gone")
        envelope = structs.replace(self.envelope(to, message), relay=True)
        reply = await self._transport.call(self._membership.entries[relay].address, envelope, timeout_s)
        if reply.sender != to:
            raise Unreachable("no relay can reach it either")
        return self._checked(to, reply)

    async def pass_on(self, envelope: Envelope) -> Envelope:
        """Relay another member's envelope. It goes only to a live member, and no further."""
        entry = self._membership.entries.get(envelope.to or "")
        if entry and entry.alive:
            try:
                onward = structs.replace(envelope, relay=False)
                return await self._transport.call(entry.address, onward, CALL_TIMEOUT_S)
            except Unreachable:
                pass
        return self.envelope(envelope.sender, Refused("absent"))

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
        route = entry.via, entry.address
        call = asyncio.create_task(
            self.dial_through(entry.via, to, message, CALL_TIMEOUT_S)
            if entry.via
            else self.dial(entry.address, to, message, CALL_TIMEOUT_S)
        )
        started = now()
        try:
            while entry.alive and (entry.via, entry.address) == route:
                if (await asyncio.wait([call], timeout=DOUBT_AFTER_S / 3))[0]:
                    return call.result()
                if now() - max(started, entry.reached_at) > DOUBT_AFTER_S:
                    self._membership.doubt(to)
            raise Unreachable("it is gone or has moved")
        finally:
            abandon(call)

    def _checked(self, to: str | None, reply: Envelope) -> Envelope:
        if to is not None and reply.sender != to:
            raise Gone("another peer has its address")
        self.note(reply)
        stranger = isinstance(reply.message, Refused) and reply.message.kind == "stranger"
        if to in self._membership.entries and not stranger:
            self._membership.entries[to].reached_at = now()
        return reply
