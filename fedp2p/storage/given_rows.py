"""How many rows a member last gave to a run, and with which labels, so that a file cut short is noticed."""

from pathlib import Path

import msgspec

from fedp2p.storage.files import read_record, write_record

FORMAT = 1
GIVEN = "rows.json"


class GivenRows(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    rows: int = 0
    labels: dict[str, int] = {}  # the rows of each


def read_given(path: Path) -> GivenRows | None:
    return read_record(path, GivenRows, FORMAT)


def write_given(state_dir: Path, given: GivenRows) -> None:
    write_record(state_dir / GIVEN, given)
