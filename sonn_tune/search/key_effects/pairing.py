"""Schedules trials that differ from a complete trial only in tolerance or only in smoothing."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from sonn_tune.config.dimension import Dimension
from sonn_tune.config.keys import KEY_ALIASES
from sonn_tune.config.space import Params, SearchSpace
from sonn_tune.search.key_effects.comparisons import get_level
from sonn_tune.search.trials import freeze_params, get_growth, get_params

# Each key gets a pair whenever the trial count passes 6, 18, 54 and so on.
_FIRST_TRIAL_COUNT, _TRIAL_COUNT_RATIO = 6, 3
# A confidence interval needs two pairs if trials have one fold.
_PAIRS_PER_VALUE = 2


def propose_paired_trial(
    space: SearchSpace, trials: Sequence[FrozenTrial]
) -> tuple[Params, dict[str, Any]] | None:
    """Return the parameters and user attributes of the next paired trial, or None if not due."""
    pair_counts = Counter(trial.user_attrs.get("paired_key") for trial in trials)
    for name in ("tolerance", "smoothing"):
        key, pair_count = KEY_ALIASES[name], pair_counts[name]
        if len(trials) < _FIRST_TRIAL_COUNT * _TRIAL_COUNT_RATIO**pair_count:
            continue
        for base, default in _list_bases(key, trials):
            dimension = space.get_active_dimension(key, space.complete_params(base.params)[1])
            assert dimension is not None
            values = _list_contrasting_values(dimension, base.params[key], default)
            if not values:
                continue
            value = values[pair_count // _PAIRS_PER_VALUE % len(values)]
            params = space.complete_params(base.params | {key: value})[0]
            if freeze_params(params) not in (freeze_params(get_params(t)) for t in trials):
                return params, {"paired_with": base.number, "paired_key": name}
    return None


def _list_bases(key: str, trials: Sequence[FrozenTrial]) -> list[tuple[FrozenTrial, float]]:
    """Return the complete trials to pair, each with the first trial's value of `key`.

    They are the better half of those that sampled `key` from the first trial's range: the least
    often paired first, and then the smallest, since its pair is the cheapest.
    """
    if (first_trial := next((trial for trial in trials if key in trial.params), None)) is None:
        return []
    candidates = [
        trial
        for trial in trials
        if trial.state == TrialState.COMPLETE
        and trial.distributions.get(key) == first_trial.distributions[key]
        and "folds" in get_growth(trial)
        and "paired_with" not in trial.user_attrs
    ]
    median_value = statistics.median([trial.values[0] for trial in candidates] or [0.0])
    use_counts = Counter(
        trial.user_attrs["paired_with"]
        for trial in trials
        if KEY_ALIASES.get(trial.user_attrs.get("paired_key", "")) == key
    )
    bases = [trial for trial in candidates if trial.values[0] <= median_value]
    bases.sort(key=lambda trial: (use_counts[trial.number], trial.user_attrs["parameters"]))
    return [(base, first_trial.params[key]) for base in bases]


def _list_contrasting_values(dimension: Dimension, value: float, default: float) -> list[float]:
    """Return values that put exactly one trial of a pair with `value` in the level of `default`."""
    low, high = min(dimension.extreme_values), max(dimension.extreme_values)
    default_level = get_level(default, low, high)
    if get_level(value, low, high) != default_level:
        return [default]
    middle = round(math.sqrt(low * high)) if isinstance(low, int) else (low + high) / 2
    values = dict.fromkeys(map(dimension.get_closest_value, (low, high, middle)))
    return [value for value in values if get_level(value, low, high) != default_level]
