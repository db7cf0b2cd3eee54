"""Standard curves and laws over many decades, in studies with default settings."""

import numpy as np
import pandas as pd
import pytest

import sonn_tune
from sonn_tune.export.text import format_equations, render
from sonn_tune.model.formula import ONE, Expression, Factor, Parameter, Term, make_sum
from sonn_tune.model.inputs import Curve
from sonn_tune.model.model import Model
from sonn_tune.model.network import Head, Network
from sonn_tune.model.schema import Feature, Schema


def tune_quickly(table, y, directory, **keys):
    keys |= {"n_trials": 1, "workers": 1, "report": False, "output": directory}
    return sonn_tune.tune(table, y, **keys)


def test_enzymes_get_named_constants_with_standard_errors(tmp_path):
    rng, vmax, km = np.random.default_rng(0), np.array([100, 60, 25]), np.array([2.1, 7.7, 0.7])
    s, index = np.tile(2.0 ** np.arange(-3, 5), 9), np.arange(72) // 24
    rate = vmax[index] * s / (km[index] + s) * (1 + 0.03 * rng.standard_normal(72))
    table = pd.DataFrame({"well": rng.random(72), "enzyme": np.array([*"abc"])[index], "S": s})
    result = tune_quickly(table, rate, tmp_path)
    assert "y = Vmax[enzyme]*S/(Km[enzyme] + S)" in (tmp_path / "formula.md").read_text("utf-8")
    estimates = {each["name"]: each for each in result.summary["coefficients"]}
    for name, values in {"Vmax": vmax, "Km": km}.items():
        for label, value in zip("abc", values, strict=True):
            estimate = estimates[f"{name}[{label}]"]
            assert abs(estimate["value"] - value) < 3 * estimate["standard_error"] < 0.2 * value


@pytest.mark.parametrize("metric", ["rmse", pytest.param("mape", marks=pytest.mark.slow)])
def test_arrhenius_law_holds_over_all_decades(metric, tmp_path):
    table = pd.DataFrame({"temperature": np.linspace(300, 800, 60)})
    rate = 2e12 * np.exp(-12500 / table.temperature.to_numpy())
    noisy_rate = rate * (1 + 0.03 * np.random.default_rng(0).standard_normal(60))
    result = tune_quickly(table, noisy_rate, tmp_path, metric=metric)
    assert result.summary["parameters"] == 2
    assert result.model.predict(table) == pytest.approx(rate, rel=0.05)


def test_floor_of_a_formula_is_a_note():
    head = Head(np.arange(0), np.zeros((0, 1)), np.zeros(1))
    logarithm = Expression("log", (Term(ONE, (Factor(0),)),))
    formula = (make_sum(Term(Parameter(2.7), (Factor(logarithm),))),)
    network = Network("regression", (Curve(0),), (), head).with_formula(formula)
    model = Model(Schema((Feature("a"),), "y", "regression"), (network,), {}, (0.0, None))
    assert format_equations(model) == ["y = 2.7*log(a)"]
    assert "no prediction is negative" in " ".join(render(model).split())
