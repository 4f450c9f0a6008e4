"""One spelling for each label, so that machines agree on it without talking."""

import csv
import re
import unicodedata

from fedp2p.config.plan import MAX_LABEL_CHARS, MAX_LABELS
from fedp2p.errors import BadInput

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
_WHOLE_NUMBER = re.compile(r"([+-]?)([0-9]+)(?:(?:\.0*)?(?:e\+?0+)?|,00?)")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?%?")
_TYPED_FULL_STOP = re.compile(r"[^.]*[^\W\d_]\.")

_MISSING = frozenset({"nan", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"})
# Among words, these may be real labels: NA for North America, none for no emotion.
MISSING_AMONG_NUMBERS = _MISSING | {"na", "n/a", "<na>", "null", "none", "\\n", "-", "?"}


def canonical_label(raw: str) -> str:
    """Lower case, single spaces, one Unicode form, and whole numbers written plainly: ` 1.0` is `1`."""
    folded = unicodedata.normalize("NFKC", raw.translate(_INVISIBLE)).casefold()
    label = " ".join(unicodedata.normalize("NFKC", folded).replace("\N{MINUS SIGN}", "-").split())
    if number := _WHOLE_NUMBER.fullmatch(label):
        digits = number[2].lstrip("0")
        return (number[1].strip("+") + digits) if digits else "0"
    return label[:-1] if _TYPED_FULL_STOP.fullmatch(label) else label


def missing_markers(labels: set[str]) -> set[str]:
    """Those of a file's labels that stand for an empty cell."""
    real = labels - MISSING_AMONG_NUMBERS - {""}
    return labels & (MISSING_AMONG_NUMBERS if real and all(map(is_number, real)) else _MISSING)


def is_number(label: str) -> bool:
    return bool(_NUMBER.fullmatch(label))


def parse_labels(text: str) -> tuple[str, ...]:
    """`A,B` as sorted canonical labels."""
    labels = {_usable(canonical_label(item), "--labels") for item in _items(text, "--labels", "A,B")}
    if len(labels) > MAX_LABELS:
        raise BadInput(f"--labels names {len(labels):,} labels; keep at most {MAX_LABELS:,}")
    return tuple(sorted(labels))


def parse_label_map(text: str) -> dict[str, str]:
    """`OLD=NEW,OLD=NEW` as canonical labels. Each is applied once, so `0=1,1=0` swaps."""
    mapping: dict[str, str] = {}
    for item in _items(text, "--label-map", "4=0,0=1"):
        old, _, new = map(canonical_label, item.rpartition("="))
        if not old or not new:
            raise BadInput(f'--label-map: "{item.strip()}" is not OLD=NEW; write it like 4=0,0=1')
        if mapping.setdefault(old, _usable(new, "--label-map")) != new:
            raise BadInput(f'--label-map gives "{old}" two new names; keep one')
    return mapping


def _items(text: str, flag: str, example: str) -> list[str]:
    # As in a CSV line, quotes let a label hold a comma.
    cells = next(csv.reader([" ".join(text.split())], skipinitialspace=True), [])
    items = [cell for cell in cells if canonical_label(cell)]
    if not items:
        raise BadInput(f"{flag} is empty; write it like {example}")
    return items


def _usable(label: str, flag: str) -> str:
    if len(label) > MAX_LABEL_CHARS:
        raise BadInput(f"{flag} has a label of over {MAX_LABEL_CHARS} characters; shorten it")
    return label
