"""Paired comparisons of a stop-rule key's values, from the stored layers of trials."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.search.key_effects.differences import Difference, estimate_difference
from sonn_tune.search.replay import GROWTH_RULE_KEYS, parse_folds, parse_rule_settings, replay_fold
from sonn_tune.search.trials import TrialRecord, freeze_params
from sonn_tune.training.records import FoldRecord

OUTCOMES = ("error", "depth", "time")
_LEVEL_COUNT = 3


class Block(NamedTuple):
    """Trials that differ only in the compared key, as two arrays of (trials, folds, outcomes)."""

    baseline: Floats
    alternative: Floats


@dataclass(frozen=True)
class Comparison:
    """The change in each outcome when `value` replaces `baseline`, measured after `layer`.

    A `baseline` of None stands for each trial's own, smaller value, and a `layer` of None for the
    end of growth. `pair_count` counts pairs of networks, of which `tie_count` have equal errors.
    """

    value: float
    baseline: float | None
    layer: int | None
    pair_count: int
    tie_count: int
    changes: dict[str, Difference]

    @classmethod
    def from_blocks(
        cls, value: float, baseline: float | None, layer: int | None, blocks: Sequence[Block]
    ) -> Self:
        errors, depths = (
            [
                (block.baseline[:, fold, outcome], block.alternative[:, fold, outcome])
                for block in blocks
                for fold in range(block.baseline.shape[1])
            ]
            for outcome in (0, 1)
        )
        # The folds of a trial run together, so their times are one observation.
        times = [(left[..., 2].sum(1), right[..., 2].sum(1)) for left, right in blocks]
        changes = {
            "error": estimate_difference(errors, is_relative=True),
            "depth": estimate_difference(depths, is_relative=False),
            "time": estimate_difference(times, is_relative=True),
        }
        pair_count = sum(min(len(left), len(right)) for left, right in errors)
        tie_count = sum(min(np.isin(a, b).sum(), np.isin(b, a).sum()) for a, b in errors)
        return cls(value, baseline, layer, pair_count, int(tie_count), changes)


def compare_by_replay(
    key: str, values: Sequence[float], trials: Sequence[TrialRecord]
) -> Iterator[Comparison]:
    """Replay `values` of the growth rule's `key` on the deep `trials` that had a smaller one."""
    blocks_by_value = defaultdict(list)
    for trial in _select_deep_trials(trials):
        folds = parse_folds(trial)
        settings, baseline = parse_rule_settings(trial), _measure_growth(trial, folds, folds)
        for value in (value for value in values if value > trial.params[key]):
            new_settings = settings.model_copy(update={key.removeprefix("train."): value})
            new_folds = [replay_fold(fold, new_settings) for fold in folds]
            alternative = _measure_growth(trial, folds, new_folds)
            blocks_by_value[value].append(Block(baseline[None], alternative[None]))
    for value, blocks in sorted(blocks_by_value.items()):
        yield Comparison.from_blocks(value, None, None, blocks)


def compare_paired_trials(
    key: str, default: float, trials: Sequence[TrialRecord]
) -> Iterator[Comparison]:
    """Compare values of `key` near `default` with others, in `trials` that are otherwise equal.

    They are compared at each layer at which a trial was pruned, and when they are complete.
    """
    trials = [trial for trial in trials if "folds" in trial.growth]
    rule_keys = [f"train.{name}" for name in GROWTH_RULE_KEYS]
    layer_groups = _group_trials(trials, key, rule_keys)
    values = [default, *(trial.params[key] for group in layer_groups for trial in group)]
    level_by_value = {value: get_level(value, min(values), max(values)) for value in values}
    value_by_level = {
        level: statistics.median_low(value for value in values if level_by_value[value] == level)
        for level in sorted(set(level_by_value.values()))
    }
    baseline_level = level_by_value[default]
    pruned_steps = {max(t.intermediate_values) for t in trials if t.state == "pruned"}
    complete_groups = _group_trials([t for t in trials if t.state == "complete"], key, [])

    def select_level(group: list[TrialRecord], level: int) -> list[TrialRecord]:
        return [trial for trial in group if level_by_value.get(trial.params[key]) == level]

    for level in sorted(value_by_level.keys() - {baseline_level}):
        for layer in (*sorted(pruned_steps), None):
            sides = (
                (select_level(group, baseline_level), select_level(group, level))
                for group in (layer_groups if layer else complete_groups)
            )
            blocks = [block for left, right in sides if (block := _build_block(left, right, layer))]
            if blocks:
                baseline, value = value_by_level[baseline_level], value_by_level[level]
                yield Comparison.from_blocks(value, baseline, layer, blocks)


def get_level(value: float, low: float, high: float) -> int:
    """Return the third of `[low, high]` that contains `value`. Integers are on a log scale."""
    points = np.array([low, value, high], float)
    offsets = np.log(points / low) if isinstance(value, int) else points - low
    return min(int(_LEVEL_COUNT * offsets[1] / (offsets[2] or 1.0)), _LEVEL_COUNT - 1)


def _select_deep_trials(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Return the complete `trials`, and those pruned after half as many steps as their median.

    Paired trials are omitted, since they would repeat the observations of the trials they copy.
    """
    trials = [t for t in trials if "folds" in t.growth and "paired_with" not in t.attributes]
    step_counts = [len(t.intermediate_values) for t in trials if t.state == "complete"]
    min_step_count = statistics.median(step_counts or [0]) / 2
    return [
        t for t in trials if t.state == "complete" or len(t.intermediate_values) > min_step_count
    ]


def _group_trials(
    trials: Sequence[TrialRecord], key: str, ignored_keys: Sequence[str]
) -> list[list[TrialRecord]]:
    """Group `trials` that differ only in `key` and `ignored_keys`, with one trial per value."""
    groups: dict[Any, dict[float, TrialRecord]] = defaultdict(dict)
    for trial in sorted(trials, key=lambda trial: len(trial.intermediate_values)):
        shared_params = {k: v for k, v in trial.params.items() if k not in (key, *ignored_keys)}
        groups[freeze_params(shared_params)][round(trial.params[key], 12)] = trial
    return [[*group.values()] for group in groups.values() if len(group) > 1]


def _build_block(
    baseline: Sequence[TrialRecord], alternative: Sequence[TrialRecord], layer: int | None
) -> Block | None:
    """Return the outcomes of the folds that reached `layer` in all trials, or None."""
    sides = [
        [outcomes for trial in trials if (outcomes := _measure_layer(trial, layer))]
        for trials in (baseline, alternative)
    ]
    if not all(sides):
        return None
    fold_indices = sorted(set.intersection(*(set(outcomes) for side in sides for outcomes in side)))
    arrays = (np.array([[outcomes[i] for i in fold_indices] for outcomes in s]) for s in sides)
    return Block(*arrays) if fold_indices else None


def _measure_layer(trial: TrialRecord, layer: int | None) -> dict[int, tuple[float, int, float]]:
    """Return the outcomes after `layer`, or at the end, of each fold of `trial` that got there."""
    folds = parse_folds(trial)
    if layer is None:
        return {
            index: (fold.validation_error, fold.layers[-1].depth, trial.seconds / len(folds))
            for index, fold in enumerate(folds)
        }
    return {
        index: (last.validation_error, last.depth, _sum_seconds(fold, layer))
        for index, fold in enumerate(folds)
        for last in fold.layers[layer - 1 : layer]
    }


def _measure_growth(
    trial: TrialRecord, folds: Sequence[FoldRecord], new_folds: Sequence[FoldRecord]
) -> Floats:
    """Return the (folds, outcomes) of `trial`, had it grown `new_folds` instead of `folds`.

    Errors are those before the end-to-end pass, whose time is assumed not to change.
    """
    other_seconds = max(0.0, trial.seconds - sum(map(_sum_seconds, folds))) / len(folds)
    return np.array(
        [
            (last.validation_error, last.depth, _sum_seconds(fold) + other_seconds)
            for fold in new_folds
            for last in fold.layers[-1:]
        ]
    )


def _sum_seconds(fold: FoldRecord, layer_count: int | None = None) -> float:
    return sum(layer.seconds for layer in fold.layers[:layer_count])
