"""Handle the lines of a text file that have too few or too many cells."""

import re
from pathlib import PurePath

import numpy as np
from pyarrow.csv import InvalidRow

from sonn_tune.data.readers.footer import FOOTNOTE
from sonn_tune.data.readers.header import drop_empty_rows
from sonn_tune.data.readers.layout import WHITESPACE, Layout
from sonn_tune.data.table import Table, quote_text
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Indices

_COMMENT = re.compile(r"\s*#(?!\d|[A-Z/0]+[!?]|N/A)")
_NO_DIGITS = re.compile(r"\D+")
_ADJACENT_NUMBERS = re.compile(r" -?[\d.]+ +-?[\d.]+( |$)")


class RaggedRowHandler:
    """Skips blank lines, comments and footnotes, and rejects any other ragged row."""

    def __init__(self, source: str, layout: Layout) -> None:
        self._source, self._layout = source, layout
        self._skipped_row_numbers: list[int] = []
        self._first_footnote: InvalidRow | None = None
        self.rejected_row: InvalidRow | None = None

    def handle_row(self, row: InvalidRow) -> str:
        """Return `skip` or `error`, as Arrow's `invalid_row_handler`."""
        cells = row.text.strip(' "\t\0\x1a').split(self._layout.delimiter)
        text = "".join(cells).strip()
        if text and not (self._layout.has_comments and _COMMENT.match(text)):
            if not self._is_footnote(cells):
                self.rejected_row = row
                return "error"
            self._first_footnote = self._first_footnote or row
        self._skipped_row_numbers.append(row.number)
        return "skip"

    def assign_row_numbers(self, first_number: int, row_count: int) -> Indices:
        """Return the next `row_count` numbers from `first_number`, omitting skipped rows."""
        self._skipped_row_numbers = [n for n in self._skipped_row_numbers if n >= first_number]
        row_numbers = first_number + np.arange(row_count + len(self._skipped_row_numbers))
        return row_numbers[~np.isin(row_numbers, self._skipped_row_numbers)][:row_count]

    def drop_footnotes(self, chunk: Table) -> Table:
        """Remove the rows of `chunk` after the first footnote. Raise InputError if any is data."""
        if not (footnote := self._first_footnote):
            return chunk
        trailing_table = drop_empty_rows(chunk.filter_rows(chunk.row_numbers > footnote.number))
        rows = zip(*(cells.to_pylist() for cells in trailing_table.cells.columns), strict=True)
        if not all(self._is_footnote(list(row)) for row in rows):
            raise self.create_error(footnote)
        return chunk.filter_rows(chunk.row_numbers < footnote.number)

    def format_notes(self) -> tuple[str, ...]:
        """Return a note if footnotes were skipped."""
        if not (footnote := self._first_footnote):
            return ()
        file_name = PurePath(self._source).name
        return (f"Skipped {file_name} from row {footnote.number} on: it holds footnotes.",)

    def create_error(self, row: InvalidRow) -> InputError:
        return InputError(
            f"{self._source}, row {row.number}: {quote_text(row.text)} has {row.actual_columns} "
            f"cells where the table has {row.expected_columns} columns. Complete or delete the "
            f"row, and put quotes around any cell that contains {self._layout.separator!r}."
        )

    def _is_footnote(self, cells: list[str]) -> bool:
        """Whether `cells` are one cell without digits, or a footnote without adjacent numbers."""
        text = " ".join(cells).strip()
        first_cell = text if self._layout.separator == WHITESPACE else cells[0]
        if text == first_cell.strip() and _NO_DIGITS.fullmatch(text):
            return True
        return bool(FOOTNOTE.match(first_cell) and not _ADJACENT_NUMBERS.search(text))
