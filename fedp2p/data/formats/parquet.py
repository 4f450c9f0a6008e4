"""Parquet, measured before it is unpacked."""

from typing import Any

from fedp2p.data.formats import limits
from fedp2p.data.formats.table import Table, cell_text
from fedp2p.errors import BadInput

_BATCH_ROWS = 256


def read_parquet(content: bytes) -> Table:
    import pyarrow as pa  # slow to import, and most files are CSV

    try:
        table = _load(pa.BufferReader(content))
        limits.check_bytes(sum(_unpacked_bytes(chunk) for column in table.columns for chunk in column.chunks))
        columns = [[cell for chunk in column.chunks for cell in _cells(chunk)] for column in table.columns]
    except (pa.ArrowException, OSError, ValueError, KeyError):
        raise BadInput("the Parquet file is damaged or cut short; export it again") from None
    rows = list(zip(*columns, strict=True))
    return Table(rows, range(1, len(rows) + 1), names=tuple(table.column_names))


def _load(source: Any) -> Any:
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(source)
    limits.check_shape(metadata.num_rows, metadata.num_columns)
    # Not by column: pyarrow aborts the process on asking for a damaged column's metadata.
    limits.check_bytes(sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)))
    flat = [field.name for field in metadata.schema.to_arrow_schema() if not field.type.num_fields]
    try:
        # A dictionary stores a repeated text once. It stays that way until its expansion has been measured.
        return pq.ParquetFile(source, read_dictionary=flat).read(columns=flat, use_threads=False)
    except OSError:  # delta-encoded text can't be read as a dictionary
        return _load_in_batches(pq.ParquetFile(source), flat)


def _load_in_batches(file: Any, columns: list[str]) -> Any:
    import pyarrow as pa

    batches, size = [], 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
        size += batch.nbytes
        limits.check_bytes(size)
        batches.append(batch)
    return pa.Table.from_batches(batches)


def _unpacked_bytes(chunk: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not pa.types.is_dictionary(chunk.type):
        return int(chunk.nbytes)
    return int(pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0)


def _cells(chunk: Any) -> list[str]:
    import pyarrow as pa

    try:
        return [cell_text(value) for value in chunk.cast(pa.large_string()).to_pylist()]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # images and the like
        return [""] * len(chunk)
