"""Skewed, count, zero-inflated and trending targets, from trials to final models."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sonn_tune
from sonn_tune import InputError
from sonn_tune.config.keys import merge_dotted_keys
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.final.build import build_interim_models
from sonn_tune.final.ensemble.selection import select_blend
from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.metrics import Pinball
from sonn_tune.training.automatic import check_target
from sonn_tune.training.fit import fit_network
from tests.problems import SMALL_SETTINGS, make_final_models, make_problem, run_trials

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(5000, 3)), RNG.normal(size=5000)
TRAIN_SLICE, TEST_SLICE = slice(1500), slice(1500, None)


def fit_model(y, metric="rmse", x=X, exposure=None, **keys):
    config = parse_trainer_config(
        merge_dotted_keys(
            SMALL_SETTINGS, {key.replace("__", "."): value for key, value in keys.items()}
        )
    )
    problem = replace(make_problem(x[TRAIN_SLICE], y[TRAIN_SLICE]), metric=metric, config=config)
    problem = replace(problem, schema=replace(problem.schema, exposure=exposure))
    return problem.build_model([fit_network(problem, config)])


def test_skewed_target_gets_log_link_and_conditional_coverage():
    y = 1000 * np.exp(X @ [1.2, 0.9, -0.6] + 0.2 * NOISE)
    problem = make_problem(X[TRAIN_SLICE], y[TRAIN_SLICE], folds=2)
    model = build_interim_models(problem, run_trials(problem, SMALL_SETTINGS)).model
    predictions = model.predict(X[TEST_SLICE])
    assert np.median(np.abs(predictions / y[TEST_SLICE] - 1)) < 0.15
    lower, upper = model.compute_interval("0.9", predictions)
    is_covered = ((lower <= y[TEST_SLICE]) & (y[TEST_SLICE] <= upper))[predictions.argsort()]
    assert all(0.84 < quintile.mean() < 0.96 for quintile in np.array_split(is_covered, 5))


def test_non_negative_target_gets_non_negative_calibrated_predictions():
    y = np.maximum(0, 3 * X[:, 0] + 2 * X[:, 1] - 2 + NOISE)
    problem = make_problem(X[:100], y[:100], folds=2)
    final_models = make_final_models(
        problem, run_trials(problem, merge_dotted_keys(SMALL_SETTINGS, {"model.link": "identity"}))
    )
    for model in final_models.files.values():
        assert (
            model.compute_interval("0.9", model.predict(X))[0].min() == 0 <= model.predict(X).min()
        )
    assert final_models.models["ensemble"].predict(X[:100]).sum() == pytest.approx(
        y[:100].sum(), rel=0.002
    )
    assert fit_model(y, model__link="identity", model__allow_negative=True).predict(X).min() < 0


def test_predictions_are_proportional_to_exposure():
    exposure, rate = np.exp(0.5 * X[:, 2]), np.exp(0.6 * X[:, 0])
    x = np.column_stack([X[:, :2], exposure])
    errors = []
    for seed in range(4):  # The error of one fit varies from 0.03 to 0.11.
        y = np.random.default_rng(seed).poisson(exposure * rate).astype(float)
        model = fit_model(y, "poisson_deviance", x, exposure=2)
        np.testing.assert_allclose(model.predict(x * [1, 1, 40]), 40 * model.predict(x))
        errors.append(np.median(np.abs(model.predict(x) / (exposure * rate) - 1)))
    assert np.mean(errors) < 0.1


def test_mae_on_zero_inflated_target_matches_zero_baseline():
    y = np.where(NOISE > 1.5, np.exp(7 + X[:, 1]), 0.0)
    assert (
        np.abs(fit_model(y, "mae").predict(X[TEST_SLICE]) - y[TEST_SLICE]).mean()
        < 1.01 * y[TEST_SLICE].mean()
    )


def test_pinball_metric_predicts_quantile():
    y, metric = X[:, 0] + NOISE * (1 + 0.5 * np.tanh(X[:, 1])), Pinball("pinball")
    is_below = y[TEST_SLICE] < fit_model(y, metric, train__quantile=0.9).predict(X[TEST_SLICE])
    assert is_below.mean() == pytest.approx(0.9, abs=0.03)


def test_huber_loss_is_robust_to_outliers():
    true_values = np.exp(X[:, 0])
    y = true_values + 0.1 * np.random.default_rng(1).standard_cauchy(len(X))
    errors = [
        np.abs(fit_model(y, train__loss=loss).predict(X) - true_values).mean()
        for loss in ("huber", "auto")
    ]
    assert errors[0] < 0.5 * errors[1]


def test_mape_uses_relative_error():
    y = np.exp(X[:, 0]) * np.exp(0.1 * NOISE)
    assert np.abs(fit_model(y, "mape").predict(X[TEST_SLICE]) / y[TEST_SLICE] - 1).mean() < 0.1


@pytest.mark.parametrize(("metric", "min_target"), [("poisson_deviance", -1), ("mape", 0)])
def test_metric_undefined_for_target_is_rejected(metric, min_target):
    problem = replace(make_problem(X[:50], min_target + np.arange(50.0)), metric=metric)
    with pytest.raises(InputError, match=f"metric is {metric}, which is not defined"):
        check_target(problem)


def test_trend_and_season_extrapolate_after_latest_rows_refit(tmp_path):
    t = np.arange(300)
    y = 0.1 * t + 2 * np.sin(t % 12 / 2) + 0.2 * NOISE[:300] + 3 * (t >= 228)
    table = pd.DataFrame({"t": t, "month": t % 12, "y": y})
    keys = {"data.time": "t", "n_trials": 2, "workers": 1, "folds": 2, "report": False}
    result = sonn_tune.tune(table[:276], target="y", output=tmp_path, **keys)
    # The level shift is in the test rows, so only models refitted with them include it.
    assert 2.2 < result.summary["test_score"] < 3.5
    assert np.abs(result.predict(table[276:]) - y[276:]).mean() < 1.5
    assert any("data.learn_latest=false" in note for note in result.summary["notes"])


def test_blend_excludes_additive_baseline_on_heavy_tailed_target():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 3))
    y = np.exp(x @ [1.5, 0.9, -0.6] + 0.2 * rng.standard_normal(600))
    validation = ValidationSet(make_problem(x, y))
    true_predictions = np.exp(validation.rows.x @ [[1.5], [0.9], [-0.6]])
    linear_predictions = np.polyval(np.polyfit(x[:, 0], y, 1), validation.rows.x[:, :1]).clip(0)
    assert validation.compute_t_statistic(true_predictions, linear_predictions) < 3
    assert select_blend(validation, [true_predictions, linear_predictions]).weights[1] == 0
