"""From users' files to labelled rows. A row is kept, or counted as dropped, or the file is refused."""

import gc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from itertools import compress
from pathlib import Path

from fedp2p.data.columns import row_checks
from fedp2p.data.columns.choice import Columns
from fedp2p.data.columns.data_rows import data_rows
from fedp2p.data.columns.label_checks import check_label_count
from fedp2p.data.dataset import EVERY_TAG, Dataset, TextRow, join_details, split_details
from fedp2p.data.formats.files import open_source
from fedp2p.data.formats.records import read_memory
from fedp2p.data.formats.table import ListCell, Record, Source, Table, cell_at, text_at
from fedp2p.data.formats.worksheet import as_worksheet, worksheet_reading
from fedp2p.data.labelling import Labelling
from fedp2p.data.labels import canonical_label
from fedp2p.data.markup import readable
from fedp2p.data.opening import checked_header, naming
from fedp2p.data.options import Reading
from fedp2p.data.spelling import as_spelt_in
from fedp2p.data.texts import read_texts, text_row
from fedp2p.data.votes import MERGED, NO_LABEL, NOT_LISTED, count_votes
from fedp2p.errors import BadInput

__all__ = ["Reading", "dataset_from_rows", "read_dataset", "read_texts"]

NO_TEXT = "no text"
_NULL = "NULL"
_LISTED = 8

FileRows = tuple[Dataset, set[str]]  # with the labels before they were renamed


def _read_table(path: Path, reading: Reading) -> FileRows:
    with open_source(path, reading) as source:
        return _read(source, reading)


def _read_memory(rows: object, reading: Reading) -> FileRows:
    return _read(read_memory(rows, reading), reading)


def read_dataset(
    paths: Sequence[Path], reading: Reading, reader: Callable[[Path, Reading], FileRows] = _read_table
) -> Dataset:
    """The usable rows of all the files, in order. The column names are those of the first file."""
    if not paths:
        raise BadInput("no file to read; name one with --data")
    parts, found, warnings = [], set[str](), list[str]()
    for path, own in zip(paths, reading.of_each(paths), strict=True):
        with naming(path), _uncollected():
            part, labels = reader(path, own)
        parts.append(part)
        if own.label_map is reading.label_map:
            found |= labels
        else:
            part = replace(part, warnings=(*part.warnings, *_unmatched(own.label_map, labels)))
        warnings += [f"{path.name}: {warning}" for warning in part.warnings]
    with naming(*paths):
        return _whole(parts, reading, warnings + (_unmatched(reading.label_map, found) if found else []))


def read_partly_labelled(path: Path, reading: Reading) -> tuple[Dataset, list[TextRow]]:
    """One file's labelled rows, which may be none, and those that it has with no label."""
    unlabelled: list[TextRow] = []
    with naming(path), _uncollected(), open_source(path, reading) as source:
        return _read(source, reading, unlabelled)[0], unlabelled


def dataset_from_rows(
    rows: object, reading: Reading | None = None, reader: Callable[[object, Reading], FileRows] = _read_memory
) -> Dataset:
    """From pairs of a text and its label or tags, from dicts, from a dict of columns, or from a DataFrame."""
    reading = reading or Reading()
    with naming("the rows"):
        part, found = reader(rows, reading)
        return _whole([part], reading, [*part.warnings, *_unmatched(reading.label_map, found)])


@contextmanager
def _uncollected() -> Iterator[None]:
    """Rows hold no cycles, and searching them for some takes a quarter of the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _whole(parts: list[Dataset], reading: Reading, warnings: list[str]) -> Dataset:
    dropped = sum((Counter(part.dropped) for part in parts), Counter[str]())
    dataset = replace(
        parts[0],
        texts=[text for part in parts for text in part.texts],
        labels=[label for part in parts for label in part.labels],
        positions=[position for part in parts for position in part.positions],
        kept=[cells for part in parts for cells in part.kept],
        groups=[group for part in parts for group in part.groups or [""] * len(part.texts)]
        if any(part.groups for part in parts)
        else (),
        dropped=dict(sorted(dropped.items())),
        warnings=tuple(warnings),
        changed=dict(sum((Counter(part.changed) for part in parts), Counter[str]())),
    )
    if not dataset.texts:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        flags = "--labels and --label-map" if NOT_LISTED in dropped else "--text-column and --label-column"
        raise BadInput(f"no usable row is left ({reasons}); check the cells, or {flags}")
    if not any(dataset.labels) and not (reading.annotates or (reading.labels and parts[0].multi_label)):
        advice = "; if that is right, say what they were checked for with --annotates" * dataset.multi_label
        raise BadInput(f"no row has a label; check the cells, or --label-column{advice}")
    check_label_count(len(dataset.label_counts()))
    return dataset if reading.annotates is None else _as_annotated(dataset, reading.annotates)


def _read(source: Source, reading: Reading, unlabelled: list[TextRow] | None = None) -> FileRows:
    """One file's rows, and its labels before they were renamed. Rows with no label join `unlabelled`."""
    source = as_worksheet(source)
    reading = worksheet_reading(source, reading)
    table = Table(source, source.records())
    columns = Columns(table, checked_header(table, reading))
    group = columns.group(reading)
    text, label = columns.choose(reading, group)
    if len(text) == 1 and columns.lists_examples(label) and columns.listed_phrases(text[0]):
        table = Table(source, _example_records(table, text[0]))
        columns = Columns(table, columns.header)
    rows, known = data_rows(table, columns.header, text[0], label[0])
    row_checks.check_swallowed_rows(table, label[0], text[0], known)
    waiting = [index for index in rows if table.unlabelled.get(index) == NO_LABEL] if table.unlabelled else []
    rows = [index for index in rows if index not in table.unlabelled] if table.unlabelled else rows
    labelling = Labelling(table, rows, columns, label, reading)
    texts, entries = _texts(table, rows, text, label[0], reading), labelling.entries
    reasons = [why if words.strip() else NO_TEXT for words, why in zip(texts, labelling.reasons, strict=True)]
    others = {at: name for at, name in enumerate(columns.header.names) if at not in (*text, *label)}
    count_votes(table, others, rows, texts, entries, reasons, reading.multi_label)
    dropped = Counter([*table.unlabelled.values(), *(why for why in reasons if why and why != MERGED)])
    if any(reasons):
        waiting += [index for index, why in zip(rows, reasons, strict=True) if why == NO_LABEL]
        usable = [not reason for reason in reasons]
        rows, texts = list(compress(rows, usable)), list(compress(texts, usable))
        entries = list(compress(entries, usable))
    labelling.check(rows, entries, texts)

    unused, keep = columns.unused_text([*text, *label, *group]), columns.given(reading.keep, "--keep")
    if unlabelled is not None:
        for index, words in zip(waiting, _texts(table, waiting, text, label[0], reading), strict=True):
            unlabelled.append(text_row(table.positions[index], words, table.rows[index], keep, group))
    dataset = Dataset(
        texts,
        entries,
        tuple(map(columns.name, text)),
        ",".join(map(columns.name, label)),
        dropped,
        multi_label=reading.multi_label,
        warnings=(*columns.warnings, *_left_out(table, columns, text, [] if reading.text_column else unused)),
        unused_text_columns=tuple(map(columns.name, unused)),
        positions=list(map(table.positions.__getitem__, rows)),
        kept=[tuple(str(cell_at(table.rows[index], at)) for at in keep) for index in (rows if keep else ())],
        kept_names=tuple(map(columns.spelt, keep)),
        groups=[str(cell).strip() for at in group for cell in table.column(at, rows)] or (),
    )
    if group and entries and not reading.only_scored and len(set(dataset.groups)) == 1:
        advice = "has one value or none, so it can't tell groups apart; check --group-column"
        dataset = replace(dataset, warnings=(*dataset.warnings, f"{columns.mention(group[0])} {advice}"))
    return dataset, labelling.found


def _texts(table: Table, rows: list[int], columns: list[int], label: int, reading: Reading) -> list[str]:
    cells = [table.column(at, rows) for at in columns]
    # A text may be the word NULL, but not in a file that writes it again and again.
    nulls = sum(column.count(_NULL) for column in cells)
    if nulls and not table.source.is_shard and (nulls > 1 or _NULL in table.column(label, rows)):
        cells = [["" if cell == _NULL else cell for cell in column] for column in cells]
    plain = len(cells) == 1 and table.source.names is None
    texts = cells[0] if plain else [text_at(row, range(len(row))) for row in zip(*cells, strict=True)]
    return list(map(readable, texts)) if reading.markup == "strip" else texts


def _example_records(table: Table, text: int) -> Iterator[Record]:
    """A row for each phrase that is listed as the text."""
    for index, row in enumerate(table.rows):
        cell = cell_at(row, text)
        for item in cell.items if isinstance(cell, ListCell) else [cell]:
            yield (
                table.positions[index],
                (*row[:text], item, *row[text + 1 :]),
                table.unlabelled.get(index, ""),
            )


def _left_out(table: Table, columns: Columns, text: list[int], unused: list[int]) -> Iterable[str]:
    if spilled := row_checks.spilled_rows(table, columns.header, text[-1]):
        yield (
            f"the text seems to go on in the next column on {table.source.unit}{'s' * (len(spilled) > 1)} "
            f"{_some([str(table.positions[index]) for index in spilled])}, and only its start is read; "
            f"mend those rows, or give --text-column {text[-1] + 1},{text[-1] + 2}"
        )
    if unused:
        joined = columns.listing(sorted([*text, unused[0]]), ",")
        name = columns.mention(unused[0])
        yield f'{name} holds text that is not used; to join it, give --text-column "{joined}"'


def _unmatched(label_map: Mapping[str, str], found: set[str]) -> list[str]:
    absent = [old for old in map(canonical_label, label_map) if old not in found]
    if not absent:
        return []
    near = get_close_matches(absent[0], found - set(label_map), n=1) if len(absent) == 1 else []
    advice = f'did you mean "{near[0]}"?' if near else "`fedp2p inspect` lists the labels"
    quoted = [f'"{old}"' for old in absent]
    return [f"--label-map renames {_some(quoted)}, which no row has; {advice}"]


def _as_annotated(dataset: Dataset, annotates: tuple[str, ...]) -> Dataset:
    if not dataset.multi_label:
        raise BadInput("--annotates is for rows with several labels; add --multi-label, or use --labels")
    if annotates == EVERY_TAG:
        return replace(dataset, annotates=annotates)
    used = dataset.label_counts()
    listed = as_spelt_in(annotates, used)
    entries = {
        entry: join_details({tag: one for tag, one in split_details(entry).items() if tag in listed})
        for entry in set(dataset.labels)
    }
    others = [f'"{tag}"' for tag in used if tag not in listed]
    return replace(
        dataset,
        labels=[entries[entry] for entry in dataset.labels],
        annotates=tuple(sorted({*annotates} - {*listed.values()} | {*listed})),
        warnings=(*dataset.warnings, f"tags that --annotates doesn't list are ignored: {_some(others)}")
        if others
        else dataset.warnings,
    )


def _some(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (
        f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    )
