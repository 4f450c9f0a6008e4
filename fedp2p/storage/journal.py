"""What a peer has given away: inputs that were summed, how well they were hidden, and its privacy ledger."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from fedp2p.errors import BadInput
from fedp2p.privacy.disclosure import Disclosure
from fedp2p.storage.files import Damaged, read_record, write_record

FORMAT = 2
SUMMED, SENT, LEDGER = "summed.json", "sent.json", "ledger.json"
KEPT_INPUTS = 64  # only the newest models can be asked about again
UNKNOWN_ROSTER = ""


class Summed(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    rosters: dict[str, str] = {}  # for each input, the one roster that has had it whole
    keys: tuple[str, ...] = ()  # format 1: inputs with no roster, and "masked RUN" or "unmasked RUN"


class Sent(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    disclosure: Disclosure


class Ledger(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    costs: dict[str, Annotated[float, msgspec.Meta(ge=0)]]
    counts: dict[str, Annotated[int, msgspec.Meta(ge=1)]] = {}  # the noisy row count, by the rows' tag


def unrecorded(summed: Summed | None) -> Disclosure:
    """For a folder that has trained and has no record of what it sent."""
    exposed = summed is not None and any(key.startswith("unmasked ") for key in summed.keys)
    return Disclosure(complete=False, exposed=exposed)


class FileJournal:
    def __init__(self, folder: Path, summed: Summed | None, disclosure: Disclosure) -> None:
        self.disclosure = disclosure
        self._folder = folder
        self._rosters = dict.fromkeys(summed.keys, UNKNOWN_ROSTER) | summed.rosters if summed else {}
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

    def claim(self, inputs: Sequence[str], roster: str) -> bool:
        free = all(self._rosters.get(name, roster) == roster for name in inputs)
        # Whatever is asked about counts as new, so that a model which stays served is never forgotten.
        asked = {name: self._rosters.get(name, roster) for name in inputs if free or name in self._rosters}
        others = {name: held for name, held in self._rosters.items() if name not in asked}
        kept = ["solve", *list(others)[-KEPT_INPUTS:]]
        rosters = {name: others[name] for name in kept if name in others} | asked
        if inputs:
            write_record(self._folder / SUMMED, Summed(rosters=rosters))
            self._rosters = rosters
        return free

    def released_count(self, tag: str) -> int | None:
        return self._ledger.counts.get(tag)

    def release_count(self, tag: str, count: int) -> None:
        self._write(Ledger(costs=self._ledger.costs, counts=self._ledger.counts | {tag: count}))

    def spent(self, account: str) -> float:
        return self._ledger.costs.get(account, 0.0)

    def spend(self, account: str, cost: float) -> None:
        costs = self._ledger.costs | {account: self.spent(account) + cost}
        self._write(Ledger(costs=costs, counts=self._ledger.counts))

    def _write(self, ledger: Ledger) -> None:
        write_record(self._folder / LEDGER, ledger)
        self._ledger = ledger
