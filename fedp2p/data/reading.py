"""From users' files to labelled rows. A row is kept, or counted as dropped, or the file is refused."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedp2p.config.plan import FEW_LABELS, MAX_LABEL_CHARS
from fedp2p.data.columns import row_checks
from fedp2p.data.columns.choice import Columns, column_number
from fedp2p.data.columns.data_rows import label_data_rows
from fedp2p.data.columns.header import Header, find_header
from fedp2p.data.columns.label_checks import check_label_column, check_label_count, check_many_labels
from fedp2p.data.columns.names import column_name
from fedp2p.data.dataset import Dataset
from fedp2p.data.formats.files import read_table
from fedp2p.data.formats.table import Table, cell_at
from fedp2p.data.labels import canonical_label, missing_markers
from fedp2p.errors import BadInput

NO_TEXT = "no text"
NO_LABEL = "no label"
NOT_LISTED = "label not in --labels"


@dataclass(frozen=True)
class Reading:
    """The user's choices. Columns go by name or by number from 1; `labels` applies after `label_map`."""

    text_column: str | None = None
    label_column: str | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] | None = None
    known: frozenset[str] = frozenset()  # a column that mostly holds these is one of labels

    def knowing(self, labels: Iterable[str]) -> "Reading":
        """For rows that are only scored. Among many labels, they may have each just once."""
        known = frozenset(labels)
        return replace(self, known=known) if len(known) > FEW_LABELS else self


def read_dataset(paths: Sequence[Path], reading: Reading) -> Dataset:
    """The usable rows of all the files, in order. The column names are those of the first file."""
    if not paths:
        raise BadInput("no file to read; name one with --data")
    parts = []
    for path in paths:
        with _naming(path):
            parts.append(_read_labelled(path, reading))
    texts = [text for part in parts for text in part.texts]
    labels = [label for part in parts for label in part.labels]
    dropped = sum((Counter(part.dropped) for part in parts), Counter[str]())
    with _naming(*paths):
        if not texts:
            reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
            flags = (
                "--labels and --label-map" if NOT_LISTED in dropped else "--text-column and --label-column"
            )
            raise BadInput(f"no usable row is left ({reasons}); check the cells, or {flags}")
        check_label_count(len(set(labels)))
    return Dataset(texts, labels, parts[0].text_columns, parts[0].label_column, dict(sorted(dropped.items())))


def read_texts(path: Path, text_column: str | None) -> list[str]:
    """One text for each data row, in order. An empty cell gives an empty text."""
    with _naming(path):
        table, header = _open(path, text_column)
        columns = Columns(table, header)
        text = columns.given(text_column, "--text-column")
        if text is None:
            text = 0 if len(header.names) == 1 else columns.find_text(taken=None)
            if table.separator and not any(header.names) and columns.prose_besides(text):
                raise BadInput(
                    "each line could be one text or several columns; "
                    'add a first line that reads "text", or give --text-column a number'
                )
    rows = table.rows[header.start :]
    while not rows[-1]:
        rows.pop()
    # A row of empty cells is spacing in a sheet of several columns. Elsewhere it is an empty text.
    keep_blank = len(header.names) == 1 or table.names is not None
    return [cell_at(row, text) for row in rows if keep_blank or any(row)]


@contextmanager
def _naming(*paths: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{', '.join(map(str, paths))}: {error}") from None


def _open(path: Path, *flag_values: str | None) -> tuple[Table, Header]:
    given = [value for value in flag_values if value is not None]
    wanted = frozenset(column_name(value) for value in given if column_number(value) is None)
    table = read_table(path, wanted)
    if not any(map(any, table.rows)):
        raise BadInput("the file is empty; it needs a row for each text")
    header = find_header(table, wanted, by_number=bool(given) and not wanted)
    if not any(map(any, table.rows[header.start :])):
        raise BadInput("the file has a header and no rows; add a row for each text")
    row_checks.check_widths(table, header)
    return table, header


def _read_labelled(path: Path, reading: Reading) -> Dataset:
    table, header = _open(path, reading.text_column, reading.label_column)
    columns = Columns(table, header)
    text, label = _choose_columns(columns, reading)
    found = label_data_rows(table, header, text, label)
    row_checks.check_swallowed_rows(table, label, text, set(found.values()) - {""})
    renamed = _renaming(set(found.values()), reading, trusted=table.is_shard)
    listed = None if reading.labels is None else set(map(canonical_label, reading.labels))

    kept, dropped = {}, Counter[str]()
    for index, name in found.items():
        if not cell_at(table.rows[index], text).strip():
            dropped[NO_TEXT] += 1
        elif not renamed[name]:
            dropped[NO_LABEL] += 1
        elif listed is not None and renamed[name] not in listed:
            dropped[NOT_LISTED] += 1
        else:
            kept[index] = renamed[name]
    texts = [table.rows[index][text] for index in kept]
    if listed is None:
        _check_labels(table, kept, texts, columns, label, reading)
    return Dataset(texts, list(kept.values()), (columns.name(text),), columns.name(label), dropped)


def _choose_columns(columns: Columns, reading: Reading) -> tuple[int, int]:
    text = columns.given(reading.text_column, "--text-column")
    label = columns.given(reading.label_column, "--label-column")
    if text is None:
        text = columns.find_text(taken=label)
    if label is None:
        label = columns.find_label(taken=text)
    if text == label:
        raise BadInput("--text-column and --label-column name the same column; change one")
    return text, label


def _renaming(found: set[str], reading: Reading, *, trusted: bool) -> dict[str, str]:
    """What each label of the file becomes; empty for a marker of a missing value."""
    mapping = {canonical_label(old): canonical_label(new) for old, new in reading.label_map.items()}
    missing = set() if trusted else missing_markers(found) - set(reading.labels or ())
    return {name: mapping.get(name, "" if name in missing else name) for name in found}


def _check_labels(
    table: Table, kept: dict[int, str], texts: list[str], columns: Columns, column: int, reading: Reading
) -> None:
    counts, mention, shard = Counter(kept.values()), columns.mention(column), table.is_shard
    vouched = set(reading.label_map.values())
    doubtful = not vouched.issuperset(counts) and len(reading.known.intersection(counts)) <= len(counts) / 2
    if doubtful:
        check_label_column(counts, mention, shard=shard)
    if doubtful and len(counts) > FEW_LABELS:
        meant = columns.is_meant_for_labels(column, given=reading.label_column is not None)
        check_many_labels(counts, mention, len(set(texts)), meant=meant, shard=shard)
    for index, label in kept.items():
        if len(label) > MAX_LABEL_CHARS:
            raise row_checks.long_label_error(table, index)
        if doubtful and not shard and counts[label] == 1 and label not in vouched:
            row_checks.check_lone_label(table, index, column, counts)
