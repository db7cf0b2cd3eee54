"""Find the header below any title rows: it is the row that contains the expected column names."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from sonn_tune.data.table import Table, fill_empty_names, format_names, normalize_name
from sonn_tune.errors import InputError

# The number of rows that are searched for the header.
HEAD_ROW_COUNT = 100
# Neither #12 nor #N/A begins a comment.
COMMENT_PATTERN = r"^\s*#+(?:\s|$)"

Row = Sequence[str]

_NUMBER = re.compile(r"\s*[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Header:
    """A header row or, in a table without one, the row above the data.

    `match_count` is the number of expected names among `names`.
    """

    row_index: int
    names: list[str]
    match_count: int

    @property
    def score(self) -> tuple[int, int]:
        """The sort key among alternative parses of one file, such as different separators."""
        return self.match_count, _count_filled_cells(self.names)


def find_header(rows: Sequence[Row], expected_names: Collection[str], has_header: bool) -> Header:
    """Find the first row with the most `expected_names`, preferring rows as wide as the table.

    If `has_header` is false, the first wide row is data and the columns are numbered from 1.
    """
    expected_keys = set(map(normalize_name, expected_names))
    widths = sorted(filter(None, map(_count_filled_cells, rows))) or [0]
    width = widths[len(widths) // 2]
    best_header, has_numbers_above = Header(0, [], -1), False
    for index, row in enumerate(rows):
        is_index_and_one_name = len(row) == 2 and not row[0] and row[1].strip()
        if not _is_wide(row, width) and not is_index_and_one_name:
            continue
        is_comment = bool(re.match(COMMENT_PATTERN, row[0]))
        if not has_header and not is_comment:
            names = [str(i + 1) for i in range(len(row))]
            return Header(index - 1, names, len(expected_keys.intersection(names)))
        matched_keys = _match_names(row, expected_keys)
        # A data cell may equal an expected name that is a number.
        if len(_extract_numbers(list(matched_keys))) == len(matched_keys) and (
            has_numbers_above or (len(matched_keys) == 1 and _is_data_row(row))
        ):
            matched_keys = set()
        # A comment may list the column names above the actual header.
        wins_tie = _is_commented(best_header) and not is_comment and not _extract_numbers(row)
        if len(matched_keys) + wins_tie > best_header.match_count:
            best_header = Header(index, [name.strip() for name in row], len(matched_keys))
        has_numbers_above |= bool(_extract_numbers(row)) and not is_comment
        is_complete = best_header.match_count == len(expected_keys)
        if is_complete and (has_numbers_above or not _is_commented(best_header)):
            break
    if not has_header:
        return best_header
    return _find_sparse_header(rows, expected_keys, width, best_header)


def check_has_header(header: Header, expected_names: Collection[str], source: str) -> None:
    """Raise InputError if the table begins with data in place of `expected_names`."""
    is_mostly_numeric = 2 * len(_extract_numbers(header.names)) >= len(header.names)
    if not header.match_count and is_mostly_numeric and _is_data_row(header.names):
        raise InputError(
            f"{source} has no column {format_names(list(expected_names), 3)}, and no header: it "
            f"begins with {format_names(header.names, 5)}. Add a row of names, or set data.header "
            "to false (for predict, --no-header), which numbers the columns from 1."
        )


def drop_empty_rows(table: Table) -> Table:
    """Return `table` without the rows in which every cell is blank."""
    empty_mask = np.ones(len(table), dtype=bool)
    for column in map(table.get_column, range(table.cells.num_columns)):
        empty_mask &= pc.equal(column.read_text().fill_null(""), "").to_numpy()
        if not empty_mask.any():
            break
    return table.filter_rows(~empty_mask)


def _find_sparse_header(
    rows: Sequence[Row], expected_keys: set[str], width: int, best_header: Header
) -> Header:
    """Return a mostly empty row above the data if it matches more names, else `best_header`."""
    # A data row can match numbered columns by chance.
    best_count = 0 if _is_data_row(best_header.names) else max(best_header.match_count, 0)
    if best_count == len(expected_keys):
        return best_header
    data_indices = (
        i for i, row in enumerate(rows) if _extract_numbers(row) and _is_wide(row, width)
    )
    data_start = next(data_indices, 0)
    for index, row in enumerate(rows[:data_start]):
        match_count = len(_match_names(row, expected_keys))
        # With a wide row between it and the data, a mostly empty row is a title.
        is_title = any(_is_wide(other_row, width) for other_row in rows[index + 1 : data_start])
        if len(row) >= width and not is_title and match_count > best_count:
            best_header = Header(index, [name.strip() for name in row], match_count)
            best_count = match_count
    return best_header


def _match_names(row: Row, expected_keys: set[str]) -> set[str]:
    """Return the `expected_keys` in `row`. In a row of text, an empty cell matches its number."""
    names = [cell.strip() for cell in row]
    if "" in names and not _extract_numbers(row):
        names = fill_empty_names(names)
    return expected_keys.intersection(map(normalize_name, names))


def _is_commented(header: Header) -> bool:
    return bool(header.names) and header.names[0].startswith("#")


def _is_wide(row: Row, width: int) -> bool:
    return 2 * _count_filled_cells(row) > width


def _is_data_row(row: Row) -> bool:
    """Whether the numbers in `row` are values. Names, such as years, are monotonic integers."""
    numbers = np.array(_extract_numbers(row))
    steps = np.diff(numbers)
    return bool((numbers != numbers.round()).any() or not ((steps > 0).all() or (steps < 0).all()))


def _extract_numbers(row: Row) -> list[float]:
    return [float(cell.replace(",", ".")) for cell in row if _NUMBER.fullmatch(cell)]


def _count_filled_cells(row: Row) -> int:
    return len(row) - [*map(str.strip, row)].count("")
