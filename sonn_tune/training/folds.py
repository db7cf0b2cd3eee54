"""The training and validation splits that all trials of a study share."""

from dataclasses import replace
from functools import partial

import numpy as np

from sonn_tune.data import splits
from sonn_tune.data.dataset import Rows
from sonn_tune.data.splits import Split
from sonn_tune.model.arrays import Indices
from sonn_tune.model.metrics import Metric, MetricFunction
from sonn_tune.training.problem import Problem

MAX_LEAVE_ONE_OUT_ROW_COUNT = 20
# In a smaller table, one holdout set is too noisy to rank trials, so it is cross-validated.
_AUTO_FOLD_COUNT, _MIN_HOLDOUT_ROW_COUNT = 4, 2500
# So is a larger table, if the timeout allows. A few trials validated on all rows select better than
# many validated on a fifth, and leave more networks for the ensemble.
_ROWS_PER_SECOND, _CELLS_PER_SECOND, _MAX_CROSS_VALIDATION_ROW_COUNT = 160, 6000, 40_000
# Fractions of the rows, capped at a count that estimates an error to within about 1%.
_VALIDATION_FRACTION, _MAX_VALIDATION_ROW_COUNT = 0.2, 30_000
_DEV_FRACTION, _MAX_DEV_ROW_COUNT = 0.15, 10_000


def choose_fold_count(rows: Rows, metric: Metric, timeout: float | None = None) -> int:
    """Return the fold count for `folds: auto`, in a study that runs for `timeout` seconds."""
    row_count, feature_count = rows.x.shape
    is_defined_for_one_row = metric != "one_minus_auc" and not isinstance(metric, MetricFunction)
    if row_count <= MAX_LEAVE_ONE_OUT_ROW_COUNT and is_defined_for_one_row:
        # Forward-chaining folds validate on the later half of the rows.
        return row_count if rows.time is None else row_count // 2
    rows_per_second = min(_ROWS_PER_SECOND, _CELLS_PER_SECOND / max(feature_count, 1))
    threshold = np.clip(
        (timeout or 0) * rows_per_second, _MIN_HOLDOUT_ROW_COUNT, _MAX_CROSS_VALIDATION_ROW_COUNT
    )
    return _AUTO_FOLD_COUNT if row_count < threshold else 1


def build_reporting_splits(problem: Problem) -> list[Split]:
    """Return the splits whose intermediate values are reported to the pruner."""
    auto_fold_count = choose_fold_count(problem.rows, problem.metric)
    return _build_splits(problem, auto_fold_count if problem.folds == "auto" else problem.folds)


def build_scoring_splits(problem: Problem) -> list[Split]:
    """Return the splits that give a complete trial its value and its networks."""
    if problem.confirm_folds:
        return _build_splits(problem, problem.confirm_folds)
    return build_reporting_splits(problem)


def has_single_row_rmse(problem: Problem) -> bool:
    """Return whether each fold's error is the RMSE of one row. The mean of those is the MAE."""
    splits = build_reporting_splits(problem)
    return problem.metric == "rmse" and all(len(indices) == 1 for _, indices in splits)


def split_train_dev(problem: Problem, indices: Indices, rng: np.random.Generator) -> Split:
    """Split the rows at `indices` into train rows and dev rows."""
    fraction = min(_DEV_FRACTION, _MAX_DEV_ROW_COUNT / len(indices))
    train, dev = splits.split_holdout(
        take_labels(problem, indices), problem.schema.task, fraction, rng
    )
    return indices[train], indices[dev]


def take_labels(problem: Problem, indices: Indices) -> Rows:
    """Return the rows at `indices` without their features, which splitting does not need."""
    rows = problem.rows
    return replace(rows, x=rows.x[:, :0]).take(indices)


def _build_splits(problem: Problem, fold_count: int) -> list[Split]:
    split_rows = partial(_split_rows, problem, fold_count)
    return problem.cache.get_or_compute(("splits", fold_count), split_rows)


def _split_rows(problem: Problem, fold_count: int) -> list[Split]:
    rows = take_labels(problem, np.arange(len(problem.rows)))
    task, rng = problem.schema.task, np.random.default_rng(problem.seed)
    if fold_count > 1:
        return splits.split_folds(rows, task, fold_count, rng)
    fraction = min(_VALIDATION_FRACTION, _MAX_VALIDATION_ROW_COUNT / len(rows))
    return [splits.split_holdout(rows, task, fraction, rng)]
