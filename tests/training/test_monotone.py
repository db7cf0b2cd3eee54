"""`model.monotone`, checked on predictions for random rows, mostly outside the training range."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sonn_tune
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.config.study_file import load_study, parse_overrides
from sonn_tune.errors import InputError
from sonn_tune.estimators import SONNClassifier, SONNRegressor
from sonn_tune.final.linear.ridge_path import fit_linear_model
from sonn_tune.model.monotone import find_violations
from sonn_tune.study.inputs import Inputs
from sonn_tune.trainer.monotone import Cone
from sonn_tune.training.fit import fit_network
from tests.problems import SMALL_SETTINGS, make_problem

MONOTONE = {"0": "increasing", "1": "decreasing"}
SIGNS = {0: 1, 1: -1}


def make_data(row_count=300):
    """Return data that violates both constraints, with an interaction of columns 0 and 2."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (row_count, 3))
    y = np.sin(2.5 * x[:, 0]) * (1.5 + x[:, 2]) - np.sin(2.5 * x[:, 1]) + np.cos(3 * x[:, 2])
    return x, y + 0.1 * rng.standard_normal(row_count)


def is_monotone(predict, signs=SIGNS):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((4000, 3)) * 10 ** rng.uniform(-1, 3, (4000, 3))
    x[::7, 2] = np.nan
    steps = 10 ** rng.uniform(-2, 2, (len(x), 1))
    return all(
        (sign * (predict(x + steps * np.eye(3)[feature]) - predict(x)) >= -1e-9).all()
        for feature, sign in signs.items()
    )


def build_settings(keys):
    return {"model.monotone": MONOTONE, "model.nbest_neurons": 4, "train.max_layer_count": 3} | keys


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"train.marquardt_limit": 0},
        {"train.penalty": "evidence", "model.ends": "straight"},
        {"model.ref_functions": ["quadratic", "rbf", "linear"], "train.end_to_end_steps": 2},
        {"model.link": "log", "train.loss": "absolute"},
        {"model.max_parameters": 50},
    ],
    ids=str,
)
def test_regressor_is_monotone_and_accurate(keys):
    x, y = make_data()
    x[::20, 0] = np.nan
    estimator = SONNRegressor(build_settings(keys)).fit(x, y + 6)
    assert is_monotone(estimator.predict)
    assert estimator.score(x, y + 6) > 0.7


def test_unconstrained_network_fails_monotonicity_checks():
    problem = make_problem(*make_data())
    network = fit_network(problem, parse_trainer_config(SMALL_SETTINGS))
    assert not is_monotone(network.predict)
    assert find_violations(network, SIGNS) == [0, 1]
    constrained = replace(problem, config=parse_trainer_config({"model": {"monotone": MONOTONE}}))
    with pytest.raises(RuntimeError, match="monotone"):
        constrained.build_model([network])


@pytest.mark.parametrize("positive_first", [True, False])
def test_positive_class_is_monotone_for_any_row_order(positive_first):
    x, y = make_data()
    order = np.argsort((y > 0) != positive_first, kind="stable")
    estimator = SONNClassifier(build_settings({})).fit(x[order], np.where(y > 0, "b", "a")[order])
    assert is_monotone(lambda rows: estimator.predict_proba(rows)[:, 1])
    assert estimator.score(x, np.where(y > 0, "b", "a")) > 0.85


def test_grow_accepts_column_indices_without_linear_family():
    x, y = make_data()
    keys = {"model.monotone": {0: "increasing", 1: "decreasing", 2: "increasing"}}
    keys["model.ref_functions"] = ["bump"]
    for layer in sonn_tune.grow(build_settings(keys), (x[:200], y[:200]), (x[200:], y[200:])):
        assert is_monotone(layer.model.predict)
    assert layer.dev_error < 0.5
    with pytest.raises(InputError, match="names '3'"):
        sonn_tune.grow({"model.monotone.3": "increasing"}, (x, y), (x, y))


@pytest.mark.parametrize("columns", [1, 3])
def test_linear_model_drops_violating_slope(columns):
    x = make_data()[0][:, :columns]
    config = parse_trainer_config({"model": {"monotone": {"0": "decreasing"}}})
    network = fit_linear_model(make_problem(x, x.sum(axis=1), config=config), None)[0]
    assert [source.feature for source in network.inputs] == [*range(1, columns)]
    assert network.head.weights == pytest.approx(1, abs=0.2)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_cone_projection_minimizes_distance(seed):
    rng = np.random.default_rng(seed)
    cone = Cone(torch.tensor([0.0, 0, 0, 0, 1, -1, 1, 0]), (slice(0, 4),))
    rows, theta = torch.tensor(rng.normal(size=(12, 8))), torch.tensor(rng.normal(size=8))
    nearest = cone.project_parameters(theta, torch.linalg.cholesky(rows.T @ rows))
    assert (nearest[:4].diff() >= 0).all()
    assert (nearest * cone.signs >= 0).all()
    for step in torch.tensor(0.01 * rng.normal(size=(30, 8))):
        other = cone.clamp_parameters(nearest + step)
        assert (rows @ (nearest - theta)).norm() <= (rows @ (other - theta)).norm() + 1e-9


@pytest.fixture
def csv_path(tmp_path):
    x, y = make_data(150)
    frame = pd.DataFrame(x, columns=["w.c ratio", "007", "w"]).assign(y=y)
    frame.to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def test_study_models_are_monotone_and_constraint_is_immutable(csv_path):
    overrides = ["model.monotone={007: decreasing}", "model.monotone.w.c ratio=increasing"]
    study = {"data.path": str(csv_path), "data.target": "y", "output": str(csv_path.parent / "out")}
    study |= {"n_trials": 2, "workers": 1, "report": False, "folds": 2, "train.max_layer_count": 2}
    sonn_tune.tune(study | parse_overrides(overrides))
    result = json.loads((csv_path.parent / "out/result.json").read_text())
    expected = {"007": "decreasing", "w.c ratio": "increasing"}
    assert result["settings"]["model"]["monotone"] == expected
    assert load_study(csv_path.parent / "out").config.model.monotone == expected
    assert {"model", "ensemble", "compact", "sizes/10", "sizes/30"} <= {*result["models"]}
    assert 10 < result["models"]["sizes/100"]["parameters"] <= 100
    for name in result["models"].keys() - {"linear"}:
        assert is_monotone(sonn_tune.load(csv_path.parent / f"out/{name}.json").predict), name
    with pytest.raises(InputError, match=r"model\.monotone was"):
        sonn_tune.tune(study | parse_overrides(overrides[:1]))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.monotone.w.c ratoi=increasing", "Did you mean 'w.c ratio'"),
        ("model.monotone.y=increasing", "not a column to predict from"),
        ("model.monotone.w=up", "should be 'increasing' or 'decreasing'"),
        ("model.monotone=w", "should be a mapping"),
        ("data.categories=[w]", "have no order"),
        ("data.exposure=w", "the exposure"),
        ("data.task=multiclass", "two classes"),
        ("model.growth=classic", "under model.growth: classic"),
        ("model.growth=sparse", "under model.growth: sparse"),
        ("model.components=2", "under model.components: 2"),
        ("search_space={model.components: {low: 0, high: 2}}", "under model.components: 2"),
        ("search_space={model.monotone: {value: {}}}", "cannot be searched"),
    ],
)
def test_unsupported_constraint_raises_error(csv_path, override, message):
    frame = pd.read_csv(csv_path)
    frame.assign(w=frame.index % 4 + 1, y=frame.index % 3 * 50).to_csv(csv_path, index=False)
    keys = ["data.target=y", "data.task=regression", "model.monotone.w=increasing", override]
    with pytest.raises(InputError, match=message):
        Inputs.read(load_study(csv_path, parse_overrides(keys)))


def test_date_constraint_applies_to_days_and_forces_residual_growth(csv_path):
    frame = pd.read_csv(csv_path).assign(day=pd.date_range("2020-01-01", periods=150))
    frame.to_csv(csv_path, index=False)
    keys = {"data.target": "y", "model.monotone.day": "decreasing", "model.max_parameters": 20}
    inputs = Inputs.read(load_study(csv_path, keys))
    features = inputs.dataset.schema.features
    assert {features[feature].name: s for feature, s in inputs.problem.monotone_signs.items()} == {
        "day (days)": -1
    }
    assert inputs.problem.config.model.growth == "residual"
