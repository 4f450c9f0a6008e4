"""Adds the federation's runs, and this peer's traffic, to the audit record."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import structs

from fedp2p.errors import Failure
from fedp2p.network.wire import Meter
from fedp2p.privacy.disclosure import Journal
from fedp2p.protocol.node import Node
from fedp2p.protocol.records import Participant
from fedp2p.protocol.state.state import State
from fedp2p.storage.audit import Audit


class History:
    def __init__(self, node: Node, audit: Audit, journal: Journal, meter: Meter) -> None:
        self._node = node
        self._audit = audit
        self._journal = journal
        self._meter = meter
        self._last = node.state
        self._version_at_start = self._last.heritage.version if self._last else 0
        self._counted = (0, 0)

    async def run(self) -> None:
        try:
            while True:
                await self._node.until(lambda: _gist(self._node.state) != _gist(self._last))
                if (state := self._node.state) and _gist(state) != _gist(self._last):
                    self._note(state, self._last)
                    self._last = state
        finally:
            self._note_traffic()
            self._audit.note("stopped", "The peer stopped.")

    def _note(self, state: State, last: State | None) -> None:
        if state.progress.replanned:
            return
        if last is None or last.origin.id != state.origin.id:
            self._note_members(state, None)
        elif (last.position.run, last.attendance.members) != (state.position.run, state.attendance.members):
            self._note_members(state, last.attendance.members)
        if state.heritage.version > self._version_at_start:
            self._check_for_a_gap(state)
        if state.progress.failure:
            self._audit.note(
                "failed",
                f"The run for version {state.heritage.version} failed.",
                number=state.heritage.version,
            )
        if state.done:
            self._note_traffic()

    def _check_for_a_gap(self, state: State) -> None:
        """Each term is recorded before it leaves, so a run that had one unrecorded was after a backup."""
        shard_id = next((one.shard_id for one in state.attendance.members if one.id == self._node.me.id), "")
        gave = shard_id in state.attendance.solvers or (
            shard_id in state.attendance.founders and state.attendance.turns.get(shard_id)
        )
        if not (gave and self._journal.disclosure.complete):
            return
        with suppress(Failure):  # then it is tried again with the next event
            sent = (event.facts.get("number") for event in self._audit.events() if event.event == "sent")
            if state.heritage.version not in sent:
                self._journal.record(structs.replace(self._journal.disclosure, complete=False))
                self._audit.note("gap", "This folder comes from a backup, and lacks what was sent since.")

    def _note_members(self, state: State, before: Iterable[Participant] | None) -> None:
        members = sorted(state.attendance.members, key=lambda member: member.name)
        names = [member.name for member in members]
        earlier = set(names) if before is None else {member.name for member in before if member.rows}
        joined, left = sorted(set(names) - earlier) if earlier else [], sorted(earlier - set(names))
        listing = ", ".join(f"{member.name} ({member.rows:,} rows)" for member in members)
        changes = [
            f" {words}: {', '.join(who)}." for words, who in (("New", joined), ("No longer", left)) if who
        ]
        self._audit.note(
            "members",
            f"Version {state.heritage.version} is trained by {listing}.{''.join(changes)}",
            number=state.heritage.version,
            federation_id=state.origin.id,
            rows=[(member.name, member.rows) for member in members],
            joined=joined,
            left=left,
        )

    def _note_traffic(self) -> None:
        totals = self._meter.sent_bytes, self._meter.received_bytes
        sent, received = (total - counted for total, counted in zip(totals, self._counted, strict=True))
        self._counted, epsilon = totals, self._node.epsilon_spent
        spent = "" if epsilon is None else f" In all, ε = {epsilon:.3g} is spent."
        summary = f"Since the last count, {sent:,} bytes were sent and {received:,} received.{spent}"
        self._audit.note("traffic", summary, sent_bytes=sent, received_bytes=received, epsilon=epsilon)


def _gist(state: State | None) -> object:
    return state and (state.origin.id, state.position.run, state.attendance.members, state.done)
