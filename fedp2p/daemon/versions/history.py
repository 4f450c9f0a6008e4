"""Adds the federation's runs, and this peer's traffic, to the audit record."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import structs

from fedp2p.errors import Failure
from fedp2p.network.wire import Meter
from fedp2p.privacy.disclosure import Journal
from fedp2p.protocol.node import Node
from fedp2p.protocol.records import Participant
from fedp2p.protocol.state.state import Progress
from fedp2p.storage.audit import Audit

CHECK_S = 60.0


class History:
    def __init__(self, node: Node, audit: Audit, journal: Journal, meter: Meter) -> None:
        self._node = node
        self._audit = audit
        self._journal = journal
        self._meter = meter
        self._last = node.state.progress if node.state else None
        self._version_at_start = self._last.version if self._last else 0
        self._counted = (0, 0)

    async def run(self) -> None:
        try:
            while True:
                await self._node.until(lambda: _gist(self._progress) != _gist(self._last), CHECK_S)
                if (progress := self._progress) and _gist(progress) != _gist(self._last):
                    self._note(progress, self._last)
                    self._last = progress
        finally:
            self._note_traffic()
            self._audit.note("stopped", "The peer stopped.")

    @property
    def _progress(self) -> Progress | None:
        return self._node.state.progress if self._node.state else None

    def _note(self, progress: Progress, last: Progress | None) -> None:
        if progress.replanned:
            return
        if last is None or (last.origin.id, last.position.run, last.members) != (
            progress.origin.id,
            progress.position.run,
            progress.members,
        ):
            self._note_members(
                progress, last.members if last and last.origin.id == progress.origin.id else None
            )
        if progress.version > self._version_at_start:
            self._check_for_a_gap(progress)
        if progress.failure:
            self._audit.note(
                "failed", f"The run for version {progress.version} failed.", number=progress.version
            )
        if progress.stage == "done":
            self._note_traffic()

    def _check_for_a_gap(self, progress: Progress) -> None:
        """Each term is recorded before it leaves, so a run that had one unrecorded was after a backup."""
        shard_id = next((one.shard_id for one in progress.members if one.id == self._node.me.id), "")
        gave = shard_id in progress.solvers or (
            shard_id in progress.founders and progress.turns.get(shard_id)
        )
        if not (gave and self._journal.disclosure.complete):
            return
        with suppress(Failure):  # then it is tried again with the next event
            sent = (event.facts.get("number") for event in self._audit.events() if event.event == "sent")
            if progress.version not in sent:
                self._journal.record(structs.replace(self._journal.disclosure, complete=False))
                self._audit.note("gap", "This folder comes from a backup, and lacks what was sent since.")

    def _note_members(self, progress: Progress, before: Iterable[Participant] | None) -> None:
        members = sorted(progress.members, key=lambda member: member.name)
        names = [member.name for member in members]
        earlier = set(names) if before is None else {member.name for member in before if member.rows}
        joined, left = sorted(set(names) - earlier) if earlier else [], sorted(earlier - set(names))
        listing = ", ".join(f"{member.name} ({member.rows:,} rows)" for member in members)
        changes = [
            f" {words}: {', '.join(who)}." for words, who in (("New", joined), ("No longer", left)) if who
        ]
        self._audit.note(
            "members",
            f"Version {progress.version} is trained by {listing}.{''.join(changes)}",
            number=progress.version,
            federation_id=progress.origin.id,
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


def _gist(progress: Progress | None) -> object:
    return progress and (
        progress.origin.id,
        progress.position.run,
        progress.members,
        progress.stage == "done",
    )
