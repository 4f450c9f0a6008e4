"""What a peer has given away: inputs that were summed, how well they were hidden, and its privacy ledger."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from fedp2p.privacy.disclosure import Allowance, Claims, Disclosure
from fedp2p.storage.audit import Audit
from fedp2p.storage.checkpoint import Checkpoint
from fedp2p.storage.migrations import records as older
from fedp2p.storage.records import Ledger, Sent
from fedp2p.storage.table import LEDGER, SENT, SUMMED


def disclosure_in(folder: Path, saved: Checkpoint | None) -> Disclosure:
    """It has a gap if the folder has trained, and has lost a record of what it sent."""
    found = {file for file in (SENT.name, SUMMED.name, LEDGER.name) if (folder / file).exists()}
    if sent := SENT.read(folder):
        lost_ledger = saved and saved.provenance.epsilon_spent and LEDGER.name not in found
        return structs.replace(sent.disclosure, complete=False) if lost_ledger else sent.disclosure
    exposed = older.was_exposed(SUMMED.read(folder) or Claims())
    return Disclosure(complete=not (saved or found), exposed=exposed)


class FileJournal:
    def __init__(self, folder: Path, disclosure: Disclosure) -> None:
        self.disclosure = disclosure
        self._folder = folder
        self._noted: set[tuple[int, str, bool, bool]] = set()
        self._claims = SUMMED.read(folder) or Claims()
        self._ledger = LEDGER.read(folder) or Ledger(costs={})

    def record(self, disclosure: Disclosure) -> None:
        if disclosure != self.disclosure:
            SENT.write(self._folder, Sent(disclosure))
            self.disclosure = disclosure

    def check_writable(self) -> None:
        SENT.write(self._folder, Sent(self.disclosure))

    def note_term(self, version: int, kind: str, masked: bool, covered: bool) -> None:
        """Once for each kind of term in a version, and again whenever it is hidden less or more."""
        if (version, kind, masked, covered) not in self._noted:
            how = (
                "masked" if covered else "masked, but among too few rows to hide it" if masked else "unmasked"
            )
            summary = f"For version {version}, this member gave {kind}, {how}."
            Audit(self._folder).add(
                "sent", summary, number=version, kind=kind, masked=masked, covered=covered
            )
            self._noted.add((version, kind, masked, covered))

    def claim(self, inputs: Sequence[str], roster: str) -> bool:
        claims, free = self._claims.after(inputs, roster)
        if inputs:
            SUMMED.write(self._folder, claims)
            self._claims = claims
        return free

    def released_count(self, shard_id: str) -> int | None:
        return self._ledger.counts.get(shard_id)

    def release_count(self, shard_id: str, count: int) -> None:
        self._write(structs.replace(self._ledger, counts=self._ledger.counts | {shard_id: count}))

    @property
    def most_rows(self) -> int:
        return max(self._ledger.counts.values(), default=0)

    def spent(self, account: str) -> float:
        return self._ledger.costs.get(account, 0.0)

    def spend(self, account: str, cost: float) -> None:
        costs = self._ledger.costs | {account: self.spent(account) + cost}
        self._write(structs.replace(self._ledger, costs=costs))

    @property
    def allowance(self) -> Allowance:
        return self._ledger.allowance

    def allow(self, allowance: Allowance) -> None:
        self._write(structs.replace(self._ledger, allowance=allowance))

    def reached(self, federation: str) -> tuple[int, int]:
        return self._ledger.reached.get(federation, (0, 0))

    def reach(self, federation: str, place: tuple[int, int]) -> None:
        self._write(structs.replace(self._ledger, reached=self._ledger.reached | {federation: place}))

    def _write(self, ledger: Ledger) -> None:
        LEDGER.write(self._folder, ledger)
        self._ledger = ledger
