import pickle
from dataclasses import replace
from time import time

import numpy as np
import pytest

from sonn_tune.config.load import parse_trainer_config
from sonn_tune.model.metrics import Pinball, compute_metric
from sonn_tune.trainer.growth_rule import GrowthRule
from sonn_tune.training.folds import build_reporting_splits, build_scoring_splits
from tests.growing import make_classification_data, make_regression_data
from tests.problems import SMALL_SETTINGS, make_problem, start_trial


def compute_validation_scores(problem, networks):
    validation_rows = [problem.rows.take(index) for _, index in build_scoring_splits(problem)]
    pairs = zip(validation_rows, networks, strict=True)
    return [
        compute_metric(problem.metric, rows.y, network.predict(rows.x)) for rows, network in pairs
    ]


def test_fold_count_depends_on_table_size():
    small, large = (
        make_problem(*make_regression_data(500)),
        make_problem(*make_regression_data(5000)),
    )
    counts = [len(build_reporting_splits(p)) for p in (small, large, replace(large, folds=3))]
    assert counts == [4, 1, 3]


def test_all_layers_are_reported_and_last_is_not_prunable():
    problem = make_problem(*make_regression_data(400))
    *reports, final_step = start_trial(problem, SMALL_SETTINGS)
    assert [(step.number, step.prunable) for step in reports] == [(1, True), (2, True), (3, False)]
    scores = compute_validation_scores(problem, final_step.networks)
    assert (
        final_step.value
        == reports[-1].value
        == pytest.approx(max(np.mean(scores), np.median(scores)))
    )
    assert len(final_step.attributes["dev_errors"]) == 3


def test_first_step_grows_one_fold_and_estimates_all():
    x, y = make_regression_data(400)
    problem = make_problem(x, y)
    first_step, second_step, *_ = start_trial(problem, {})
    assert [len(step.folds) for step in (first_step, second_step)] == [1, 4]
    errors = [fold.layers[0].validation_error for fold in second_step.folds]
    assert first_step.value == pytest.approx(max(np.mean(errors), np.median(errors)))
    other_step = next(start_trial(problem, SMALL_SETTINGS))
    assert other_step.value / other_step.folds[0].validation_error == pytest.approx(
        first_step.value / errors[0]
    )


def test_first_step_grows_all_folds_if_first_is_unrepresentative():
    problem = make_problem(*make_regression_data(400))
    problem.rows.y[0] -= 1000 * problem.rows.y.std()
    assert len(next(start_trial(problem, SMALL_SETTINGS)).folds) == 4


def test_values_do_not_depend_on_earlier_trials():
    problem = make_problem(*make_regression_data(400))
    changes = [{}, {"knots": 4}, {"ends": "straight"}, {"max_features": 2}, {"max_parameters": 90}]
    for change in changes:
        settings = SMALL_SETTINGS | {"model": SMALL_SETTINGS["model"] | change}
        warm, cold = (
            [step.value for step in start_trial(each, settings)]
            for each in (problem, pickle.loads(pickle.dumps(problem)))
        )
        assert warm == cold


def test_fold_records_reproduce_growth():
    settings = {"model": {"nbest_neurons": 4}, "train": {"stop_train_min_delta": "auto"}}
    problem = make_problem(*make_regression_data(400))
    *_, final_step = start_trial(problem, settings)
    scores = compute_validation_scores(problem, final_step.networks)
    assert [fold.validation_error for fold in final_step.folds] == pytest.approx(scores)
    for fold, network in zip(final_step.folds, final_step.networks, strict=True):
        rule = GrowthRule(parse_trainer_config(settings).train)
        reasons = [rule.update(r.monitored_error, r.standard_error).stopped for r in fold.layers]
        assert reasons == [None] * (len(reasons) - 1) + ["no improvement"]
        assert fold.stopped == "no improvement"
        assert fold.layers[-1].depth == network.depth


@pytest.mark.parametrize("stop_source", ["dev", "val"])
def test_validation_rows_do_not_affect_training(stop_source):
    x, y = make_regression_data(400)
    settings = SMALL_SETTINGS | {"train": SMALL_SETTINGS["train"] | {"stop_source": stop_source}}
    validation_rows = build_reporting_splits(make_problem(x, y, folds=1))[0][1]
    other_x, other_y = x.copy(), y.copy()
    other_x[validation_rows] *= 5
    other_y[validation_rows] += 9
    a, b = (
        list(start_trial(make_problem(*t, folds=1), settings))[-1]
        for t in ((x, y), (other_x, other_y))
    )
    assert a.value != b.value
    np.testing.assert_array_equal(a.networks[0].predict(x), b.networks[0].predict(x))


def test_rows_resource_reports_each_rung():
    problem = make_problem(*make_regression_data(1500), folds=1)
    *reports, final_step = start_trial(
        replace(problem, resource="rows", reduction_factor=3, n_rungs=3), SMALL_SETTINGS
    )
    assert [(step.number, step.prunable) for step in reports] == [(1, True), (3, True), (9, False)]
    assert (
        reports[0].value > final_step.value == list(start_trial(problem, SMALL_SETTINGS))[-1].value
    )


def test_steps_resource_reports_end_to_end_steps():
    problem = make_problem(*make_regression_data(400), folds=2)
    train_settings = SMALL_SETTINGS["train"] | {"early_stop_tolerance_steps": 5}
    settings = SMALL_SETTINGS | {"train": train_settings}
    *reports, final_step = start_trial(replace(problem, resource="steps"), settings)
    assert [step.number for step in reports] == [1, 2, 3, 4]
    assert final_step.value == list(start_trial(problem, settings))[-1].value


def test_confirm_folds_affect_only_final_value():
    problem = make_problem(*make_regression_data(400), folds=1)
    confirmed = replace(problem, confirm_folds=3)
    (*unconfirmed_reports, _), (*reports, final_step) = (
        start_trial(problem, SMALL_SETTINGS),
        start_trial(confirmed, SMALL_SETTINGS),
    )
    assert [step.value for step in reports] == [step.value for step in unconfirmed_reports]
    scores = compute_validation_scores(confirmed, final_step.networks)
    assert len(scores) == 3 and final_step.value == pytest.approx(
        max(np.mean(scores), np.median(scores))
    )


@pytest.mark.parametrize("resource", ["layers", "rows", "steps"])
def test_expired_trial_returns_networks(resource):
    final_step = list(
        start_trial(
            make_problem(*make_regression_data(400), resource=resource), SMALL_SETTINGS, time() - 1
        )
    )[-1]
    assert final_step.attributes["stopped"] == "timeout"
    assert [network.depth for network in final_step.networks] == [1] * 4


@pytest.mark.parametrize("growth", ["classic", "residual"])
def test_value_is_invariant_to_label_names_with_singleton_class(growth):
    x, y = make_classification_data(3, 300)
    y[17] = 3
    settings = SMALL_SETTINGS | {"model": SMALL_SETTINGS["model"] | {"growth": growth}}
    spellings = np.array([["a", "b", "c", "d"], ["z", "k", "A", "m"]])
    a, b = (
        list(start_trial(make_problem(x, names[y], "multiclass"), settings))[-1]
        for names in spellings
    )
    assert a.value == b.value < np.log(3)


def test_metrics_match_scikit_learn():
    from sklearn import metrics

    rng = np.random.default_rng(0)
    y, weight = rng.integers(3, size=200), rng.random(200)
    probabilities = rng.integers(1, 5, (200, 3)).astype(float)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    weighted = {"sample_weight": weight}
    for metric, predicted, expected in [
        (
            "rmse",
            probabilities[:, 0],
            metrics.root_mean_squared_error(y, probabilities[:, 0], **weighted),
        ),
        (
            "mae",
            probabilities[:, 0],
            metrics.mean_absolute_error(y, probabilities[:, 0], **weighted),
        ),
        ("log_loss", probabilities, metrics.log_loss(y, probabilities, **weighted)),
        (
            "error_rate",
            probabilities,
            metrics.zero_one_loss(y, probabilities.argmax(axis=1), **weighted),
        ),
        (
            "one_minus_auc",
            probabilities,
            1 - metrics.roc_auc_score(y, probabilities, multi_class="ovr", **weighted),
        ),
    ]:
        assert compute_metric(metric, y, predicted, weight) == pytest.approx(expected)


def test_regression_metrics_match_scikit_learn():
    from sklearn import metrics

    y, predicted, weight = np.random.default_rng(0).lognormal(size=(3, 200))
    pinball = Pinball("pinball")
    pinball.quantile = 0.9
    for metric, reference_metric, options in [
        ("mape", metrics.mean_absolute_percentage_error, {}),
        ("poisson_deviance", metrics.mean_poisson_deviance, {}),
        ("gamma_deviance", metrics.mean_gamma_deviance, {}),
        ("tweedie_deviance", metrics.mean_tweedie_deviance, {"power": 1.5}),
        (pickle.loads(pickle.dumps(pinball)), metrics.mean_pinball_loss, {"alpha": 0.9}),
    ]:
        expected = reference_metric(y, predicted, sample_weight=weight, **options)
        assert compute_metric(metric, y, predicted, weight) == pytest.approx(expected)
