"""Small residual networks, which replace the formula candidates under `model.monotone`."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.errors import DivergedError
from sonn_tune.final.candidate import Candidate, Component
from sonn_tune.final.context import BuildContext
from sonn_tune.final.models import SIZE_LIMITS
from sonn_tune.final.refit import refit_network_job
from sonn_tune.model.network import Network
from sonn_tune.training.problem import Problem

_SIZE_LIMITS = SIZE_LIMITS[1:3]  # A linear model fills the smallest size, a student the largest.
_BOUND_PARAMETER_COUNT = 2  # A model adds the bounds of its predictions to its network.
_METHOD = "a network grown within a limit on its size"


def grow_monotone_candidates(context: BuildContext) -> list[Candidate]:
    """Grow one network for each size limit below the study's `model.max_parameters`."""
    config, validation = context.problem.config, context.validation
    configs = [
        config.replace_values(model={"max_parameters": limit - _BOUND_PARAMETER_COUNT})
        for limit in _SIZE_LIMITS
        if limit < (config.model.max_parameters or math.inf)
    ]
    with context.schedule.run_stage("formulas") as deadline:
        results = context.executor.map(_grow_with_folds_job, [(each, deadline) for each in configs])
    candidates = []
    for size_config, result in zip(configs, results, strict=True):
        if result:
            network, scores = result[0], validation.predict_scores(result[1])
            relative_loss = validation.compute_relative_loss(scores)
            refit_job = partial(refit_network_job, config=size_config, relative_loss=relative_loss)
            candidates.append(
                Candidate(validation, [Component(network, refit_job)], scores, _METHOD)
            )
    return candidates


def _grow_with_folds_job(
    problem: Problem, config: TrainerConfig, deadline: float | None
) -> tuple[Network, tuple[Network, ...]] | None:
    """Grow a network on all rows and one for each fold. Return None on timeout or divergence."""
    from sonn_tune.training import trial
    from sonn_tune.training.fit import fit_network

    with suppress(DivergedError):
        if network := fit_network(problem, config, deadline=deadline):
            *_, last_step = trial.iter_trial_steps(
                replace(problem, resource="layers"), config, deadline
            )
            return network, last_step.networks
    return None
