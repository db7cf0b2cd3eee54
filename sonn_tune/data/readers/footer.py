"""Remove totals and footnotes from the end of a table."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from sonn_tune.data.table import Column, Table, concatenate_tables

# A label and a colon, a footnote symbol, or three words.
FOOTNOTE = re.compile(r"\s*(?:[^\W\d][^:]{0,30}:(?: |$)|[*†©(]+ ?[^\W\d]|(?:[^\W\d]\S* +){2}\S)")

_TOTAL_LABEL = re.compile(r"(?i)(grand )?(totals?|totale?|sum|summe|gesamt|average|mean):?")
_MAX_FOOTER_ROW_COUNT = 20


def drop_footer(chunks: Iterator[Table], levels: Collection[str] = ()) -> Iterator[Table]:
    """Yield `chunks` without the footer. A row that begins with one of `levels` is data."""
    last_chunk = next(chunks)
    for chunk in chunks:
        if len(chunk) > _MAX_FOOTER_ROW_COUNT:
            yield last_chunk
            last_chunk = chunk
        else:
            last_chunk = concatenate_tables([last_chunk, chunk])
    yield _trim_footer(last_chunk, levels)


def _trim_footer(table: Table, levels: Collection[str]) -> Table:
    columns, footer_start = table.columns, len(table)
    for row_index in range(len(table) - 1, max(len(table) - _MAX_FOOTER_ROW_COUNT, 0), -1):
        cells = _get_leading_cells(columns, row_index)
        if not cells or not cells[0][0].is_text:
            break
        column, text = cells[0]
        # In a table that is sparse throughout, a row with a single cell is ordinary data.
        is_single_cell = len(cells) == 1 and len(_get_leading_cells(columns, 0)) > 1
        if text in levels or not (is_single_cell or _TOTAL_LABEL.fullmatch(text)):
            break
        if pc.sum(pc.equal(column.read_text(), text)).as_py() > 1:
            break
        if _TOTAL_LABEL.fullmatch(text) or (FOOTNOTE.match(text) and footer_start == row_index + 1):
            footer_start = row_index
    if footer_start == len(table):
        return table
    row_number = table.row_numbers[footer_start]
    note = f"Skipped {table.file_name} from row {row_number} on: it holds totals or footnotes."
    return replace(
        table.filter_rows(np.arange(len(table)) < footer_start), notes=(*table.notes, note)
    )


def _get_leading_cells(columns: list[Column], row_index: int) -> list[tuple[Column, str]]:
    """Return the column and the text of the first two non-empty cells in the row."""
    cells = ((column, column.cells[row_index].as_py()) for column in columns)
    texts = ((column, str(cell).strip()) for column, cell in cells if cell is not None)
    return list(islice(((column, text) for column, text in texts if text), 2))
