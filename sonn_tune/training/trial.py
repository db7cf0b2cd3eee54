"""Grows a trial's networks, one per fold, and evaluates them during growth."""

import math
from collections.abc import Generator, Iterator, Sequence
from itertools import count

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.data.splits import Split
from sonn_tune.errors import DivergedError
from sonn_tune.training.fold_growth import FoldGrowth
from sonn_tune.training.folds import (
    build_reporting_splits,
    build_scoring_splits,
    has_single_row_rmse,
)
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import Step, compute_trial_value
from sonn_tune.training.trainer_inputs import resolve_config

# If the error of the first fold differs from that of all by more, it cannot stand in for them.
_MAX_FOLD_FACTOR = 1.5


def iter_trial_steps(
    problem: Problem, config: TrainerConfig, deadline: float | None = None
) -> Generator[Step]:
    """Yield the steps to report, then the final step. The caller prunes by ending the iteration."""

    def grow_folds(splits: Sequence[Split], train_fraction: float = 1.0) -> list[FoldGrowth]:
        folds = _start_folds(problem, config, splits, deadline, train_fraction)
        for _ in _advance_in_lockstep(folds, "layers"):
            pass
        return folds

    splits, dev_errors, step_number = build_reporting_splits(problem), list[float](), 0
    if problem.resource == "rows":
        max_resource = problem.reduction_factor ** (problem.n_rungs - 1)
        for step_number in (problem.reduction_factor**rung for rung in range(problem.n_rungs)):
            folds = grow_folds(splits, step_number / max_resource)
            if _has_timed_out(folds):
                break
            yield _build_report_step(
                problem, step_number, folds, step_number < max_resource, dev_errors
            )
    else:
        folds = _start_folds(problem, config, splits, deadline)
        if factor := _advance_first_fold(problem, config, folds, deadline):
            yield _build_report_step(problem, 1, folds[:1], True, dev_errors, factor)
        for step_number in _advance_in_lockstep(folds, problem.resource, 2 if factor else 1):
            yield _build_report_step(
                problem, step_number, folds, not all(fold.is_finished for fold in folds), dev_errors
            )
    if problem.confirm_folds:
        folds = grow_folds(build_scoring_splits(problem))
    yield _build_final_step(problem, step_number, folds, dev_errors)


def _start_folds(
    problem: Problem,
    config: TrainerConfig,
    splits: Sequence[Split],
    deadline: float | None,
    train_fraction: float = 1.0,
) -> list[FoldGrowth]:
    return [
        FoldGrowth(problem, config, index, split, deadline, train_fraction)
        for index, split in enumerate(splits)
    ]


def _advance_first_fold(
    problem: Problem, config: TrainerConfig, folds: Sequence[FoldGrowth], deadline: float | None
) -> float | None:
    """Grow the first layer of the first fold, and return the factor that scales its error to all.

    The factor is measured once, on the first layer of `problem.config`, so it does not change the
    ranking of trials. Return None if the first step must be reported from all `folds`.
    """
    is_residual = config.model.growth == problem.config.model.growth == "residual"
    # Under `data.time`, the first fold has the fewest and oldest rows. In a leave-one-out split,
    # its error is that of one row.
    has_similar_folds = 1 < len(folds) < len(problem.rows) and problem.rows.time is None
    if not (is_residual and has_similar_folds and problem.resource == "layers"):
        return None

    def measure_factor() -> float:
        reference_folds = folds
        if not _has_same_first_layer(problem, config, problem.config):
            splits = build_reporting_splits(problem)
            reference_folds = _start_folds(problem, problem.config, splits, deadline)
        try:
            next(_advance_in_lockstep(reference_folds, "layers"))
        except DivergedError:
            if reference_folds is folds:
                raise
            return math.inf
        errors = [fold.validation_error for fold in reference_folds]
        return compute_trial_value(errors) / errors[0] if errors[0] else math.inf

    factor = problem.cache.get_or_compute("first fold factor", measure_factor)
    folds[0].advance_to(1, "layers")
    is_representative = 1 / _MAX_FOLD_FACTOR < factor < _MAX_FOLD_FACTOR
    return factor if is_representative and not folds[0].is_finished else None


def _has_same_first_layer(problem: Problem, config: TrainerConfig, other: TrainerConfig) -> bool:
    """Return whether the settings differ at most in the thresholds of the growth rule."""
    thresholds = {"stop_train_epsilon_condition": 0.0, "stop_train_min_delta": 0.0}
    first, second = (
        resolve_config(problem, each).replace_values(train=thresholds) for each in (config, other)
    )
    return first == second


def _advance_in_lockstep(
    folds: Sequence[FoldGrowth], resource: str, first_step_number: int = 1
) -> Iterator[int]:
    """Advance all `folds` together and yield step numbers. A finished fold keeps its last value."""
    for step_number in count(first_step_number):
        for fold in folds:
            fold.advance_to(step_number, resource)
        is_finished = all(fold.is_finished for fold in folds)
        # The state after the last end-to-end evaluation has nothing new to report.
        if not (is_finished and resource == "steps"):
            yield step_number
        if is_finished:
            return


def _has_timed_out(folds: Sequence[FoldGrowth]) -> bool:
    return any(fold.layer.stopped == "timeout" for fold in folds)


def _build_report_step(
    problem: Problem,
    step_number: int,
    folds: Sequence[FoldGrowth],
    prunable: bool,
    dev_errors: list[float],
    factor: float = 1.0,
) -> Step:
    """Aggregate the errors of `folds` into a step, and append the dev error to `dev_errors`."""
    dev_errors.append(float(np.mean([fold.dev_error for fold in folds])))
    errors = [fold.validation_error for fold in folds]
    value = factor * compute_trial_value(errors, has_single_row_rmse(problem))
    if not np.isfinite(value):
        raise DivergedError("the network's predictions are not finite")
    models = [fold.layer.model for fold in folds]
    stop_reasons = [fold.layer.stopped for fold in folds]
    stopped = "timeout" if _has_timed_out(folds) else max(stop_reasons, key=stop_reasons.count)
    attributes = {
        "depth": round(float(np.mean([model.depth for model in models]))),
        "parameters": round(float(np.mean([model.parameters for model in models]))),
        "stopped": stopped,
        "dev_errors": [*dev_errors],
    }
    fold_records = tuple(fold.build_record() for fold in folds)
    return Step(step_number, value, prunable, attributes, folds=fold_records)


def _build_final_step(
    problem: Problem, step_number: int, folds: Sequence[FoldGrowth], dev_errors: list[float]
) -> Step:
    last_report = _build_report_step(problem, step_number, folds, False, [])
    networks = tuple(fold.layer.model for fold in folds)
    return Step(
        step_number,
        last_report.value,
        False,
        {**last_report.attributes, "dev_errors": dev_errors},
        networks,
        last_report.folds,
    )
