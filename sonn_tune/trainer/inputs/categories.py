"""Encodes a categorical feature as network inputs."""

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Lookup

_MAX_ONE_HOT_LEVEL_COUNT = 4  # Features with at most this many levels are one-hot encoded.
_MAX_EMBEDDING_DIM = 3  # Parameters per level, for multiclass targets.
# Lower bound on the between-level variance over the noise, so that joint steps start from nonzero
# values.
_MIN_SIGNAL_TO_NOISE = 0.1


def build_lookups(feature: int, column: Floats, y: Floats, weight: Floats) -> list[Lookup]:
    """One-hot encode `column` if it has few levels, else embed the levels by their target means.

    `y` must be standardized, and `weight` must have a mean of 1.
    """
    levels, counts, means = compute_category_means(column, y, weight)
    if len(levels) <= _MAX_ONE_HOT_LEVEL_COUNT:
        # With two levels, the second or the missing-value indicator implies the first.
        dropped_count = int(len(levels) <= 2)
        return [Lookup(feature, np.array([code]), np.ones(1)) for code in levels[dropped_count:]]
    principal_axes = np.linalg.svd(means * np.sqrt(counts)[:, None], full_matrices=False)[2]
    embeddings = principal_axes[: min(_MAX_EMBEDDING_DIM, max(1, y.shape[1] - 1))] @ means.T
    return [
        Lookup(feature, levels, values / (values[np.abs(values).argmax()] or 1.0))
        for values in embeddings
    ]


def compute_category_means(column: Floats, y: Floats, weight: Floats) -> tuple[np.ndarray, ...]:
    """Return the levels, their weights, and their target means with empirical Bayes shrinkage."""
    is_present = ~np.isnan(column)
    levels, level_indices = np.unique(column[is_present].astype(np.int64), return_inverse=True)
    counts = np.bincount(level_indices, weight[is_present], len(levels)) + 1e-12
    sums = np.stack(
        [np.bincount(level_indices, (output * weight)[is_present], len(levels)) for output in y.T],
        axis=1,
    )
    between_variance = ((sums**2).sum(axis=1) / counts).sum() - len(counts)
    prior_weight = is_present.sum() / max(
        between_variance, _MIN_SIGNAL_TO_NOISE * len(counts), 1e-12
    )
    return levels, counts, sums / (counts + prior_weight)[:, None]
