"""Detect duplicate rows, such as those from oversampling or a faulty join."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sonn_tune.model.arrays import Floats, Indices

# A table with fewer distinct rows enumerates cases, and training needs every one of them.
_MIN_DISTINCT_ROW_COUNT = 20
# A row that is a larger fraction of the table is a common case, and would fill a fold by itself.
_MAX_GROUP_FRACTION = 0.1


def find_duplicate_groups(columns: Sequence[Floats], y: Floats) -> Indices | None:
    """Return a group index for each row, shared by its duplicates.

    Return None if no row repeats, or if chance explains most of the repeated rows.
    """
    row_codes = _factorize_values(_hash_rows([y, *columns]))
    _, first_indices, counts = np.unique(row_codes, return_index=True, return_counts=True)
    if not _MIN_DISTINCT_ROW_COUNT <= len(counts) < len(y):
        return None
    repeat_rate = 1 - len(counts) / len(y)
    distinct_columns = [column[first_indices] for column in columns]
    expected_repeats = _estimate_chance_repeats(distinct_columns, y[first_indices], counts)
    # A repeated row is a duplicate if chance explains at most half of the table's repeat rate.
    is_duplicated = (counts > 1) & (expected_repeats <= repeat_rate / 2)
    is_duplicated &= counts <= _MAX_GROUP_FRACTION * len(y)
    if 2 * is_duplicated.sum() <= (counts > 1).sum():
        return None
    return np.where(is_duplicated[row_codes], first_indices[row_codes], np.arange(len(y)))


def _hash_rows(columns: Sequence[Floats]) -> NDArray[np.uint64]:
    """Return a 64-bit Fibonacci hash of each row of `columns`."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        hashes ^= column.view(np.uint64)
        hashes ^= hashes >> 32
        hashes *= 0x9E3779B97F4A7C15
    return hashes


def _estimate_chance_repeats(columns: Sequence[Floats], y: Floats, counts: Indices) -> Floats:
    """Estimate how many rows would equal each distinct row by chance, given their `counts`.

    If a row's features also occur with another target, those rows estimate their frequency.
    Otherwise the columns are assumed to be independent.
    """
    feature_codes = _factorize_values(_hash_rows(columns))
    other_target_counts = np.bincount(feature_codes, counts)[feature_codes] - counts
    counts_if_independent = np.full(len(y), float(counts.sum()))
    for column in columns:
        counts_if_independent *= _compute_frequencies(column)
    counts_from_other_targets = other_target_counts * _compute_frequencies(y)
    return np.where(other_target_counts > 0, counts_from_other_targets, counts_if_independent)


def _compute_frequencies(values: Floats) -> Floats:
    """Return, for each of `values`, the fraction of them that equal it."""
    codes = _factorize_values(values)
    return np.bincount(codes)[codes] / len(codes)


def _factorize_values(values: NDArray[np.float64 | np.uint64]) -> Indices:
    return pd.factorize(values, use_na_sentinel=False)[0]
