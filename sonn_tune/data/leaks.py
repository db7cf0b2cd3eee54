"""Detect target leakage: a feature that nearly equals the target."""

import numpy as np
import pandas as pd

from sonn_tune.data.dataset import Rows
from sonn_tune.model.arrays import Floats
from sonn_tune.model.schema import Schema

_MAX_SAMPLE_SIZE = 5_000
# The fraction of the target's variance, or of its misclassifications, that a leak leaves.
_MAX_UNEXPLAINED_FRACTION = 0.005
_MAX_UNEXPLAINED_RANK_FRACTION = 0.5
_MIN_ROWS_PER_VALUE = 5


def format_leak_notes(schema: Schema, rows: Rows) -> list[str]:
    """Return a warning for each feature that determines the target almost exactly."""
    step = -(-len(rows) // _MAX_SAMPLE_SIZE)
    x, y = rows.x[::step], rows.y[::step]
    return [
        f"{feature.name!r} nearly equals the target. If it is not known at prediction time, "
        "it is a leak and the scores are too optimistic: list it in data.drop."
        for feature, values in zip(schema.features, x.T, strict=True)
        if _is_leak(values, y, schema.task == "regression", feature.kind == "category")
    ]


def _is_leak(values: Floats, y: Floats, is_regression: bool, is_categorical: bool) -> bool:
    is_known = ~np.isnan(values)
    values, y = values[is_known], y[is_known]
    if is_known.mean() < 0.5 or not np.ptp(y) or not np.ptp(values):
        return False
    if not is_regression:
        return _compute_relative_error_rate(values, y, is_categorical) < _MAX_UNEXPLAINED_FRACTION
    if _compute_unexplained_variance(values, y, is_categorical) >= _MAX_UNEXPLAINED_FRACTION:
        return False
    # The flag of a rare event explains nearly all of the variance, but few of the target's ranks.
    value_ranks, y_ranks = (
        np.asarray(pd.Series(column).rank(), np.float64) for column in (values, y)
    )
    unexplained_fraction = _compute_unexplained_variance(value_ranks, y_ranks, is_categorical)
    return unexplained_fraction < _MAX_UNEXPLAINED_RANK_FRACTION


def _compute_unexplained_variance(values: Floats, y: Floats, is_categorical: bool) -> float:
    """Return 1 - R² of a line through `values` or, for a category, of its levels' means."""
    if not is_categorical:
        # Scaling avoids overflow in the squares.
        return float(1 - np.corrcoef(values / np.abs(values).max(), y / np.abs(y).max())[0, 1] ** 2)
    levels, level_indices = np.unique(values, return_inverse=True)
    if len(levels) * _MIN_ROWS_PER_VALUE > len(y):
        return 1.0
    level_means = np.bincount(level_indices, y) / np.bincount(level_indices)
    return float(np.var(y - level_means[level_indices]) / np.var(y))


def _compute_relative_error_rate(values: Floats, y: Floats, is_categorical: bool) -> float:
    """Return the error rate of classifying by `values`, over that of the majority class."""
    classes = y.astype(np.int64)
    minority_count = len(y) - np.bincount(classes).max()
    levels, level_indices = np.unique(values, return_inverse=True)
    if len(levels) * _MIN_ROWS_PER_VALUE <= len(y):
        counts = np.zeros((len(levels), classes.max() + 1))
        np.add.at(counts, (level_indices, classes), 1)
        return float((len(y) - counts.max(axis=1).sum()) / minority_count)
    if is_categorical:
        return 1.0
    # Sorted by a copy of the target, each class is one run, and each error adds two more.
    run_count = 1 + np.count_nonzero(np.diff(y[np.argsort(values, kind="stable")]))
    return float((run_count - len(np.unique(y))) / (2 * minority_count))
