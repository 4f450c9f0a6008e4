"""Who has dropped the versions from before the latest erasure, as far as this member has heard."""

from contextlib import suppress
from pathlib import Path

import msgspec

from fedp2p.storage.files import Damaged, read_record, write_record

FORMAT = 1
RECEIPT = "erasure.json"


class Holder(msgspec.Struct, frozen=True):
    name: str
    dropped_at: str | None = None  # when this member heard of it


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    federation_id: str
    erasures: int
    version: str  # the first that this member got since the erasure
    holders: dict[str, Holder]  # by member id

    def names(self, *, dropped: bool) -> tuple[str, ...]:
        return tuple(sorted(one.name for one in self.holders.values() if bool(one.dropped_at) == dropped))


def read_receipt(state_dir: Path) -> Receipt | None:
    with suppress(Damaged):  # a running peer makes it again, from what its members say
        return read_record(state_dir / RECEIPT, Receipt, FORMAT)
    return None


def write_receipt(state_dir: Path, receipt: Receipt) -> None:
    write_record(state_dir / RECEIPT, receipt)
