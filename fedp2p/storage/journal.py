"""What a peer has given away: inputs that were summed, and its privacy ledger."""

from pathlib import Path
from typing import Annotated

import msgspec

from fedp2p.errors import BadInput
from fedp2p.storage.files import Damaged, read_record, write_record

FORMAT = 1
SUMMED, LEDGER = "summed.json", "ledger.json"
KEPT_KEYS = 64  # only the newest models can be asked about again


class Summed(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    keys: tuple[str, ...]


class Ledger(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    costs: dict[str, Annotated[float, msgspec.Meta(ge=0)]]


class FileJournal:
    def __init__(self, folder: Path, summed: Summed | None) -> None:
        self._folder = folder
        self._keys = summed.keys if summed else ()
        try:
            ledger = read_record(folder / LEDGER, Ledger, FORMAT)
        except Damaged as error:
            # Starting again from zero would overspend, so this one is not recovered from.
            raise BadInput(
                f"the privacy ledger {folder / LEDGER} is damaged, so the spent budget is unknown: "
                "restore it from a backup, or delete it if you accept spending the whole budget again"
            ) from error
        self._costs = ledger.costs if ledger else {}

    def first_time(self, key: str) -> bool:
        if key in self._keys:
            return False
        keys = (*self._keys, key)
        keys = (*(old for old in keys[:-KEPT_KEYS] if old == "solve"), *keys[-KEPT_KEYS:])
        write_record(self._folder / SUMMED, Summed(keys=keys))
        self._keys = keys
        return True

    def has(self, key: str) -> bool:
        return key in self._keys

    def spent(self, account: str) -> float:
        return self._costs.get(account, 0.0)

    def spend(self, account: str, cost: float) -> None:
        costs = self._costs | {account: self.spent(account) + cost}
        write_record(self._folder / LEDGER, Ledger(costs=costs))
        self._costs = costs
