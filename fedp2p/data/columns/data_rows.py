"""Tell the rows of data from what else a sheet holds: blank rows, titles, repeated headers, a total."""

from fedp2p.data.columns.header import Header
from fedp2p.data.columns.names import column_name, count_names
from fedp2p.data.formats.table import Row, Table, cell_at
from fedp2p.data.labels import canonical_label, is_number

_TOTALS = frozenset({"total", "totals", "grand total", "sum", "count"})


def label_data_rows(table: Table, header: Header, text: int, label: int) -> dict[int, str]:
    """Each data row's index, in order, with its canonical label."""
    rows = table.rows
    canonical = {raw: canonical_label(raw) for raw in {cell_at(row, label) for row in rows}}
    found = {
        index: canonical[cell_at(rows[index], label)]
        for index in range(header.start, len(rows))
        if any(rows[index])
    }

    headings = {name for name in set(found.values()) if name == header.names[label] or _is_heading(name)}
    for index in [index for index, name in found.items() if name in headings]:
        if _repeats_header(rows[index], header, text, label):
            del found[index]
    if len(found) > 1 and not table.source.is_shard and _ends_in_total(rows, found, text):
        found.popitem()

    # Sorting a sheet can move its header down among the rows.
    known = set(found.values()) - {""}
    above = {index: canonical[cell_at(rows[index], label)] for index in range(header.start - 1)}
    return {index: name for index, name in above.items() if name in known} | found


def _is_heading(label: str) -> bool:
    return bool(count_names((label,), frozenset()))


def _repeats_header(row: Row, header: Header, text: int, label: int) -> bool:
    # Where files were joined, a byte-order mark keeps the parser from unquoting the first cell.
    pair = tuple(column_name(cell_at(row, column)).strip('"') for column in (text, label))
    if any(header.names):
        return pair == (header.names[text], header.names[label])
    return count_names(pair, frozenset()) > 1


def _ends_in_total(rows: list[Row], found: dict[int, str], text: int) -> bool:
    last, label = next(reversed(found.items()))
    caption = cell_at(rows[last], text) or rows[last][0]
    if column_name(caption).rstrip(":") not in _TOTALS:
        return False
    return not label or (is_number(label) and list(found.values()).count(label) == 1)
