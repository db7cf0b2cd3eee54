"""The linear baseline and the generalized linear model, compared with scikit-learn."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LassoCV, LogisticRegression, RidgeCV

from sonn_tune.config.load import parse_trainer_config
from sonn_tune.final.distillation.dataset import DistillationSet
from sonn_tune.final.linear.glm import GeneralizedLinearModel
from sonn_tune.final.linear.ridge_path import fit_linear_model
from sonn_tune.model.losses import CrossEntropy
from sonn_tune.model.schema import Feature, Schema
from sonn_tune.study.tune import PRELOAD_MODULES
from sonn_tune.trainer.objective import Objective
from sonn_tune.trainer.samples import Examples, encode_targets
from tests.growing import compute_relative_error
from tests.problems import make_final_models, make_problem


@pytest.mark.parametrize("design", ["collinear", "sparse"])
def test_linear_model_matches_ridge_or_lasso(design):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1100, 300))
    y, reference_model = (
        3 * x[:, 5] - 2 * x[:, 77] + rng.normal(size=1100),
        LassoCV(alphas=20, eps=0.01),
    )
    if design == "collinear":
        x = x[:, :6] @ rng.normal(size=(6, 300)) * np.geomspace(1, 100, 300) + 0.3 * x
        y, reference_model = (
            x[:, :100].mean(axis=1) + 0.3 * rng.normal(size=1100),
            RidgeCV(np.logspace(-4, 4)),
        )
    standardized_x = (x - x.mean(axis=0)) / x.std(axis=0)
    error = compute_relative_error(
        fit_linear_model(make_problem(x[:100], y[:100]), None)[0], x[100:], y[100:]
    )
    assert error < 1.1 * compute_relative_error(
        reference_model.fit(standardized_x[:100], y[:100]), standardized_x[100:], y[100:]
    )


def test_linear_parameter_count_respects_limit_without_trials():
    x = np.random.default_rng(0).normal(size=(200, 40))
    y = x @ np.linspace(0.1, 3, 40)
    assert fit_linear_model(make_problem(x[:, :8], y), None)[0].parameters == 9
    limited_problem = make_problem(
        pd.DataFrame(x), y, config=parse_trainer_config({"model": {"max_parameters": 15}})
    )
    assert 10 < make_final_models(limited_problem, []).model.parameters <= 15


def test_student_validation_rows_have_no_training_duplicates():
    x = np.random.default_rng(0).integers(6, size=(5000, 4)).astype(float)
    train_set, validation_set = DistillationSet(x, x[:, :1]).split_validation()
    assert 300 < len(validation_set.x) < 700
    assert not {*map(tuple, train_set.x)} & {*map(tuple, validation_set.x)}


def test_linear_fit_avoids_slow_imports():
    modules = ", ".join([*PRELOAD_MODULES, "sonn_tune.final.linear.ridge_path"])
    script = f"import sys, {modules}; print({{'pandas', 'scipy', 'sklearn'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(2, 4))
def test_glm_matches_one_hot_logistic_regression(seed, class_count):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.normal(size=(300, 2)), rng.integers(5, size=(300, 2))]
    x[:, :2] = (x[:, :2] - x[:, :2].mean(axis=0)) / x[:, :2].std(axis=0)
    y = (x[:, 0] + x[:, 2] + rng.normal(size=300)).argsort().argsort() * class_count // 300
    x[:20, 3], task = np.nan, "binary" if class_count == 2 else "multiclass"
    category_features = [Feature(name, "category", tuple("vwxyz")) for name in "cd"]
    schema = Schema((Feature("a"), Feature("b"), *category_features), "y", task)
    rows = Examples(x, 1.0 * encode_targets(task, y, class_count))
    probabilities = (
        GeneralizedLinearModel(schema, rows, range(4), Objective(CrossEntropy()), None)
        .fit(2.0)
        .predict(x)
    )
    one_hot_x = np.c_[x[:, :2], x[:, [2]] == range(5), x[:, [3]] == range(5)]
    expected = LogisticRegression(alpha=2.0, tol=1e-8).fit(one_hot_x, y).predict_proba(one_hot_x)
    np.testing.assert_allclose(probabilities, expected, atol=0.01)
