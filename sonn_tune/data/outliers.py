"""Isolated outliers: a few values beyond a wide gap from an otherwise compact column."""

from collections.abc import Iterable

import numpy as np

from sonn_tune.data.columns.labels import Mask
from sonn_tune.model.arrays import Floats

_MIN_VALUE_COUNT = 20
# The minimum gap, in ranges of the other values. A misplaced decimal point leaves five or more.
_MIN_GAP = 3
# A normal sample spans about this many interquartile ranges. Beyond that the column has a tail,
# and the gap grows with the square of the ratio, so that lognormal and Pareto tails are kept.
_COMPACT_RANGE_IN_IQRS = 4.5
# At this many values the gap is doubled, since small samples underestimate their tails.
_SMALL_SAMPLE_SIZE = 100
_SCREENING_SAMPLE_SIZE = 1_000
# More outliers than this in one column are a recurring event, whether or not a column explains it.
_MAX_ERROR_COUNT = 3


def find_entry_errors(values: Floats, related_columns: Iterable[tuple[Floats, bool]]) -> Mask:
    """Return a mask of the isolated outliers in `values` that are probably data entry errors.

    The mask is empty if the outliers recur, or if one of `related_columns` explains them. Each of
    those is a pair of its values and whether it is categorical.
    """
    is_outlier = find_outliers(values)
    if 0 < is_outlier.sum() <= _MAX_ERROR_COUNT and not any(
        _is_explained(is_outlier, *column) for column in related_columns
    ):
        return is_outlier
    return np.zeros(len(values), dtype=bool)


def find_outliers(values: Floats) -> Mask:
    """Return a mask of the isolated outliers in `values`: up to sqrt(n) / 2 at each end."""
    # The extremes and a sample rule out most columns, at a fraction of the cost of sorting them.
    sample = _sort_known_values(values[:: len(values) // _SCREENING_SAMPLE_SIZE + 1])
    if len(sample) >= _MIN_VALUE_COUNT:
        low, high = sample[len(sample) // 8], sample[-1 - len(sample) // 8]
        gap = _MIN_GAP * (high - low)
        if np.fmin.reduce(values) >= low - gap and np.fmax.reduce(values) <= high + gap:
            return np.zeros(len(values), dtype=bool)
    low, high = _compute_fences(values)
    return (values < low) | (values > high)


def _is_explained(is_outlier: Mask, column: Floats, is_categorical: bool) -> bool:
    """Whether outliers are at least half of the rows in one category or one tail of `column`."""
    for value in column[is_outlier]:
        if np.isnan(value):
            selections = [np.isnan(column)]
        else:
            selections = [column == value] if is_categorical else [column <= value, column >= value]
        if any(is_outlier[selection].mean() >= 0.5 for selection in selections):
            return True
    return False


def _compute_fences(values: Floats) -> tuple[float, float]:
    """Return the bounds of the `values` that no wide gap separates from the central ones."""
    sorted_values = _sort_known_values(values)
    value_count = len(sorted_values)
    if value_count < _MIN_VALUE_COUNT:
        return -np.inf, np.inf
    iqr = float(sorted_values[-1 - value_count // 4] - sorted_values[value_count // 4])
    if not iqr:
        return -np.inf, np.inf
    max_outlier_count = int(value_count**0.5 / 2)
    first, last = max_outlier_count, value_count - 1 - max_outlier_count
    while True:
        inlier_range = float(sorted_values[last] - sorted_values[first])
        tail_ratio = inlier_range / iqr / _COMPACT_RANGE_IN_IQRS
        gap = inlier_range * _MIN_GAP * max(1, tail_ratio * tail_ratio)
        gap *= 1 + _SMALL_SAMPLE_SIZE / value_count
        low, high = sorted_values[first] - gap, sorted_values[last] + gap
        next_first = int(sorted_values.searchsorted(low))
        next_last = int(sorted_values.searchsorted(high, "right")) - 1
        if (next_first, next_last) == (first, last):
            return low, high
        first, last = next_first, next_last


def _sort_known_values(values: Floats) -> Floats:
    return np.sort(values[~np.isnan(values)])
