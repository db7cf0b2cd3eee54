"""Train/validation splits that respect groups, class proportions and time order.

A *unit* is the smallest set of rows that a split keeps together: a group, or else one row. Indices
are returned in ascending order, except by `order_for_subsampling`. Workers import this module, so
it avoids pandas, whose import would delay their start.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonn_tune.data.dataset import Rows
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.schema import Task

# The indices of the training rows and of the held-out rows.
Split = tuple[Indices, Indices]

# Forward-chaining folds hold out only the rows past this fraction, so each has enough to train on.
_MIN_TRAIN_FRACTION = 0.5


def split_holdout(rows: Rows, task: Task, fraction: float, rng: np.random.Generator) -> Split:
    """Split `rows` once, holding out about `fraction` of them."""
    return _build_splits(rows, task, np.array([1 - fraction]), rng)[0]


def split_folds(rows: Rows, task: Task, fold_count: int, rng: np.random.Generator) -> list[Split]:
    """Return `fold_count` splits with disjoint held-out rows, or fewer if there are few units."""
    first_start = 0.0 if rows.time is None else _MIN_TRAIN_FRACTION
    return _build_splits(rows, task, np.linspace(first_start, 1, fold_count, endpoint=False), rng)


def order_for_subsampling(rows: Rows, task: Task, rng: np.random.Generator) -> Indices:
    """Order `rows` so that every prefix is a stratified sample or, with times, the latest rows."""
    if rows.time is not None:
        return np.argsort(-rows.time, kind="stable")
    return np.argsort(_draw_stratified_ranks(rows, task, rng), kind="stable")


def _build_splits(
    rows: Rows, task: Task, start_fractions: Floats, rng: np.random.Generator
) -> list[Split]:
    """Rank the units, and hold out those from each of `start_fractions` to the next."""
    if rows.time is None:
        ranks = _draw_stratified_ranks(rows, task, rng)
    else:
        start_times = rows.time if rows.group is None else _compute_group_min(rows.time, rows.group)
        unique_times, ranks = np.unique(start_times, return_inverse=True)
    splits = []
    for start, end in pairwise(_compute_fold_bounds(np.bincount(ranks), start_fractions)):
        is_held_out = (ranks >= start) & (ranks < end)
        if rows.time is not None:
            # A group that starts before the cutoff loses its later rows, which fit neither side.
            is_train = rows.time < unique_times[start]
        else:
            if task != "regression":
                is_held_out = _restore_missing_classes(is_held_out, rows.y, ranks)
            is_train = ~is_held_out
        if is_train.any() and is_held_out.any():
            splits.append((np.flatnonzero(is_train), np.flatnonzero(is_held_out)))
    if not splits:
        raise InputError(_format_split_error(rows))
    return splits


def _compute_fold_bounds(unit_sizes: Indices, start_fractions: Floats) -> list[int]:
    """Return the ranks that bound the folds, such that each fold has at least one unit."""
    midpoints = (np.cumsum(unit_sizes) - unit_sizes / 2) / unit_sizes.sum()
    fold_indices = np.arange(len(start_fractions))
    ideal_starts = np.maximum(np.searchsorted(midpoints, start_fractions), start_fractions[0] > 0)
    max_offset = len(unit_sizes) - len(start_fractions)
    offsets = np.minimum(np.maximum.accumulate(ideal_starts - fold_indices), max_offset)
    starts = offsets + fold_indices
    return [*starts[starts >= 0].tolist(), len(unit_sizes)]


def _draw_stratified_ranks(rows: Rows, task: Task, rng: np.random.Generator) -> Indices:
    """Return each row's unit's rank in a random order that distributes each class evenly."""
    units = np.arange(len(rows)) if rows.group is None else _factorize_values(rows.group)
    ranks = rng.permutation(units.max(initial=-1) + 1)[units]
    if task == "regression":
        return ranks
    # Classes are renumbered in rank order, so that the split does not depend on their indices.
    row_order = np.argsort(ranks, kind="stable")
    classes = np.empty(len(rows), dtype=np.int64)
    classes[row_order] = _factorize_values(rows.y[row_order])
    if rows.group is not None:
        # A unit's stratum is its rarest class, which has the most need of an even distribution.
        frequency_ranks = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
        classes = _compute_group_min(frequency_ranks[classes], ranks)
    strata = np.zeros(ranks.max() + 1, dtype=np.int64)
    strata[ranks] = classes
    # Duplicates all have one class, so a unit of them adds its row count to that class.
    unit_sizes = np.bincount(ranks) if rows.has_duplicate_groups else np.ones_like(strata)
    return np.argsort(_interleave_strata(strata, unit_sizes, rng))[ranks]


def _factorize_values(values: NDArray[Any]) -> Indices:
    """Encode `values` as integers, in order of first occurrence."""
    _, first_indices, codes = np.unique(values, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[codes]


def _compute_group_min(values: NDArray[Any], groups: Indices) -> NDArray[Any]:
    """Return, for each row, the minimum of `values` in its group."""
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    minima = np.full(len(unique_groups), values.max())
    np.minimum.at(minima, group_indices, values)
    return minima[group_indices]


def _interleave_strata(strata: Indices, unit_sizes: Indices, rng: np.random.Generator) -> Indices:
    """Order the units with one of each stratum first, and the rest at even intervals."""
    stratum_sizes = np.bincount(strata, unit_sizes)
    stratum_starts = stratum_sizes.cumsum() - stratum_sizes
    order, offsets = np.argsort(strata, kind="stable"), np.empty(len(strata))
    offsets[order] = unit_sizes[order].cumsum() - unit_sizes[order] - stratum_starts[strata[order]]
    jitter = unit_sizes * rng.random(len(stratum_sizes))[strata]
    positions = (offsets + jitter) / stratum_sizes[strata]
    return np.argsort(np.where(offsets == 0, positions - 1, positions), kind="stable")


def _restore_missing_classes(
    is_held_out: NDArray[np.bool_], y: Floats, ranks: Indices
) -> NDArray[np.bool_]:
    """Return `is_held_out` without one unit of each class that the training rows would lack."""
    missing_classes = np.setdiff1d(y[is_held_out], y[~is_held_out])
    return is_held_out & ~np.isin(ranks, [ranks[y == label].min() for label in missing_classes])


def _format_split_error(rows: Rows) -> str:
    if rows.time is not None and rows.group is not None:
        return (
            "All groups of data.group start at the same data.time, so no split can both keep "
            "groups together and validate on later rows. Remove one of the two keys."
        )
    if rows.time is not None:
        return "data.time has too few distinct values to split on. Name a finer column."
    if rows.group is not None:
        return (
            "data.group has too few groups to hold some out and still train on every class and "
            "range. Name a column with more groups, or remove the key."
        )
    return f"{len(rows)} rows are too few to split: each class needs several. Add rows."
