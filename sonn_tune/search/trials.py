"""Trial records that do not depend on Optuna, and their ranking."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

State = Literal["complete", "pruned", "failed", "cut_short", "running", "waiting"]
# Under `n_trials`, a trial that times out is failed and requeued, so this attribute has its value.
VALUE_AT_TIMEOUT = "value_at_timeout"
# The system attribute with a trial's layers and dev errors. The dashboard would list a user one.
GROWTH_ATTRIBUTE = "sonn_tune:growth"
# The values of the `stopped` attribute that are not caused by the trial's parameters.
_CUT_SHORT_REASONS = ("lost", "interrupted", "timeout")


@dataclass(frozen=True)
class TrialRecord:
    """A snapshot of one trial. `intermediate_values` maps each reported step to its value.

    `growth` has the stored layers, which `sonn_tune.search.replay` writes and parses.
    """

    number: int
    state: State
    value: float = math.nan
    intermediate_values: dict[int, float] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    categorical_params: frozenset[tuple[str, Any]] = frozenset()
    growth: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_optuna(cls, trial: FrozenTrial) -> Self:
        state: Any = "failed" if trial.state.name == "FAIL" else trial.state.name.lower()
        if state in ("failed", "pruned") and trial.user_attrs.get("stopped") in _CUT_SHORT_REASONS:
            state = "cut_short"
        growth = get_growth(trial)
        return cls(
            trial.number,
            state,
            math.nan if trial.value is None else trial.value,
            trial.intermediate_values,
            trial.user_attrs | {key: growth[key] for key in growth.keys() & {"dev_errors"}},
            get_params(trial),
            trial.duration.total_seconds() if trial.duration else 0.0,
            get_categorical_params(trial),
            growth,
        )


def get_growth(trial: FrozenTrial) -> dict[str, Any]:
    return trial.system_attrs.get(GROWTH_ATTRIBUTE, {})


def get_params(trial: FrozenTrial) -> dict[str, Any]:
    """Return the parameters that `trial` has sampled or was enqueued with."""
    return trial.system_attrs.get("fixed_params", {}) | trial.params


def freeze_params(params: dict[str, Any]) -> frozenset[tuple[str, Any]]:
    """Return `params` in hashable form, with floats rounded to 12 decimals."""
    return frozenset(
        (key, round(value, 12) if isinstance(value, float) else value)
        for key, value in params.items()
    )


def get_categorical_params(trial: FrozenTrial) -> frozenset[tuple[str, Any]]:
    """Return the `(key, value)` pairs of `trial` whose distribution is categorical."""
    return frozenset(
        (key, trial.params[key])
        for key, distribution in trial.distributions.items()
        if hasattr(distribution, "choices")
    )


def rank_trials(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Return the complete trials by ascending value.

    A timed-out trial is included if it is better than all of them and its retry is not complete.
    """
    complete_trials = [trial for trial in trials if trial.state == "complete"]
    best_value = min((trial.value for trial in complete_trials), default=math.inf)
    retried_numbers = {trial.attributes.get("retry_of") for trial in complete_trials}
    timed_out_trials = [
        replace(trial, value=trial.attributes[VALUE_AT_TIMEOUT])
        for trial in trials
        if trial.attributes.get(VALUE_AT_TIMEOUT, math.inf) < best_value
        and trial.number not in retried_numbers
    ]
    return sorted(timed_out_trials + complete_trials, key=lambda trial: (trial.value, trial.number))
