"""What a peer has given away: inputs that were summed, how well they were hidden, and its privacy ledger."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import structs

from fedp2p.errors import BadInput
from fedp2p.privacy.disclosure import Allowance, Claims, Disclosure, WholeSum
from fedp2p.storage.audit import Audit
from fedp2p.storage.files import Damaged, read_record, write_record

FORMAT = 4
SUMMED, SENT, LEDGER = "summed.json", "sent.json", "ledger.json"
UNKNOWN_ROSTER = ""


class Summed(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    rosters: dict[str, str] = {}  # for each input, the one roster that has had it whole
    heads: tuple[WholeSum, ...] = ()
    keys: tuple[str, ...] = ()  # format 1: inputs with no roster, and "masked RUN" or "unmasked RUN"


class Sent(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    disclosure: Disclosure


class Ledger(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    costs: dict[str, Annotated[float, msgspec.Meta(ge=0)]]
    counts: dict[str, Annotated[int, msgspec.Meta(ge=1)]] = {}  # the noisy row count, by the rows' tag
    allowance: Allowance = Allowance()
    reached: dict[str, tuple[int, int]] = {}  # the run and height of its last noisy term, by federation


def unrecorded(summed: Summed | None) -> Disclosure:
    """For a folder that has trained and has no record of what it sent."""
    exposed = summed is not None and any(key.startswith("unmasked ") for key in summed.keys)
    return Disclosure(complete=False, exposed=exposed)


class FileJournal:
    def __init__(self, folder: Path, summed: Summed | None, disclosure: Disclosure) -> None:
        self.disclosure = disclosure
        self._folder = folder
        self._noted: set[tuple[int, str, bool, bool]] = set()
        summed = summed or Summed()
        self._claims = Claims(
            rosters=dict.fromkeys(summed.keys, UNKNOWN_ROSTER) | summed.rosters, heads=summed.heads
        )
        try:
            self._ledger = read_record(folder / LEDGER, Ledger, FORMAT) or Ledger(costs={})
        except Damaged as error:
            # Starting again from zero would overspend, so this one is not recovered from.
            raise BadInput(
                f"the privacy ledger {folder / LEDGER} is damaged, so the spent budget is unknown: "
                "restore it from a backup, or delete it if you accept spending the whole budget again"
            ) from error

    def record(self, disclosure: Disclosure) -> None:
        if disclosure != self.disclosure:
            write_record(self._folder / SENT, Sent(disclosure=disclosure))
            self.disclosure = disclosure

    def check_writable(self) -> None:
        write_record(self._folder / SENT, Sent(disclosure=self.disclosure))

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

    def claim(self, inputs: Sequence[str], wanted: WholeSum, new_features: bool = False) -> bool:
        claims, free = self._claims.after(inputs, wanted, new_features)
        if inputs:
            write_record(self._folder / SUMMED, Summed(rosters=claims.rosters, heads=claims.heads))
            self._claims = claims
        return free

    def released_count(self, shard_id: str) -> int | None:
        return self._ledger.counts.get(shard_id)

    def release_count(self, shard_id: str, count: int) -> None:
        self._write(structs.replace(self._ledger, counts=self._ledger.counts | {shard_id: count}))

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
        write_record(self._folder / LEDGER, structs.replace(ledger, format=FORMAT))
        self._ledger = ledger
