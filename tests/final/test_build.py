"""Accuracy, limits and determinism of the final models."""

from dataclasses import replace
from time import time
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from sonn_tune.config.load import parse_trainer_config
from sonn_tune.data.encode import encode_data
from sonn_tune.final.build import build_final_models
from sonn_tune.model.file import dumps
from tests.growing import compute_relative_error, make_regression_data
from tests.problems import (
    SMALL_SETTINGS,
    make_executor,
    make_final_models,
    make_problem,
    run_trials,
)

TEST_DATA = make_regression_data(4000, seed=1)


@pytest.fixture(scope="module")
def study():
    """A problem, the results of two trials, and their final models."""
    problem = make_problem(*make_regression_data(400))
    trials = run_trials(problem, SMALL_SETTINGS, SMALL_SETTINGS | {"model": {"nbest_neurons": 6}})
    return problem, trials, make_final_models(problem, trials)


def test_final_models_outperform_trial_networks(study):
    _, trials, final_models = study
    mean_trial_error = np.mean(
        [compute_relative_error(network, *TEST_DATA) for network in trials[0].networks]
    )
    assert len(final_models.model.networks) == 1 < len(final_models.models["ensemble"].networks)
    assert (
        compute_relative_error(final_models.models["ensemble"], *TEST_DATA)
        < 0.85 * mean_trial_error
    )
    assert compute_relative_error(final_models.model, *TEST_DATA) < 0.9 * mean_trial_error
    assert final_models.models["compact"].parameters <= final_models.model.parameters


def test_feature_ranges_cover_all_rows(study):
    problem, _, final_models = study
    expected_ranges = [[column.min(), column.max()] for column in problem.rows.x.T]
    assert final_models.model.get_feature_ranges().tolist() == expected_ranges


def test_extrapolation_is_clipped_near_target_range(study):
    problem, _, final_models = study
    y, distant_x = problem.rows.y, 1e6 * TEST_DATA[0]
    for model in (
        final_models.model,
        final_models.models["ensemble"],
        final_models.models["compact"],
    ):
        assert np.abs(model.predict(distant_x) - (y.min() + y.max()) / 2).max() <= 0.7501 * np.ptp(
            y
        )


def test_intervals_cover_new_rows(study):
    model, (x, y) = study[2].model, TEST_DATA
    lower, upper = model.compute_interval("0.9", model.predict(x))
    assert 0.87 < np.mean((lower <= y) & (y <= upper)) < 0.96


def test_model_is_independent_of_worker_count_and_distant_deadline(study):
    problem, trials, final_models = study
    assert dumps(make_final_models(problem, trials, time() + 3600, workers=1).model) == dumps(
        final_models.model
    )


def test_model_is_built_without_time_or_trials(study):
    problem, trials, _ = study
    assert (
        compute_relative_error(make_final_models(problem, trials, time() - 1).model, *TEST_DATA)
        < 0.3
    )
    assert make_final_models(problem, []).model.networks[0].neurons == 0


def test_model_matches_linear_baseline_on_linear_data():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 0.5, (3200, 12))
    y = x @ rng.standard_normal(12) + 0.5 * rng.standard_normal(3200)
    problem = make_problem(x[:200], y[:200])
    final_models = make_final_models(problem, run_trials(problem, SMALL_SETTINGS))
    errors = [
        compute_relative_error(model, x[200:], y[200:])
        for model in (final_models.model, final_models.models["linear"])
    ]
    assert errors[0] < 1.04 * errors[1] and errors[1] < 1.3 * 0.25 / y.var()


@pytest.mark.parametrize("growth", ["residual", "classic"])
def test_max_parameters_limits_whole_model(growth):
    settings = {"model": {"growth": growth, "max_parameters": 40, "ref_functions": ["quadratic"]}}
    problem = make_problem(
        *make_regression_data(400), folds=1, config=parse_trainer_config(settings)
    )
    final_models = make_final_models(problem, run_trials(problem, settings))
    assert final_models.models["compact"].parameters <= final_models.model.parameters <= 40
    assert compute_relative_error(final_models.model, *TEST_DATA) < 0.9 * compute_relative_error(
        final_models.models["linear"], *TEST_DATA
    )


def test_categories_and_missing_values_are_learned():
    rng = np.random.default_rng(0)
    category_indices, effects = rng.integers(12, size=2600), rng.standard_normal(12)
    frame = pd.DataFrame(
        {"kind": [f"k{index}" for index in category_indices], "size": rng.uniform(-1, 1, 2600)}
    )
    y = effects[category_indices] * (1 + frame["size"].to_numpy())
    frame.loc[::9, "kind"], y[::9] = None, 4.0
    problem = make_problem(frame[:600], y[:600], folds=1)
    model = make_final_models(problem, run_trials(problem, SMALL_SETTINGS)).model
    assert compute_relative_error(model, encode_data(problem.schema, frame[600:]), y[600:]) < 0.02


def test_formula_search_is_skipped_when_the_linear_stage_leaves_too_little_time(study):
    problem, trials, _ = study
    executor, clock = make_executor(problem, time() + 1000), [time()]

    def map_with_slow_linear_fit(job, calls):
        clock[0] += 300 * job.__module__.endswith("linear.candidates")
        return executor.map(job, calls)

    with patch("time.time", lambda: clock[0]):
        slow_executor = replace(executor, map=map_with_slow_linear_fit)
        final_models = build_final_models(problem, trials, slow_executor)
    assert "formulas" not in final_models.stage_seconds and "ensemble" in final_models.stage_seconds
