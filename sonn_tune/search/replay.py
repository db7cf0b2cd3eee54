"""Replays the growth rule over the stored layers of a trial.

The keys in `GROWTH_RULE_KEYS` decide only where growth ends. So the stored layers give the result
of any values that end it no later, without training.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sonn_tune.config.trainer import TrainerConfig, TrainSettings
from sonn_tune.search.trials import TrialRecord
from sonn_tune.trainer.growth_rule import GrowthRule
from sonn_tune.training.records import FoldRecord, LayerRecord, Step, compute_trial_value

GROWTH_RULE_KEYS = (
    "stop_train_epsilon_condition",
    "stop_train_min_delta",
    "criterion_minimum_width",
    "max_layer_count",
)
_RULE_REASONS = ("no improvement", "max_layer_count")


@dataclass(frozen=True)
class Replay:
    """The steps of a new trial that follow from the trial `source_number`.

    Without `final_step`, the new trial must train unless it is pruned at one of `steps`.
    """

    source_number: int
    steps: list[Step]
    final_step: Step | None = None


def serialize_growth(config: TrainerConfig, folds: Sequence[FoldRecord]) -> dict[str, Any]:
    """Return the JSON values that a replay of `folds`, grown under `config`, reads."""
    rule = {key: getattr(config.train, key) for key in GROWTH_RULE_KEYS}
    return {"digest": compute_layer_digest(config), "rule": rule, "folds": folds}


def parse_folds(trial: TrialRecord) -> list[FoldRecord]:
    """Return the stored folds of `trial`. A replayed trial or one of an old release has none."""
    return [
        FoldRecord(tuple(LayerRecord(*layer) for layer in layers), *rest)
        for layers, *rest in trial.growth.get("folds", ())
    ]


def parse_rule_settings(trial: TrialRecord) -> TrainSettings:
    """Return settings with the growth rule under which the folds of `trial` were grown."""
    return TrainSettings(**trial.growth["rule"])


def compute_layer_digest(config: TrainerConfig) -> str:
    """Return a hash of the settings that determine the layers, whatever their number."""
    text = config.model_dump_json(exclude={"train": set(GROWTH_RULE_KEYS)})
    # Standard errors are recorded only under `min_delta: auto`.
    text += str(config.train.stop_train_min_delta == "auto")
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def replay_fold(fold: FoldRecord, settings: TrainSettings) -> FoldRecord:
    """Return `fold` as the growth rule of `settings` would have ended it.

    `stopped` is None if growth would continue past the stored layers. If it ends at another layer
    than in `fold`, `validation_error` does not include the end-to-end pass.
    """
    rule = GrowthRule(settings)
    for layer_count, layer in enumerate(fold.layers, 1):
        if stopped := rule.update(layer.monitored_error, layer.standard_error).stopped:
            if layer_count == len(fold.layers) and fold.stopped in _RULE_REASONS:
                return fold._replace(stopped=stopped)
            return FoldRecord(fold.layers[:layer_count], layer.validation_error, stopped)
    if fold.stopped in _RULE_REASONS:
        return FoldRecord(fold.layers, fold.layers[-1].validation_error, None)
    return fold


def find_replay(
    config: TrainerConfig, sources: Sequence[TrialRecord], pools_squares: bool = False
) -> Replay | None:
    """Return the longest replay of `config` over `sources`, which have its layer digest.

    `pools_squares` is passed to `compute_trial_value`.
    """
    replays = [_replay_trial(source, config.train, pools_squares) for source in sources]
    return max(
        replays, key=lambda replay: (bool(replay.final_step), len(replay.steps)), default=None
    )


def _replay_trial(source: TrialRecord, settings: TrainSettings, pools_squares: bool) -> Replay:
    stored_folds = parse_folds(source)
    folds = [replay_fold(fold, settings) for fold in stored_folds]
    changed_layer_counts = [
        len(new.layers)
        for old, new in zip(stored_folds, folds, strict=True)
        if _get_ending(old) != _get_ending(new)
    ]
    first_changed_step = min(changed_layer_counts, default=np.inf)
    steps = [
        replace(_build_step(number, folds, pools_squares), value=value)
        for number, value in sorted(source.intermediate_values.items())
        if number < first_changed_step
    ]
    if source.state != "complete" or not all(fold.stopped for fold in folds):
        return Replay(source.number, steps)
    reasons = [fold.stopped for fold in folds]
    attributes = {"stopped": max(reasons, key=reasons.count)}
    if not changed_layer_counts:
        attributes |= {key: source.attributes[key] for key in ("depth", "parameters")}
        value = source.value
    elif settings.end_to_end_steps:
        return Replay(source.number, steps)  # The pass would start from other networks.
    else:
        last_step = max(len(fold.layers) + (fold.stopped not in _RULE_REASONS) for fold in folds)
        steps += [
            _build_step(n, folds, pools_squares)
            for n in range(min(changed_layer_counts), last_step + 1)
        ]
        attributes, value = steps[-1].attributes | attributes, steps[-1].value
    steps[-1] = replace(steps[-1], prunable=False)
    # A replay yields no networks, so a trial that improves on its source must train them.
    final_step = Step(steps[-1].number, value, False, attributes) if value >= source.value else None
    return Replay(source.number, steps, final_step)


def _get_ending(fold: FoldRecord) -> tuple[int, bool]:
    return len(fold.layers), fold.stopped in _RULE_REASONS


def _build_step(number: int, folds: Sequence[FoldRecord], pools_squares: bool) -> Step:
    """Return the step `number` of `folds`. A fold that ended earlier keeps its last layer."""
    layers = [fold.layers[:number][-1] for fold in folds]
    attributes = {
        "depth": round(float(np.mean([layer.depth for layer in layers]))),
        "parameters": round(float(np.mean([layer.parameter_count for layer in layers]))),
    }
    value = compute_trial_value([layer.validation_error for layer in layers], pools_squares)
    return Step(number, value, True, attributes)
