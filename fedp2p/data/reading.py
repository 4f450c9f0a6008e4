"""From users' files to labelled rows. A row is kept, or counted as dropped, or the file is refused."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from fedp2p.data.columns import row_checks
from fedp2p.data.columns.choice import Columns
from fedp2p.data.columns.data_rows import label_data_rows
from fedp2p.data.columns.label_checks import check_label_count
from fedp2p.data.dataset import EVERY_TAG, Dataset, join_tags, split_tags
from fedp2p.data.formats.files import open_source
from fedp2p.data.formats.records import read_memory
from fedp2p.data.formats.table import Source, Table, cell_at, text_at
from fedp2p.data.labelling import NOT_LISTED, Labelling
from fedp2p.data.labels import canonical_label
from fedp2p.data.opening import checked_header, naming
from fedp2p.data.options import Reading
from fedp2p.data.spelling import as_spelt_in
from fedp2p.data.texts import read_texts
from fedp2p.errors import BadInput

__all__ = ["Reading", "dataset_from_rows", "read_dataset", "read_texts"]

NO_TEXT = "no text"
_LISTED = 8


def read_dataset(paths: Sequence[Path], reading: Reading) -> Dataset:
    """The usable rows of all the files, in order. The column names are those of the first file."""
    if not paths:
        raise BadInput("no file to read; name one with --data")
    parts, found, warnings = [], set[str](), list[str]()
    for path, own in zip(paths, reading.of_each(paths), strict=True):
        with naming(path), open_source(path, own) as source:
            part, labels = _read(source, own)
        parts.append(part)
        if own.label_map is reading.label_map:
            found |= labels
        else:
            part = replace(part, warnings=(*part.warnings, *_unmatched(own.label_map, labels)))
        warnings += [f"{path.name}: {warning}" for warning in part.warnings]
    with naming(*paths):
        return _whole(parts, reading, warnings + (_unmatched(reading.label_map, found) if found else []))


def dataset_from_rows(rows: object, reading: Reading | None = None) -> Dataset:
    """From pairs of a text and its label or tags, from dicts, from a dict of columns, or from a DataFrame."""
    reading = reading or Reading()
    with naming("the rows"):
        part, found = _read(read_memory(rows, reading.wanted_names), reading)
        return _whole([part], reading, [*part.warnings, *_unmatched(reading.label_map, found)])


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
    )
    if not dataset.texts:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        flags = "--labels and --label-map" if NOT_LISTED in dropped else "--text-column and --label-column"
        raise BadInput(f"no usable row is left ({reasons}); check the cells, or {flags}")
    if not any(dataset.labels) and not (reading.annotates or (reading.labels and parts[0].multi_label)):
        raise BadInput("no row has a label; check the cells, or --label-column")
    check_label_count(len(dataset.label_counts()))
    return dataset if reading.annotates is None else _as_annotated(dataset, reading.annotates)


def _read(source: Source, reading: Reading) -> tuple[Dataset, set[str]]:
    """One file's rows, and its labels before they were renamed."""
    table = Table(source, source.records())
    columns = Columns(table, checked_header(table, reading))
    group = columns.group(reading)
    text, label = _choose_columns(columns, reading, group)
    found = label_data_rows(table, columns.header, text[0], label[0])
    row_checks.check_swallowed_rows(table, label[0], text[0], set(found.values()) - {""})
    labelled = [index for index in found if index not in table.unlabelled]
    labelling = Labelling(table, labelled, columns, label, reading)

    texts, entries, dropped = [], {}, Counter(table.unlabelled.values())
    for index in labelled:
        entry, reason = labelling.of(index)
        if not (words := text_at(table.rows[index], text)).strip():
            dropped[NO_TEXT] += 1
        elif reason:
            dropped[reason] += 1
        else:
            texts.append(words)
            entries[index] = entry
    labelling.check(entries, texts)
    if reading.multi_label and "_input_hash" in columns.header.names:
        texts, entries = _merge_copies(texts, entries)

    unused, keep = columns.unused_text([*text, *label, *group]), columns.given(reading.keep, "--keep")
    dataset = Dataset(
        texts,
        list(entries.values()),
        tuple(map(columns.name, text)),
        ",".join(map(columns.name, label)),
        dropped,
        multi_label=reading.multi_label,
        warnings=(*columns.warnings, *_left_out(table, columns, text, [] if reading.text_column else unused)),
        unused_text_columns=tuple(map(columns.name, unused)),
        positions=[table.positions[index] for index in entries],
        kept=[tuple(str(cell_at(table.rows[index], at)) for at in keep) for index in entries if keep],
        kept_names=tuple(map(columns.spelt, keep)),
        groups=[str(cell_at(table.rows[index], at)).strip() for at in group for index in entries] or (),
    )
    if group and entries and not reading.only_scored and len(set(dataset.groups)) == 1:
        advice = "has one value or none, so it can't tell groups apart; check --group-column"
        dataset = replace(dataset, warnings=(*dataset.warnings, f"{columns.mention(group[0])} {advice}"))
    return dataset, labelling.found


def _choose_columns(columns: Columns, reading: Reading, group: list[int]) -> tuple[list[int], list[int]]:
    label = columns.given(reading.label_column, "--label-column", copies=reading.multi_label)
    if len(label) > 1 and not reading.multi_label:
        raise BadInput("--label-column names several columns; keep one, or add --multi-label")
    text = columns.text(reading, taken=[*label, *group])
    label = label or columns.labels(taken=[*text, *group], several=reading.multi_label)
    if set(text) & set(label):
        raise BadInput("--text-column and --label-column name the same column; change one")
    if set(group) & set(label):
        raise BadInput("--group-column names the label's column; give one that says whose each row is")
    return text, label


def _merge_copies(texts: list[str], entries: dict[int, str]) -> tuple[list[str], dict[int, str]]:
    """Prodigy asks about one label at a time, and writes a record for each answer."""
    first: dict[str, int] = {}
    merged: dict[int, str] = {}
    for text, (index, entry) in zip(texts, entries.items(), strict=True):
        at = first.setdefault(text, index)
        merged[at] = join_tags(split_tags(merged.get(at, "")) + split_tags(entry))
    return list(first), merged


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
        entry: join_tags(tag for tag in split_tags(entry) if tag in listed) for entry in set(dataset.labels)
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
