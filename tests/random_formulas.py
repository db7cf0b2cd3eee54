"""Hypothesis strategies for formulas of two positive inputs and one of either sign."""

import numpy as np
from hypothesis import strategies as st

from sonn_tune.model.formula import Expression, Factor, Parameter, Term, make_sum
from sonn_tune.model.inputs import Curve
from sonn_tune.model.network import Head, Network

X = np.random.default_rng(0).uniform([0.5, 0.5, -1], 2, (40, 3))


def make_fixed(value):
    return Parameter(float(value), fixed=True)


def make_network(formula, input_decades=()):
    """Return a regressor that applies `formula` to three numeric features."""
    inputs = tuple(Curve(index, fill=1.0) for index in range(3))
    head = Head(np.arange(0), np.zeros((0, 1)), np.zeros(1))
    return Network("regression", inputs, (), head).with_formula(formula, input_decades)


def _make_terms_strategy(factors):
    products = st.lists(factors, max_size=3, unique_by=lambda factor: factor.base).map(tuple)
    return st.lists(st.builds(Term, _PARAMETERS, products), min_size=1, max_size=3).map(tuple)


_PARAMETERS = st.sampled_from(
    [*map(make_fixed, (1, -1, 2, 0.5, np.pi / 2)), *map(Parameter, (0.7, -1.3, 1.0002))]
)
_INPUT_FACTORS = st.builds(Factor, st.integers(0, 1), _PARAMETERS) | st.just(Factor(2))
_ACTIVATIONS = st.sampled_from([None, "sin", "tanh", "exp"])
_EXPRESSIONS = st.builds(Expression, _ACTIVATIONS, _make_terms_strategy(_INPUT_FACTORS))
_NESTED_FACTORS = st.builds(Factor, _EXPRESSIONS, st.sampled_from([1, 2]).map(make_fixed))
FORMULAS = _make_terms_strategy(_INPUT_FACTORS | _NESTED_FACTORS).map(lambda t: (make_sum(*t),))
