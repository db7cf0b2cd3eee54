"""`model.formula` through the command, `tune` and the estimator."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import sonn_tune
from sonn_tune.config.study_file import load_study
from sonn_tune.errors import InputError
from sonn_tune.export import render_model
from sonn_tune.search.agreement import has_converged
from sonn_tune.search.trials import TrialRecord
from sonn_tune.study.arguments import Arguments
from sonn_tune.study.inputs import Inputs
from tests.test_manual import read_snippets

FORMULA = "Vmax*S/(Km[enzyme] + S)"


def make_table(row_count=60):
    s, enzyme = np.geomspace(0.1, 20, row_count), np.arange(row_count) % 2 + 1
    mean = 10 * s / (1.5 * enzyme + s)
    sigma = 0.05 + 0.02 * mean
    rate = np.random.default_rng(0).normal(mean, sigma)
    return pd.DataFrame({"S": s, "enzyme": enzyme, "sd": sigma, "rate": rate})


def fit_reference(table):
    """Return the values and standard errors of `FORMULA` under the column `sd`."""

    def predict(_, vmax, *km):
        return vmax * table.S / (np.array(km)[table.enzyme - 1] + table.S)

    values, covariance = curve_fit(predict, table.S, table.rate, (9, 1, 1), table.sd, True)
    return np.c_[values, np.diag(covariance) ** 0.5]


def get_estimates(coefficients):
    return [(each["value"], each["standard_error"]) for each in coefficients]


def tune_formula(table, directory, formula=FORMULA, **keys):
    keys = {"model.formula": formula, "workers": 1, "report": False, "output": directory} | keys
    return sonn_tune.tune(table, target="rate", **keys)


def test_documented_commands_run_without_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(read_snippets("docs/formulas.md", "python")[0], {})
    Path("torch.py").write_text("raise SystemExit('torch was imported')")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{Path(sonn_tune.__file__).parents[1]}")
    commands = read_snippets("docs/formulas.md", "sh")[0].splitlines()
    outputs = [
        subprocess.check_output(
            [sys.executable, "-m", "sonn_tune", *shlex.split(line)[1:]], text=True
        )
        for line in commands
    ]
    assert read_snippets("docs/formulas.md", "text")[0] in outputs[0]
    assert outputs[1].startswith("prediction,lower,upper")
    assert "How well is each coefficient known?" in Path("runs/kinetics/report.html").read_text(
        "utf-8"
    )
    assert "95% limits" in Path("runs/kinetics/formula.md").read_text("utf-8")


@pytest.mark.slow
def test_documented_python_calls_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(read_snippets("docs/formulas.md", "python")[:2]), namespace)
    np.testing.assert_allclose(
        get_estimates(namespace["estimator"].coefficients_),
        get_estimates(namespace["result"].summary["coefficients"]),
        rtol=1e-5,
    )


@pytest.mark.parametrize("test", [pytest.param("auto", marks=pytest.mark.slow), 0.25])
def test_coefficients_use_every_row(tmp_path, test):
    table = make_table()
    keys = {"data.sigma": "sd", "data.test": test, "model.bounds": {"Km": [0, np.inf]}}
    result = tune_formula(table, tmp_path, **keys)
    summary = json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)
    assert [each["name"] for each in summary["coefficients"]] == ["Vmax", "Km[1]", "Km[2]"]
    np.testing.assert_allclose(get_estimates(summary["coefficients"]), fit_reference(table), 1e-4)
    assert summary["formula"].startswith(f"rate = {FORMULA}; Vmax = ")
    assert (summary["parameters"], summary["test_rows"]) == (3, 0 if test == "auto" else 15)
    assert summary["agreeing_trials"] == summary["trials"]["complete"] == 6
    assert "A brief search found no formula that fits clearly better" in summary["notes"][0]
    vmax, *km = (each["value"] for each in summary["coefficients"])
    new_rows = {"S": [-0.5, 4.0], "enzyme": [2, 7]}  # No floor at 0, and an unseen category.
    expected = [vmax * -0.5 / (km[1] - 0.5), vmax * 4 / (np.median(km) + 4)]
    np.testing.assert_allclose(result.predict(new_rows), expected)
    assert r"\dfrac{\name{Vmax}\,\name{S}}{\name{Km[enzyme]} + \name{S}}" in render_model(
        result.model.model, "latex"
    )
    rerun = tune_formula(table, tmp_path, **keys).summary
    assert (rerun["trials"], rerun["coefficients"]) == (summary["trials"], summary["coefficients"])
    with pytest.raises(InputError, match=r"model\.formula was"):
        tune_formula(table, tmp_path, "a[enzyme]*S", **keys | {"model.bounds": {}})


def test_summary_names_clearly_better_formula(tmp_path, monkeypatch):
    monkeypatch.setattr("sonn_tune.final.formulas.alternative._MAX_SECONDS", 600)
    table = make_table().drop(columns="sd")
    table.loc[3, "S"] = np.nan
    summary = tune_formula(table, tmp_path, "a + b*S", n_trials=2).summary
    assert summary["trials"]["complete"] == 2
    assert summary["notes"][0] == "Skipped 1 row without a cell that model.formula reads."
    assert summary["notes"][1].startswith("A discovered formula fits clearly better")


def test_four_rows_have_every_interval(tmp_path):
    table = make_table(4)[["S", "rate"]]
    model = tune_formula(table, tmp_path, "Vmax*S/(Km + S)", n_trials=1).model
    bounds = [model.predict_table(table, interval=coverage) for coverage in (0.8, 0.95, 0.99)]
    assert (np.diff([each.upper - each.lower for each in bounds], axis=0) > 0).all()


def test_estimator_names_array_columns_and_uses_weights():
    table = make_table()
    estimator = sonn_tune.SONNRegressor(formula="Vmax*x0/(Km[x1] + x0)")
    x = table[["S", "enzyme"]].to_numpy()
    estimator.fit(x, table.rate, sample_weight=table.sd**-2)
    values = [coefficient["value"] for coefficient in estimator.coefficients_]
    np.testing.assert_allclose(values, fit_reference(table)[:, 0], rtol=1e-4)
    assert estimator.score(x, table.rate) > 0.99


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1] * 5, False),
        ([1] * 6, True),
        ([1] * 6 + [2] * 2, True),
        ([1] * 6 + [2] * 3, False),
        ([1] * 6 + [2] * 10, True),
        ([1] + [2] * 20, False),
        (range(1, 65), True),
    ],
)
def test_search_ends_once_trials_agree(values, expected):
    trials = [TrialRecord(number, "complete", value) for number, value in enumerate(values)]
    assert has_converged(trials) == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model.formula": "a*sqr(S)"}, "position 3: 'sqr' is not a function"),
        ({"model.formula": "a*s"}, "reads no column: 'a', 's' would be coefficients"),
        ({"model.formula": "2*S"}, "no coefficient"),
        ({"model.formula": ""}, "position 1"),
        ({"model.formula": "a*rate"}, "'rate', which is data.target"),
        ({"model.formula": "S = a*sd"}, "is for 'S', but data.target is 'rate'"),
        ({"model.formula": "a*label"}, "write a[label]"),
        ({"model.formula": "a[S]*sd"}, "60 coefficients (a) for 60 rows"),
        ({"model.bounds": {"km": [0, 1]}}, "has 'km', which is not a coefficient"),
        ({"model.bounds": {"Km": [2, 1]}}, "Give the lower one first"),
        ({"model.bounds": {"Km": [0, 1]}, "model.initial_values.Km": 2}, "outside model.bounds"),
        ({"model.formula": None, "model.initial_values.Km": 2}, "Set that key too"),
        ({"data.sigma": "sd", "data.weight": "sd"}, "data.sigma sets the weights"),
        ({"data.task": "binary"}, "does not suit data.task"),
        ({"train.loss": "huber"}, "train.loss is huber, which has no effect under model.formula"),
    ],
)
def test_invalid_settings_are_rejected(keys, message):
    settings = {"data.target": "rate", "model.formula": FORMULA} | keys
    with pytest.raises(InputError, match=re.escape(message)):
        study = load_study(settings, in_memory=True)
        Inputs.read(study, Arguments(make_table().assign(label=["u", "v"] * 30), None, "rate"))
