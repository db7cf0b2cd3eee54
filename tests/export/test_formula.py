"""Printed formulas use conventional notation, and reproduce the model's predictions."""

import re
from dataclasses import replace

import numpy as np
import pytest
import sympy
from hypothesis import given, settings

from sonn_tune.export import render_model
from sonn_tune.export.markdown import render_formula_page
from sonn_tune.export.text import format_equations, format_one_line
from sonn_tune.model.formula import ONE, Expression, Factor, Parameter, Term, make_sum
from sonn_tune.model.inputs import Curve, Lookup
from sonn_tune.model.migration import recover_formula
from sonn_tune.model.model import Interval, Model
from sonn_tune.model.schema import Feature, Schema
from sonn_tune.predictor import Predictor
from tests.export.cases import (
    build_log_inputs,
    build_neuron,
    build_power_law,
    build_regressor,
    execute_source,
    get_case,
)
from tests.random_formulas import FORMULAS, X, make_fixed, make_network
from tests.random_models import FAMILIES, build_random_model, build_schema

RAW_INPUTS = [Curve(index, fill=40.0) for index in range(3)]
# A power of 0, an exponent with trailing zeros, or a symmetric function of a negated argument.
REDUNDANT_FORMS = re.compile(r"(?<![\w.])0\^|\^\{?-?\d+\.0+(?!\d)|(cos|sin|tanh)\}?\(-")


def make_linear_neuron(reads, weights, activation=None):
    return build_neuron("linear", reads, weights, activation)


def make_relative_intervals(fraction):
    predictions = np.array([0, 1e6])
    return {"0.9": Interval(predictions, fraction * predictions)}


def make_formula_model(formula, input_decades=()):
    schema = Schema(tuple(map(Feature, "abc")), "y", "regression")
    ranges = np.array([[0.5, 2], [0.5, 2], [-1, 2]])
    return Model(schema, (make_network(formula, input_decades),), ranges=ranges)


def evaluate_printed_formula(model, x):
    variables = vars(np) | dict(zip("abc", x.T, strict=False))
    exec("\n".join(format_equations(model)).replace("^", "**"), variables)
    return variables["y"]


def assert_no_redundant_forms(model):
    for text in (
        render_model(model, "text"),
        render_model(model, "latex"),
        render_formula_page(model),
    ):
        assert not REDUNDANT_FORMS.search(text), text


def test_power_law_is_one_line_with_guards_in_a_note():
    model = build_power_law(intervals=make_relative_intervals(0.016))
    assert format_one_line(model) == "y = 3.00*a*b^2/c"
    text = render_model(model, "text")
    assert "a -> 40, b -> 40, c -> 40" in text
    assert all(guard in " ".join(text.split()) for guard in ("1e-30", "no prediction is negative"))


def test_narrow_interval_increases_the_digits():
    assert (
        format_one_line(build_power_law(intervals=make_relative_intervals(1e-5)))
        == "y = 3.0012*a*b^2/c"
    )


def test_large_offset_adds_digits_only_to_the_constant():
    intervals = {"0.9": Interval(np.zeros(1), np.array([0.5]))}
    model = build_regressor(
        "abc", RAW_INPUTS, [], {0: 2.7001234}, 1000012.5812, intervals=intervals
    )
    assert format_one_line(model) == "y = 1000012.6 + 2.700*a"


@pytest.mark.parametrize("has_interval", [True, False])
def test_rounding_error_is_below_noise_with_heavy_tailed_feature(has_interval):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.uniform(1990, 2020, 2000), rng.lognormal(0, 3, 2000)])
    features = [Feature("a", typical=2005.0), Feature("b", typical=1.0)]
    model = build_regressor(features, RAW_INPUTS[:2], [], {0: 0.12345, 1: 3.21}, -0.12345 * 1990)
    intervals = {"0.9": Interval(np.zeros(1), np.array([1.645 * 0.05]))} if has_interval else {}
    model = replace(model, intervals=intervals, ranges=np.stack([x.min(0), x.max(0)], axis=1))
    assert np.abs(evaluate_printed_formula(model, x) - model.predict(x)).max() < 0.05 / 5


@pytest.mark.parametrize(
    ("inputs", "neurons", "head", "expected"),
    [
        (build_log_inputs(3), [([0, 1, 2], [0, 0.5, -0.5, 1], "exp")], {3: 2}, "2*c*sqrt(a/b)"),
        (build_log_inputs(3), [([0, 1, 2], [0, 1.75, -1, -2], "exp")], {3: 1}, "a^1.75/(b*c^2)"),
        (
            build_log_inputs(3),
            [([0, 1, 2], [0, 1.00001, 0.50001, -2.00001], "exp")],
            {3: 1},
            "a*sqrt(b)/c^2",
        ),
        (
            [*build_log_inputs(1), RAW_INPUTS[1]],
            [([0, 1], [0, 1, -0.25], "exp")],
            {2: 1},
            "a*exp(-0.25*b)",
        ),
        (RAW_INPUTS, [([0], [np.pi / 2, 2], "sin"), [1, 3]], {4: 1}, "b*cos(2*a)"),
        (RAW_INPUTS, [([0], [np.pi / 2, -1], "sin")], {3: 1}, "cos(a)"),
        (RAW_INPUTS, [([0], [np.pi, 2], "sin")], {3: 3}, "-3*sin(2*a)"),
        (RAW_INPUTS, [([0, 1], [0, -1, 1]), [3, 3, 2]], {4: 1}, "c*(b - a)^2"),
        (RAW_INPUTS, [[0, 1], [1, 0]], {3: 2, 4: 3}, "5*a*b"),
        (RAW_INPUTS, [([0, 1], [0, 1, -1])], {3: 2.5}, "2.5*(a - b)"),
        (
            RAW_INPUTS,
            [([0], [1, 2]), ([3], [0, 1], "log"), ([4], [0, -0.5], "exp")],
            {5: 1},
            "1/sqrt(1 + 2*a)",
        ),
        ([Curve(0, np.array([20.0, 60]), ends="straight")], [], {0: 10}, "0.5*a - 20"),
    ],
)
def test_network_and_recovered_formula_print_in_conventional_form(inputs, neurons, head, expected):
    """A list in `neurons` is a product of nodes, and a tuple is a linear neuron."""
    blocks = [
        build_neuron("product", spec) if isinstance(spec, list) else make_linear_neuron(*spec)
        for spec in neurons
    ]
    model = build_regressor("abc", inputs, blocks, head)
    recovered = replace(model, networks=(recover_formula(model.networks[0]),))
    assert format_one_line(model) == format_one_line(recovered) == f"y = {expected}"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(FORMULAS)
def test_random_formula_prints_cleanly_and_exports_its_predictions(formula):
    model = make_formula_model(formula, (1, 0, -2))
    expected = model.predict(X)
    assert_no_redundant_forms(model)
    tolerance = 0.02 * np.abs(expected).max() + 1e-9
    assert evaluate_printed_formula(model, X) == pytest.approx(expected, abs=tolerance)
    predict = execute_source(render_model(model, "python"))["predict"]
    exported = [predict(dict(zip("abc", row, strict=True))) for row in X.tolist()]
    assert exported == pytest.approx(expected, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_pruned_network_prints_no_redundant_forms(family, seed):
    rng, model = (
        np.random.default_rng(seed),
        build_random_model(build_schema("regression"), [family]),
    )
    [network] = model.networks
    blocks = tuple(
        replace(block, weights=block.weights * (rng.random(block.weights.shape) < 0.3))
        for block in network.blocks
    )
    assert_no_redundant_forms(replace(model, networks=(replace(network, blocks=blocks),)))


def test_formula_in_extreme_units_prints_in_the_table_units():
    logarithm = Expression("log", (Term(ONE, (Factor(2),)),))
    factors = (Factor(0), Factor(1, make_fixed(-2)), Factor(logarithm))
    model = make_formula_model((make_sum(Term(Parameter(2.7e-80), factors)),), (0, -40, -35))
    assert format_one_line(model) == "y = 2.7e-80*a*log(c)/b^2"
    x = np.array([[2, 3e-40, 5e-35]])
    predict = execute_source(render_model(model, "python"))["predict"]
    expected = pytest.approx(2.7e-80 * 2 * np.log(5e-35) / 9e-80)
    assert model.predict(x)[0] == expected
    assert predict(dict(zip("abc", x[0].tolist(), strict=True))) == expected


def test_exported_divisor_in_tiny_units_is_not_treated_as_missing():
    model = make_formula_model((make_sum(Term(ONE, (Factor(0, -ONE),))),), (-40,))
    network = replace(model.networks[0], inputs=(Curve(0, fill=2e-40, positive=True),))
    predict = execute_source(render_model(replace(model, networks=(network,)), "python"))["predict"]
    predictions = [predict({"a": value}) for value in (4e-40, 0.0, -1e-40)]
    assert predictions == pytest.approx([2.5e39, 5e39, 5e39])


def test_floor_is_printed_only_if_it_can_apply():
    def format_with_floor(weight):
        blocks = [build_neuron("product", [0, 1])]
        return format_one_line(
            build_regressor("abc", RAW_INPUTS, blocks, {3: 1, 2: weight}, limits=(0.0, None))
        )

    assert format_with_floor(2) == "y = a*b + 2*c"
    assert format_with_floor(-2) == "y = max(a*b - 2*c, 0)"


def test_neuron_with_two_readers_keeps_its_line():
    blocks = [make_linear_neuron([0, 1], [1, 2, 3], "tanh"), build_neuron("product", [3, 2])]
    model = build_regressor("abc", RAW_INPUTS, blocks, {3: 2, 4: 1})
    assert format_equations(model) == ["h1 = tanh(1 + 2*a + 3*b)", "y = 2*h1 + c*h1"]


def test_ambiguous_column_names_are_quoted():
    features = ["exp", "a - b", "größe", Feature("k", "category", ("u",))]
    inputs = [*RAW_INPUTS, Lookup(3, np.arange(1), np.ones(1))]
    model = build_regressor(features, inputs, [], dict.fromkeys(range(4), 2))
    assert format_one_line(model) == "y = 2*'exp' + 2*'a - b' + 2*größe + 2*[k = 'u']"


def test_inputs_with_different_fill_values_are_printed_separately():
    model = build_regressor("abc", [Curve(0, fill=7.0), *build_log_inputs(1)], [], {0: 1, 1: 1})
    assert format_equations(model) == ["x_a_2 = log(a); missing -> 3.69", "y = a + x_a_2"]


def test_linear_baseline_is_one_equation_in_markdown():
    equation = (
        "y = 7 + 0.25*age - 1.5*'net pay' + lookup(sex: 'F' -> 2, 'M' -> -1, 'X + Y' -> 3.5, "
        "other -> 0)"
    )
    baseline = render_formula_page(build_power_law(), get_case("linear").model).partition(
        "# The linear baseline"
    )[2]
    assert equation in " ".join(baseline.split())


def test_one_line_is_none_for_a_long_formula():
    assert format_one_line(get_case("regression-bump").model) is None


def test_sympy_expression_equals_the_law():
    a, b, c = sympy.symbols("a b c")
    ratio = Predictor(replace(build_power_law(), limits=None)).to_sympy() / (a * b**2 / c)
    assert float(ratio) == pytest.approx(3.0012)
