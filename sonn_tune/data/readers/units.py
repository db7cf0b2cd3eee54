"""Recognize rows of units between a header and the data, as loggers and spreadsheets write them."""

import re
from collections.abc import Sequence
from itertools import takewhile, zip_longest
from pathlib import PurePath

from sonn_tune.data.readers.header import COMMENT_PATTERN, Row
from sonn_tune.data.readers.options import ReadOptions
from sonn_tune.data.table import format_names
from sonn_tune.model.schema import BOOLEANS, MISSING_NUMBER_TEXTS, MISSING_TEXTS

_MAX_UNIT_ROW_COUNT = 4
# The start of a number or a date, but not of a unit such as 1/s or 10^3/uL.
_VALUE = re.compile(r"(?!1/[^\W\d]|10[\^*])[-+−($€£¥₹<>=≤≥\s.,]*\d")
_DASHES = re.compile(r"[-–—=]+")
_SPECIAL_VALUES = {
    *map(str.lower, MISSING_TEXTS),
    *MISSING_NUMBER_TEXTS,
    *BOOLEANS,
    "inf",
    "-inf",
    "infinity",
}


def find_unit_rows(rows: Sequence[Row], column_count: int, options: ReadOptions) -> list[int]:
    """Return the indices of the rows of units at the start of `rows`, which follow a header."""
    if not (options.header and options.skip_units):
        return []
    numbered_rows = [
        (index, [cell.strip() for cell in row])
        for index, row in enumerate(rows)
        if "".join(row).strip() and not re.match(COMMENT_PATTERN, row[0])
    ]
    candidates = list(takewhile(lambda item: not any(map(_VALUE.match, item[1])), numbered_rows))[
        :_MAX_UNIT_ROW_COUNT
    ]
    data_rows = [row for _, row in numbered_rows[len(candidates) :]]
    unit_indices = []
    for index, row in candidates:
        # A line of one cell in a wider table is a stray line, which is reported as such.
        if len(row) < min(2, column_count) or not _is_unit_row(row, data_rows):
            break
        unit_indices.append(index)
    return unit_indices


def format_unit_note(source: str, row_number: int, row: Row) -> str:
    """Describe a skipped `row` with its cells, so that a wrong decision is visible."""
    cells = format_names([cell.strip() for cell in row if cell.strip()], 5)
    return f"Skipped row {row_number} of {PurePath(source).name}: it holds units ({cells})."


def _is_unit_row(row: Row, data_rows: Sequence[Row]) -> bool:
    """Whether `row` has text above a numeric column, and no cell like the data below it."""
    columns = zip_longest(*data_rows, fillvalue="")
    pairs = [(cell, column) for cell, column in zip(row, columns, strict=False) if cell]
    # A dash is the unit of a dimensionless column, unless the data use it for missing cells.
    if all(_DASHES.fullmatch(cell) for cell, _ in pairs):
        return any(_is_numeric(column) for _, column in pairs) and not any(
            cell in column for cell, column in pairs
        )
    labelled = [(cell, column) for cell, column in pairs if cell.lower() not in _SPECIAL_VALUES]
    return any(_is_numeric(column) for _, column in labelled) and not any(
        _mask_digits(cell) in map(_mask_digits, column) for cell, column in labelled
    )


def _is_numeric(column: Sequence[str]) -> bool:
    """Whether most of the cells in `column` that are not missing are numbers or dates."""
    cells = [cell for cell in column if cell.lower() not in _SPECIAL_VALUES]
    return 2 * sum(bool(_VALUE.match(cell)) for cell in cells) > len(cells)


def _mask_digits(cell: str) -> str:
    """Replace each run of digits, so that identifiers such as S1 and S20 compare equal."""
    return re.sub(r"\d+", "0", cell)
