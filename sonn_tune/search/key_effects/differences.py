"""Estimates a paired difference and its uncertainty."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonn_tune.model.arrays import Floats

_CONFIDENCE_LEVEL = 0.95


class Difference(NamedTuple):
    """A `mean` change and the half-width of its confidence interval. One pair has no `bound`."""

    mean: float
    bound: float | None
    p_value: float


def estimate_difference(blocks: Sequence[tuple[Floats, Floats]], is_relative: bool) -> Difference:
    """Estimate the change from the baseline values to the alternative values in each of `blocks`.

    This is the analysis of a randomized block design, which is a paired t-test if every block is
    one pair. With `is_relative`, the values of a block are divided by its baseline's mean.
    """
    weights, changes, squared_error, degrees_of_freedom = [], [], 0.0, -1
    for baseline, alternative in blocks:
        scale = (abs(baseline.mean()) if is_relative else 0.0) or 1.0
        weights.append(1 / (1 / len(baseline) + 1 / len(alternative)))
        changes.append((alternative.mean() - baseline.mean()) / scale)
        squared_error += sum(len(side) * side.var() for side in (baseline, alternative)) / scale**2
        degrees_of_freedom += len(baseline) + len(alternative) - 1
    mean = float(np.average(changes, weights=weights))
    if not degrees_of_freedom:
        return Difference(mean, None, 1.0)
    squared_error += np.dot(weights, (np.array(changes) - mean) ** 2)
    standard_error = math.sqrt(squared_error / degrees_of_freedom / sum(weights))
    if standard_error <= 1e-12 * abs(mean):  # All changes are equal, so apply the sign test.
        return Difference(mean, 0.0, 0.5**degrees_of_freedom if mean else 1.0)
    from scipy.special import stdtr, stdtrit  # Imported lazily, to keep it out of startup.

    bound = standard_error * stdtrit(degrees_of_freedom, (1 + _CONFIDENCE_LEVEL) / 2)
    p_value = 2 * stdtr(degrees_of_freedom, -abs(mean) / standard_error)
    return Difference(mean, float(bound), float(p_value))
