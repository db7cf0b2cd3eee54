"""Shapley values of the columns in a prediction, with the model's typical row as the baseline."""

from itertools import permutations

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Curve
from sonn_tune.model.model import Model

# Up to this many columns, every permutation is evaluated and the values are exact.
_MAX_EXACT_COLUMN_COUNT = 4
# The budget of model evaluations for one row. At least one pair of permutations is evaluated.
_EVALUATIONS_PER_ROW = 160


def compute_shapley_values(model: Model, x: Floats) -> tuple[Floats, dict[str, Floats]]:
    """Split each row's prediction into a base value and an effect for each column.

    A binary model's prediction is the probability of its last class in sorted order, and a
    multi-class model's that of the row's most probable class.
    """
    schema, baseline, row_indices = model.schema, build_typical_row(model), np.arange(len(x))
    class_indices = model.predict(x).argmax(axis=1) if schema.task == "multiclass" else None
    if schema.task == "binary":
        class_indices = np.full(len(x), schema.class_order[-1])

    def predict_explained_output(coalition_rows: Floats) -> Floats:
        outputs = model.predict(coalition_rows)
        return outputs if class_indices is None else outputs[row_indices, class_indices]

    feature_indices = _group_features_by_column(model)
    column_permutations = _choose_permutations(list(feature_indices))
    effects = {feature.column: np.zeros(len(x)) for feature in schema.features}
    base_values = predict_explained_output(np.broadcast_to(baseline, x.shape))
    for permutation in column_permutations:
        coalition_rows, previous_output = np.tile(baseline[:, None], len(x)).T, base_values
        for column in permutation:
            coalition_rows[:, feature_indices[column]] = x[:, feature_indices[column]]
            output = predict_explained_output(coalition_rows)
            effects[column] += (output - previous_output) / len(column_permutations)
            previous_output = output
    return base_values, effects


def build_typical_row(model: Model) -> Floats:
    """Return each feature's `typical` value or, without one, its median knot or NaN."""
    row = np.array([feature.typical for feature in model.schema.features], dtype=np.float64)
    for source in (source for network in model.networks for source in network.inputs):
        knots = source.knots if isinstance(source, Curve) and not source.transform else None
        if knots is not None and np.isnan(row[source.feature]):
            row[source.feature] = np.median(knots)
    return row


def _group_features_by_column(model: Model) -> dict[str, list[int]]:
    """Map each column that `model` reads to its feature indices, so date parts stay together."""
    input_features = {source.feature for network in model.networks for source in network.inputs}
    columns: dict[str, list[int]] = {}
    for index, feature in enumerate(model.schema.features):
        if index in input_features or index == model.schema.exposure:
            columns.setdefault(feature.column, []).append(index)
    return columns


def _choose_permutations(columns: list[str]) -> list[tuple[str, ...]]:
    """Return seeded antithetic permutations, which split pairwise interactions exactly."""
    if len(columns) <= _MAX_EXACT_COLUMN_COUNT:
        return list(permutations(columns))
    rng, pair_count = np.random.default_rng(0), max(1, _EVALUATIONS_PER_ROW // (2 * len(columns)))
    column_permutations = [
        tuple(columns[i] for i in rng.permutation(len(columns))) for _ in range(pair_count)
    ]
    return column_permutations + [permutation[::-1] for permutation in column_permutations]
