"""A table of unparsed cells, with lookup of columns by name."""

import difflib
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api.types import is_list_like

from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.schema import DecimalMark

MAX_COLUMN_COUNT = 5_000
INVALID_CELL_REMEDY = (
    "In a study, you can also list the value in data.missing, or the column in data.categories "
    "or data.drop."
)


@dataclass(frozen=True)
class Column:
    """The cells of one column. `row_numbers` appear in messages; a DataFrame's start at 0."""

    name: str
    cells: pa.ChunkedArray
    source: str
    row_numbers: Indices

    @cached_property
    def is_text(self) -> bool:
        return pa.types.is_string(self.cells.type) or pa.types.is_large_string(self.cells.type)

    @cached_property
    def cast_cache(self) -> dict[DecimalMark, Floats | None]:
        """The results of `cast_plain_numbers`, by decimal mark."""
        return {}

    def read_text(self) -> pa.ChunkedArray:
        """Return the cells as strings without surrounding whitespace. An empty cell may be null."""
        if pa.types.is_boolean(self.cells.type):
            return pc.if_else(self.cells, "True", "False")
        try:
            return pc.utf8_trim(self.cells.cast(pa.string()), " \t\r\n\0\xa0\u202f\u3000\ufeff")
        except pa.ArrowException as error:
            raise InputError(
                f"{self.source}: column {self.name!r} has the type {self.cells.type}, expected "
                "numbers, text or dates. List it in data.drop."
            ) from error

    def take(self, indices: Indices) -> Column:
        return replace(self, cells=self.cells.take(indices), row_numbers=self.row_numbers[indices])

    def create_cell_error(self, row_index: int, description: str) -> InputError:
        """Create an error that names the file, the row, the column and the cell's value."""
        cell = quote_text(str(self.cells[int(row_index)].as_py()).strip())
        location = f"{self.source}, row {self.row_numbers[row_index]}, column {self.name!r}"
        return InputError(f"{location}: {cell} {description}")


@dataclass(frozen=True)
class Table:
    """The cells of a table, or of one chunk of it.

    `decimal` is the decimal mark that the file format implies, if any. `generated_names` are the
    names that `number_unnamed_columns` assigned.
    """

    cells: pa.Table
    source: str
    row_numbers: Indices
    decimal: DecimalMark | None = None
    notes: tuple[str, ...] = ()
    generated_names: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def file_name(self) -> str:
        """`source` without its directory, for notes: they appear in a report that may be shared."""
        return PurePath(self.source).name

    def get_column(self, index: int) -> Column:
        return Column(
            self.cells.field(index).name, self.cells[index], self.source, self.row_numbers
        )

    @cached_property
    def columns(self) -> list[Column]:
        pairs = zip(self.cells.column_names, self.cells.columns, strict=True)
        return [Column(name, cells, self.source, self.row_numbers) for name, cells in pairs]

    def find_columns(
        self, names: Iterable[str], purpose: str, reserved_names: Collection[str] = ()
    ) -> dict[str, Column]:
        """Look up `names` exactly or, failing that, ignoring case and spacing.

        A column in `reserved_names` matches only exactly. Raise InputError, which cites `purpose`,
        if a name matches no column or several.
        """
        by_name, requested_names = self._columns_by_name, dict.fromkeys(names)
        by_key: dict[str, list[Column]] = {}
        for column in () if requested_names.keys() <= by_name.keys() else self.columns:
            if column.name not in requested_names and column.name not in reserved_names:
                by_key.setdefault(normalize_name(column.name), []).append(column)
        matches = {
            name: by_name.get(name) or by_key.get(normalize_name(name), [])
            for name in requested_names
        }
        if missing_names := [name for name, columns in matches.items() if not columns]:
            other_names = [columns[0].name for columns in by_key.values()]
            raise InputError(self._describe_missing_columns(missing_names, purpose, other_names))
        for name, columns in matches.items():
            if len(columns) > 1:
                raise InputError(
                    f"{self.source} has duplicate column names: {len(columns)} columns are called "
                    f"{name!r}. Rename or delete all but one."
                )
        return {name: columns[0] for name, columns in matches.items()}

    def filter_rows(self, row_mask: NDArray[np.bool_]) -> Table:
        """Return the rows for which `row_mask` is true."""
        if row_mask.all():
            return self
        return replace(
            self, cells=self.cells.filter(row_mask), row_numbers=self.row_numbers[row_mask]
        )

    @cached_property
    def _columns_by_name(self) -> dict[str, list[Column]]:
        columns_by_name: dict[str, list[Column]] = {}
        for column in self.columns:
            columns_by_name.setdefault(column.name, []).append(column)
        return columns_by_name

    def _describe_missing_columns(
        self, missing_names: list[str], purpose: str, other_names: list[str]
    ) -> str:
        suggestions = difflib.get_close_matches(missing_names[0], other_names, n=1)
        return (
            f"{self.source} has no column {format_names(missing_names)} ({purpose}). "
            + (f"Did you mean {suggestions[0]!r}? " if suggestions else "")
            + f"Its columns are {format_names(self.cells.column_names)}. "
            "Correct the name, or add the column."
        )


def normalize_name(name: str) -> str:
    """Return a key for `name` that ignores case, spacing and a leading #."""
    key = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return key.lstrip("# ") or key


def quote_text(text: str) -> str:
    """Quote `text` for a message, truncated to 80 characters."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def format_names(names: Sequence[str], max_count: int = 20) -> str:
    """Quote and join the first `max_count` of `names`, and count the rest."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(map(quote_text, names[:max_count])) + suffix


def check_column_count(column_count: int, source: str) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(
            f"{source} has {column_count:,} columns, and the limit is {MAX_COLUMN_COUNT:,}. "
            "Remove some."
        )


def concatenate_tables(chunks: Sequence[Table]) -> Table:
    if len(chunks) == 1:
        return chunks[0]
    return replace(
        chunks[0],
        cells=pa.concat_tables(chunk.cells for chunk in chunks),
        row_numbers=np.concatenate([chunk.row_numbers for chunk in chunks]),
        notes=tuple(note for chunk in chunks for note in chunk.notes),
    )


def fill_empty_names(names: Sequence[str]) -> list[str]:
    """Replace each empty name with its column's number from 1, or `column N` if that is taken."""
    used_names = set(names)
    return [
        name or (f"column {number}" if str(number) in used_names else str(number))
        for number, name in enumerate(names, 1)
    ]


def number_unnamed_columns(table: Table) -> Table:
    """Apply `fill_empty_names` to `table`, and record the new names in `generated_names`."""
    names = table.cells.column_names
    if all(names):
        return table
    filled_names = fill_empty_names(names)
    return replace(
        table,
        cells=table.cells.rename_columns(filled_names),
        generated_names=frozenset(filled_names).difference(names),
    )


def convert_arrow_table(cells: pa.Table, source: str, first_row_number: int = 0) -> Table:
    """Wrap typed `cells`, casting strings to a type that all of Arrow's functions accept."""
    check_column_count(cells.num_columns, source)
    columns = [_cast_string_views(column) for column in cells.columns]
    cells = pa.table(columns, names=[name.strip() for name in cells.column_names])
    return number_unnamed_columns(Table(cells, source, np.arange(len(cells)) + first_row_number))


def convert_to_table(data: Any, source: str = "DataFrame") -> Table:
    """Convert a DataFrame, an Arrow or polars table, an array, or a dict of one row or columns."""
    if not isinstance(data, pd.DataFrame | pd.Series) and hasattr(data, "__arrow_c_stream__"):
        return convert_arrow_table(pa.table(data), source)
    if isinstance(data, Mapping | pd.Series):
        data = dict(data) if any(map(is_list_like, dict(data).values())) else [dict(data)]
    try:
        frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"The data is not a table: {error}. Pass a DataFrame.") from error
    columns = [_convert_series(series) for _, series in frame.items()]
    return convert_arrow_table(pa.table(columns, names=list(map(str, frame.columns))), source)


def _cast_string_views(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_string_view(cells.type) or pa.types.is_binary_view(cells.type):
        return cells.cast(pa.large_string())
    if pa.types.is_dictionary(cells.type) and cells.type.value_type == pa.string_view():
        return cells.cast(pa.dictionary(pa.int32(), pa.large_string()))
    return cells


def _convert_series(series: pd.Series) -> pa.Array:
    with suppress(pa.ArrowException, TypeError, OverflowError):
        # Arrow converts a NumPy array several times faster than the Series that wraps it.
        is_numpy_numeric = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"
        cells = pa.array(series.to_numpy() if is_numpy_numeric else series, from_pandas=True)
        if not isinstance(getattr(cells.type, "value_type", cells.type), pa.ExtensionType):
            return cells
    # Mixed types, periods and intervals are parsed from text, as they would be in a file.
    return pa.array(series.astype("string"), from_pandas=True)
