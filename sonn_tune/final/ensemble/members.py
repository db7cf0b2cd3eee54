"""Trains the networks of the ensemble with the settings of the selected trials."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.errors import DivergedError
from sonn_tune.final.candidate import Component, RefitJob, scale_components
from sonn_tune.final.context import BuildContext
from sonn_tune.final.refit import refit_network_job
from sonn_tune.final.schedule import is_expired
from sonn_tune.model.arrays import Floats
from sonn_tune.model.network import Network
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult

# Its multiples form a low-discrepancy sequence, so every prefix follows the trials' weights.
_GOLDEN_RATIO = 0.618


@dataclass(frozen=True)
class Member:
    """A component of the ensemble, and the settings of its trial."""

    component: Component
    config: TrainerConfig
    has_seen_all_rows: bool


@dataclass(frozen=True)
class _MemberJob:
    """Refits `initial_network` to all rows or, if that is None, grows a new network."""

    trial_index: int
    config: TrainerConfig
    relative_loss: float
    seed: int
    initial_network: Network | None


def fit_members(
    context: BuildContext, weights: Floats, relative_losses: Sequence[float]
) -> list[Member]:
    """Fit networks to all rows for each trial that has a weight.

    A trial that gets no such network before the deadline contributes the networks of its folds.
    """
    trials = context.trials
    jobs = [
        _MemberJob(index, trials[index].config, relative_losses[index], seed, network)
        for seed, (index, network) in enumerate(_list_initial_networks(context, weights))
    ]
    worker_count = min(context.executor.worker_count, len(jobs))
    with context.schedule.run_stage("ensemble") as deadline:
        calls = [(jobs[index::worker_count], deadline) for index in range(worker_count)]
        batches = context.executor.map(_fit_batch_job, calls)
    networks_by_trial: dict[int, list[Network]] = {}
    for index, job in enumerate(jobs):
        if (network := batches[index % worker_count][index // worker_count]) is not None:
            networks_by_trial.setdefault(job.trial_index, []).append(network)

    members = []
    for index in np.flatnonzero(weights).tolist():
        trial, networks = trials[index], networks_by_trial.get(index)
        if networks:
            refit_job = _create_refit_job(trial, relative_losses[index])
            components = [Component(each, refit_job, 1 / len(networks)) for each in networks]
        else:
            components = get_fold_components(context.problem, trial, relative_losses[index])
        weighted_components = scale_components(components, weights[index])
        members += [
            Member(component, trial.config, bool(networks)) for component in weighted_components
        ]
    return members


def get_fold_components(
    problem: Problem, trial: TrialResult, relative_loss: float
) -> list[Component]:
    """Return the networks of `trial` as components whose weights sum to 1."""
    networks, refit_job = (
        _get_fold_networks(problem, trial),
        _create_refit_job(trial, relative_loss),
    )
    return [Component(network, refit_job, 1 / len(networks)) for network in networks]


def _create_refit_job(trial: TrialResult, relative_loss: float) -> RefitJob:
    return partial(refit_network_job, config=trial.config, relative_loss=relative_loss)


def _get_fold_networks(problem: Problem, trial: TrialResult) -> Sequence[Network]:
    """Return all networks or, under `data.time`, the only one that has seen recent rows."""
    return trial.networks if problem.rows.time is None else trial.networks[-1:]


def _list_initial_networks(
    context: BuildContext, weights: Floats
) -> list[tuple[int, Network | None]]:
    """Return trial indices: first with each fold network to refit, then with None, to grow."""
    problem, trials = context.problem, context.trials
    selected = [int(index) for index in np.argsort(-weights, kind="stable") if weights[index]]
    refits = [
        (index, _get_fold_networks(problem, trials[index])[fold])
        for fold in range(len(_get_fold_networks(problem, trials[0])))
        for index in selected
        if _is_refit_suitable(trials[index].config)
    ]
    quantiles = np.arange(1, 1 + context.plan.member_count - len(refits)) * _GOLDEN_RATIO % 1
    new_indices = np.searchsorted(np.cumsum(weights) / weights.sum(), quantiles)
    return [*refits, *((int(index), None) for index in new_indices)]


def _is_refit_suitable(config: TrainerConfig) -> bool:
    """Return whether a fold network is a good start. Evidence penalties are not stored with it."""
    return config.train.penalty == "fixed" and config.model.ends == "flat"


def _fit_batch_job(
    problem: Problem, jobs: Sequence[_MemberJob], deadline: float | None
) -> list[Network | None]:
    return [None if is_expired(deadline) else _fit_member(problem, job, deadline) for job in jobs]


def _fit_member(problem: Problem, job: _MemberJob, deadline: float | None) -> Network | None:
    """Return a network for all rows, or None if its growth diverged or timed out."""
    from sonn_tune.training.fit import fit_network

    if job.initial_network is not None:
        return refit_network_job(
            problem,
            job.initial_network,
            deadline,
            config=job.config,
            relative_loss=job.relative_loss,
            seed=job.seed,
        )
    with suppress(DivergedError):
        return fit_network(problem, job.config, job.seed, deadline)
    return None
