"""Tell an unnamed column that holds data from a saved row index or a marginal note."""

import re

import numpy as np

from sonn_tune.data.columns.labels import factorize_column
from sonn_tune.data.columns.numbers import parse_numbers
from sonn_tune.data.table import Table
from sonn_tune.model.schema import DecimalMark, Feature

# pandas writes these in place of an empty name, to CSV and to Parquet.
_PLACEHOLDER_NAME = re.compile(r"Unnamed: \d+|__index_level_\d+__")


def is_unnamed(table: Table, name: str) -> bool:
    """Whether the column `name` had no name in the header of `table`."""
    return name in table.generated_names or bool(_PLACEHOLDER_NAME.fullmatch(name))


def find_exclusion_reason(table: Table, index: int, mark: DecimalMark) -> str | None:
    """Return why the unnamed column at `index` is not data, or None if it is."""
    column = table.get_column(index)
    texts, text_indices = factorize_column(column, ())
    if 2 * (text_indices >= 0).sum() <= len(table):
        return "it has no name and is mostly empty"
    values, word_mask = parse_numbers(column, Feature(column.name, decimal=mark), ())
    values = values[~np.isnan(values)]
    if column.name.startswith("__index_level_"):
        is_row_index = True
    elif (values % 1).any() and not word_mask.any():
        is_row_index = False
    else:
        # Filtered rows, dates and row names form no sequence, but stand alone before named columns.
        next_names = table.cells.column_names[index + 1 : index + 2]
        is_alone = not table.generated_names.intersection(next_names)
        is_leading = is_alone and (index == 0 or column.name == "Unnamed: 0")
        is_row_index = _is_counter(values) or (is_leading and 2 * len(texts) > len(table))
    return "it has no name and holds a row index" if is_row_index else None


def _is_counter(values: np.ndarray) -> bool:
    """Whether `values` mostly increase by 1, in their own order or once sorted."""
    return any(2 * (np.diff(order) == 1).sum() > len(values) for order in (values, np.sort(values)))
