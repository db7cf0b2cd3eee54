"""Turns the comparisons of each stop-rule key into a recommended value and its justification."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sonn_tune.config.keys import KEY_ALIASES
from sonn_tune.search.key_effects.comparisons import (
    OUTCOMES,
    Comparison,
    compare_by_replay,
    compare_paired_trials,
)
from sonn_tune.search.replay import parse_folds, parse_rule_settings
from sonn_tune.search.trials import TrialRecord

_MEANINGS = {
    "margin": "the relative decrease in error that keeps layers growing",
    "min_delta": "the absolute decrease in normalized error that keeps layers growing",
    "tolerance": "the evaluations without improvement after which a fit stops",
    "smoothing": "the weight of the latest loss in the average that stops a fit",
}
_REPLAYED_VALUES = {
    "margin": (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1),
    "min_delta": (1e-5, 1e-4, 1e-3, 0.003, 0.01),
}
_MAX_TRIAL_COUNT = 1000
# Bonferroni's correction divides it by the number of comparisons of a key.
_SIGNIFICANCE_LEVEL = 0.05
# Smaller changes are not reported as effects. Those of error and time are relative.
_MIN_CHANGES = {"error": 0.002, "depth": 0.25, "time": 0.05}
# A faster value is recommended only if the upper confidence limit of its error is below this.
_MAX_ERROR_INCREASE = 0.01
_MAX_NO_DIFFERENCE_BOUND = 0.05
_RANGE_COUNT = 3

# The outcomes that a comparison changes significantly.
_Effects = list[tuple[Comparison, list[str]]]


def estimate_key_effects(trials: Sequence[TrialRecord]) -> dict[str, dict[str, Any]]:
    """Return the `key_effects` section of result.json, with one entry per name in `KEY_ALIASES`."""
    finished_trials = [
        trial
        for trial in trials
        if trial.state in ("complete", "pruned") and np.isfinite(trial.value)
    ]
    return {name: _estimate_effect(name, finished_trials) for name in KEY_ALIASES}


def _estimate_effect(name: str, finished_trials: list[TrialRecord]) -> dict[str, Any]:
    key = KEY_ALIASES[name]
    trials = [trial for trial in finished_trials if isinstance(trial.params.get(key), int | float)]
    entry: dict[str, Any] = {"key": key, "meaning": _MEANINGS[name], "use": None, "affects": []}
    entry |= {"verdict": "was not searched", "findings": [], "comparisons": [], "ranges": []}
    if not trials:
        return entry
    default, trials = trials[0].params[key], trials[-_MAX_TRIAL_COUNT:]
    if name in _REPLAYED_VALUES:
        comparisons = [*compare_by_replay(key, _REPLAYED_VALUES[name], trials)]
    else:
        comparisons = [*compare_paired_trials(key, default, trials)]
    test_count = sum(item.changes["error"].bound is not None for item in comparisons) or 1
    effects = [(item, _list_affected(item, test_count)) for item in comparisons]
    affected = [outcome for outcome in OUTCOMES if any(outcome in names for _, names in effects)]
    decisive_effects = _select_decisive(effects)
    recommended = _select_recommended(decisive_effects)
    use = _round_value(recommended.value if recommended else default)
    findings = [*map(_format_comparison, _select_reported(effects, decisive_effects, recommended))]
    if name in _REPLAYED_VALUES:
        findings += _format_other_limits(name, trials)
    return entry | {
        "use": use,
        "affects": affected,
        "verdict": f"{_format_conclusion(affected, decisive_effects)}: use {use:g}",
        "findings": findings,
        "comparisons": [_serialize_comparison(*effect) for effect in effects],
        "ranges": _summarize_ranges(key, trials),
    }


def _list_affected(comparison: Comparison, test_count: int) -> list[str]:
    return [
        outcome
        for outcome, change in comparison.changes.items()
        if change.p_value <= _SIGNIFICANCE_LEVEL / test_count
        and abs(change.mean) >= _MIN_CHANGES[outcome]
    ]


def _select_decisive(effects: _Effects) -> _Effects:
    """Return each value's deepest comparison, preferring one that changes or bounds the error."""

    def get_priority(effect: tuple[Comparison, list[str]]) -> tuple[bool, bool, float]:
        comparison, affected = effect
        has_bound = comparison.changes["error"].bound is not None
        return "error" in affected, has_bound, comparison.layer or math.inf

    return [*{effect[0].value: effect for effect in sorted(effects, key=get_priority)}.values()]


def _select_recommended(decisive_effects: _Effects) -> Comparison | None:
    """Return the comparison that lowers the error most, else the fastest at no cost, else None."""
    more_accurate, faster = [], []
    for comparison, affected in decisive_effects:
        error, time = comparison.changes["error"], comparison.changes["time"]
        if "error" in affected:
            more_accurate += [comparison] * (error.mean < 0)
        elif "time" in affected and time.mean < 0 and error.bound is not None:
            faster += [comparison] * (error.mean + error.bound <= _MAX_ERROR_INCREASE)
    outcome = "error" if more_accurate else "time"
    return min(more_accurate or faster, key=lambda item: item.changes[outcome].mean, default=None)


def _select_reported(
    effects: _Effects, decisive_effects: _Effects, recommended: Comparison | None
) -> list[Comparison]:
    """Return the comparisons to describe: `recommended`, and the largest other change in error.

    For the first value, add the earliest layer at which it changes the error, and the deepest.
    """
    others = [effect for effect in decisive_effects if effect[0] is not recommended]
    others.sort(key=lambda e: (bool(e[1]), abs(e[0].changes["error"].mean), e[0].value))
    reported = [item for item in (recommended, others[-1][0] if others else None) if item]
    same_value = [effect for effect in effects if effect[0].value == reported[0].value]
    earliest = [item for item, affected in same_value if "error" in affected][:1]
    deepest = [item for item, _ in same_value if item.changes["error"].bound is not None][-1:]
    selected = reported + earliest + deepest
    return [item for item, _ in effects if item in selected]


def _format_conclusion(affected: list[str], decisive_effects: _Effects) -> str:
    if affected:
        # An effect on shallow networks may not last, so name the deepest layer that shows it.
        layer = max(
            (item.layer or math.inf for item, names in decisive_effects if "error" in names),
            default=math.inf,
        )
        suffix = f" at layer {layer}" if layer < math.inf else ""
        outcomes = [name + suffix * (name == "error") for name in affected]
        return "changed " + ", ".join([*outcomes[:-2], " and ".join(outcomes[-2:])])
    errors = [comparison.changes["error"] for comparison, _ in decisive_effects]
    limits = [abs(error.mean) + error.bound for error in errors if error.bound is not None]
    if not limits:
        return "had too few pairs to tell"
    limit = f"±{math.ceil(1000 * max(limits)) / 10:g}% in error"
    if max(limits) > _MAX_NO_DIFFERENCE_BOUND:
        return f"had too few pairs to rule out {limit}"
    return f"made no difference beyond {limit}"


def _format_comparison(comparison: Comparison) -> str:
    error, depth, time = (comparison.changes[outcome] for outcome in OUTCOMES)
    baseline = comparison.baseline
    counts = f"{comparison.pair_count} pair{'s' * (comparison.pair_count > 1)}"
    if comparison.tie_count:
        counts += f", {comparison.tie_count} unchanged"
    return (
        f"{_round_value(comparison.value):g} instead of "
        + ("less" if baseline is None else f"{_round_value(baseline):g}")
        + (f", at layer {comparison.layer}" if comparison.layer else "")
        + f": error {error.mean:+z.1%}"
        + ("" if error.bound is None else f" ± {error.bound:.1%}")
        + f", depth {depth.mean:+z.1f}, time {time.mean:+z.0%} ({counts})"
    )


def _format_other_limits(name: str, trials: Sequence[TrialRecord]) -> list[str]:
    """Return a sentence on what else than the key `name` ended growth in complete `trials`."""
    counts = Counter(limit for trial in trials for limit in _iter_limits(trial))
    other_limits = [f"{limit} in {count}" for limit, count in counts.most_common() if limit != name]
    prefix = f"Of {counts.total()} complete networks, growth was ended first by "
    return [prefix + ", ".join(other_limits)] if other_limits else []


def _iter_limits(trial: TrialRecord) -> Iterator[str]:
    """Yield the limit that ended each fold of `trial`, if it is complete."""
    for fold in parse_folds(trial) if trial.state == "complete" else ():
        if fold.stopped != "no improvement":
            yield "a lack of candidates" if fold.stopped == "no candidates" else str(fold.stopped)
            continue
        settings = parse_rule_settings(trial)
        best_error = min(layer.monitored_error for layer in fold.layers)
        min_delta = settings.stop_train_min_delta
        min_delta = fold.layers[-1].standard_error if min_delta == "auto" else min_delta
        is_margin_larger = settings.stop_train_epsilon_condition * best_error >= min_delta
        yield "margin" if is_margin_larger else "min_delta"


def _serialize_comparison(comparison: Comparison, affected: list[str]) -> dict[str, Any]:
    entry = {
        "value": _round_value(comparison.value),
        "baseline": comparison.baseline and _round_value(comparison.baseline),
        "layer": comparison.layer,
        "pairs": comparison.pair_count,
        "unchanged": comparison.tie_count,
        "affects": affected,
    }
    for outcome, change in comparison.changes.items():
        entry |= {outcome: change.mean, f"{outcome}_bound": change.bound}
    return entry


def _round_value(value: float) -> float:
    return value if isinstance(value, int) else float(f"{value:.2g}")


def _summarize_ranges(key: str, trials: list[TrialRecord]) -> list[dict[str, Any]]:
    """Bin `trials` by quantiles of `key`, and return each bin's bounds, counts and medians."""
    values = np.array([trial.params[key] for trial in trials])
    # Binning by midrank keeps equal values in one bin.
    _, unique_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    midranks = (np.cumsum(counts) - (counts + 1) / 2)[unique_indices]
    bin_indices = _RANGE_COUNT * midranks // len(trials)
    summaries = []
    for bin_index in np.unique(bin_indices):
        members = [trials[index] for index in np.flatnonzero(bin_indices == bin_index)]
        complete = [trial for trial in members if trial.state == "complete"]
        outcomes = {
            "error": [trial.value for trial in members],
            "depth": [t.attributes["depth"] for t in complete if "depth" in t.attributes],
            "time": [trial.seconds for trial in complete if "replay_of" not in trial.attributes],
        }
        key_values = [trial.params[key] for trial in members]
        summaries.append(
            {"low": min(key_values), "high": max(key_values), "trials": len(members)}
            | {"pruned": len(members) - len(complete)}
            | {name: float(np.median(items)) if items else None for name, items in outcomes.items()}
        )
    return summaries
