"""Sparse growth on synthetic laws."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings

import sonn_tune
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.errors import InputError
from sonn_tune.model.checks import check_network
from sonn_tune.model.formula import (
    ONE,
    Factor,
    Parameter,
    Term,
    convert_units,
    evaluate_formula,
    iterate_factors,
    make_sum,
)
from sonn_tune.model.losses import Squared
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.inputs.curves import choose_inputs
from sonn_tune.trainer.samples import Examples
from sonn_tune.trainer.sparse.algebra import simplify_formula
from sonn_tune.trainer.sparse.layer import SparseGrowth, refit_sparse_network
from sonn_tune.trainer.sparse.levenberg_marquardt import Fit, fit_formula
from sonn_tune.trainer.sparse.rows import Rows
from sonn_tune.trainer.sparse.stability import is_stable, sample_probe_inputs
from sonn_tune.trainer.sparse.units import Units
from tests.random_formulas import FORMULAS, X, make_fixed

# Each law with its parameter count.
LAWS = {
    "power law": (lambda a, b, c: 7.3 * a**3 * np.sqrt(c) / b, 3),
    "squared difference": (lambda a, b, c: 0.37 * c * (a - b) ** 2, 2),
    "wave": (lambda a, b, c: 5.2 * np.sin(2 * a) / b**2 + c, 3),
    "saturation": (lambda a, b, c: 6.1 * a / (a + 2.7 * b * c), 2),
}


def make_table(law, row_count=600, high=3, seed=0, noise=0.01):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, high, (row_count, 3))
    y = law(*x.T)
    return x, y + noise * y.std() * rng.standard_normal(row_count)


def start_growth(x, y, weight=None, categories=(), starts=(), model=None, train=None):
    config = parse_trainer_config(
        {"model": {"growth": "sparse"} | (model or {}), "train": train or {}}
    )
    rows = Examples(x, y.reshape(len(y), -1).astype(float), weight)
    context = TrainingContext(config, choose_inputs(rows, categories, config), rows)
    return context, SparseGrowth(context, starts)


def grow_network(x, y, layer_count=2, **options):
    context, growth = start_growth(x, y, **options)
    layers = [growth.add_layer() for _ in range(layer_count)]
    network = context.to_target_units(layers[-1].build_network())
    check_network(network)
    return network


def compute_relative_rmse(network, x, y):
    return np.sqrt(np.mean((network.predict(x) - y) ** 2)) / y.std()


@pytest.mark.parametrize("name", LAWS)
def test_recovered_law_extrapolates(name):
    law, parameter_count = LAWS[name]
    wider_table = make_table(law, high=6, seed=1, noise=0)
    _, growth = start_growth(*make_table(law))
    networks = (growth.add_layer().build_network() for _ in range(30))
    assert any(
        n.parameters <= parameter_count and compute_relative_rmse(n, *wider_table) < 0.005
        for n in networks
    )


def test_relative_noise_is_not_fitted_as_structure():
    x, y = make_table(LAWS["power law"][0], high=6, noise=0)
    noisy_y = y * (1 + 0.01 * np.random.default_rng(1).standard_normal(len(y)))
    network = grow_network(x, noisy_y, layer_count=3)
    assert network.parameters == 3 and compute_relative_rmse(network, x, y) < 0.002


def make_wide_table(law, signs=(1,), row_count=400, noise=0.02):
    """Return inputs over two decades, exact targets, and targets with relative noise."""
    rng = np.random.default_rng(0)
    x = 10 ** rng.uniform(-1, 1, (row_count, 4)) * rng.choice(signs, (row_count, 4))
    y = law(*x.T[:3])
    return x, y, y * (1 + noise * rng.standard_normal(row_count))


@pytest.mark.parametrize(
    ("law", "signs", "parameter_count"),
    [
        (lambda a, b, c: 2.7 * a * b**2 / c, (1, -1), 2),
        (lambda a, b, c: 3.1e9 * c * np.exp(-3.7 / a), (1,), 2),
        (lambda a, b, c: 0.41 * c / (a**2 - b**2), (1, -1), 4),
        (lambda a, b, c: 7.9 * a * np.cos(b) / c**2, (1,), 3),
    ],
)
def test_wide_target_has_small_relative_error(law, signs, parameter_count):
    x, y, noisy_y = make_wide_table(law, signs)
    network = grow_network(x, noisy_y, layer_count=1)
    assert network.parameters <= parameter_count
    assert network.predict(x) == pytest.approx(y, rel=0.02)
    assert not network.flag_undefined_rows(x).any()


def test_mape_weights_fit_the_smallest_targets():
    x, y, noisy_y = make_wide_table(lambda a, b, c: 3.1e9 * np.exp(-3.7 / a), row_count=60)
    network = grow_network(x, noisy_y, 1, weight=1 / noisy_y, train={"loss": "absolute"})
    assert network.predict(x) == pytest.approx(y, rel=0.03)


def test_refit_keeps_relative_noise():
    x, y, noisy_y = make_wide_table(lambda a, b, c: 3.1e9 * np.exp(-3.7 / a))
    start = grow_network(x[:200], noisy_y[:200], layer_count=1)
    config = parse_trainer_config({"model": {"growth": "sparse"}})
    context = TrainingContext(config, start.inputs, Examples(x, noisy_y[:, None], None))
    assert refit_sparse_network(context, start).predict(x) == pytest.approx(y, rel=0.02)


def list_functions(network):
    bases = (base for base, _ in iterate_factors(network.formula))
    return {base.activation for base in bases if not isinstance(base, int)} - {None}


@pytest.mark.parametrize("functions", [[], ["exp", "log"]])
def test_formula_uses_only_the_allowed_functions(functions):
    network = grow_network(*make_table(LAWS["wave"][0], 200), 1, model={"functions": functions})
    assert list_functions(network) <= set(functions)


@pytest.mark.parametrize("seed", range(3))
def test_single_bend_is_not_fitted_by_a_sine(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 13, (60, 1))
    y = 70 / (1 + np.exp(4.4 - 0.7 * x[:, 0])) + rng.standard_normal(60)
    assert "sin" not in list_functions(grow_network(x, y))


def test_noiseless_law_is_exact_in_extreme_units():
    x, y = make_table(lambda a, b, c: 6.7e-11 * a * b / c**2, noise=0)
    x, y = x * [1e24, 1e-20, 1e6], y * 1e-8
    network = grow_network(x, y, layer_count=1)
    assert network.parameters == 2 and compute_relative_rmse(network, x, y) < 1e-9


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize(
    ("input_scales", "target_scale"),
    [([1, 1e-25, 1], 1), ([3e40, 1, 7e-45], 1), ([1, 1, 1], 1e60), ([1e-9, 2e33, 1e70], 1e-50)],
)
def test_predictions_are_invariant_to_units(input_scales, target_scale, loss):
    x, y = make_table(lambda a, b, c: 2.7 * a * b**2 / c)
    expected = grow_network(x, y, 1, train={"loss": loss})
    network = grow_network(x * input_scales, y * target_scale, 1, train={"loss": loss})
    assert network.parameters == expected.parameters == 2
    predictions = network.predict(x * input_scales) / target_scale
    assert predictions == pytest.approx(expected.predict(x), rel=1e-4)
    assert not network.flag_undefined_rows(x * input_scales).any()


def test_unit_coefficients_are_fixed_in_the_table_units():
    x, _ = make_table(LAWS["wave"][0])
    x *= [1e-20, 1e-20, 1e35]
    noise = 1 + 0.001 * np.random.default_rng(0).standard_normal(len(x))
    assert grow_network(x, (x[:, 0] + x[:, 1]) * x[:, 2] * noise).parameters == 0


@pytest.mark.parametrize("offset", [1e6, -3e11])
def test_target_offset_changes_only_the_constant(offset):
    x, y = make_table(lambda a, b, c: 2.7 * a * b**2 / c + 9 * np.cos(a), high=5)

    def find_law(shift):
        _, growth = start_growth(x, y + shift)
        networks = (growth.add_layer().build_network() for _ in range(10))
        return next(n for n in networks if n.parameters == 5)

    expected, network = find_law(20), find_law(offset)
    assert network.predict(x) - offset == pytest.approx(expected.predict(x) - 20, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_refit_on_all_rows_releases_rounded_coefficients_and_prunes_terms(seed):
    rng = np.random.default_rng(seed)
    x = rng.random((100_000, 30))
    y = 3 + x[:, :3] @ [6.7, 2.25, 1.25] + rng.normal(0, 3, len(x))
    context, growth = start_growth(x, y)
    rounded = {0: Parameter(6.65), 1: make_fixed(2), 2: ONE, 7: make_fixed(0.5)}
    terms = [Term(coefficient, (Factor(index),)) for index, coefficient in rounded.items()]
    start = context.build_constant_network().with_formula(
        (make_sum(Term(Parameter(2.79)), *terms),)
    )
    least_squares = np.linalg.lstsq(np.column_stack([x[:, :3], np.ones(len(x))]), y)[0]
    for network in (
        refit_sparse_network(context, start),
        growth.add_layer().build_network().remove_unused_nodes(),
    ):
        assert [source.feature for source in network.inputs] == [0, 1, 2]
        slopes = network.predict(np.eye(30)[:3]) - network.predict(np.zeros((1, 30)))
        assert slopes == pytest.approx(least_squares[:3], abs=0.066)  # two standard errors


def test_grow_reports_errors_on_the_given_splits():
    x, y = make_table(LAWS["power law"][0], 900)
    train, dev, val = ((x[offset::3] * 1e-9, y[offset::3] * 1e12) for offset in range(3))
    config = {"model.growth": "sparse", "train.max_layer_count": 2}
    layers = list(sonn_tune.grow(config, train, dev, val))
    assert [layer.index for layer in layers] == [0, 1]
    assert layers[-1].val_error == pytest.approx(compute_relative_rmse(layers[-1].model, *val) ** 2)
    assert min(layer.dev_error for layer in layers) == pytest.approx(
        compute_relative_rmse(layers[-1].model, *dev) ** 2, rel=1e-2
    )


def test_keys_of_other_growths_are_rejected():
    with pytest.raises(InputError, match=r"nbest_neurons .* no effect under model\.growth: sparse"):
        parse_trainer_config({"model": {"growth": "sparse", "nbest_neurons": 3}})


def test_growth_uses_categories_missing_flags_and_weights():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.uniform(1, 3, 800), rng.integers(5, size=800)])
    y = 4.3 * x[:, 0] ** 2 + 6.5 * (x[:, 1] == 3) * x[:, 0]
    is_missing, is_outlier = np.arange(800) % 10 == 0, np.arange(800) % 10 == 5
    x[is_missing, 0], y[is_missing] = np.nan, 9.0 + 13 * (x[is_missing, 1] == 3)
    noisy_y = y + 50 * is_outlier + 0.1 * rng.standard_normal(800)
    network = grow_network(x, noisy_y, weight=1.0 - is_outlier, categories=[1], layer_count=3)
    assert compute_relative_rmse(network, x, y) < 0.01


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_recovers_probabilities(class_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (1000, 3))
    odds = np.exp(np.column_stack([0 * x[:, 0], 2.4 * x[:, 0] * x[:, 1], 1.7 * x[:, 2]]))
    probabilities = odds[:, :class_count] / odds[:, :class_count].sum(axis=1, keepdims=True)
    one_hot = np.array([rng.multinomial(1, row) for row in probabilities])
    task = {"type": "binary" if class_count == 2 else "multi-class"}
    y = one_hot[:, 1] if class_count == 2 else one_hot
    network = grow_network(x, y, model=task, layer_count=1)
    assert np.abs(network.predict(x) - probabilities).mean() < 0.03


def test_poisson_loss_fits_counts_through_a_log_link():
    x, _ = make_table(LAWS["wave"][0])
    mean = np.exp(1.4 * x[:, 0] - 2.3 / x[:, 1] + 2)
    y = np.random.default_rng(0).poisson(mean)
    network = grow_network(x, y, model={"link": "log"}, train={"loss": "poisson"}, layer_count=1)
    assert network.link == "log" and compute_relative_rmse(network, x, mean) < 0.06


def test_absolute_loss_is_robust_to_outliers():
    law = LAWS["power law"][0]
    x, y = make_table(law)
    y[::12] *= 5
    network = grow_network(x, y, train={"loss": "absolute"}, layer_count=1)
    assert compute_relative_rmse(network, x, law(*x.T)) < 0.01


def test_irrelevant_features_are_not_selected():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (300, 70))
    y = 2.6 * x[:, 11] / x[:, 52]
    network = grow_network(x, y + 0.01 * rng.standard_normal(300), layer_count=1)
    assert [source.feature for source in network.inputs] == [11, 52]


@pytest.mark.parametrize("row_count", [3, 12])
@pytest.mark.parametrize("noise", [0, 1])
def test_tiny_or_constant_table_predicts_its_mean(row_count, noise):
    rng = np.random.default_rng(row_count)
    y = 40 + noise * rng.standard_normal(row_count)
    network = grow_network(rng.uniform(1, 2, (row_count, 2)), y, layer_count=1)
    assert network.predict(rng.uniform(1, 2, (50, 2))) == pytest.approx(40, abs=4 * noise + 1e-6)


def test_archive_respects_max_parameters_and_keeps_smaller_sizes():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 20))
    y = x @ np.geomspace(9.3, 1.3, 20) + 0.1 * rng.standard_normal(400)
    _, growth = start_growth(x, y, model={"max_parameters": 15})
    growth.add_layer()
    assert growth.build_network(growth.get_best().formula).parameters == 15
    lengths = [growth.get_best(limit).length for limit in range(1, 16)]
    assert lengths == sorted(lengths, reverse=True)


@pytest.mark.parametrize("input_scales", [1, [1, 1e-30, 1e20]])
def test_warm_start_keeps_the_law(input_scales):
    law = LAWS["wave"][0]
    (x, y), (new_x, new_y) = make_table(law), make_table(law, seed=2)
    start, new_x = grow_network(x * input_scales, y, layer_count=4), new_x * input_scales
    growths = [start_growth(new_x, new_y, starts=starts)[1] for starts in ((), [start])]
    cold, warm = (growth.build_network(growth.get_best().formula) for growth in growths)
    assert compute_relative_rmse(cold, new_x, new_y) > 0.1
    assert compute_relative_rmse(warm, new_x, new_y) < 0.011


def test_negative_root_is_finite_and_flagged_and_zero_divisor_is_missing():
    network = grow_network(*make_table(lambda a, b, c: np.sqrt(a) / b), layer_count=1)
    x = np.array([[2, 2, 2], [2, 0, 2], [-1, 2, 2], [0, -3, 0.0]])
    assert np.isfinite(network.predict(x)).all()
    assert network.flag_undefined_rows(x).tolist() == [False, False, True, True]
    assert network.predict(x)[1] == network.predict(np.array([[2, np.nan, 2]]))[0] < 2


ROWS = Rows.from_table(X.T.copy(), X.T[:1].copy(), np.ones(40), Squared(), 1.0, Units((0, 0, 0)))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(FORMULAS)
def test_simplification_and_unit_conversion_preserve_values(formula):
    expected = pytest.approx(fit_formula(formula, ROWS, 0).state.scores, rel=1e-7, abs=1e-7)
    simplified = simplify_formula(formula, ROWS.positive)
    assert fit_formula(simplified, ROWS, 0).state.scores == expected
    assert evaluate_formula(simplified, X.T) == expected
    converted = convert_units(formula, (2, -1, 3), 5)
    assert evaluate_formula(converted, (X / [100, 0.1, 1000]).T) * 1e5 == expected


def test_fit_moves_free_parameters_whatever_their_values():
    def fit_slope(coefficient):
        formula = (make_sum(Term(coefficient, (Factor(0),))),)
        return fit_formula(formula, ROWS, 5).formula[0].terms[0].coefficient

    assert fit_slope(make_fixed(0.37)) == make_fixed(0.37)
    assert fit_slope(Parameter(2.0)).value == pytest.approx(1)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(FORMULAS)
def test_jacobian_matches_finite_differences(formula):
    fit = fit_formula(formula, ROWS, 0)
    for index, row in zip(fit.program.free, fit.quadratic.jacobian / 2**0.5, strict=True):
        step = 1e-6 * np.eye(len(fit.theta))[index]
        upper, lower = (Fit(fit.program, fit.theta + s).state.scores[0] for s in (step, -step))
        tolerance = 1e-8 * (1 + np.abs(upper).max())
        assert row == pytest.approx((upper - lower) / 2e-6, rel=1e-3, abs=tolerance)


def test_singular_matrix_discards_only_the_candidate(monkeypatch):
    invert, call_counter = np.linalg.inv, itertools.count(1)

    def invert_or_fail(matrix):
        return invert(matrix * bool(next(call_counter) % 7))

    monkeypatch.setattr(np.linalg, "inv", invert_or_fail)
    x, y = make_table(lambda a, b, c: a * b / c)
    assert compute_relative_rmse(grow_network(x, y), x, y) < 0.02 and next(call_counter) > 70


@pytest.mark.parametrize(("exponent", "expected"), [(0.5, True), (-0.5, False)])
def test_pole_between_rows_is_unstable(exponent, expected):
    x = np.tile(np.arange(1.0, 9), 20)[None]
    y = np.abs(x - 4.5) + np.random.default_rng(0).normal(0, 0.5, x.shape)
    rows = Rows.from_table(x, y, np.ones(x.size), Squared(), y.var() / 2, Units((0,)))
    difference = make_sum(Term(ONE, (Factor(0),)), Term(make_fixed(-4.5)))
    square = make_sum(Term(ONE, (Factor(difference, make_fixed(2)),)))
    fit = fit_formula((make_sum(Term(ONE, (Factor(square, make_fixed(exponent)),))),), rows, 0)
    assert is_stable(fit, sample_probe_inputs(rows, np.random.default_rng(0))) == expected
