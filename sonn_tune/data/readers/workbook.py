"""Read one sheet of an Excel or OpenDocument workbook."""

import fnmatch
import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from sonn_tune.data.readers.header import (
    HEAD_ROW_COUNT,
    Header,
    check_has_header,
    drop_empty_rows,
    find_header,
)
from sonn_tune.data.readers.options import ReadOptions
from sonn_tune.data.readers.units import find_unit_rows, format_unit_note
from sonn_tune.data.table import Table, check_column_count, format_names, normalize_name
from sonn_tune.errors import InputError

MAX_UNPACKED_BYTES = 1 << 30
MAX_SHEET_CELL_COUNT = 30_000_000


@dataclass(frozen=True)
class _Sheet:
    name: str
    rows: list[list[Any]]
    header: Header


def read_workbook(
    path: Path, source: str, expected_names: Collection[str], options: ReadOptions
) -> Table:
    """Read `options.sheet`, or else the first sheet with the most `expected_names`."""
    _check_size(path, source)
    try:
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            sheet_names = _list_candidate_sheets(workbook, options.sheet, source)
            sheet = _select_sheet(workbook, sheet_names, expected_names, options.header)
    except CalamineError as error:
        raise ValueError(error) from error
    if sheet is None or not sheet.header.names:
        raise InputError(f"{source} is empty. Save the table again, with a header and its rows.")
    check_column_count(len(sheet.header.names), source)
    check_has_header(sheet.header, expected_names, source)
    table = _convert_sheet(sheet, source, options)
    if len(sheet_names) == 1:
        return table
    note = (
        f"Read sheet {sheet.name!r} of {format_names(sheet_names)}; data.sheet, or --sheet, "
        "chooses another."
    )
    return replace(table, notes=(note, *table.notes))


def _list_candidate_sheets(
    workbook: CalamineWorkbook, requested_sheet: str | None, source: str
) -> list[str]:
    """Return the name of `requested_sheet`, a name or a number, or else all, hidden ones last."""
    if requested_sheet is None:
        sheets = workbook.sheets_metadata
        return [s.name for s in sorted(sheets, key=lambda s: s.visible != SheetVisibleEnum.Visible)]
    names_by_key = {str(number): name for number, name in enumerate(workbook.sheet_names, 1)}
    names_by_key |= {normalize_name(name): name for name in workbook.sheet_names}
    if normalize_name(requested_sheet) not in names_by_key:
        raise InputError(
            f"{source} has no sheet {requested_sheet!r}. Set data.sheet (for predict, --sheet) to "
            f"one of {format_names(workbook.sheet_names)}."
        )
    return [names_by_key[normalize_name(requested_sheet)]]


def _select_sheet(
    workbook: CalamineWorkbook,
    sheet_names: list[str],
    expected_names: Collection[str],
    has_header: bool,
) -> _Sheet | None:
    """Return the first sheet with the most `expected_names`, or None if there is no sheet."""
    best_sheet = None
    for name in sheet_names:
        cells = workbook.get_sheet_by_name(name, load_merged_cells=False)
        rows = cells.to_python(skip_empty_area=False)
        header = find_header(_format_rows(rows[:HEAD_ROW_COUNT]), expected_names, has_header)
        if best_sheet is None or header.match_count > best_sheet.header.match_count:
            best_sheet = _Sheet(name, rows, header)
        if header.match_count == len(expected_names):
            break
    return best_sheet


def _convert_sheet(sheet: _Sheet, source: str, options: ReadOptions) -> Table:
    names, body_start = sheet.header.names, sheet.header.row_index + 1
    head_rows = _format_rows(sheet.rows[body_start:HEAD_ROW_COUNT])
    unit_indices = find_unit_rows(head_rows, len(names), options)
    notes = tuple(format_unit_note(source, body_start + i + 1, head_rows[i]) for i in unit_indices)
    body_start += max(unit_indices, default=-1) + 1
    rows = sheet.rows[body_start:]
    columns = [_convert_column([row[i] for row in rows]) for i in range(len(names))]
    row_numbers = np.arange(len(rows)) + body_start + 1
    cells = pa.table(columns, names=names)
    return drop_empty_rows(
        Table(cells, f"{source} (sheet {sheet.name!r})", row_numbers, ".", notes)
    )


def _check_size(path: Path, source: str) -> None:
    """Raise InputError if the workbook would need too much memory."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{source} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB, the limit for a "
                "workbook. Save the sheet as CSV."
            )
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as xml_stream:
                letters, row_count = _find_last_cell(xml_stream)
            column_count = sum((ord(c) - 64) * 26**i for i, c in enumerate(reversed(letters)))
            if row_count * column_count > MAX_SHEET_CELL_COUNT:
                raise InputError(
                    f"{source} has a sheet that extends to {letters}{row_count}, and the limit is "
                    f"{MAX_SHEET_CELL_COUNT:,} cells. Delete stray cells far from the table, or "
                    "save it as CSV."
                )


def _find_last_cell(xml_stream: IO[bytes]) -> tuple[str, int]:
    """Return the letters of the last non-empty column after Z, or A, and the last row number.

    Calamine allocates the whole rectangle from A1 to that cell.
    """
    columns, last_row = {b"A"}, 0
    for block in iter(lambda: xml_stream.read(1 << 20), b""):
        columns.update(re.findall(rb'<c r="([A-Z]{2,3})\d+"[^<>]{0,200}(?<!/)>', block))
        last_row = max([last_row, *map(int, re.findall(rb'<row r="(\d{1,9})"', block))])
    return max(columns, key=lambda letters: (len(letters), letters)).decode(), last_row


def _convert_column(cells: list[Any]) -> pa.Array:
    """Keep fractional numbers typed, so that another column's decimal comma cannot affect them."""
    values = [cell for cell in cells if cell != ""]
    if all(type(value) in (int, float) for value in values) and any(value % 1 for value in values):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array(map(_format_cell, cells), pa.string())


def _format_rows(rows: list[list[Any]]) -> list[list[str]]:
    return [list(map(_format_cell, row)) for row in rows]


def _format_cell(cell: Any) -> str:
    # A workbook stores every number as a float, and displays 3.0 as 3.
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
