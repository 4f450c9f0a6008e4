"""Carries letters to members: directly, or through another member where a link works only one way."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import structs

from fedp2p.protocol.membership.table import Table
from fedp2p.protocol.messages import Body, Letter, Refused
from fedp2p.protocol.records import Position
from fedp2p.protocol.surroundings import Gone, Invalid, Transport, Unreachable
from fedp2p.protocol.waiting import Signal, abandon, now

Reply = TypeVar("Reply", bound=Body)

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


class Courier:
    def __init__(
        self,
        table: Table,
        transport: Transport,
        changed: Signal,
        position: Callable[[], Position],
        answer_locally: Callable[[str, Body], Awaitable[Body]],
    ) -> None:
        self._table = table
        self._transport = transport
        self._changed = changed
        self._position = position
        self._answer_locally = answer_locally

    def letter(self, to: str | None, body: Body) -> Letter:
        return Letter(self._table.me.id, to, self._position(), body)

    def note(self, letter: Letter) -> None:
        """Take from any letter that its sender is up, and where it stands."""
        entry = self._table.entries.get(letter.sender)
        if entry and entry.alive:
            entry.heard_at = now()
            if letter.position != entry.position:
                entry.position = letter.position
                if letter.position > self._position():
                    self._changed.notify()

    async def dial(self, address: str, to: str | None, body: Body, timeout_s: float) -> Letter:
        """One try at one address."""
        return self._checked(to, await self._transport.call(address, self.letter(to, body), timeout_s))

    async def dial_through(self, relay: str, to: str, body: Body, timeout_s: float) -> Letter:
        if relay not in self._table.entries:
            raise Unreachable("its relay is gone")
        letter = structs.replace(self.letter(to, body), relay=True)
        reply = await self._transport.call(self._table.entries[relay].address, letter, timeout_s)
        if reply.sender != to:
            raise Unreachable("no relay can reach it either")
        return self._checked(to, reply)

    async def pass_on(self, letter: Letter) -> Letter:
        """Relay another member's letter. It goes only to a live member, and no further."""
        entry = self._table.entries.get(letter.to or "")
        if entry and entry.alive:
            try:
                onward = structs.replace(letter, relay=False)
                return await self._transport.call(entry.address, onward, CALL_TIMEOUT_S)
            except Unreachable:
                pass
        return self.letter(letter.sender, Refused("absent"))

    async def ask(self, to: str, body: Body, *expected: type[Reply]) -> Reply:
        """Keep trying while the member lives. Raises one of `CALL_ERRORS`."""
        local = to == self._table.me.id
        reply = await (self._answer_locally(to, body) if local else self._insist(to, body))
        if isinstance(reply, Refused):
            raise Declined(reply)
        if not isinstance(reply, expected):
            raise Invalid(f"it answered {type(body).__name__} with {type(reply).__name__}")
        return reply

    async def _insist(self, to: str, body: Body) -> Body:
        for tries in range(1, TRIES + 1):
            try:
                reply = (await self._call_while_live(to, body)).body
                if not (isinstance(reply, Refused) and reply.kind == "stranger"):
                    return reply
            except Unreachable:
                pass
            self._table.doubt(to)
            if await self._changed.until(lambda: not self._table.is_live(to), RETRY_PAUSE_S * tries):
                break
        raise Unreachable("it does not answer")

    async def _call_while_live(self, to: str, body: Body) -> Letter:
        if not self._table.is_live(to):
            raise Unreachable("it is gone")
        entry = self._table.entries[to]
        route = entry.via, entry.address
        call = asyncio.create_task(
            self.dial_through(entry.via, to, body, CALL_TIMEOUT_S)
            if entry.via
            else self.dial(entry.address, to, body, CALL_TIMEOUT_S)
        )
        started = now()
        try:
            while entry.alive and (entry.via, entry.address) == route:
                if (await asyncio.wait([call], timeout=DOUBT_AFTER_S / 3))[0]:
                    return call.result()
                if now() - max(started, entry.reached_at) > DOUBT_AFTER_S:
                    self._table.doubt(to)
            raise Unreachable("it is gone or has moved")
        finally:
            abandon(call)

    def _checked(self, to: str | None, reply: Letter) -> Letter:
        if to is not None and reply.sender != to:
            raise Gone("another peer has its address")
        self.note(reply)
        stranger = isinstance(reply.body, Refused) and reply.body.kind == "stranger"
        if to in self._table.entries and not stranger:
            self._table.entries[to].reached_at = now()
        return reply
