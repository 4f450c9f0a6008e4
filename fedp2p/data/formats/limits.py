"""How large a table may be. It is held in memory, so packed formats are measured as unpacked."""

from fedp2p.errors import BadInput

MAX_BYTES = 256 * 2**20
MAX_ROWS = 5_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 20_000_000


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise _too_large(f"{MAX_BYTES // 2**20} MB of unpacked data")


def check_shape(rows: int, columns: int) -> None:
    check_table(rows, columns, rows * columns)


def check_table(rows: int, columns: int, cells: int) -> None:
    if rows > MAX_ROWS:
        raise _too_large(f"{MAX_ROWS:,} rows")
    if columns > MAX_COLUMNS:
        raise _too_large(f"{MAX_COLUMNS:,} columns")
    check_cells(cells)


def check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise _too_large(f"{MAX_CELLS:,} cells")


def _too_large(limit: str) -> BadInput:
    return BadInput(f"past the size limit of {limit}; keep only the text and label columns, or fewer rows")
