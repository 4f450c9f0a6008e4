"""What people call their text and label columns."""

import re
import unicodedata

from fedp2p.data.formats.table import Row
from fedp2p.decoding import comma_separated

TITLE_ROWS = 30  # how far down a header is looked for

ColumnChoice = str | tuple[str, ...]  # as a text, it may be one column's name or a list of them

_MAX_NAME_WORDS = 3
_MAX_NAME_CHARS = 40


def _words(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


# Surest first: a column from an earlier set wins over one from a later set.
TEXT_NAMES = (
    _words("text texts texte texto testo tekst"),
    _words("""tweet tweets sentence sentences message messages review reviews body content utterance post
              document"""),
    _words("comment comments description feedback question ticket input headline"),
)
LABEL_NAMES = (
    _words("label labels"),
    _words("""target class category sentiment emotion intent polarity y klasse kategorie classe catégorie
              clase categoría etiqueta étiquette"""),
    _words("topic tag rating stars"),
)
TAG_NAMES = (_words("tags categories classes topics intents emotions cats"),)  # of several labels a row
ID_NAMES = (_words("id ids uuid guid key url urls uri link links permalink"),)
# These name a column of scores as often as one of classes.
_SCORE_NAMES = _words("target y sentiment polarity rating stars")
_CODE_ENDING = re.compile(r"[\W_]+(?:id|code|name)$")
_NUMBER = re.compile(r"(?:column )?([0-9]{1,6})")
_ALL_TEXT_NAMES = frozenset().union(*TEXT_NAMES)
_ALL_LABEL_NAMES = frozenset().union(*LABEL_NAMES)


def column_name(cell: str) -> str:
    """One spelling for a header cell, whatever its case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", cell).replace("\ufeff", "").casefold().split())


def column_number(flag_value: str) -> int | None:
    match = _NUMBER.fullmatch(column_name(flag_value))
    return int(match[1]) if match else None


def listed_columns(flag_value: ColumnChoice) -> list[str]:
    if not isinstance(flag_value, str):
        return list(flag_value)
    return comma_separated(flag_value) or [flag_value]


def count_names(row: Row, wanted: frozenset[str]) -> int:
    """How many of the text and label columns the row names outright: 0, 1 or 2."""
    names = {column_name(cell) for cell in row}
    others = names - wanted
    known = bool(others & _ALL_TEXT_NAMES) + bool(others & _ALL_LABEL_NAMES)
    return min(2, len(names & wanted) + known)


def names_classes(name: str) -> bool:
    """As `label`, `intent` and `category_id` do."""
    return name_rank(_CODE_ENDING.sub("", name), (_ALL_LABEL_NAMES - _SCORE_NAMES, *TAG_NAMES)) is not None


def name_rank(name: str, known: tuple[frozenset[str], ...]) -> int | None:
    """Lower is surer: a known name, then a short one that ends in a known word, as `review_text` does."""
    words = re.findall(r"[^\W_]+", name)
    if not words or len(words) > _MAX_NAME_WORDS or len(name) > _MAX_NAME_CHARS:
        return None
    for rank, names in enumerate(known):
        if words[-1] in names:
            return 2 * rank + (len(words) > 1)
    return None
