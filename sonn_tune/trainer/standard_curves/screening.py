"""Decides cheaply whether the target is a curve of one feature, possibly one per category."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.schema import Feature

_MAX_ROW_COUNT, _MIN_DISTINCT_COUNT = 2000, 4
_MAX_LEVEL_COUNT, _MAX_CATEGORY_COUNT = 12, 4
# As fractions of the target's variance: a roughness that always passes, and one that never does.
_SMOOTH_ROUGHNESS, _MAX_ROUGHNESS = 0.03, 0.8
_MAX_LOSS_RATIO = 1.2  # Of the roughness to the loss of a model of all features.
_MAX_CATEGORY_RATIO = 0.7  # Of the roughness within categories to that without them.
_FEW_ROW_COUNT = 30  # Below it, the roughness says little, and the search is quick.


class Axis(NamedTuple):
    """The indices of a curve's numeric `feature`, and of a `category` that its shape depends on."""

    feature: int
    category: int | None = None


def estimate_noise_variance(x: Floats, y: Floats, levels: Floats | None = None) -> float:
    """Estimate the variance of `y` around a smooth function of `x` in each of `levels`.

    These are the difference estimators of Rice (1984) and, for a steep curve, of second order.
    """
    levels = np.zeros(len(x)) if levels is None else levels
    order = np.lexsort((x, levels))
    y, levels, estimates = y[order], levels[order], []
    for degree, gain in ((1, 2), (2, 6)):
        differences = np.diff(y, degree)[levels[degree:] == levels[:-degree]]
        estimates.append(np.mean(differences**2) / gain if differences.size else np.inf)
    return float(min(estimates))


def select_axis(
    x: Floats, y: Floats, features: Sequence[Feature], relative_loss: float
) -> Axis | None:
    """Return the axis along which `y` is smoothest, or None if other features matter too.

    The rows must be in random order. `relative_loss` is the out-of-fold squared error of some
    model of all features, over the variance of `y`.
    """
    has_missing = np.isnan(x).any(axis=0)
    x, y = x[:_MAX_ROW_COUNT], y[:_MAX_ROW_COUNT]
    numeric, categories = [], []
    for index, feature in enumerate(features):
        counts = np.unique_counts(column := x[:, index]).counts
        if feature.kind == "number" and len(counts) - np.isnan(column).sum() >= _MIN_DISTINCT_COUNT:
            numeric.append(index)
        elif feature.kind == "category" and 1 < len(counts) <= _MAX_LEVEL_COUNT:
            categories += [index] * int(
                counts.min() >= _MIN_DISTINCT_COUNT and not has_missing[index]
            )
    if not numeric or not y.min() < y.max():
        return None
    # Ranks keep a few large targets from deciding.
    ranks = np.searchsorted(np.sort(y), y).astype(float)

    def measure_roughness(axis: Axis) -> float:
        levels = None if axis.category is None else x[:, axis.category]
        roughness = min(
            estimate_noise_variance(x[:, axis.feature], v, levels) / v.var() for v in (y, ranks)
        )
        return roughness if levels is None else roughness / _MAX_CATEGORY_RATIO

    options = [None, *categories[:_MAX_CATEGORY_COUNT]]
    axis = min((Axis(f, category) for f in numeric for category in options), key=measure_roughness)
    roughness = measure_roughness(axis) * (1 if axis.category is None else _MAX_CATEGORY_RATIO)
    tolerance = _MAX_LOSS_RATIO * (1 + 3 / len(y) ** 0.5)  # The estimate has a sampling error.
    threshold = min(_MAX_ROUGHNESS, max(_SMOOTH_ROUGHNESS, tolerance * relative_loss))
    return axis if roughness < threshold or len(features) == 1 or len(y) < _FEW_ROW_COUNT else None
