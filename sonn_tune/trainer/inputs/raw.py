"""The inputs of sparse growth: numeric features in their own units, and category indicators."""

from collections.abc import Sequence

import numpy as np

from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.trainer.inputs.categories import compute_category_means
from sonn_tune.trainer.inputs.columns import Columns

_MAX_LEVEL_COUNT = 24  # Per feature: the levels that explain the most variance of the target.


def build_raw_inputs(columns: Columns, features: Sequence[int]) -> list[Input]:
    """Return the inputs for `features`. A missing numeric value is filled with the median."""
    inputs: list[Input] = [
        Curve(feature, fill=float(values[len(values) // 2]))
        for feature, values in columns.get_sorted_values(features).items()
    ]
    for feature in (feature for feature in features if feature in columns.categories):
        levels, counts, means = compute_category_means(columns[feature], columns.y, columns.weight)
        top_indices = np.argsort(-counts * (means**2).sum(axis=1), kind="stable")[:_MAX_LEVEL_COUNT]
        selected_levels = levels[np.sort(top_indices)][int(len(levels) <= 2) :]
        inputs += [Lookup(feature, np.array([level]), np.ones(1)) for level in selected_levels]
    return inputs + columns.build_missing_indicators(features)
