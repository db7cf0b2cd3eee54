"""The description cost of a formula, and the tree operations of the search."""

import math
from typing import Any

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import Expression, Factor, Formula, Parameter, Term

Factors = tuple[Factor, ...]

QUARTER_TURN = math.pi / 2  # The phase that turns a sine into a cosine.
FREE_ZERO = Parameter(0.0)  # The initial value of a parameter that the search adds.

# Costs are in units of one free parameter.
_INPUT_COST, _SUBEXPRESSION_COST, _CONSTANT_TERM_COST, _DEFAULT_FIXED_COST = 0.35, 0.5, 0.2, 0.5
_FIXED_COSTS = {1.0: 0.0, 2.0: 0.2, 0.5: 0.25, QUARTER_TURN: 0.1}
# A sine can imitate any smooth bend, so it costs more unless the rows cover about two periods.
MIN_WAVE_PERIODS, FALSE_WAVE_COST, _ANGLE_COST = 1.75, 4.0, 0.3


def compute_parameter_cost(parameter: Parameter) -> float:
    value, fixed = parameter
    if not value:
        return 0.0
    return _FIXED_COSTS.get(abs(value), _DEFAULT_FIXED_COST) if fixed else 1.0


def compute_factor_cost(factor: Factor) -> float:
    base, exponent = factor
    if not exponent.value:
        return 0.0
    if isinstance(base, int):
        return _INPUT_COST + compute_parameter_cost(exponent)
    terms_cost = sum(map(compute_term_cost, base.terms))
    return _SUBEXPRESSION_COST + terms_cost + compute_parameter_cost(exponent)


def compute_term_cost(term: Term) -> float:
    factors_cost = sum(map(compute_factor_cost, term.factors)) or _CONSTANT_TERM_COST
    return compute_parameter_cost(term.coefficient) + factors_cost


def compute_formula_cost(formula: Formula) -> float:
    """Return the description cost of `formula`: its parameters and its structure."""
    return sum(compute_term_cost(term) for output in formula for term in output.terms)


def compute_wave_cost(sine: Expression, angles: Floats) -> float:
    """Return the further cost of `sine`, whose argument has the values `angles` on the rows.

    It is small for the sine of a column in radians, and 0 for an oscillation in proportion to
    columns. A chirp, such as the sine of `x^4`, is not one.
    """
    terms = [term for term in sine.terms if term.factors]
    factors = [factor for term in terms for factor in term.factors]
    if any(abs(e.value) != 1 or (isinstance(b, Expression) and b.activation) for b, e in factors):
        return FALSE_WAVE_COST
    if np.ptp(angles) >= 2 * math.pi * MIN_WAVE_PERIODS:
        return 0.0
    return _ANGLE_COST if all(term.coefficient.fixed for term in terms) else FALSE_WAVE_COST


def replace_node(tree: Any, old: object, new: object) -> Any:
    """Return `tree`, a formula or a part of one, with the object `old` replaced by `new`."""
    if tree is old:
        return new
    if not isinstance(tree, tuple) or isinstance(tree, Parameter):
        return tree
    return tuple.__new__(type(tree), [replace_node(child, old, new) for child in tree])


def strip_parameters(tree: Any) -> Any:
    """Return the structure of `tree`, a formula or a part of one, as a hashable value."""
    if not isinstance(tree, tuple):
        return tree
    return tuple([strip_parameters(child) for child in tree if not isinstance(child, Parameter)])
