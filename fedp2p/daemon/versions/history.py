"""Adds the federation's runs, and this peer's traffic, to the audit record."""

from collections.abc import Iterable

from fedp2p.protocol.node import Node
from fedp2p.protocol.records import Participant
from fedp2p.protocol.state.state import Progress
from fedp2p.storage.audit import Audit
from fedp2p.transport.wire import Meter

CHECK_S = 60.0


class History:
    def __init__(self, node: Node, audit: Audit, meter: Meter) -> None:
        self._node = node
        self._audit = audit
        self._meter = meter
        self._last = node.state.progress if node.state else None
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
        if progress.failure:
            self._audit.note(
                "failed", f"The run for version {progress.version} failed.", number=progress.version
            )
        if progress.stage == "done":
            self._note_traffic()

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
