"""Parquet, measured before it is unpacked."""

from typing import Any

from fedp2p.data import limits
from fedp2p.data.table import Table, cell_text
from fedp2p.errors import BadInput


def read_parquet(content: bytes) -> Table:
    import pyarrow as pa  # slow to import, and most files are CSV

    try:
        table = _load(pa.BufferReader(content))
        limits.check_bytes(sum(_unpacked_bytes(chunk) for column in table.columns for chunk in column.chunks))
        columns = [[cell for chunk in column.chunks for cell in _cells(chunk)] for column in table.columns]
    except (pa.ArrowException, OSError, ValueError):
        raise BadInput("the Parquet file is damaged or cut short; export it again") from None
    rows = list(zip(*columns, strict=True))
    return Table(rows, range(1, len(rows) + 1), names=tuple(table.column_names))


def _load(source: Any) -> Any:
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(source)
    limits.check_shape(metadata.num_rows, metadata.num_columns)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    limits.check_bytes(sum(chunk.total_uncompressed_size for chunk in chunks))
    limits.check_cells(sum(chunk.num_values for chunk in chunks))
    # A dictionary stores a repeated text once. It stays that way until its expansion has been measured.
    packed = sorted({chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page})
    file = pq.ParquetFile(source, read_dictionary=packed)
    flat = [field.name for field in file.schema_arrow if not field.type.num_fields]
    return file.read(columns=flat, use_threads=False)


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
