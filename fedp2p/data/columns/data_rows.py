"""Tell the rows of data from what else a sheet holds: blank rows, titles, repeated headers, a total."""

from fedp2p.data.columns.header import Header
from fedp2p.data.columns.names import column_name, count_names
from fedp2p.data.formats.table import Row, Table, cell_at
from fedp2p.data.labels import canonical_label, is_number

_TOTALS = frozenset({"total", "totals", "grand total", "sum", "count"})


def data_rows(table: Table, header: Header, text: int, label: int) -> tuple[list[int], set[str]]:
    """The index of each, in order, and the canonical labels that they have."""
    rows = table.rows
    found = [index for index in range(header.start, len(rows)) if any(rows[index])]
    cells = table.column(label, found)
    canonical = {raw: canonical_label(raw) for raw in set(cells)}
    heads = {_pair(row, text, label) for row in (header.names, *header.more)} - {("", "")}
    words = {canonical_label(name) for _, name in heads}
    if headings := {raw for raw, name in canonical.items() if name in words or _are_names((name,))}:
        pairs = {
            at: _pair(rows[at], text, label)
            for at, cell in zip(found, cells, strict=True)
            if cell in headings
        }
        again = {at for at, pair in pairs.items() if pair in heads or _are_names(pair) > 1}
        found = [index for index in found if index not in again]
    if len(found) > 1 and not table.source.is_shard and _ends_in_total(table, found, text, label):
        found.pop()

    # Sorting a sheet can move its header down among the rows.
    known = {
        canonical[raw] for raw in set(cells if len(cells) == len(found) else table.column(label, found))
    } - {""}
    above = range(header.start - 1 - len(header.more))
    return [index for index in above if canonical_label(cell_at(rows[index], label)) in known] + found, known


def _are_names(cells: Row) -> int:
    return count_names(cells, frozenset())


def _pair(row: Row, text: int, label: int) -> Row:
    # Where files were joined, a byte-order mark keeps the parser from unquoting the first cell.
    return tuple(column_name(cell_at(row, column)).strip('"') for column in (text, label))


def _ends_in_total(table: Table, found: list[int], text: int, label: int) -> bool:
    last = table.rows[found[-1]]
    if column_name(cell_at(last, text) or last[0]).rstrip(":") not in _TOTALS:
        return False
    total = canonical_label(cell_at(last, label))
    return not total or (
        is_number(total) and total not in map(canonical_label, set(table.column(label, found[:-1])))
    )
