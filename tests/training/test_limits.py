"""Predictions and intervals of a proportion stay within [0, 1]. Other targets are not capped."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.model.inputs import Curve
from sonn_tune.model.model import Interval
from sonn_tune.model.network import Head, Network
from sonn_tune.training.problem import Problem
from tests.tables import prepare_from_source

X = np.random.default_rng(0).uniform(0, 1, 400)


def build_model(y, curve=Curve(0), **model_settings):  # noqa: B008
    """Return a model of `y` whose network outputs `curve` of the only feature."""
    dataset = prepare_from_source(pd.DataFrame({"x": X, "y": y}), test=0, task="regression")
    config = TrainerConfig().replace_values(model=model_settings)
    network = Network("regression", (curve,), (), Head(np.array([0]), np.ones((1, 1)), np.zeros(1)))
    return Problem(dataset.schema, dataset.rows, "rmse", config=config).build_model([network])


def draw_success_rates(seed):
    return np.random.default_rng(seed).binomial(25, 1 / (1 + np.exp(4 - 8 * X))) / 25


@pytest.mark.parametrize("curve", [Curve(0), Curve(0, np.array([0.0, 1.0]))], ids=["line", "curve"])
@pytest.mark.parametrize(
    "y",
    [draw_success_rates(2), draw_success_rates(1), np.random.default_rng(0).beta(0.5, 0.5, 400)],
    ids=["binomial", "binomial, other seed", "beta"],
)
def test_proportion_predictions_and_intervals_stay_in_unit_interval(y, curve):
    model = build_model(y, curve)
    model = replace(model, intervals={"0.9": Interval(np.zeros(1), np.array([0.2]))})
    predictions = model.predict(np.linspace(-3, 3, 61)[:, None])
    for values in (predictions, *model.compute_interval("0.9", predictions)):
        assert values.min() >= 0 and values.max() <= 1
    assert predictions.max() == 1
    assert model.parameters == model.networks[0].parameters


@pytest.mark.parametrize(
    "y",
    [0.9 * X, X, (X - X.min()) / np.ptp(X), X**2, (0.95 * X).round(2)],
    ids=["trend", "uniform", "min-max scaled", "square", "rounded"],
)
def test_target_that_merely_lies_below_one_is_not_capped(y):
    assert build_model(y).predict(np.array([[3.0]])) == 3


def test_allow_negative_disables_proportion_limits():
    assert build_model(draw_success_rates(2), allow_negative=True).limits is None


def test_interval_is_not_clipped_at_an_extrapolation_limit():
    model = build_model(10 * X, Curve(0, np.array([0.0, 1.0])))
    model = replace(model, intervals={"0.9": Interval(np.zeros(1), np.array([2.0]))})
    assert model.compute_interval("0.9", np.array([model.bounds[1]]))[1] == model.bounds[1] + 2
