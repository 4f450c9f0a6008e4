"""Parquet, measured before it is unpacked. Hugging Face's class ids become their names."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

from fedp2p.data.columns.names import LABEL_NAMES, TAG_NAMES, TEXT_NAMES, column_name, name_rank
from fedp2p.data.formats import limits
from fedp2p.data.formats.content import Content
from fedp2p.data.formats.records import read_records
from fedp2p.data.formats.table import Record, Source, cell_text
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput

_BATCH_ROWS = 256
_ANSWERS = re.compile(r"\bresponses\b|^messages$")

_Classes = dict[str, dict[object, str]]  # by a field's path


def read_parquet(content: Content, reading: Reading) -> Source:
    import pyarrow.parquet as pq  # slow to import, and most files are CSV

    with _opened(content) as file:
        schema = pq.read_schema(file)
    flat = [field.name for field in schema if not field.type.num_fields]
    nested = [
        field.name for field in schema if field.type.num_fields and _is_needed(field, reading.wanted_names)
    ]
    classes = dict(_class_names(_features(schema.metadata or {})))

    def rows() -> Iterator[tuple[Any, ...]]:
        with _opened(content) as file:
            for batch in (_batches if content.streamed else _measured)(file, flat + nested):
                columns = zip(batch.columns, batch.schema.names, strict=True)
                yield from zip(*(_values(cells, name, classes) for cells, name in columns), strict=True)

    def flat_records() -> Iterator[Record]:
        return ((number, tuple(map(cell_text, row)), "") for number, row in enumerate(rows(), 1))

    def fields() -> Iterator[dict[str, object]]:
        return (dict(zip(flat + nested, row, strict=True)) for row in rows())

    source = read_records(fields, reading, "row") if nested else Source(flat_records, names=flat)
    return replace(
        source, class_names={column_name(name): list(ids.values()) for name, ids in classes.items()}
    )


@contextmanager
def _opened(content: Content) -> Iterator[IO[bytes]]:
    import pyarrow as pa

    try:
        with content.seekable() as file:
            yield file
    except (pa.ArrowException, OSError, ValueError, KeyError):
        raise BadInput("the Parquet file is damaged or cut short; export it again") from None


def _is_needed(field: Any, wanted: frozenset[str]) -> bool:
    """Most nested columns are large, such as token ids and embeddings."""
    import pyarrow as pa

    name = column_name(field.name)
    if name_rank(name, LABEL_NAMES + TAG_NAMES) is not None or _ANSWERS.search(name):
        return True
    if any(path == name or path.startswith((f"{name}.", f"{name}[")) for path in wanted):
        return True
    return pa.types.is_struct(field.type) and any(
        name_rank(column_name(inner.name), TEXT_NAMES) is not None or _is_needed(inner, frozenset())
        for inner in field.type
    )


def _features(metadata: dict[bytes, bytes]) -> object:
    try:
        return json.loads(metadata[b"huggingface"])["info"]["features"]
    except (KeyError, ValueError, TypeError, RecursionError):
        return None


def _class_names(feature: object, path: str = "") -> Iterator[tuple[str, dict[object, str]]]:
    """Ids mean other things in another file."""
    match feature:
        case {"names": list(names)}:
            yield path, dict(enumerate(map(str, names)))
        case {"feature": dict(item)} | [item]:
            yield from _class_names(item, path)
        case dict():
            for name, inner in feature.items():
                yield from _class_names(inner, f"{path}.{name}" if path else name)


def _named(value: object, path: str, classes: _Classes) -> object:
    """An id that has no name, as -1, is no label."""
    if isinstance(value, list):
        return [_named(item, path, classes) for item in value]
    if isinstance(value, dict):
        return {name: _named(inner, f"{path}.{name}", classes) for name, inner in value.items()}
    return classes[path].get(value) if path in classes else value


def _measured(file: IO[bytes], columns: list[str]) -> list[Any]:
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(file)
    limits.check_shape(metadata.num_rows, metadata.num_columns)
    # Not by column: pyarrow aborts the process on asking for a damaged column's metadata.
    limits.check_bytes(sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)))
    leaves = [metadata.schema.column(number).path for number in range(metadata.num_columns)]
    try:
        # A dictionary stores a repeated text once. It stays that way until its expansion has been measured.
        packed = pq.ParquetFile(file, read_dictionary=leaves).read(columns=columns, use_threads=False)
        batches = packed.to_batches()
    except (OSError, NotImplementedError):  # delta-encoded text can't be read as a dictionary
        batches = _batches(file, columns)
    kept, size = [], 0
    for batch in batches:
        size += sum(map(_unpacked_bytes, batch.columns))
        limits.check_bytes(size)
        kept.append(batch)
    return kept


def _batches(file: IO[bytes], columns: list[str]) -> Any:
    import pyarrow.parquet as pq

    reader = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    return reader.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)


def _unpacked_bytes(cells: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_struct(cells.type):
        return sum(map(_unpacked_bytes, cells.flatten()))
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        return _unpacked_bytes(cells.flatten())
    if not pa.types.is_dictionary(cells.type):
        return int(cells.nbytes)
    return int(pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0)


def _values(cells: Any, name: str, classes: _Classes) -> list[Any]:
    import pyarrow as pa

    if any(f"{path}.".startswith(f"{name}.") for path in classes):
        return [_named(value, name, classes) for value in cells.to_pylist()]
    try:
        return list((cells if cells.type.num_fields else cells.cast(pa.large_string())).to_pylist())
    except pa.ArrowInvalid:
        return [_decoded(value) for value in cells.to_pylist()]
    except pa.ArrowNotImplementedError:  # tensors and the like
        return [None] * len(cells)


def _decoded(value: object) -> str | None:
    """An image, or a text that is not UTF-8, counts as an empty cell."""
    try:
        return value.decode() if isinstance(value, bytes) else None
    except UnicodeDecodeError:
        return None
