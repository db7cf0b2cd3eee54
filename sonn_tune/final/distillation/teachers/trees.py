"""Gradient boosting of oblivious trees, in which each split is the best of a few random ones.

Random thresholds make the sum of the trees smooth enough for a student to approximate.
scikit-learn's boosting teaches as well at equal time, but its import alone takes longer than the
whole budget of the teachers under a short timeout.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.losses import Loss

type Columns = NDArray[np.float32]  # (inputs, rows)

_DEPTH = 12
_SPLIT_CANDIDATE_COUNT, _SPLIT_ROW_COUNT = 4, 2500  # Splits are compared on a sample of rows.
_LEARNING_RATE = 0.12
_MAX_NEWTON_STEP = 3.0  # The step overshoots in a leaf whose predictions are confidently wrong.
_CHUNK_ROW_COUNT = 16_384  # This many rows of a prediction stay in the cache.


class Tree(NamedTuple):
    """All nodes at one depth share a split. `values` has the shape (leaves, outputs)."""

    inputs: Indices
    thresholds: NDArray[np.float32]
    values: NDArray[np.float32]


def predict_trees(trees: Sequence[Tree], columns: Columns) -> Floats:
    """Return the sum of one or more `trees`, as (rows, outputs)."""
    total = np.zeros((columns.shape[1], trees[0].values.shape[1]), np.float32)
    for start in range(0, len(total), _CHUNK_ROW_COUNT):
        chunk = slice(start, start + _CHUNK_ROW_COUNT)
        for inputs, thresholds, values in trees:
            total[chunk] += values.take(_find_leaves(columns[:, chunk], inputs, thresholds), axis=0)
    return total.astype(np.float64)


def grow_trees(
    columns: Columns,
    y: Floats,
    weight: Floats,
    initial_scores: Floats,
    loss: Loss,
    rng: np.random.Generator,
) -> Iterator[Tree]:
    """Yield trees without end. `y` and `initial_scores` have the shape (outputs, rows)."""
    scores, y, weight = (a.astype("float32", order="C") for a in (initial_scores, y, weight))
    ridge, split_counts = loss.estimate_dispersion(1.0), np.ones(len(columns))
    while True:
        gradients = -loss.compute_gradient(scores, y) * weight
        if len(y) > 1:
            class_probabilities = loss.predict_mean(scores)
            hessians = class_probabilities * (1 - class_probabilities) * weight
        else:
            hessians = loss.compute_curvature(scores, y)[None] * weight
        # Half of the candidates are drawn in proportion to how often an input has been split.
        input_probabilities = (1 / len(columns) + split_counts / split_counts.sum()) / 2
        inputs, thresholds = _select_splits(
            columns, gradients, hessians.sum(axis=0), ridge, input_probabilities, rng
        )
        np.add.at(split_counts, inputs, 1)
        leaves = _find_leaves(columns, inputs, thresholds).astype(np.intp)
        gradient_sums, hessian_sums = (
            np.array([np.bincount(leaves, output, 1 << _DEPTH) for output in derivatives])
            for derivatives in (gradients, hessians)
        )
        steps = (gradient_sums / (hessian_sums + ridge)).clip(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
        values = (_LEARNING_RATE * steps).astype(np.float32)
        scores += values.take(leaves, axis=1)
        yield Tree(inputs, thresholds, values.T.copy())


def _select_splits(
    columns: Columns,
    gradients: Floats,
    hessians: Floats,
    ridge: float,
    input_probabilities: Floats,
    rng: np.random.Generator,
) -> tuple[Indices, NDArray[np.float32]]:
    """Select each depth's split on an importance sample, for one random projection of outputs."""
    magnitudes, curvatures = np.abs(gradients).sum(axis=0) + 1e-20, hessians + 1e-20
    importances = magnitudes / magnitudes.sum() + curvatures / curvatures.sum()
    row_probabilities = np.minimum(1, importances * (_SPLIT_ROW_COUNT / 2))
    rows = np.flatnonzero(rng.random(len(row_probabilities), np.float32) < row_probabilities)
    projected_gradients = rng.standard_normal(len(gradients)) @ gradients[:, rows]
    tiled_derivatives = [
        np.tile(values / row_probabilities[rows], _SPLIT_CANDIDATE_COUNT).astype(np.float64)
        for values in (projected_gradients, hessians[rows])
    ]
    ridge *= max(1.0, len(row_probabilities) / _SPLIT_ROW_COUNT)
    draws = rng.random((_DEPTH, _SPLIT_CANDIDATE_COUNT))
    inputs = np.searchsorted(input_probabilities.cumsum()[:-1], draws)
    first, second = columns[inputs, rows[rng.integers(len(rows), size=(2, *inputs.shape))]]
    thresholds = first + (second - first) * rng.random(inputs.shape, np.float32)
    sample, leaves, best_indices = columns.take(rows, axis=1), np.zeros(len(rows), np.intp), []
    for depth in range(_DEPTH):
        children = 2 * leaves + (sample[inputs[depth]] > thresholds[depth, :, None])
        leaf_count = 2 << depth
        bins = (children + leaf_count * np.arange(_SPLIT_CANDIDATE_COUNT)[:, None]).ravel()
        gradient_sums, hessian_sums = (
            np.bincount(bins, values, _SPLIT_CANDIDATE_COUNT * leaf_count)
            for values in tiled_derivatives
        )
        gains = gradient_sums**2 / (hessian_sums + ridge)
        best_indices.append(gains.reshape(_SPLIT_CANDIDATE_COUNT, -1).sum(axis=1).argmax())
        leaves = children[best_indices[-1]]
    return inputs[range(_DEPTH), best_indices], thresholds[range(_DEPTH), best_indices]


def _find_leaves(
    columns: Columns, inputs: Indices, thresholds: NDArray[np.float32]
) -> NDArray[np.uint16]:
    leaves = np.zeros(columns.shape[1], np.uint16)
    for index, threshold in zip(inputs.tolist(), thresholds, strict=True):
        leaves += leaves
        leaves += columns[index] > threshold
    return leaves
