"""What `fedp2p inspect` says of a file of entities."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from fedp2p.data.dataset import Dataset
from fedp2p.errors import plural
from fedp2p.tasks.entities.reading.shards import as_record
from fedp2p.tasks.entities.spans import split_spans

_SHOWN_CHARS = 100
_SHOWN_CONFLICTS = 5
_CHARS_BEFORE = 30  # the first entity


def summary(dataset: Dataset, shown: Iterable[int]) -> dict[str, object]:
    return {
        "entities": _entities(dataset),
        "rows_without_entities": dataset.labels.count(""),
        "changed": dataset.changed,
        "conflicting_duplicates": _conflicts(dataset),
        "sample": [as_record(dataset.texts[row], dataset.labels[row]) for row in shown],
    }


def lines(dataset: Dataset, shown: Iterable[int]) -> list[str]:
    entities, rows, conflicts = _entities(dataset), dataset.label_counts(), _conflicts(dataset)
    repeated = f"{plural(len(conflicts), 'duplicated text')} with different entities" if conflicts else "none"
    return [
        f"Entities      {sum(entities.values()):,}, and {dataset.labels.count(''):,} rows with none",
        f"Kinds         {len(entities)}",
        *(f"  {count:>9,}  in {rows[kind]:>6,} rows  {kind}" for kind, count in entities.items()),
        f"Conflicts     {repeated}",
        *(f"  {rows[0]:>9}  again at {rows[1]}" for rows in conflicts[:_SHOWN_CONFLICTS]),
        "Some rows, as they are read",
        *(
            f"  {dataset.positions[row]:>9}  {_marked(dataset.texts[row], dataset.labels[row])}"
            for row in shown
        ),
    ]


def _entities(dataset: Dataset) -> dict[str, int]:
    return dict(sorted(Counter(span.label for one in dataset.labels for span in split_spans(one)).items()))


def _conflicts(dataset: Dataset) -> list[list[int]]:
    """The positions of each text whose copies differ in their entities."""
    copies = defaultdict[str, list[int]](list)
    for row, text in enumerate(dataset.texts):
        copies[text].append(row)
    differing = (rows for rows in copies.values() if len({dataset.labels[row] for row in rows}) > 1)
    return [[dataset.positions[row] for row in rows] for rows in differing]


def _marked(text: str, entry: str) -> str:
    spans = split_spans(entry)[:_SHOWN_CHARS]
    for start, end, label in reversed(spans):
        text = f"{text[:start]}[{text[start:end]}]({label}){text[end:]}"
    skipped = max(0, spans[0].start - _CHARS_BEFORE) if spans else 0
    text = "..." * bool(skipped) + " ".join(text[skipped:].split())
    return text if len(text) <= _SHOWN_CHARS else f"{text[: _SHOWN_CHARS - 3]}..."
