"""Carries out `fedp2p retrain`: reads the files again, and asks the federation for a new version."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from msgspec import structs

from fedp2p.daemon.own_rows import OwnRows
from fedp2p.errors import BadInput, Failure
from fedp2p.protocol.environment import Offload
from fedp2p.protocol.node import Node
from fedp2p.protocol.records import Request
from fedp2p.storage.audit import Audit
from fedp2p.storage.requests import Order, Reply, Standing, send_reply, waiting_orders, write_standing

log = logging.getLogger(__name__)

CHECK_S = 0.25


class RowsHolder(Protocol):
    def take_rows(self, rows: OwnRows) -> None:
        """Withdraws the node's offer before it returns."""

    def clear_cache(self, when_done: Callable[[], None]) -> None:
        """Of all but the rows that it holds, before it offers them."""


class Retrainer:
    def __init__(
        self,
        node: Node,
        state_dir: Path,
        standing: Standing | None,
        read_rows: Callable[[], OwnRows],
        learner: RowsHolder,
        offload: Offload,
    ) -> None:
        self.problem = ""
        self._node = node
        self._state_dir = state_dir
        self._standing = standing
        self._read_rows = read_rows
        self._learner = learner
        self._offload = offload
        self._audit = Audit(state_dir)
        if standing:
            self._make(standing)

    async def run(self) -> None:
        while True:
            for path, order in waiting_orders(self._state_dir):
                try:
                    reply = Reply(lines=await self._carry_out(order))
                except Failure as failure:
                    reply = Reply(lines=(str(failure),), exit_status=failure.exit_status)
                try:
                    send_reply(path, reply)
                except Failure as failure:
                    log.error("%s", failure)
                    path.unlink(missing_ok=True)
            await asyncio.sleep(CHECK_S)

    async def _carry_out(self, order: Order) -> tuple[str, ...]:
        without = self._ids_of(order.without)
        try:
            rows = await self._offload(self._read_rows)
        except BadInput as error:
            # The message may quote a cell, so it goes only to the user who asked.
            self.problem = (
                "the last `fedp2p retrain` could not read this peer's files, so it has the rows from before"
            )
            log.warning("%s", self.problem)
            self._audit.note("refused", "A retraining was refused, as this member's files could not be read.")
            raise BadInput(f"{error}. The peer goes on with the rows and the model that it had") from error
        standing = self._with_unanswered(Request(secrets.token_hex(8), order.erase, without))
        write_standing(self._state_dir, standing)
        self.problem = ""
        self._note(order)
        rows.record(self._audit)
        self._learner.take_rows(rows)  # first, so that no version starts with the old rows
        self._make(standing)
        return (*rows.summary(), *self._outlook(order))

    def _ids_of(self, names: tuple[str, ...]) -> tuple[str, ...]:
        members = self._node.state.progress.members if self._node.state else ()
        for name in names:
            if not any(member.name.casefold() == name.casefold() for member in members):
                known = ", ".join(sorted(member.name for member in members)) or "nobody yet"
                raise BadInput(f"--without {name}: that is no member of the last version, which has {known}")
        wanted = {name.casefold() for name in names}
        return tuple(member.id for member in members if member.name.casefold() in wanted)

    def _with_unanswered(self, request: Request) -> Standing:
        """A request that no run has started for still holds."""
        last, state = self._standing, self._node.state
        if last and not (state and last.request.id in state.progress.answered.values()):
            without = tuple(dict.fromkeys([*last.request.without, *request.without]))
            request = Request(request.id, request.erase or last.request.erase, without)
        return Standing(request=request, cache_to_clear=request.erase or bool(last and last.cache_to_clear))

    def _make(self, standing: Standing) -> None:
        self._standing = standing
        if standing.cache_to_clear:
            self._learner.clear_cache(self._cache_cleared)
        self._node.ask(standing.request)

    def _cache_cleared(self) -> None:
        assert self._standing is not None
        self._audit.note("cache cleared", "The cache was cleared of all but today's rows.")
        self._standing = structs.replace(self._standing, cache_to_clear=False)
        with suppress(Failure):  # then it is cleared again at the next start
            write_standing(self._state_dir, self._standing)

    def _note(self, order: Order) -> None:
        erase = ", and for the older ones to be erased" if order.erase else ""
        without = f", without waiting for {', '.join(order.without)}" if order.without else ""
        summary = f"The user asked for a new version{without}{erase}."
        self._audit.note("retrain", summary, erase=order.erase, without=order.without)

    def _outlook(self, order: Order) -> list[str]:
        wanted = {name.casefold() for name in order.without}
        here = [one.name for one in self._node.view().members if one.name.casefold() in wanted]
        lines = [f"{name} is running, and takes part if it has rows to give." for name in here]
        lines.append("Asked for a new version. `fedp2p status` shows its progress, or whom it waits for.")
        if order.erase:
            lines.append("Once it is finished, `fedp2p models receipt` shows who has dropped the older ones.")
        return lines
