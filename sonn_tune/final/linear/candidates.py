"""Generates the linear baseline, and linear models with fewer features for the size limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sonn_tune.final.candidate import Candidate, Component
from sonn_tune.final.context import BuildContext
from sonn_tune.final.models import SIZE_LIMITS
from sonn_tune.final.schedule import is_expired
from sonn_tune.model.arrays import Indices
from sonn_tune.model.network import Network
from sonn_tune.training.problem import Problem

type _LinearFit = tuple[Network, tuple[Network, ...], float]


@dataclass(frozen=True)
class LinearCandidates:
    """The `baseline` within `model.max_parameters`, its `fold_networks`, and `smaller` models."""

    baseline: Candidate
    fold_networks: Sequence[Network]
    smaller: list[Candidate]


def fit_linear_candidates(context: BuildContext) -> LinearCandidates:
    """Always fit the baseline. Fit each smaller size that can start before the stage's deadline."""
    problem, validation = context.problem, context.validation

    def create_candidate(fit: _LinearFit) -> Candidate:
        network, fold_networks, penalty = fit
        component = Component(network, partial(_refit_job, penalty=penalty))
        scores = validation.predict_scores(fold_networks)
        return Candidate(validation, [component], scores, "a linear model")

    study_limit = problem.config.model.max_parameters
    output_count = len(problem.schema.classes) if problem.schema.task == "multiclass" else 1
    column_count = 1 + sum(len(feature.levels) or 1 for feature in problem.schema.features)
    full_size = min(column_count * output_count, study_limit or column_count * output_count)
    limits = [limit for limit in SIZE_LIMITS if 2 * output_count <= limit < full_size]
    with context.schedule.run_stage("linear") as deadline:
        calls = [(study_limit, None), *((limit, deadline) for limit in limits)]
        baseline_fit, *smaller_fits = context.executor.map(_fit_job, calls)
        assert baseline_fit
        smaller = [create_candidate(fit) for fit in smaller_fits if fit]
        return LinearCandidates(create_candidate(baseline_fit), baseline_fit[1], smaller)


def fit_constant_candidate(context: BuildContext) -> Candidate:
    """Return the linear model without features."""
    validation, all_indices = context.validation, np.arange(len(context.problem.rows))
    row_sets = [all_indices, *(indices for indices, _ in validation.splits)]
    # A worker has imported torch already. Here, that would take seconds after the deadline.
    ((network, *fold_networks),) = context.executor.map(_fit_constant_job, [(row_sets,)])
    component = Component(network, partial(_refit_job, penalty=1.0))
    return Candidate(
        validation, [component], validation.predict_scores(fold_networks), "a constant"
    )


def _fit_constant_job(problem: Problem, row_sets: list[Indices]) -> list[Network]:
    from sonn_tune.final.linear.ridge_path import fit_constant_model

    return [fit_constant_model(problem, indices) for indices in row_sets]


def _fit_job(
    problem: Problem, max_parameters: int | None, deadline: float | None
) -> _LinearFit | None:
    from sonn_tune.final.linear.ridge_path import fit_linear_model

    return None if is_expired(deadline) else fit_linear_model(problem, max_parameters)


def _refit_job(
    problem: Problem, network: Network, deadline: float | None, *, penalty: float
) -> Network:
    from sonn_tune.final.linear.ridge_path import refit_linear_model

    return refit_linear_model(problem, network, penalty)
