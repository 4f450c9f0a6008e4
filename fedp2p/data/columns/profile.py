"""What a column seems to hold, judged from a sample of its cells."""

import re
from dataclasses import dataclass

from fedp2p.data.formats.table import Row, cell_at
from fedp2p.data.labels import canonical_label

SET_FLAGS = frozenset({"1", "true", "yes", "x"})
_UNSET_FLAGS = frozenset({"0", "false", "no"})
_FEW_PHRASES = 200
_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 100_000
_JUDGED_CHARS = 300
_CODE = re.compile(
    r"""(?: (?:(?:\w+://|www\.|/|[a-z]:\\)\S++\s*)+              # links or paths
          | \S+\.[a-z]{2,}/\S* | [^\s@]+@\S+                     # a bare link, an email address
          | (?=\S*\d)[!-~]+                                      # a number, an id
          | (?=.*\d)(?:[\W\d_]|am|pm|utc|gmt|[tz])+              # a date, a time, an amount
          | \w{3}\ \w{3}\ \d\d\ \d\d:.*                          # a date as C and Twitter write it
          | [{\[]\{?".*                                          # nested JSON
        )""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Profile:
    filled: int
    values: frozenset[str]  # in the canonical form of labels
    coded: bool  # links, ids, numbers or dates: never the text
    variety: int  # characters of different writing, codes left out

    @property
    def repeats(self) -> bool:
        return 0 < len(self.values) <= 0.7 * self.filled

    @property
    def flags(self) -> bool:
        return bool(self.values) and self.values <= SET_FLAGS | _UNSET_FLAGS

    @property
    def prose(self) -> bool:
        wordy = sum(" " in value or (len(value) > 8 and not value.isascii()) for value in self.values)
        varied = len(self.values) > min(0.7 * self.filled, _FEW_PHRASES)
        return (
            not self.coded
            and varied
            and wordy > len(self.values) / 2
            and self.variety > 15 * len(self.values)
        )


def is_code(cell: str) -> bool:
    return bool(_CODE.fullmatch(cell[:_JUDGED_CHARS]))


def profile_columns(rows: list[Row], width: int) -> list[Profile]:
    # Spread over the whole table, which may be sorted by label.
    size = max(1, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(1, width)))
    sample = rows[:: len(rows) // size + 1]
    return [_profile([cell_at(row, column) for row in sample]) for column in range(width)]


def _profile(cells: list[str]) -> Profile:
    filled = [cell[:_JUDGED_CHARS] for cell in cells if cell]
    written = [cell for cell in filled if not is_code(cell)]
    return Profile(
        filled=len(filled),
        values=frozenset(map(canonical_label, filled)),
        coded=len(written) < 0.2 * len(filled),
        variety=sum(map(len, set(written))),
    )
