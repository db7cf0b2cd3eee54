"""Divides the rows of a table into the series of a fitted-curve plot.

A series is one curve: the model as a function of the plotted feature, with each other feature that
the model reads at one reference value.
"""

from dataclasses import dataclass

import numpy as np

from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.model import Model
from sonn_tune.model.schema import Feature, Schema
from sonn_tune.report.charts import PALETTE, format_value

_MAX_NUMERIC_FEATURE_COUNT = 2
_MAX_SERIES_COUNT = len(PALETTE)
# A numeric feature with more distinct values than `_MAX_SERIES_COUNT` is cut into quantile bins.
_MAX_BIN_COUNT, _MIN_ROWS_PER_BIN = 4, 8


@dataclass(frozen=True)
class Series:
    """The rows at `indices`, and the features of their curve in `reference_row`.

    `class_index` is the class whose probability is plotted, or None for regression.
    """

    label: str
    indices: Indices
    reference_row: Floats
    class_index: int | None = None


def select_curve_features(model: Model) -> tuple[list[int], list[int]]:
    """Return the indices of the numeric and the categorical features of the plots.

    These are the features that `model` reads, with the table's numeric features if it reads none.
    The first list is empty if there are too many, or if one is a cyclic part of a date.
    """
    features, is_used = model.schema.features, model.used_features
    is_category = np.array([feature.kind == "category" for feature in features])
    is_numeric = ~is_category & is_used if (~is_category & is_used).any() else ~is_category
    numeric_indices = np.flatnonzero(is_numeric).tolist()
    has_cyclic_part = any(features[index].part not in (None, "days") for index in numeric_indices)
    if has_cyclic_part or len(numeric_indices) > _MAX_NUMERIC_FEATURE_COUNT:
        return [], []
    return numeric_indices, np.flatnonzero(is_category & is_used).tolist()


def split_series(
    schema: Schema, x: Floats, other_indices: list[int], category_indices: list[int]
) -> tuple[list[Series], int]:
    """Return the series with the most rows, and the total number of series.

    They are the classes of a multiclass target, else the combinations of `category_indices`, else
    the values or quantile bins of the other numeric feature, `other_indices`, if there is one.
    """
    held_indices = [*other_indices, *category_indices]
    if schema.task == "multiclass":
        all_indices = np.arange(len(x))
        reference_row = _get_reference_row(x, held_indices, schema)
        series = [
            Series(schema.classes[index], all_indices, reference_row, index)
            for index in schema.class_order
        ]
        return series[:_MAX_SERIES_COUNT], len(series)
    keys = x[:, category_indices] if category_indices else _bin_values(x[:, other_indices])
    _, codes, row_counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    series = []
    for code in np.sort(np.argsort(-row_counts, kind="stable")[:_MAX_SERIES_COUNT]):
        indices = np.flatnonzero(codes == code)
        row = _get_reference_row(x[indices], held_indices, schema)
        label = ", ".join(
            describe_value(schema.features[index], row[index])
            for index in [*category_indices, *other_indices]
        )
        series.append(
            Series(label, indices, row, schema.class_order[1] if schema.classes else None)
        )
    return series, len(row_counts)


def describe_value(feature: Feature, value: float) -> str:
    """Format the encoded `value` of `feature` as `name = value`."""
    if feature.kind == "category":
        return f"{feature.name} = {feature.levels[int(value)]}"
    if feature.part == "days":
        return f"{feature.column} = {np.datetime64(int(value), 'D')}"
    return f"{feature.name} = {format_value(float(value))}"


def _bin_values(values: Floats) -> Floats:
    """Return the (rows, 0 or 1) `values` if few are distinct, else their quantile bins."""
    distinct_count = len(np.unique(values))
    if distinct_count <= min(_MAX_SERIES_COUNT, len(values) // 2):
        return values
    bin_count = int(np.clip(len(values) // _MIN_ROWS_PER_BIN, 1, _MAX_BIN_COUNT))
    edges = np.quantile(values, np.arange(1, bin_count) / bin_count)
    return np.digitize(values, edges).astype(float)


def _get_reference_row(x: Floats, feature_indices: list[int], schema: Schema) -> Floats:
    """Return a row of `x` with the median, or the most frequent category, in `feature_indices`."""
    row = x[0].copy()
    for index in feature_indices:
        if schema.features[index].kind == "category":
            row[index] = np.bincount(x[:, index].astype(int)).argmax()
        else:
            row[index] = np.quantile(x[:, index], 0.5, method="lower")
    return row
