"""Optuna's samplers and pruners, configured for many workers and long studies."""

import copy
import heapq
import math
import random
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from optuna import Trial, pruners, samplers
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from sonn_tune.config.dimension import Dimension
from sonn_tune.config.space import Params, SearchSpace
from sonn_tune.config.study import PrunerSettings, SamplerSettings
from sonn_tune.errors import InputError
from sonn_tune.search.trials import freeze_params, get_params
from sonn_tune.training.records import Step

# `tpe` and `gp` get a bounded history, so that the cost of sampling does not grow with the study.
_HISTORY_BEST_COUNT, _HISTORY_LATEST_COUNT = 50, 150
# Bounds Hyperband's `max_resource / min_resource`, even if networks may grow deeper.
_MAX_RESOURCE_RATIO = 32

_SAMPLER_CLASSES: dict[str, Any] = {
    "tpe": samplers.TPESampler,
    "gp": samplers.GPSampler,
    "cmaes": samplers.CmaEsSampler,
    "qmc": samplers.QMCSampler,
    "nsgaii": samplers.NSGAIISampler,
    "nsgaiii": samplers.NSGAIIISampler,
    "random": samplers.RandomSampler,
    # `select_untried_params` prevents repeats, so random sampling covers the whole grid.
    "grid": samplers.RandomSampler,
}


def check_sampler_installed(settings: SamplerSettings) -> None:
    """Raise InputError if the sampler `settings.name` needs a package that is not installed."""
    if settings.name == "cmaes" and find_spec("cmaes") is None:
        raise InputError("sampler.name is cmaes, which needs a package: pip install cmaes")


def create_sampler(settings: SamplerSettings, seed: int, trial_number: int) -> samplers.BaseSampler:
    """Create a sampler seeded by `seed` and `trial_number`, so no worker or rerun repeats draws."""
    trial_seed = int(np.random.default_rng([seed, trial_number]).integers(2**31))
    options: dict[str, Any] = {"seed": trial_seed}
    if settings.name in ("tpe", "gp", "cmaes"):
        options["n_startup_trials"] = settings.n_startup_trials
    elif settings.name in ("nsgaii", "nsgaiii"):
        options["population_size"] = max(2, settings.n_startup_trials)
    elif settings.name == "qmc":  # The study's seed, since all workers share one Sobol sequence.
        independent_sampler = samplers.RandomSampler(**options)
        options = {"seed": seed, "scramble": True, "independent_sampler": independent_sampler}
    return _SAMPLER_CLASSES[settings.name](**options)


def create_pruner(settings: PrunerSettings, space: SearchSpace) -> pruners.BasePruner:
    """Create the pruner `settings.name`. The defaults of `space` give Hyperband's last step."""
    min_resource, reduction_factor = settings.first_rung, settings.reduction_factor
    if settings.name == "successive_halving":
        return pruners.SuccessiveHalvingPruner(min_resource, reduction_factor)
    if settings.name == "hyperband":
        train = space.complete_params({})[1].config.train
        if settings.resource == "rows":
            last_step = reduction_factor ** (settings.n_rungs - 1)
        elif settings.resource == "layers":
            last_step = train.max_layer_count
        else:
            last_step = train.end_to_end_steps
        max_resource = max(min_resource, min(last_step, min_resource * _MAX_RESOURCE_RATIO))
        return pruners.HyperbandPruner(min_resource, max_resource, reduction_factor)
    if settings.name == "median":
        return pruners.MedianPruner(n_warmup_steps=min_resource)
    return pruners.NopPruner()


def build_history(
    sampler_name: str, space: SearchSpace, trials: Sequence[FrozenTrial]
) -> Sequence[FrozenTrial]:
    """Truncate and adapt `trials` for the sampler `sampler_name`."""
    if sampler_name == "tpe":
        trials = [_demote_trial(t) if "replay_of" in t.user_attrs else t for t in trials]
    if sampler_name in ("tpe", "gp") and len(trials) > _HISTORY_BEST_COUNT + _HISTORY_LATEST_COUNT:
        older, latest = trials[:-_HISTORY_LATEST_COUNT], trials[-_HISTORY_LATEST_COUNT:]
        complete = (trial for trial in older if trial.state == TrialState.COMPLETE)
        retained = heapq.nsmallest(_HISTORY_BEST_COUNT, complete, key=lambda trial: trial.values)
        retained += [trial for trial in older if trial.state == TrialState.WAITING]
        trials = [*sorted(retained, key=lambda trial: trial.number), *latest]
    if sampler_name in ("tpe", "random", "grid"):
        return trials
    distributions = {}
    for key, dimensions in space.entries.items():
        searched_dimensions = [dimension for dimension in dimensions if not dimension.is_fixed]
        if len(searched_dimensions) == 1:
            distributions[key] = create_distribution(searched_dimensions[0])
    return [_adapt_trial(trial, distributions) for trial in trials]


def _demote_trial(trial: FrozenTrial) -> FrozenTrial:
    """Copy `trial` as pruned before its first step, which TPE ranks last.

    Otherwise the replays of a good trial would attract TPE to the layers that it already has.
    """
    demoted = copy.copy(trial)
    demoted.state, demoted.intermediate_values = TrialState.PRUNED, {}
    return demoted


def _adapt_trial(trial: FrozenTrial, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    """Copy `trial` with the current `distributions`, and as COMPLETE if it was pruned.

    Samplers other than TPE ignore pruned trials, and keys whose distribution has changed.
    """
    adapted = copy.copy(trial)
    adapted.distributions = {
        key: distributions.get(key, original) for key, original in trial.distributions.items()
    }
    if trial.state == TrialState.PRUNED and trial.values and math.isfinite(trial.values[0]):
        adapted.state = TrialState.COMPLETE
    return adapted


def break_ties(
    trials: Sequence[FrozenTrial], trial_number: int, step: Step, seed: int
) -> list[FrozenTrial]:
    """Return `trials`, with each value that ties with `step` moved up or down by one ulp.

    Optuna's pruners promote every tied trial. A random order, fixed by `seed`, gives the trial
    `trial_number` the same chance of promotion as any other with its value.
    """

    def draw_priority(number: int) -> float:
        return random.Random(f"{seed} {number}").random()

    own_priority, history = draw_priority(trial_number), list(trials)
    for index, other in enumerate(trials):
        # A failed trial keeps its value, so that it cannot prune its own retry.
        is_rival = other.number != trial_number and other.state != TrialState.FAIL
        if is_rival and other.intermediate_values.get(step.number) == step.value:
            direction = math.copysign(math.inf, own_priority - draw_priority(other.number))
            value = math.nextafter(step.value, direction)
            history[index] = moved = copy.copy(other)
            moved.intermediate_values = other.intermediate_values | {step.number: value}
            # Successive halving reads its own copies of the values at the rungs.
            moved.system_attrs = {
                key: value if item == step.value else item
                for key, item in other.system_attrs.items()
            }
    return history


def suggest_value(trial: Trial, key: str, dimension: Dimension) -> Any:
    """Sample a value of `key` from `dimension`, with the matching `trial.suggest_*` method."""
    distribution = create_distribution(dimension)
    if isinstance(distribution, IntDistribution):
        low, high, step = distribution.low, distribution.high, distribution.step
        return trial.suggest_int(key, low, high, step=step, log=distribution.log)
    if isinstance(distribution, FloatDistribution):
        return trial.suggest_float(
            key, distribution.low, distribution.high, step=distribution.step, log=distribution.log
        )
    return trial.suggest_categorical(key, dimension.choices or ())


def create_distribution(dimension: Dimension) -> BaseDistribution:
    """Convert `dimension` to an Optuna distribution."""
    low, high, step = dimension.low, dimension.high, dimension.step
    if low is None or high is None:
        return CategoricalDistribution(dimension.choices or ())
    if isinstance(low, int):
        return IntDistribution(low, int(high), dimension.log, int(step or 1))
    return FloatDistribution(low, high, dimension.log, step)


def select_untried_params(
    params: Params, grid: list[Params], trials: Sequence[FrozenTrial]
) -> Params:
    """Return the point of `grid` that is in none of `trials` and shares most values with `params`.

    Returns `params` itself if it is untried, or if every point has been tried.
    """
    tried_points = {freeze_params(get_params(trial)) for trial in trials}
    frozen_params = freeze_params(params)
    if frozen_params not in tried_points:
        return params
    untried_points = (point for point in grid if freeze_params(point) not in tried_points)
    return max(
        untried_points, key=lambda point: len(frozen_params & freeze_params(point)), default=params
    )
