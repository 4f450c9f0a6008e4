"""Excel workbooks, measured before they are unpacked."""

import io
import re
import zipfile
import zlib
from typing import Any

from fedp2p.data.columns.names import TITLE_ROWS, column_name, count_names
from fedp2p.data.formats import limits
from fedp2p.data.formats.table import Row, Source, cell_text
from fedp2p.errors import BadInput

_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,7})(\d{1,12})["'][^<>/]*>""")
_SHARED_CELL = re.compile(rb'\bt="s"[^<>]*>\s*<(?:\w+:)?v>(\d{1,12})')
_SHARED_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")
_DAMAGED = "the workbook is damaged or cut short; save it again as xlsx or as CSV UTF-8"


def read_workbook(content: bytes, wanted: frozenset[str], sheet: str | None) -> Source:
    try:
        _check_unpacked_size(zipfile.ZipFile(io.BytesIO(content)))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        raise BadInput(_DAMAGED) from None
    try:
        sheets = _filled_sheets(content, sheet)
    except OverflowError:  # a number too large for its format of a date or a duration
        sheets = _filled_sheets(_without_formats(content), sheet)
    rows = _choose_sheet(sheets, wanted)
    return Source(lambda: ((number, row, "") for number, row in enumerate(rows, 1)))


def _check_unpacked_size(archive: zipfile.ZipFile) -> None:
    """calamine allocates a sheet's whole rectangle, and copies a shared text into each cell that uses it."""
    parts = archive.infolist()
    if "xl/workbook.xml" not in archive.namelist():
        raise BadInput("this archive is not an xlsx workbook; unpack it, or save it as xlsx or as CSV")
    limits.check_bytes(sum(part.file_size for part in parts))
    xml = {part.filename: _unpack(archive, part) for part in parts if part.filename.endswith(".xml")}
    shared = dict(enumerate(map(len, _SHARED_END.split(xml.pop("xl/sharedStrings.xml", b"")))))
    cells = copied = 0
    for sheet in xml.values():
        height, letters = 0, set()
        for cell in _FILLED_CELL.finditer(sheet):
            height = max(height, int(cell[2]))
            letters.add(cell[1])
        cells += height * max(map(_column_number, letters), default=0)
        copied += sum(shared.get(int(cell[1]), 0) for cell in _SHARED_CELL.finditer(sheet))
    limits.check_cells(cells)
    limits.check_bytes(copied)


def _unpack(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> bytes:
    with archive.open(part) as stream:
        return stream.read(part.file_size + 1)  # a part that understates its size fails its checksum here


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = number * 26 + letter - ord("A") + 1
    return number


def _without_formats(content: bytes) -> bytes:
    plain = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(plain, "w") as new:
        for part in old.infolist():
            if part.filename != "xl/styles.xml":
                new.writestr(part.filename, _unpack(old, part))
    return plain.getvalue()


def _filled_sheets(content: bytes, given: str | None) -> dict[str, list[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    sheets = {}
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        every = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        visible = [sheet.name for sheet in every if sheet.visible == SheetVisibleEnum.Visible]
        for name in visible if given is None else [_named([sheet.name for sheet in every], visible, given)]:
            sheet = workbook.get_sheet_by_name(name)
            values = sheet.to_python(skip_empty_area=False)
            _fill_merged(values, sheet.merged_cell_ranges or [])
            sheets[name] = [tuple(map(cell_text, row)) for row in values]
    except CalamineError:
        raise BadInput(_DAMAGED) from None
    return {name: rows for name, rows in sheets.items() if any(map(any, rows))}


def _fill_merged(values: list[list[Any]], ranges: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """A cell that is merged downwards belongs to each row beside it."""
    limits.check_cells(sum(max(0, min(bottom, len(values)) - top) for (top, _), (bottom, _) in ranges))
    filled = [any(value != "" for value in row) for row in values] if ranges else []
    for (top, left), (bottom, _) in ranges:
        for number in range(top + 1, min(bottom + 1, len(values))):
            if filled[number] and left < len(values[number]):
                values[number][left] = values[top][left]


def _named(names: list[str], visible: list[str], given: str) -> str:
    numbered = {str(number): name for number, name in enumerate(visible, 1)}
    found = (numbered | {column_name(name): name for name in names}).get(column_name(given))
    if found is None:
        raise BadInput(f'there is no sheet "{given}"; give --sheet one of: {", ".join(names[:20])}')
    return found


def _choose_sheet(sheets: dict[str, list[Row]], wanted: frozenset[str]) -> list[Row]:
    """The only sheet, or the only one whose header names a text and a label, beside notes and summaries."""
    if len(sheets) <= 1:
        return next(iter(sheets.values()), [])
    headed = [
        rows for rows in sheets.values() if any(count_names(row, wanted) > 1 for row in rows[:TITLE_ROWS])
    ]
    if len(headed) == 1:
        return headed[0]
    raise BadInput(
        f"the rows could be on any of the sheets {', '.join(list(sheets)[:10])}; choose one with --sheet"
    )
