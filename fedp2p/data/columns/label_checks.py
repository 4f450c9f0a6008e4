"""Refuse a label column that holds something else.

Label names are sent to the other members, so text must never pass for one. No message shows a value.
"""

from collections import Counter

from fedp2p.config.plan import MAX_LABELS
from fedp2p.data.labels import is_number
from fedp2p.errors import BadInput

_ENOUGH_ROWS = 10
_MAX_GRADES = 11  # 0 to 5 stars, in halves
_SENTENCE_WORDS = 4


def check_label_column(counts: Counter[str], column: str) -> None:
    if kind := _other_kind(counts):
        raise BadInput(
            f"{column} seems to hold {kind}, not labels ({len(counts):,} different values in "
            f"{counts.total():,} rows); choose another with --label-column, group the values into at most "
            f"{MAX_LABELS} classes, or list the real labels with --labels"
        )


def is_sentence(label: str) -> bool:
    return label.count(" ") + 1 >= _SENTENCE_WORDS


def _other_kind(counts: Counter[str]) -> str | None:
    rows, values = counts.total(), len(counts)
    if any(label.startswith(('["', "['", '{"')) or _is_number_list(label) for label in counts):
        return "lists"
    numbers = [label for label in counts if is_number(label)]
    fractions = sum(not label.lstrip("-").isdigit() for label in numbers)
    if fractions > values / 3 and (values > _MAX_GRADES or (values > 3 and values > 0.7 * rows)):
        return "continuous scores"
    if values > 0.7 * rows and sum(map(is_sentence, counts)) > values / 2:
        return "free text"
    if values > MAX_LABELS or (rows >= _ENOUGH_ROWS and values > 0.9 * rows):
        return "ids or measurements" if len(numbers) > values / 2 else "ids or free text"
    return None


def _is_number_list(label: str) -> bool:
    return label.startswith("[") and label.endswith("]") and label[1:2].isdigit() and ", " in label
