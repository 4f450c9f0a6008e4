"""Refuse a label column that holds something else.

Label names are sent to the other members, so text must never pass for one. No message shows a value.
"""

from collections import Counter

from fedp2p.config.plan import FEW_LABELS, MAX_LABELS
from fedp2p.data.labels import is_number
from fedp2p.errors import BadInput

_ENOUGH_ROWS = 10
_MAX_GRADES = 11  # 0 to 5 stars, in halves
_SENTENCE_WORDS = 4
_ROWS_PER_LONG_NAME = 3  # among many labels; sentences that come less often are texts with copies


def check_label_column(counts: Counter[str], column: str, *, shard: bool) -> None:
    """A small shard may well hold each of a few labels once, and most of many."""
    if shard and len(counts) <= FEW_LABELS:
        return
    if kind := _other_kind(counts, most_values=0.98 if shard else 0.9):
        raise _refusal(counts, column, kind)


def check_many_labels(counts: Counter[str], column: str, texts: int, *, meant: bool, shard: bool) -> None:
    """So many values could be customers or stock phrases. `texts` is how many different ones there are."""
    rows, values = counts.total(), len(counts)
    sentences = sum(map(is_sentence, counts)) > values / 2
    if values > texts or (sentences and not shard and values * _ROWS_PER_LONG_NAME > rows):
        raise _refusal(counts, column, "free text")
    if not meant and values > MAX_LABELS:
        raise _refusal(counts, column, _ids(counts))
    if not meant:
        raise BadInput(
            f"{column} has {values:,} different values, which could be ids, measurements or text; if they "
            'are labels, which are sent to the other members, head it "label" or list them with --labels'
        )
    check_label_count(values)


def check_label_count(labels: int) -> None:
    if labels > MAX_LABELS:
        raise BadInput(
            f"there are {labels:,} labels, and the limit is {MAX_LABELS:,}; "
            "merge some with --label-map, or choose with --labels"
        )


def _refusal(counts: Counter[str], column: str, kind: str) -> BadInput:
    return BadInput(
        f"{column} seems to hold {kind}, not labels ({len(counts):,} different values in "
        f"{counts.total():,} rows); give --label-column another column or a nested field's path, "
        f"group the values into at most {MAX_LABELS:,} classes, or list the real labels with --labels"
    )


def is_sentence(label: str) -> bool:
    return label.count(" ") + 1 >= _SENTENCE_WORDS


def _other_kind(counts: Counter[str], most_values: float) -> str | None:
    rows, values = counts.total(), len(counts)
    if any(label.startswith(('["', "['", '{"', "{'", "[{")) or _is_number_list(label) for label in counts):
        return "lists or records"
    numbers = [label for label in counts if is_number(label)]
    fractions = sum(not label.lstrip("-").isdigit() for label in numbers)
    if fractions > values / 3 and (values > _MAX_GRADES or (values > 3 and values > 0.7 * rows)):
        return "continuous scores"
    if values > 0.7 * rows and sum(map(is_sentence, counts)) > values / 2:
        return "free text"
    return _ids(counts) if rows >= _ENOUGH_ROWS and values > most_values * rows else None


def _ids(counts: Counter[str]) -> str:
    return "ids or measurements" if sum(map(is_number, counts)) > len(counts) / 2 else "ids or free text"


def _is_number_list(label: str) -> bool:
    return label.startswith("[") and label.endswith("]") and label[1:2].isdigit() and ", " in label
