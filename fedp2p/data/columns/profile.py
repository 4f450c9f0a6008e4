"""What a column seems to hold, judged from a sample of its cells."""

import re
from dataclasses import dataclass

from fedp2p.data.formats.table import Row, cell_at
from fedp2p.data.labels import canonical_label, may_be_missing
from fedp2p.data.markup import readable

# A spreadsheet saves TRUE and FALSE in its own language.
SET_FLAGS = frozenset("1 true t yes y x on checked selected ✓ ✔ wahr vrai verdadero ja oui sí".split())  # noqa: SIM905
UNSET_FLAGS = frozenset([*"0 false f no n off unchecked falsch faux falso nein non".split(), "not selected"])  # noqa: SIM905
UNKNOWN_FLAG = "-1"  # beside 0 and 1; beside 1 alone, it is unset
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
    different: int  # cells, compared whole
    example: str
    coded: bool  # links, ids, numbers or dates: never the text
    variety: int  # characters of different writing, codes left out

    @property
    def repeats(self) -> bool:
        return 0 < len(self.values) <= 0.7 * self.filled

    @property
    def flags(self) -> bool:
        others = self.values - SET_FLAGS - UNSET_FLAGS
        return others != self.values and all(map(may_be_missing, others - {UNKNOWN_FLAG}))

    @property
    def wordy(self) -> bool:
        phrases = sum(" " in value or (len(value) > 8 and not value.isascii()) for value in self.values)
        return not self.coded and phrases > len(self.values) / 2 and self.variety > 15 * len(self.values)

    @property
    def prose(self) -> bool:
        return self.wordy and len(self.values) > min(0.7 * self.filled, _FEW_PHRASES)


def is_code(cell: str) -> bool:
    return bool(_CODE.fullmatch(cell[:_JUDGED_CHARS]))


def profile_columns(rows: list[Row], width: int) -> list[Profile]:
    # Spread over the whole table, which may be sorted by label.
    size = max(1, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(1, width)))
    sample = rows[:: len(rows) // size + 1]
    return [_profile([cell_at(row, column) for row in sample]) for column in range(width)]


def _profile(cells: list[str]) -> Profile:
    # Mail and pages begin alike, whatever they say.
    filled = [
        cell if len(cell) <= _JUDGED_CHARS else readable(cell)[:_JUDGED_CHARS] for cell in cells if cell
    ]
    written = [cell for cell in filled if not is_code(cell)]
    return Profile(
        filled=len(filled),
        values=frozenset(map(canonical_label, filled)),
        different=len(set(cells) - {""}),
        example=next(iter(filled), ""),
        coded=len(written) < 0.2 * len(filled),
        variety=sum(map(len, set(written))),
    )
