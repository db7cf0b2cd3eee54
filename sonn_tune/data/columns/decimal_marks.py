"""Detect whether a point or a comma is the decimal mark of each column."""

import re
from collections.abc import Mapping
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from sonn_tune.data.columns.numbers import NUMBER_PATTERNS, cast_plain_numbers, match_cells
from sonn_tune.data.table import Column
from sonn_tune.model.schema import DecimalMark

_AMBIGUOUS_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_DECIMAL_NUMBER = re.compile(r"[-+]?[0-9]*([.,])[0-9]+(?:[eE][-+]?[0-9]+)?")
_THOUSANDS_GROUP = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}(?![0-9])")
_FAST_PATH_CELL_COUNT = 10
_VOTE_SAMPLE_SIZE = 500


def detect_decimal_marks(
    columns: Mapping[str, Column],
    implied_mark: DecimalMark | None,
    trained_marks: Mapping[str, DecimalMark] | None = None,
) -> dict[str, DecimalMark]:
    """Return the decimal mark of each of `columns` or, if given, of those in `trained_marks`.

    The evidence is, in order: the column's cells, the other columns, the `implied_mark` of the file
    format, and `trained_marks`. Raise InputError if a column remains ambiguous.
    """
    cell_marks = {name: _detect_mark_from_cells(column) for name, column in columns.items()}
    distinct_marks = set(filter(None, cell_marks.values()))
    table_mark = distinct_marks.pop() if len(distinct_marks) == 1 else implied_mark
    marks: dict[str, DecimalMark] = {}
    for name in columns if trained_marks is None else trained_marks:
        trained_mark = trained_marks[name] if trained_marks else None
        marks[name] = (
            cell_marks[name] or table_mark or _choose_default_mark(columns[name], trained_mark)
        )
    return marks


def _detect_mark_from_cells(column: Column) -> DecimalMark | None:
    """Return the mark that the cells of `column` prove, or None if they are ambiguous."""
    if not _has_point_or_comma(column):
        return None
    # Among unformatted numbers, one cell whose mark cannot be a thousands separator is conclusive.
    for cell in islice(column.cells, _FAST_PATH_CELL_COUNT):
        match = _DECIMAL_NUMBER.fullmatch(cell.as_py() or "")
        if match and not _THOUSANDS_GROUP.match(match[0]):
            cell_mark: DecimalMark = "." if match[1] == "." else ","
            if cast_plain_numbers(column, cell_mark) is not None:
                return cell_mark
    mark = _select_majority_mark(column.cells[:_VOTE_SAMPLE_SIZE])
    if mark is None and len(column.cells) > _VOTE_SAMPLE_SIZE:
        return _select_majority_mark(column.cells.unique())
    return mark


def _has_point_or_comma(column: Column) -> bool:
    """Search the raw string buffers of `column`, which is faster than searching each cell."""
    buffers = (chunk.buffers()[2] for chunk in column.cells.chunks) if column.is_text else ()
    return any(b"." in text or b"," in text for text in map(bytes, filter(None, buffers)))


def _select_majority_mark(text: pa.ChunkedArray) -> DecimalMark | None:
    """Return the mark under which more cells are numbers, or None for a tie or no majority."""
    text = text.filter(pc.or_(pc.match_substring(text, ","), pc.match_substring(text, ".")))
    if not len(text):
        return None
    point_count, comma_count = (
        match_cells(text, rf"^[-+−($€£¥<>=≤≥\s]*{NUMBER_PATTERNS[mark]}(?:[^\d.,]\D*)?$").sum()
        for mark in ".,"
    )
    if point_count == comma_count or 2 * max(point_count, comma_count) <= len(text):
        return None
    return "." if point_count > comma_count else ","


def _choose_default_mark(column: Column, trained_mark: DecimalMark | None) -> DecimalMark:
    """Choose a mark without evidence. A trained point may be a default, so 1,234 is rejected."""
    if trained_mark == "," or not _has_point_or_comma(column):
        return trained_mark or "."
    text = column.read_text()
    ambiguous_mask = match_cells(text, _AMBIGUOUS_PATTERN)
    # 1.234 is read as a decimal number unless the column also has small integers such as 987.
    if ambiguous_mask.any() and (trained_mark or not match_cells(text, r"^[-+]?\d{1,3}$").any()):
        ambiguous_mask &= match_cells(text, ",")
    if not ambiguous_mask.any():
        return "."
    raise column.create_cell_error(
        int(ambiguous_mask.argmax()),
        "is ambiguous: its mark may be a decimal mark or a thousands separator, and no other cell "
        'shows which. Set data.decimal (for predict, --decimal) to "," or ".".',
    )
