"""The gradient-boosting baseline. It is independent of the search, so it can run alongside it."""

import time
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from sonn_tune.data.dataset import Rows
from sonn_tune.data.splits import order_for_subsampling, split_holdout
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.schema import Task
from sonn_tune.report.report_data import BoostingResult
from sonn_tune.training.problem import Problem

_MAX_ROUND_COUNT = 2000
# The scikit-learn loss that is closest to each metric.
_LOSS_BY_METRIC = {
    "mae": "absolute_error",
    "mape": "absolute_error",
    "pinball": "quantile",
    "poisson_deviance": "poisson",
    "tweedie_deviance": "poisson",
    "gamma_deviance": "gamma",
}
# The approximate table size on which one core completes 100 boosting rounds per second.
_CELLS_PER_SECOND = 1_000_000


def fit_boosting(problem: Problem, x_test: Floats, seconds: float) -> BoostingResult:
    """Fit gradient boosting on one thread with early stopping, and predict for `x_test`.

    `seconds` is an approximate limit on this thread's CPU time, so that a busy machine does not
    weaken the baseline. A table that is too large for the limit is subsampled.
    """
    deadline = time.thread_time() + seconds
    task, rng, rows = problem.schema.task, np.random.default_rng(problem.seed), problem.rows
    max_row_count = max(2000, int(seconds * _CELLS_PER_SECOND / x_test.shape[1]))
    if len(rows) > max_row_count:
        rows = rows.take(order_for_subsampling(rows, task, rng)[:max_row_count])
    train_rows, validation_rows = _split_rows(rows, task, rng)
    # scikit-learn cannot bin a column whose values are all missing.
    columns = np.flatnonzero(~np.isnan(train_rows.x).all(axis=0))
    estimator = _create_estimator(problem, columns)
    with threadpool_limits(1, user_api="openmp"):
        converged = _fit_until_deadline(estimator, train_rows, validation_rows, columns, deadline)
        if task == "regression":
            predictions = estimator.predict(x_test[:, columns])
        else:
            predictions = np.zeros((len(x_test), len(problem.schema.classes)))
            probabilities = estimator.predict_proba(x_test[:, columns])
            class_indices = estimator.classes_.astype(int)
            predictions[:, class_indices] = probabilities[:, : len(class_indices)]
    parameter_count = _estimate_parameter_count(estimator, len(train_rows))
    return BoostingResult(predictions, parameter_count, len(rows), converged)


def _split_rows(rows: Rows, task: Task, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Return training and validation rows.

    If `rows` cannot be split, both are `rows`, so that the baseline never fails the report.
    """
    try:
        train_rows, validation_rows = map(rows.take, split_holdout(rows, task, 0.1, rng))
    except InputError:
        return rows, rows
    if task != "regression":
        has_known_class = np.isin(validation_rows.y, train_rows.y)
        validation_rows = validation_rows.take(np.flatnonzero(has_known_class))
    return (train_rows, validation_rows) if len(validation_rows) else (rows, rows)


def _create_estimator(problem: Problem, columns: Indices) -> Any:
    schema = problem.schema
    is_categorical = np.array(
        [feature.kind == "category" and len(feature.levels) < 255 for feature in schema.features]
    )
    options = {
        "categorical_features": is_categorical[columns],
        # A round fits one tree per class, so many classes get fewer rounds at a higher rate.
        "learning_rate": 0.2 if len(schema.classes) > 5 else 0.1,
        "l2_regularization": 1.0,
        "min_samples_leaf": int(np.clip(len(problem.rows) // 50, 2, 20)),
        "n_iter_no_change": 20,
        "warm_start": True,
        "random_state": problem.seed % 2**32,
    }
    if schema.task == "regression":
        loss = _LOSS_BY_METRIC.get(problem.metric, "squared_error")
        quantile = getattr(problem.metric, "quantile", 0.5)
        return HistGradientBoostingRegressor(loss=loss, quantile=quantile, **options)
    return HistGradientBoostingClassifier(tol=5e-4, **options)


def _fit_until_deadline(
    estimator: Any, train_rows: Rows, validation_rows: Rows, columns: Indices, deadline: float
) -> bool:
    """Fit `estimator` until the thread time `deadline`. Return whether it stopped early.

    scikit-learn has no time limit, so each warm start adds the rounds that are estimated to fit.
    """
    x_train, x_validation = train_rows.x[:, columns], validation_rows.x[:, columns]
    round_count, increment = 0, 8
    while increment > round_count // 10:
        start_time = time.thread_time()
        round_count += increment
        estimator.set_params(max_iter=round_count, early_stopping=True)
        estimator.fit(
            x_train,
            train_rows.y,
            train_rows.weight,
            X_val=x_validation,
            y_val=validation_rows.y,
            sample_weight_val=validation_rows.weight,
        )
        if estimator.n_iter_ < round_count:
            return True
        now = time.thread_time()
        increment = int(increment * (deadline - now) / (now - start_time + 1e-3))
        increment = min(increment, 4 * round_count, _MAX_ROUND_COUNT - round_count)
    return False


def _estimate_parameter_count(estimator: Any, train_row_count: int) -> int:
    """Count two parameters per split and one per leaf, assuming fully grown trees.

    The estimator's public attributes give only an upper bound on the leaves of a tree.
    """
    max_leaf_count = max(1, train_row_count // estimator.min_samples_leaf)
    leaf_count = min(estimator.max_leaf_nodes, max_leaf_count)
    tree_count = estimator.n_iter_ * estimator.n_trees_per_iteration_
    return tree_count * (3 * leaf_count - 2)
