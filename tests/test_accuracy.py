"""Upper bounds on the test error of whole studies, run through `sonn_tune.tune`."""

import re
from pathlib import Path

import numpy as np
import pytest

import sonn_tune
from tests.marks import mark_slow


@pytest.mark.parametrize(
    ("table", "max_error"),
    [mark_slow("friedman1", 1.12), ("friedman3", 0.058), mark_slow("moons", 0.17)],
)
def test_two_trials_approach_noise_level(table, max_error, tmp_path):
    settings = {"n_trials": 2, "workers": 1, "folds": 1, "report": False, "output": tmp_path}
    result = sonn_tune.tune(f"sklearn:{table}", target="target", **settings)
    assert result.summary["test_score"] < max_error


def test_study_with_timeout_builds_ensemble_and_report(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 6))
    y = np.abs(np.sin(3 * x[:, :4] + x[:, 1:5])).sum(axis=1)  # No short formula fits this.
    summary = sonn_tune.tune(x, y + rng.normal(0, 0.1, 3000), timeout=15, output=tmp_path).summary
    assert summary["trials"]["complete"] > 0
    assert summary["models"]["ensemble"]["networks"] > 1
    assert summary["test_score"] < 0.55 * summary["models"]["linear"]["test_score"]
    assert (tmp_path / "report.html").exists()


@pytest.mark.slow
def test_stopping_example_outperforms_linear_baseline(tmp_path):
    study_path = Path(__file__).parents[1] / "studies/stopping.yaml"
    summary = sonn_tune.tune(
        study_path, n_trials=3, workers=1, report=False, output=tmp_path
    ).summary
    assert summary["test_score"] < 0.6 * summary["models"]["linear"]["test_score"]


def test_readme_formula_is_recovered(tmp_path):
    table = Path(__file__).parents[1] / "studies/pipes.csv"
    settings = {"n_trials": 3, "workers": 1, "report": False, "output": tmp_path}
    formula = sonn_tune.tune(table, target="flow", **settings).summary["formula"]
    assert re.fullmatch(r"flow = 0\.39\d+\*pressure\*radius\^4/\(viscosity\*length\)", formula)
