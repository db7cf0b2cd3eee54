"""A template is fitted to its least-squares minimum without initial values."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from sonn_tune.model.parser import parse_template
from sonn_tune.model.schema import Feature
from sonn_tune.trainer.template.fit import Effort, fit_template, refine_fit
from sonn_tune.trainer.template.network import build_template_network
from sonn_tune.trainer.template.problem import TemplateProblem
from sonn_tune.trainer.template.solver import refine_starts
from sonn_tune.trainer.template.symmetry import draw_split_starts
from tests.laboratory_curves import CURVES

FAST_CURVES = {"hill", "denaturation", "hyperbola", "rational", "rise-and-fall", "ringing"}


def fit_best_of_three(problem):
    fits = (fit_template(problem, np.random.default_rng(seed)) for seed in range(3))
    return min(fits, key=lambda fit: fit.loss)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in FAST_CURVES)) for name in CURVES],
)
def test_fit_reaches_minimum_near_true_values(name):
    curve = CURVES[name]
    problem = curve.simulate_problem()
    expected, fit = refine_fit(problem, np.array(curve.values, float)), fit_best_of_three(problem)
    # This also checks the order of terms, the signs of widths, and the absence of aliases.
    np.testing.assert_allclose(fit.values, expected.values, rtol=2e-3)
    assert fit.loss <= expected.loss * (1 + 1e-6)
    network = build_template_network(problem, fit.values, [Feature("x")])
    predictions, tolerance = network.predict(curve.x[:, None]), 1e-6 * problem.y.std()
    np.testing.assert_allclose(predictions, problem.predict(fit.values), rtol=0, atol=tolerance)


@pytest.mark.parametrize("unit", [1e-35, 1e30])
@pytest.mark.parametrize("name", ["inhibition", "hill", "lorentzian"])
def test_fit_is_independent_of_units(name, unit):
    problem, scaled = CURVES[name].simulate_problem(), CURVES[name].simulate_problem(unit=unit)
    expected = problem.predict(fit_template(problem, np.random.default_rng(0)).values)
    values = fit_template(scaled, np.random.default_rng(0)).values
    network = build_template_network(scaled, values, [Feature("x")])
    predictions = network.predict(scaled.columns["x"][:, None])
    np.testing.assert_allclose(predictions / unit, expected, rtol=1e-4)


def test_jacobian_matches_finite_differences():
    text = (
        "a[g]*atan(b*x)^2/(c - x) + abs(x - a[g])^c + tan(b)*cos(c*x) + log10(b*x)*sinh(c)/cosh(b)"
    )
    columns = {"x": np.linspace(2.1, 3, 6), "g": np.array([0, 2, 0, 2, 2, 0])}
    problem = TemplateProblem(parse_template(text, columns), columns, np.zeros(6))
    values, steps = np.array([0.4, 3.7, 0.8, 1.3]), 1e-6 * np.eye(4)
    differences = [
        problem.predict(values + step) - problem.predict(values - step) for step in steps
    ]
    np.testing.assert_allclose(
        problem.evaluate(values[None])[1][0], np.array(differences) / 2e-6, rtol=1e-6, atol=1e-8
    )


@pytest.mark.parametrize(
    "bounds", [{"Km": (0.5, np.inf)}, {"Vmax": (0, 11)}, {"Vmax": (13, 20), "Km": (0, 0.32)}]
)
def test_weighted_fit_within_bounds_matches_scipy(bounds):
    source = CURVES["saturation"].simulate_problem()
    weights = np.arange(1.0, 9)
    problem = TemplateProblem(source.template, source.columns, source.y, weights, bounds)
    fit = fit_template(problem, np.random.default_rng(0))
    expected = least_squares(
        lambda values: (problem.predict(values) - problem.y) * weights**0.5,
        np.clip([12, 0.3], problem.lower, problem.upper),
        bounds=(problem.lower, problem.upper),
    )
    np.testing.assert_allclose(fit.values, expected.x, rtol=1e-4)


def test_initial_values_select_among_equivalent_fits():
    problem, effort = CURVES["rise-and-fall"].simulate_problem(), Effort(50, 4, 100, 2)
    fit = fit_template(problem, np.random.default_rng(0), effort, {"a": 0.03, "b": 0.01})
    values = dict(zip(problem.names, fit.values, strict=True))
    assert values["a"] > values["b"] > 0


def test_split_start_separates_blended_peaks():
    curve = CURVES["blended-peaks"]
    problem = curve.simulate_problem()
    merged = refine_fit(problem, np.array([100, 0.012, -28, 77, 13, 105, 118, 31]))
    expected = refine_fit(problem, np.array(curve.values, float))
    starts = draw_split_starts(problem, merged.values, np.random.default_rng(0), 12)
    assert merged.loss > 4 * expected.loss
    assert refine_starts(problem, starts, 50)[1].min() == pytest.approx(expected.loss)


def test_peak_per_category_is_found_at_each_position():
    rng, positions = np.random.default_rng(0), np.array([12.0, 85, 47, 30, 66, 21])
    columns = {"x": np.tile(np.arange(100.0), 6), "g": np.repeat(np.arange(6), 100)}
    y = np.exp(-(((columns["x"] - positions[columns["g"]]) / 3) ** 2)) + rng.normal(0, 0.03, 600)
    template = parse_template("A[g]*exp(-((x - m[g])/w)^2)", columns)
    fit = fit_template(TemplateProblem(template, columns, y), rng)
    np.testing.assert_allclose(fit.values, [*[1] * 6, *positions, 3], rtol=0.06)
