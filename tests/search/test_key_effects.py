from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from sonn_tune.config.keys import KEY_ALIASES
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.search.key_effects import estimate_key_effects
from sonn_tune.search.key_effects.differences import estimate_difference
from sonn_tune.search.replay import replay_fold, serialize_growth
from sonn_tune.search.trials import TrialRecord
from sonn_tune.training.records import FoldRecord, LayerRecord, compute_trial_value

MARGIN, MIN_DELTA, TOLERANCE, SMOOTHING = KEY_ALIASES.values()
DEFAULTS = {MARGIN: 0.0001, MIN_DELTA: 1e-7, TOLERANCE: 2, SMOOTHING: 0.7}
LAYER_COUNT = 12


def build_trial(params, monitored_errors, validation_errors, pruned_at=None):
    """Return a trial that takes a second per layer. `validation_errors` is (folds, layers)."""
    params = DEFAULTS | params
    config = parse_trainer_config({"train": {k.removeprefix("train."): params[k] for k in params}})
    folds = []
    for errors in validation_errors:
        layers = [
            LayerRecord(monitored_error, 0.0, error, depth, 10 * depth, 1.0)
            for depth, (monitored_error, error) in enumerate(
                zip(monitored_errors, errors, strict=True), 1
            )
        ][:pruned_at]
        fold = FoldRecord(tuple(layers), layers[-1].validation_error, None)
        folds.append(replay_fold(fold, config.train))
    value = compute_trial_value([fold.validation_error for fold in folds])
    return TrialRecord(
        0,
        "pruned" if pruned_at else "complete",
        value,
        dict.fromkeys(range(1, len(folds[0].layers) + 1), value),
        params=params,
        seconds=sum(len(fold.layers) for fold in folds),
        growth=serialize_growth(config, folds),
    )


def generate_pairs(seed, compute_factor, noise=0.005, pruned_at=None):
    """Pair unlike settings, whose errors are multiplied by `compute_factor(params)`."""
    rng, curve = np.random.default_rng(seed), 0.8 ** np.arange(LAYER_COUNT)
    for ridge in (1.0, 2.0, 4.0):
        fold_scales = ridge * rng.uniform(0.5, 2, (4, 1))
        for change in ({}, {TOLERANCE: 1}, {SMOOTHING: 0.2}):
            params = DEFAULTS | {"train.ridge_alpha": ridge} | change
            factors = compute_factor(params) * rng.normal(1, noise, (4, LAYER_COUNT))
            yield build_trial(params, curve, fold_scales * curve * factors, pruned_at)


def test_difference_of_single_pairs_equals_paired_t_test():
    baseline, alternative = np.random.default_rng(0).normal(size=(2, 9, 1))
    difference = estimate_difference([*zip(baseline, alternative, strict=True)], is_relative=False)
    expected = stats.ttest_rel(alternative[:, 0], baseline[:, 0])
    assert difference.p_value == pytest.approx(expected.pvalue)
    assert difference.mean + difference.bound == pytest.approx(expected.confidence_interval().high)


@pytest.mark.parametrize(("factor", "expected_value"), [(0.97, 0.2), (1.03, 0.7)])
@pytest.mark.parametrize("pruned_at", [None, 3])
def test_planted_smoothing_effect_is_recovered(factor, expected_value, pruned_at):
    trials = generate_pairs(0, lambda p: factor if p[SMOOTHING] == 0.2 else 1, pruned_at=pruned_at)
    effects = estimate_key_effects([*trials])
    smoothing, [comparison] = effects["smoothing"], effects["smoothing"]["comparisons"]
    layer_text = " at layer 3" if pruned_at else ""
    assert smoothing["verdict"] == f"changed error{layer_text}: use {expected_value}"
    assert (comparison["value"], comparison["baseline"]) == (0.2, 0.7)
    assert (comparison["layer"], comparison["pairs"]) == (pruned_at, 12)
    assert comparison["error"] == pytest.approx(factor - 1, abs=0.005)
    assert ("at layer 3" in smoothing["findings"][0]) == bool(pruned_at)
    assert (effects["tolerance"]["affects"], effects["tolerance"]["use"]) == ([], 2)


def test_absent_effect_is_rarely_reported_and_has_bound():
    effects = [estimate_key_effects([*generate_pairs(seed, lambda _: 1)]) for seed in range(60)]
    verdicts = [
        effect[name]["verdict"] for effect in effects for name in ("tolerance", "smoothing")
    ]
    negative_verdicts = [verdict for verdict in verdicts if "made no difference" in verdict]
    assert len(negative_verdicts) >= 0.9 * len(verdicts)
    bounds = [float(verdict.partition("±")[2].partition("%")[0]) for verdict in negative_verdicts]
    assert 0.2 <= min(bounds) < max(bounds) < 1.5  # Its standard error is 0.2%.


def test_noisy_pairs_do_not_claim_no_difference():
    effects = estimate_key_effects([*generate_pairs(0, lambda _: 1, noise=0.2)])
    assert effects["smoothing"]["verdict"].startswith("had too few pairs to rule out ±")


def test_replay_recommends_fastest_margin_that_keeps_error():
    # Layers 2 to 5 gain 2% each. The later ones gain 0.3% on the dev rows, but not on others.
    monitored_errors = np.cumprod([1] + [0.98] * 4 + [0.997] * 7)
    validation_errors = np.tile(np.maximum(monitored_errors, monitored_errors[4]), (4, 1))
    trials = [
        build_trial({"train.seed": seed}, monitored_errors, validation_errors) for seed in range(9)
    ]
    margin = estimate_key_effects(trials)["margin"]
    comparisons = {comparison["value"]: comparison for comparison in margin["comparisons"]}
    assert margin["verdict"] == "changed error, depth and time: use 0.01"
    outcomes = [comparisons[0.01][outcome] for outcome in ("error", "depth", "time")]
    assert outcomes == pytest.approx([0, -4, -4 / 12])
    assert comparisons[0.1]["error"] == pytest.approx(1 / 0.98 - 1)
    assert comparisons[0.001]["unchanged"] == comparisons[0.001]["pairs"] == 36
    assert margin["findings"][-1].endswith("ended first by max_layer_count in 36")


def test_min_delta_reports_that_margin_ended_growth():
    errors = np.ones((4, LAYER_COUNT))
    effects = estimate_key_effects([build_trial({MARGIN: 0.01}, errors[0], errors)])
    assert effects["min_delta"]["verdict"] == "made no difference beyond ±0% in error: use 1e-07"
    assert effects["min_delta"]["findings"][-1].endswith("ended first by margin in 4")
    assert "ended first" not in effects["margin"]["findings"][-1]


def test_trials_without_stored_layers_report_ranges():
    trials = [replace(trial, growth={}) for trial in generate_pairs(0, lambda _: 1)]
    for trial in trials:
        del trial.params[MIN_DELTA]
    effects = estimate_key_effects(trials)
    assert effects["smoothing"]["verdict"] == "had too few pairs to tell: use 0.7"
    assert [summary["trials"] for summary in effects["smoothing"]["ranges"]] == [3, 6]
    assert effects["min_delta"]["verdict"] == "was not searched"
    assert effects["min_delta"]["use"] is None
