"""Standard errors match their references, and 95% limits cover the true values in simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import curve_fit
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from sonn_tune.config.load import parse_trainer_config
from sonn_tune.data.dataset import Rows
from sonn_tune.final.coefficients.table import build_coefficient_table
from sonn_tune.model.formula import Factor, Parameter, Term, make_sum
from sonn_tune.model.inputs import Curve, Lookup
from sonn_tune.model.network import Head, Network
from sonn_tune.model.schema import Feature, Schema
from sonn_tune.trainer.template.fit import refine_fit
from sonn_tune.trainer.template.network import build_template_network
from sonn_tune.training.problem import Problem
from sonn_tune.training.template import build_template_problem
from tests.random_formulas import make_fixed

SCHEMA = Schema((Feature("x"),), "y", "regression")
X = np.geomspace(0.1, 8, 10)


def make_problem(x, y, sigma=None, schema=SCHEMA, **settings):
    rows = Rows(x.reshape(len(y), -1), y, None if sigma is None else sigma**-2.0)
    config = parse_trainer_config({"model": settings})
    return Problem(schema, rows, "rmse", config=config, has_sigma=sigma is not None)


def fit_table(formula, start, x, y, sigma=None, **settings):
    problem = make_problem(x, y, sigma, formula=formula, **settings)
    fit_problem = build_template_problem(problem, problem.rows)
    values = refine_fit(fit_problem, np.array(start, float)).values
    network = build_template_network(fit_problem, values, SCHEMA.features)
    return build_coefficient_table(problem, problem.build_model([network]))


def build_discovered_table(problem, *terms):
    head = Head(np.arange(0), np.zeros((0, 1)), np.zeros(1))
    network = Network(problem.schema.task, (Curve(0),), (), head).with_formula((make_sum(*terms),))
    return build_coefficient_table(problem, problem.build_model([network]))


def compute_saturation(x, vmax=12.0, km=0.9):
    return vmax * x / (km + x)


def is_covered(table, true_values):
    pairs = zip(table.coefficients, true_values, strict=True)
    return [coefficient.lower <= value <= coefficient.upper for coefficient, value in pairs]


@pytest.mark.parametrize("sigma", [None, 0.05 + 0.05 * X])
def test_standard_errors_match_curve_fit(sigma):
    y = compute_saturation(X) + np.random.default_rng(0).normal(0, 0.2, len(X))
    values, covariance = curve_fit(compute_saturation, X, y, (12, 1), sigma, sigma is not None)
    table = fit_table("Vmax*x/(Km + x)", (12, 1), X, y, sigma)
    actual = [(c.value, c.standard_error) for c in table.coefficients]
    np.testing.assert_allclose(actual, np.c_[values, np.diag(covariance) ** 0.5], rtol=1e-4)


@pytest.mark.parametrize(
    "noise",
    ["estimated", *(pytest.param(name, marks=pytest.mark.slow) for name in ("sigma", "logarithm"))],
)
def test_limits_of_user_formula_cover_true_values(noise):
    rng, mean, formula = np.random.default_rng(0), compute_saturation(X), "Vmax*x/(Km + x)"
    sigma = np.full(len(X), 0.2) if noise == "estimated" else 0.03 * mean
    formula = f"log(y) = log({formula})" if noise == "logarithm" else formula
    tables = (
        fit_table(
            formula, (12, 0.9), X, rng.normal(mean, sigma), sigma if noise == "sigma" else None
        )
        for _ in range(400)
    )
    coverage = np.mean([is_covered(table, (12, 0.9)) for table in tables], axis=0)
    np.testing.assert_allclose(coverage, 0.95, atol=0.033)  # Three binomial standard errors.


@pytest.mark.parametrize("is_relative", [False, True])
def test_limits_of_discovered_formula_cover_true_values(is_relative):
    rng, x, hits = np.random.default_rng(0), np.geomspace(1, 100, 60), []
    sigma = 0.03 * x**2 if is_relative else np.full(len(x), 30.0)
    for _ in range(300):
        y = rng.normal(3 * x**2, sigma)
        scale = np.sum(y * x**2 / sigma**2) / np.sum(x**4 / sigma**2)
        term = Term(Parameter(scale), (Factor(0, make_fixed(2)),))
        hits.append(is_covered(build_discovered_table(make_problem(x, y), term), (3, 2)))
    np.testing.assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.038)


def test_rounded_exponent_is_fixed_beside_its_free_estimate():
    y = 3 * X**1.5 + np.random.default_rng(0).normal(0, 0.1, len(X))
    scale = y @ X**1.5 / np.sum(X**3)
    term = Term(Parameter(scale), (Factor(0, make_fixed(1.5)),))
    table = build_discovered_table(make_problem(X, y), term)
    values, covariance = curve_fit(lambda x, a, b: a * x**b, X, y, (3, 1.5))
    factor, exponent = table.coefficients
    assert table.equations == ("y = c1*x^c2",)
    assert (factor.fixed, exponent.fixed, exponent.value) == (False, True, 1.5)
    assert exponent.free_estimate == pytest.approx(values[1], abs=1e-4)
    assert exponent.standard_error == pytest.approx(covariance[1, 1] ** 0.5, rel=0.15)
    assert "assume that the formula has the right form" in table.caption


def test_logit_errors_match_fisher_information():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = (rng.random(400) < expit(1.5 * x - 0.4)).astype(float)
    reference = LogisticRegression().fit(x[:, None], y)
    problem = make_problem(x, y, schema=replace(SCHEMA, task="binary", classes=("no", "yes")))
    slope, bias = Parameter(reference.coef_.item()), Parameter(reference.intercept_.item())
    table = build_discovered_table(problem, Term(slope, (Factor(0),)), Term(bias))
    design, variances = np.c_[x, np.ones(400)], reference.predict_proba(x[:, None]).prod(axis=1)
    expected = np.diag(np.linalg.inv(design.T * variances @ design)) ** 0.5
    np.testing.assert_allclose([c.standard_error for c in table.coefficients], expected, rtol=1e-6)
    assert table.equations == ("logit(y = 'yes') = c1*x + c2",)


def test_linear_model_has_contrasts_with_first_level():
    x = np.c_[X, np.arange(10) % 2]
    design = np.c_[x, np.ones(10)]
    y = design @ [2.5, 4, -3] + np.random.default_rng(0).normal(0, 0.1, 10)
    (slope, contrast, bias), (rss,), *_ = np.linalg.lstsq(design, y)
    schema = replace(SCHEMA, features=(Feature("x"), Feature("g", "category", ("u", "v"))))
    inputs = Curve(0), Lookup(1, np.arange(2), np.array([-0.5, 0.5]) * contrast)
    head = Head(np.arange(2), np.array([[slope], [1]]), np.array([bias + contrast / 2]))
    problem = make_problem(x, y, schema=schema)
    model = problem.build_model([Network("regression", inputs, (), head)])
    table = build_coefficient_table(problem, model)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * rss / 7)
    assert table.equations == ("y = c1*x + c2*[g = 'v'] + c3",)
    actual = [(c.value, c.standard_error) for c in table.coefficients]
    np.testing.assert_allclose(actual, np.c_[[slope, contrast, bias], errors])


def test_first_class_is_reference_of_linear_classifier():
    schema = replace(SCHEMA, task="multiclass", classes=("p", "q", "r"))
    problem = make_problem(X, np.arange(10.0) % 3, schema=schema)
    head = Head(np.arange(1), np.array([[0.25, 0.5, -0.5]]), np.array([0.5, 0.25, 0.75]))
    model = problem.build_model([Network("multiclass", (Curve(0),), (), head)])
    table = build_coefficient_table(problem, model)
    assert table.equations[:2] == ("logit(y = 'p') = 0", "logit(y = 'q') = c1*x + c2")
    assert [each.value for each in table.coefficients] == [0.25, -0.25, -0.75, 0.25]
    assert all(each.standard_error for each in table.coefficients)


def test_redundant_coefficients_are_undetermined():
    y = 2 * np.exp(-0.3 * X) + np.random.default_rng(0).normal(0, 0.02, len(X))
    table = fit_table("a*exp(b - k*x)", (1, 0.5, 0.3), X, y)
    rate = fit_table("a*exp(-k*x)", (2, 0.3), X, y).coefficients[1]
    errors = [coefficient.standard_error for coefficient in table.coefficients]
    assert errors == [None, None, pytest.approx(rate.standard_error)]
    assert table.warnings[0].startswith("The coefficients 'a', 'b' cannot be told apart:")


@pytest.mark.parametrize(("max_x", "warning_count"), [(0.05, 1), (8, 0)])
def test_correlation_warning_depends_on_measured_range(max_x, warning_count):
    x = np.linspace(max_x / 10, max_x, 10)
    y = compute_saturation(x) + np.random.default_rng(1).normal(0, 0.015, len(x))
    warnings = fit_table("Vmax*x/(Km + x)", (12, 0.9), x, y).warnings
    assert ["'Vmax', 'Km' cannot be told apart well" in each for each in warnings] == [
        True
    ] * warning_count


@pytest.mark.parametrize(
    ("options", "noise_power", "message"),
    [
        ({"sigma": np.full(60, 0.01)}, 0, "as large as data.sigma implies"),
        ({"bounds": {"Km": [1, None]}}, 0, "'Km' is at its bound, 1,"),
        ({}, 1, "the limits assume equal noise"),
    ],
)
def test_violated_assumption_has_warning(options, noise_power, message):
    x = np.geomspace(0.1, 8, 60)
    y = np.random.default_rng(0).normal(
        compute_saturation(x), 0.05 * compute_saturation(x) ** noise_power
    )
    (warning,) = fit_table("Vmax*x/(Km + x)", (12, 1), x, y, **options).warnings
    assert message in warning
