"""Rewrite rules that lower the cost of a formula without changing its value."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from sonn_tune.model.activations import ACTIVATIONS, FunctionName
from sonn_tune.model.formula import (
    ONE,
    WHOLE_POWERS,
    ZERO,
    Expression,
    Factor,
    Formula,
    Parameter,
    Term,
    make_sum,
)
from sonn_tune.trainer.sparse.formula import (
    QUARTER_TURN,
    Factors,
    compute_factor_cost,
    compute_term_cost,
)

Terms = tuple[Term, ...]
Exponents = dict[int | Expression, Parameter]

# A fit that raises `1 + x` to a higher exponent is converging to `exp(exponent * x)`.
_MAX_SUM_EXPONENT = 12


def simplify_formula(formula: Formula, positive: Sequence[bool]) -> Formula:
    """`positive[i]` says whether input `i` may take any exponent, or only `WHOLE_POWERS`."""
    return tuple(make_sum(*_simplify_sum(output.terms, positive)) for output in formula)


def _simplify_sum(terms: Iterable[Term], positive: Sequence[bool]) -> Terms:
    terms = _merge_terms(terms, positive)
    common_factors, remainder = _extract_common_factors(terms, ONE, {}, positive)
    if common_factors:
        factored = Term(ONE, _merge_factors([*common_factors, Factor(make_sum(*remainder))]))
        if compute_term_cost(factored) < sum(map(compute_term_cost, terms)):
            return (factored,)
    return terms


def _merge_terms(terms: Iterable[Term], positive: Sequence[bool]) -> Terms:
    """Add up like terms, and expand nested sums unless that adds free parameters."""
    totals: dict[Factors, Parameter] = defaultdict(lambda: ZERO)
    for term in (_simplify_term(term, positive) for term in terms if term.coefficient.value):
        match term.factors:
            case [Factor(Expression(None, inner), (1, True))] if _is_expandable(term, inner):
                for coefficient, factors in inner:
                    totals[factors] += term.coefficient * coefficient
            case _:
                totals[term.factors] += term.coefficient
    return tuple(Term(total, factors) for factors, total in totals.items() if total.value)


def _is_expandable(term: Term, inner_terms: Terms) -> bool:
    return term.coefficient.fixed or sum(inner.coefficient.fixed for inner in inner_terms) <= 1


def _simplify_term(term: Term, positive: Sequence[bool]) -> Term:
    coefficient, factors = term.coefficient, []
    outer_exponents: Exponents = {b: e for b, e in term.factors if isinstance(b, int)}
    for base, exponent in term.factors:
        if isinstance(base, int) or not exponent.value:
            factors.append(Factor(base, exponent))
            continue
        if base.activation:
            argument = _simplify_sum(base.terms, positive)
            product = _simplify_activation(base.activation, argument, exponent)
        else:
            terms = _merge_terms(base.terms, positive)
            product = _simplify_power_of_sum(terms, exponent, outer_exponents, positive)
        coefficient *= product.coefficient
        factors += product.factors
    return Term(coefficient, _merge_factors(factors))


def _merge_factors(factors: Iterable[Factor]) -> Factors:
    exponents: Exponents = {}
    for base, exponent in factors:
        exponents[base] = exponents[base] + exponent if base in exponents else exponent
    merged = [Factor(base, exponent) for base, exponent in exponents.items() if exponent.value]
    return tuple(sorted(merged, key=lambda f: f.base if isinstance(f.base, int) else math.inf))


def _split_constant(terms: Terms) -> tuple[Parameter, Terms]:
    constant = sum((term.coefficient for term in terms if not term.factors), ZERO)
    return constant, tuple(term for term in terms if term.factors)


def _simplify_activation(activation: FunctionName, terms: Terms, exponent: Parameter) -> Term:
    """Return `activation(terms) ** exponent`, with any constant factor in the coefficient."""
    (bias, variable_terms), scale = _split_constant(terms), ONE
    if not variable_terms:
        value = ACTIVATIONS[activation].value(np.float64(bias.value), np) ** exponent.value
        return Term(Parameter(float(value), fixed=not bias.value))
    if activation == "exp":
        terms = tuple(Term(c * exponent, factors) for c, factors in variable_terms)
        scale = Parameter(float(np.exp(bias.value * exponent.value)), fixed=not bias.value)
        exponent = ONE
    elif activation == "reciprocal" and len(terms) == 1 and exponent.fixed:
        coefficient, factors = terms[0]
        if all(isinstance(base, int) for base, _ in factors):
            scale = Parameter(
                float(np.power(coefficient.value, -exponent.value)), coefficient.fixed
            )
            return Term(scale, tuple(Factor(base, e * -exponent) for base, e in factors))
    elif activation == "sin" and exponent.value.is_integer():
        half_turns = float(np.floor(bias.value / math.pi + 0.25))
        phase = bias.value - half_turns * math.pi
        scale = -ONE if half_turns * exponent.value % 2 else ONE
        bias = Parameter(phase, bias.fixed and (not half_turns or phase == QUARTER_TURN))
        terms = (*variable_terms, Term(bias)) if phase else variable_terms
    return Term(scale, (Factor(Expression(activation, terms), exponent),))


def _simplify_power_of_sum(
    terms: Terms, exponent: Parameter, outer_exponents: Exponents, positive: Sequence[bool]
) -> Term:
    """Return `sum(terms) ** exponent`. `outer_exponents` are those of the enclosing term."""
    if len(terms) < 2:
        (value, fixed), factors = terms[0] if terms else Term(ZERO)
        is_positive = all(positive[b] if isinstance(b, int) else e.value % 2 for b, e in factors)
        if exponent.value in WHOLE_POWERS or (value > 0 and is_positive):
            fixed &= abs(value) == 1 or (exponent.fixed and exponent.value in WHOLE_POWERS)
            coefficient = Parameter(float(np.power(value, exponent.value)), fixed)
            return Term(coefficient, tuple(Factor(b, e * exponent) for b, e in factors))
    (bias, _), variable_terms = _split_constant(terms)
    if abs(exponent.value) > _MAX_SUM_EXPONENT and bias > 0:
        ratios = (Term(Parameter(c.value / bias), factors) for c, factors in variable_terms)
        return _simplify_activation("exp", (*ratios, Term(Parameter(math.log(bias)))), exponent)
    common_factors, remainder = _extract_common_factors(terms, exponent, outer_exponents, positive)
    return Term(ONE, (*common_factors, Factor(make_sum(*remainder), exponent)))


def _extract_common_factors(
    terms: Terms, exponent: Parameter, outer_exponents: Exponents, positive: Sequence[bool]
) -> tuple[list[Factor], Terms]:
    """Factor out of `sum(terms) ** exponent` what lowers the cost. Also return the remainder."""
    term_exponents: list[Exponents] = [dict(term.factors) for term in terms]
    shifts: Exponents = {}
    bases = dict.fromkeys(base for exponents in term_exponents for base in exponents)
    for base in bases if len(terms) > 1 else ():
        inner_exponents = [exponents.get(base, ZERO) for exponents in term_exponents]
        if isinstance(base, int) and positive[base]:
            options = [ZERO, *inner_exponents]
        elif exponent.value == 1 and min(inner_exponents).value > 0:
            options = [ZERO, min(inner_exponents)]
        else:
            continue
        costs = [
            compute_factor_cost(Factor(base, _shift_outer(outer_exponents, base, shift, exponent)))
            + sum(
                compute_factor_cost(Factor(base, inner + -shift)) + 0.01 * (inner < shift)
                for inner in inner_exponents
            )
            for shift in options
        ]
        if (shift := options[costs.index(min(costs))]).value:
            shifts[base] = shift
    if not shifts:
        return [], terms
    inverses = [Factor(base, -shift) for base, shift in shifts.items()]
    remainder = tuple(Term(c, _merge_factors([*factors, *inverses])) for c, factors in terms)
    return [Factor(base, shift * exponent) for base, shift in shifts.items()], remainder


def _shift_outer(
    outer_exponents: Exponents, base: int | Expression, shift: Parameter, exponent: Parameter
) -> Parameter:
    """Return the outer exponent of `base` once `base ** shift` has left a sum to `exponent`."""
    outer = outer_exponents.get(base, ZERO)
    return outer + shift * exponent if shift.value else outer
