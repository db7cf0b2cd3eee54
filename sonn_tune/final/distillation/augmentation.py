"""MUNGE data augmentation: synthetic rows near the real ones, for a student to learn from."""

import numpy as np
import torch
from numpy.typing import NDArray

from sonn_tune.final.distillation.dataset import DistillationSet
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.model import Model
from sonn_tune.training.problem import Problem
from sonn_tune.training.trainer_inputs import get_categorical_indices

# Limits on all parts together.
_MIN_ROW_COUNT, _MAX_CELL_COUNT, _MAX_ROWS_PER_REAL_ROW = 20_000, 4_000_000, 100
# Cells are swapped with a neighbor of any of these ranks. Interpolation uses the first few.
_NEIGHBOR_RANKS, _INTERPOLATION_RANK_COUNT = np.geomspace(1, 160, 32).astype(int), 11
_MAX_BUCKET_SIZE = 1500  # Neighbors are searched within a leaf of a k-d tree of this size.
_SWAPPED_ROW_FRACTION = 0.75  # Swaps keep to observed values, and interpolation fills the gaps.
_SWAPPED_CELL_FRACTION = 0.25  # A new row more often differs much in a few cells than in all.
_INTERPOLATION_RANGE = (-0.25, 0.75)  # Negative values place some rows outside the real ones.
# A swapped row is rejected beyond this multiple of the 99th percentile of the real rows' squared
# Mahalanobis distances, which are measured on a sample of the rows and of the columns.
_MAX_DISTANCE_RATIO, _SAMPLE_ROW_COUNT, _SAMPLE_COLUMN_COUNT = 2.0, 5000, 200


def generate_rows(
    problem: Problem, ensemble: Model, max_row_count: int, part_index: int, part_count: int
) -> DistillationSet:
    """Return one of `part_count` equal parts of the rows, shuffled and labelled by `ensemble`.

    A synthetic row has the weight of the real row that it was derived from.
    """
    x, rng = problem.rows.x, np.random.default_rng([problem.seed, part_index])
    total_count = max(_MIN_ROW_COUNT, min(max_row_count, _MAX_CELL_COUNT // x.shape[1]))
    row_count = min(total_count, _MAX_ROWS_PER_REAL_ROW * len(x)) // part_count
    sources = rng.permutation(np.arange(part_index, len(x), part_count))[: 2 * row_count]
    rows = x[sources]
    if len(sources) < row_count:
        anchors, neighbors = _find_neighbors(_embed_rows(ensemble, x), part_index, part_count)
        drawn = rng.integers(len(anchors), size=row_count - len(sources))
        synthetic = _synthesize_rows(problem, anchors[drawn], neighbors[drawn], rng)
        order = rng.permutation(row_count)
        rows, sources = (
            np.vstack([rows, synthetic])[order],
            np.append(sources, anchors[drawn])[order],
        )
    weight = None if problem.rows.weight is None else problem.rows.weight[sources]
    return DistillationSet(rows, ensemble.compute_scores(rows), weight)


def _synthesize_rows(
    problem: Problem, anchors: Indices, neighbors: Indices, rng: np.random.Generator
) -> Floats:
    """Derive a row from each anchor by swapping cells with a neighbor, or by interpolation."""
    x, row_count = problem.rows.x, len(anchors)

    def draw_neighbor_rows(rank_count: int) -> Floats:
        return x[neighbors[np.arange(row_count), rng.integers(rank_count, size=row_count)]]

    anchor_rows = x[anchors]
    is_swapped_cell = rng.random(anchor_rows.shape) < _SWAPPED_CELL_FRACTION
    swapped = np.where(is_swapped_cell, draw_neighbor_rows(len(_NEIGHBOR_RANKS)), anchor_rows)
    offsets = draw_neighbor_rows(_INTERPOLATION_RANK_COUNT) - anchor_rows
    interpolated = anchor_rows + rng.uniform(*_INTERPOLATION_RANGE, (row_count, 1)) * offsets
    exposure = [] if problem.schema.exposure is None else [problem.schema.exposure]
    interpolated[:, get_categorical_indices(problem) + exposure] = np.nan
    interpolated = np.where(np.isnan(interpolated), swapped, interpolated)
    sample = x[rng.permutation(len(x))[:_SAMPLE_ROW_COUNT]]
    is_swapped_row = rng.random(row_count) < _SWAPPED_ROW_FRACTION
    is_swapped_row &= _is_plausible(problem, sample, swapped)
    return np.where(is_swapped_row[:, None], swapped, interpolated)


def _find_neighbors(points: Floats, part_index: int, part_count: int) -> tuple[Indices, Indices]:
    """Return the indices of one part of `points`, and of their neighbors at `_NEIGHBOR_RANKS`.

    The search is exact within each leaf, which is many times faster than SciPy's exact k-d tree.
    """
    buckets: list[Indices] = [np.arange(len(points))]
    for _ in range((len(points) // _MAX_BUCKET_SIZE).bit_length()):
        by_widest = (b[points[b, points[b].std(0).argmax()].argsort()] for b in buckets)
        buckets = [half for bucket in by_widest for half in np.array_split(bucket, 2)]
    tensor = torch.tensor(points).float()
    ranks, anchors, neighbors = _NEIGHBOR_RANKS % min(map(len, buckets)), [], []
    for bucket in buckets:
        anchors.append(bucket[part_index::part_count])
        distances = torch.cdist(tensor[anchors[-1]], tensor[bucket])
        nearest = distances.topk(ranks.max() + 1, largest=False).indices.numpy()
        neighbors.append(bucket[nearest[:, ranks]])
    return np.concatenate(anchors), np.vstack(neighbors)


def _is_plausible(problem: Problem, real: Floats, synthetic: Floats) -> NDArray[np.bool_]:
    """Return whether each synthetic row respects the correlations of the numeric features."""
    varying = np.flatnonzero(np.fmin.reduce(real) < np.fmax.reduce(real))
    columns = np.setdiff1d(varying, get_categorical_indices(problem))[
        :: 1 + len(varying) // _SAMPLE_COLUMN_COUNT
    ]
    mean, deviation = np.nanmean(real[:, columns], axis=0), np.nanstd(real[:, columns], axis=0)
    real, synthetic = (np.nan_to_num((x[:, columns] - mean) / deviation) for x in (real, synthetic))
    variances, axes = np.linalg.eigh(real.T @ real / len(real))
    whitening = axes / np.sqrt(np.abs(variances) + 1e-10)
    real_distances, distances = (((x @ whitening) ** 2).sum(axis=1) for x in (real, synthetic))
    return distances <= _MAX_DISTANCE_RATIO * np.quantile(real_distances, 0.99)


def _embed_rows(ensemble: Model, x: Floats) -> Floats:
    """Return the input values of the first network, which put all features on one scale."""
    values = [source.apply(x[:, source.feature]) for source in ensemble.networks[0].inputs]
    return np.stack([np.zeros(len(x)), *values], axis=1)
