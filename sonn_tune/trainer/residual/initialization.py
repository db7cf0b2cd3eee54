"""Initializes `bump` and `linear` candidates at rows with large residuals.

A bump is centred on one such row, and a linear neuron separates two. Least squares cannot fit
either: a bump is nonlinear in its weights, and the head already captures all linear effects. Joint
steps optimize the survivors.
"""

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.blocks import Block
from sonn_tune.model.families import Family
from sonn_tune.trainer.candidates.tuples import sample_weighted_tuples

RANDOMLY_INITIALIZED_FAMILIES = ("bump", "linear")

# A new bump covers at least this row count or fraction, whichever is smaller. A narrower bump would
# fit noise.
_MIN_COVERED_ROW_COUNT = 25
_MIN_COVERED_FRACTION = 0.004
_MAX_SHARPNESS = 100.0  # Float32 cannot resolve a narrower bump's exponent.
_LOG_SCALE_DEVIATION = 0.6  # Standard deviation of the log scale of each input of a new neuron.
# Pre-activation difference between a linear neuron's two rows: from nearly linear to a step.
_STEEPNESS_RANGE = (1, 3)
_INTRINSIC_DIMENSION = 4  # Real data rarely has a higher intrinsic dimension.


def initialize_candidates(
    family: Family,
    candidate_count: int,
    train_row_count: int,
    input_values: Floats,
    squared_residuals: Floats,
    importance: Floats,
    rng: np.random.Generator,
) -> Block:
    """Return `candidate_count` neurons, from a sample's `input_values` and `squared_residuals`.

    Inputs are drawn by `importance`. `train_row_count` sets the minimum width of a bump.
    """
    reads = sample_weighted_tuples(importance, family.dim, candidate_count, rng)
    probabilities = (squared_residuals + 1e-30) / (squared_residuals + 1e-30).sum()
    anchor_rows = rng.choice(len(squared_residuals), (2, candidate_count, 1), p=probabilities)
    anchor, second_anchor = input_values[reads, anchor_rows].astype(np.float64)
    input_scales = rng.lognormal(0.0, _LOG_SCALE_DEVIATION, reads.shape)
    input_scales *= np.sqrt(importance[reads])

    if family.name == "linear":
        direction = (anchor - second_anchor) * input_scales
        slope = direction / (
            (direction * (anchor - second_anchor)).sum(axis=1, keepdims=True) + 0.01
        )
        slope *= rng.uniform(*_STEEPNESS_RANGE, (candidate_count, 1))
        bias = -(slope * (anchor + second_anchor) / 2).sum(axis=1, keepdims=True)
        return Block(0, family, reads, np.hstack([bias, slope]), "tanh")

    means, variances = input_values.mean(axis=1), input_values.var(axis=1)
    squared_distance = (anchor - means[reads]) ** 2 + variances[reads]
    # In more dimensions, a bump must be wider to cover the same fraction of the rows.
    min_coverage = min(_MIN_COVERED_FRACTION, _MIN_COVERED_ROW_COUNT / train_row_count)
    sharpness_factor = min_coverage ** (
        rng.random((candidate_count, 1)) * -2 / min(family.dim, _INTRINSIC_DIMENSION)
    )
    input_scales *= np.sqrt(
        sharpness_factor / ((input_scales**2 * squared_distance).sum(axis=1, keepdims=True) + 1e-3)
    )
    return Block(0, family, reads, np.hstack([anchor, np.minimum(input_scales, _MAX_SHARPNESS)]))
