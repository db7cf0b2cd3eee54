"""Detect a table whose rows are a time series, although `data.time` is not set."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sonn_tune.model.arrays import Floats

_MIN_AUTOCORRELATION = 0.7
# A sorted table or a designed experiment has some autocorrelated columns, and a log nearly all.
_MIN_AUTOCORRELATED_FRACTION = 0.8
_MIN_ROW_COUNT, _MIN_COLUMN_COUNT = 200, 3
_MAX_INSPECTED_ROW_COUNT, _MAX_INSPECTED_COLUMN_COUNT = 50_000, 50
# A column with a higher rank correlation to the row index is sorted, and does not fluctuate.
_MAX_TREND = 0.7
_MIN_ROWS_PER_SEGMENT = 3


def is_time_series(columns: Sequence[Floats], y: Floats, segments: Floats | None = None) -> bool:
    """Whether `y` and nearly all of the numeric `columns` are autocorrelated.

    The mean of each of the `segments` is removed first. Otherwise the differences between the
    categories of a sorted table would count as autocorrelation.
    """
    if len(y) < _MIN_ROW_COUNT or len(columns) < _MIN_COLUMN_COUNT:
        return False
    if not _is_autocorrelated(y, segments):
        return False
    inspected_columns = columns[:: 1 + len(columns) // _MAX_INSPECTED_COLUMN_COUNT]
    fraction = np.mean([_is_autocorrelated(column, segments) for column in inspected_columns])
    return bool(fraction >= _MIN_AUTOCORRELATED_FRACTION)


def find_sorted_segments(columns: Sequence[Floats]) -> Floats | None:
    """Return the finest of `columns` in which each value fills one contiguous run of rows.

    That is the category by which the table is sorted. Return None if there is no such column.
    """
    segments, max_run_count = None, 1
    for column in columns:
        values = np.nan_to_num(column[:_MAX_INSPECTED_ROW_COUNT], nan=np.inf)
        run_count = 1 + int(np.count_nonzero(values[1:] != values[:-1]))
        is_finer = max_run_count < run_count <= len(values) / _MIN_ROWS_PER_SEGMENT
        if is_finer and run_count == len(np.unique(values)):
            segments, max_run_count = values, run_count
    return segments


def _is_autocorrelated(column: Floats, segments: Floats | None) -> bool:
    """Whether `column` changes in most rows, has no trend, and stays near its previous value."""
    values = pd.Series(column[:_MAX_INSPECTED_ROW_COUNT]).dropna()
    if len(values) < _MIN_ROW_COUNT // 2 or np.mean(np.diff(values) != 0) < 0.5:
        return False
    ranks = values.rank()
    trend = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]
    if segments is not None:
        ranks -= ranks.groupby(segments[ranks.index]).transform("mean")
    return abs(trend) < _MAX_TREND and ranks.autocorr() > _MIN_AUTOCORRELATION
