"""Carries out `fedp2p retrain`: reads the files again, and asks the federation for a new version.

Files that have lost a label or many rows may have been cut short, so only that command gives them to a run.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random, SystemRandom
from typing import Protocol

from msgspec import structs

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.daemon.versions.shrinkage import Shrinkage, counted
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput, Failure, listed
from fedp2p.protocol.concurrency import Signal
from fedp2p.protocol.environment import Offload
from fedp2p.protocol.node import Node
from fedp2p.protocol.records import VersionRequest
from fedp2p.protocol.state.state import State
from fedp2p.storage.commands import CommandReply, Order, send_reply, waiting_orders
from fedp2p.storage.records import GivenRows, StandingRequest
from fedp2p.storage.state_folder import StateFolder
from fedp2p.storage.table import REQUEST, ROWS

log = logging.getLogger(__name__)

RETRY_S = 1.0  # of a write
UNCONFIRMED = "its files have lost labels or rows, so it gives none until its own user runs `fedp2p retrain`"


class RowsHolder(Protocol):
    @property
    def rows(self) -> OwnRows: ...

    def take_rows(self, rows: OwnRows) -> None:
        """Withdraws the node's offer before it returns."""

    def clear_cache(self, when_done: Callable[[], None]) -> None:
        """Of all but the rows that it holds, before it offers them."""


class Retrainer:
    def __init__(
        self,
        node: Node,
        folder: StateFolder,
        read_rows: Callable[[], OwnRows],
        reading: Reading,
        learner: RowsHolder,
        offload: Offload,
        changed: Signal,
        private: bool = False,
        random: Random | None = None,
    ) -> None:
        self.problem = ""
        self._node = node
        self._state_dir, self._audit = folder.path, folder.audit
        self._standing, self._given = REQUEST.read(folder.path), ROWS.read(folder.path)
        self._read_rows, self._reading = read_rows, reading
        self._learner = learner
        self._offload = offload
        self._changed = changed
        self._random = random or SystemRandom()
        self._is_fresh = False  # the standing request was made since this start, so it is from no backup
        self._counted_shard = ""
        self._erasures = folder.checkpoint.state.heritage.erasures if folder.checkpoint else 0
        if self._standing:
            self._make(self._standing)
        if learner.rows.dataset:
            self._check_at_start(private)

    async def run(self) -> None:
        while True:
            retry_s: float | None = RETRY_S
            with suppress(Failure):  # the checkpointer reports a full disk
                self._note_given_rows()
                self._keep_request_open()
                retry_s = None
            self._clear_restored_cache()
            if waiting := next(waiting_orders(self._state_dir), None):
                await self._answer(*waiting)
            else:
                await self._changed.wait(retry_s)

    async def _answer(self, path: Path, order: Order) -> None:
        try:
            reply = CommandReply(lines=await self._carry_out(order))
        except Failure as failure:
            reply = CommandReply(lines=(str(failure),), exit_status=failure.exit_status)
        try:
            send_reply(path, reply)
        except Failure as failure:
            log.error("%s", failure)
            path.unlink(missing_ok=True)

    def _check_at_start(self, private: bool) -> None:
        shrinkage = self._shrinkage(self._learner.rows)
        if shrinkage.needs_a_request:
            flag = (
                "; if the loss is meant, add --fewer-rows" if shrinkage.is_large else ", unless that is meant"
            )
            self.problem = (
                f"{shrinkage.in_words(exact=not private)}, so it gives its rows to no version until you "
                f"run `fedp2p retrain`. Mend the files or their flags first{flag}"
            )
            log.warning("%s", self.problem)
            self._audit.note("withheld", "This member's files had lost labels or rows, so it gave none.")
            self._node.rows_withheld(UNCONFIRMED)
        elif shrinkage.by_flags:
            standing = self._standing_for(erase=False, without=())
            with suppress(Failure):  # then it is made again at the next start
                self._record(standing, self._learner.rows)
            self._make(standing)

    def _shrinkage(self, rows: OwnRows) -> Shrinkage:
        return Shrinkage.of(self._given or GivenRows(), rows.dataset, self._reading)

    def _note_given_rows(self) -> None:
        state, shard_id = self._node.state, self._node.me.shard_id
        if shard_id and shard_id != self._counted_shard and state and self._are_in_use(state, shard_id):
            if (given := counted(self._learner.rows.dataset)) != self._given:
                ROWS.write(self._state_dir, given)
            self._given, self._counted_shard = given, shard_id

    def _are_in_use(self, state: State, shard_id: str) -> bool:
        """By a run or, if none is due for them, by this member's own head."""
        is_given = any(one.shard_id == shard_id for one in state.attendance.members)
        return is_given or (state.is_version and self._node.view().activity.is_at_rest)

    def _keep_request_open(self) -> None:
        """One that was made while this peer was far behind would pass for an old one."""
        standing, state = self._standing, self._node.state
        if not (standing and state and self._is_fresh):
            return
        request, requests = standing.request, state.heritage.requests
        if request.id in requests.answered:
            self._is_fresh = False
        elif not requests.is_open(request):
            standing = structs.replace(standing, request=structs.replace(request, run=state.position.run))
            REQUEST.write(self._state_dir, standing)
            self._standing = standing
            self._node.ask(standing.request)

    def _clear_restored_cache(self) -> None:
        """If the federation has had a request that this folder doesn't know, that may have erased rows."""
        state, request = self._node.state, self._node.me.request
        if state is None or state.heritage.erasures <= self._erasures:
            return
        self._erasures, requests = state.heritage.erasures, state.heritage.requests
        known = requests.answered.get(request.id, 0) if request else 0
        if requests.asked.get(self._node.me.id, 0) > known and self._node.me.excuse != "unconfirmed":
            self._learner.clear_cache(self._cache_cleared)
            self._learner.take_rows(self._learner.rows)

    async def _carry_out(self, order: Order) -> tuple[str, ...]:
        without = self._ids_of(order.without)
        try:
            rows = await self._offload(self._read_rows)
        except BadInput as error:
            raise self._refusal("could not be read", str(error)) from error
        shrinkage = self._shrinkage(rows)
        if shrinkage.is_large and not order.fewer_rows:
            advice = "mend them, or add --fewer-rows if that is meant"
            raise self._refusal("had lost many rows", f"{shrinkage.in_words()}: {advice}")
        standing = self._standing_for(order.erase, without)
        self._record(standing, rows)
        self.problem = ""
        self._note(order)
        rows.record(self._audit)
        self._learner.take_rows(rows)  # first, so that no version starts with the old rows
        self._make(standing)
        return (*rows.summary(), *filter(None, [shrinkage.in_words()]), *self._outlook(order))

    def _refusal(self, cause: str, message: str) -> BadInput:
        """The message may quote a cell, so it goes only to the user who asked."""
        problem = f"this peer's files {cause} at the last `fedp2p retrain`, so it has the rows from before"
        log.warning("%s", problem)
        self._audit.note("refused", f"A retraining was refused, as this member's files {cause}.")
        if self._node.me.excuse == "unconfirmed":
            return BadInput(f"{message}. The peer still gives its rows to no version")
        self.problem = problem
        return BadInput(f"{message}. The peer goes on with the rows and the model that it had")

    def _record(self, standing: StandingRequest, rows: OwnRows) -> None:
        """In this order, so that a crash in between leaves a loss unconfirmed."""
        given = counted(rows.dataset)
        REQUEST.write(self._state_dir, standing)
        ROWS.write(self._state_dir, given)
        self._given, self._is_fresh = given, True

    def _ids_of(self, names: tuple[str, ...]) -> tuple[str, ...]:
        state = self._node.state
        members = (*state.attendance.members, *state.heritage.former) if state else ()
        for name in names:
            if not any(member.name.casefold() == name.casefold() for member in members):
                known = ", ".join(sorted({member.name for member in members})) or "nobody yet"
                raise BadInput(
                    f"--without {name}: no version had that member; the members so far are {known}"
                )
        wanted = {name.casefold() for name in names}
        return tuple(member.id for member in members if member.name.casefold() in wanted)

    def _standing_for(self, erase: bool, without: tuple[str, ...]) -> StandingRequest:
        """A request that no run has started for still holds."""
        last, state = self._standing, self._node.state
        if last and (state is None or state.heritage.requests.is_open(last.request)):
            erase, without = erase or last.request.erase, (*last.request.without, *without)
        run = state.position.run if state else 0
        request = VersionRequest(
            self._random.randbytes(8).hex(), erase, tuple(dict.fromkeys(without))[-MAX_MEMBERS:], run
        )
        return StandingRequest(request=request, cache_to_clear=erase or bool(last and last.cache_to_clear))

    def _make(self, standing: StandingRequest) -> None:
        self._standing = standing
        if standing.cache_to_clear:
            self._learner.clear_cache(self._cache_cleared)
        self._node.ask(standing.request)

    def _cache_cleared(self) -> None:
        self._audit.note("cache cleared", "The cache was cleared of all but today's rows.")
        if self._standing:
            self._standing = structs.replace(self._standing, cache_to_clear=False)
            with suppress(Failure):  # then it is cleared again at the next start
                REQUEST.write(self._state_dir, self._standing)

    def _note(self, order: Order) -> None:
        erase = ", and for the older ones to be erased" if order.erase else ""
        without = f", without waiting for {', '.join(order.without)}" if order.without else ""
        summary = f"The user asked for a new version{without}{erase}."
        self._audit.note(
            "retrain", summary, erase=order.erase, without=order.without, fewer_rows=order.fewer_rows
        )

    def _outlook(self, order: Order) -> list[str]:
        wanted = {name.casefold() for name in order.without}
        here = [one.name for one in self._node.view().members if one.name.casefold() in wanted]
        lines = [f"The member {name} is running, and takes part if it has rows to give." for name in here]
        if state := self._node.state:
            rest = [one for one in state.attendance.members if one.name.casefold() not in wanted]
            away = sum(one.rows for one in state.attendance.members if one not in rest)
            held = {label for one in rest for label in one.names_among(state.model.schema)}
            gone = set(state.model.schema) - held
            labels = f", and the labels {listed(gone)}" if gone else ""
            cost = f"Without {listed(order.without)}, a version lacks {away:,} training rows{labels}."
            lines += [cost] if away else []
        lines.append("Asked for a new version. `fedp2p status` shows its progress, or whom it waits for.")
        if order.erase:
            lines.append("Once it is finished, `fedp2p models receipt` shows who has dropped the older ones.")
        return lines
