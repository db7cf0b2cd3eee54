"""The search for a standard curve, on generated measurements."""

import numpy as np
import pytest

from sonn_tune.model.schema import Feature, Schema
from sonn_tune.trainer.sparse.description_length import Criterion
from sonn_tune.trainer.sparse.noise import make_target_rows
from sonn_tune.trainer.standard_curves.fit import CurveData
from sonn_tune.trainer.standard_curves.network import build_curve_network
from sonn_tune.trainer.standard_curves.screening import Axis, select_axis
from sonn_tune.trainer.standard_curves.search import find_standard_curve


def compute_peak(u, center, width):
    return np.exp(-(((u - center) / width) ** 2) / 2)


def compute_wave(u, cycle_count):
    return np.sin(2 * np.pi * cycle_count * u + 1)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow, id=values[0])


CURVES = [
    ("a Michaelis-Menten curve", 2, lambda u: u / (0.15 + u)),
    ("a logistic curve", 3, lambda u: 1 / (1 + np.exp(-12 * (u - 0.45)))),
    ("a damped wave", 4, lambda u: np.exp(-3 * u) * compute_wave(u, 5)),
    (
        "a sum of 2 Gaussian peaks",
        7,
        lambda u: 0.3 + compute_peak(u, 0.3, 0.05) + 0.6 * compute_peak(u, 0.6, 0.08),
    ),
    slow("a sum of 2 exponential decays", 4, lambda u: np.exp(-3 * u) + 1.5 * np.exp(-25 * u)),
    slow("a Hill curve", 3, lambda u: 1 / (1 + (0.25 / u) ** 2.6)),
    slow("a Lorentzian peak", 4, lambda u: 0.3 + 1 / (1 + ((u - 0.55) / 0.06) ** 2)),
    slow("a wave", 5, lambda u: 2 + u + compute_wave(u, 6.3)),
    slow("a sum of 2 seasonal waves", 6, lambda u: 3 + compute_wave(u, 4) + compute_wave(u, 8) / 2),
    slow("a polynomial", 4, lambda u: 1 + 9 * (u - 0.1) * (u - 0.5) * (u - 0.8)),
    slow("a rational function", 5, lambda u: (1 - 9 * u + 4 * u**2) / (1 - 3 * u + 5 * u**2)),
]


def find_curve(x, y, levels=None, functions=("exp", "log", "sin")):
    rows, criterion = make_target_rows(y, None), Criterion(1.0, 30, 1, frozenset(functions))
    return find_standard_curve(CurveData(x, levels, rows, criterion), np.random.default_rng(0))


def simulate_curve(function, row_count=80, noise=0.01):
    rng = np.random.default_rng(0)
    u = rng.uniform(0.01, 1, row_count)
    return u, function(u) + rng.normal(0, noise * np.ptp(function(u)), row_count)


@pytest.mark.parametrize(("description", "coefficient_count", "function"), CURVES)
def test_curve_is_recognized_in_any_units(description, coefficient_count, function):
    u, y = simulate_curve(function)
    x_unit, y_unit = 10 ** np.random.default_rng(coefficient_count).uniform(-9, 9, 2)
    fit = find_curve(u * x_unit, y * y_unit)
    assert (fit.curve.description, len(fit.values)) == (description, coefficient_count)
    assert fit.predictions / y_unit == pytest.approx(function(u), abs=0.02 * np.ptp(y))


def test_noise_follows_no_curve():
    assert find_curve(np.linspace(0, 1, 30), np.random.default_rng(0).normal(size=30)) is None


def test_functions_limit_the_curves():
    fit = find_curve(*simulate_curve(lambda u: compute_peak(u, 0.5, 0.1), 40), functions=())
    assert not fit.curve.functions


def test_network_has_a_near_origin_and_no_name_of_a_column():
    u, y = simulate_curve(lambda u: np.exp(3 * u), 30)
    years, schema = 1990 + 30 * u, Schema((Feature("k"),), "A", "regression")
    network = build_curve_network(find_curve(years, y), Axis(0), schema)
    assert network.template.text == "A_*exp(k_*(k - 1990))"
    assert network.template.values == pytest.approx({"A_": 1, "k_": 0.1}, rel=0.05)


def test_categories_share_only_the_coefficients_that_agree():
    rng = np.random.default_rng(0)
    t, levels = rng.uniform(0, 5, 60), np.arange(60.0) % 3
    y = 7 * np.exp(-(0.4 + 0.5 * levels) * t) + rng.normal(0, 0.05, 60)
    features = Feature("t"), Feature("batch", "category", ("a", "b", "c"))
    schema = Schema(features, "y", "regression")
    network = build_curve_network(find_curve(t, y, levels), Axis(0, 1), schema)
    expected = {"A": 7, "k[a]": 0.4, "k[b]": 0.9, "k[c]": 1.4}
    assert network.template.values == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b, level: np.sin(9 * b), Axis(1)),
        (lambda a, b, level: (1 + level) * b / (0.2 + b), Axis(1, 2)),
        (lambda a, b, level: a * b, None),
        (lambda a, b, level: 0 * a, None),
    ],
)
def test_screening_selects_only_a_curve_of_one_feature(function, expected):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.random((200, 2)), rng.integers(3, size=200)])
    y = function(*x.T) + rng.normal(0, 0.02, 200)
    features = Feature("a"), Feature("b"), Feature("level", "category", ("x", "y", "z"))
    assert select_axis(x, y, features, relative_loss=0.02**2 / y.var()) == expected
