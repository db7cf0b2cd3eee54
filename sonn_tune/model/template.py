"""A template: a formula with named coefficients, such as `Vmax*S/(Km + S)`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sonn_tune.model.activations import ACTIVATIONS
from sonn_tune.model.formula import (
    ONE,
    WHOLE_POWERS,
    Expression,
    Factor,
    Parameter,
    Term,
    make_sum,
    map_factors,
)

_MAX_SIGNED_EXPONENT = 32


class Variable(NamedTuple):
    """A column, or a coefficient. One with a `category_column` has a value per category."""

    name: str
    is_coefficient: bool = False
    category_column: str | None = None


class Template(NamedTuple):
    """`text` parsed as `expression`, whose input `i` is `variables[i]`.

    The expression is ordinary arithmetic, without guards, and all its parameters are fixed.
    `target` is the column that the text names before `=`. If `has_log_target`, the expression is
    for its logarithm. `text` is only the right side.
    """

    text: str
    expression: Expression
    variables: tuple[Variable, ...]
    target: str | None = None
    has_log_target: bool = False

    @property
    def coefficient_names(self) -> list[str]:
        return [variable.name for variable in self.variables if variable.is_coefficient]

    @property
    def columns(self) -> list[str]:
        """The columns that the template reads, as numbers or as categories."""
        names = (v.category_column if v.is_coefficient else v.name for v in self.variables)
        return list(dict.fromkeys(filter(None, names)))


@dataclass(frozen=True)
class FittedTemplate:
    """A template's `text`, and its `values` by name. A category's is named `Km[label]`."""

    text: str
    values: dict[str, float]


def make_power(base: Expression, exponent: Factor) -> Expression:
    """Return `base ** exponent` for an exponent that is not a number: `exp(exponent*log(base))`."""
    return Expression("exp", (Term(ONE, (exponent, Factor(Expression("log", base.terms)))),))


def split_power(expression: Expression) -> tuple[Expression, Expression] | None:
    """Return the base and the exponent of a result of `make_power`, or None for any other."""
    match expression:
        case Expression(
            "exp", [Term((1, _), [exponent, Factor(Expression("log", terms), (1, _))])]
        ):
            return make_sum(*terms), make_sum(Term(ONE, (exponent,)))
    return None


@np.errstate(all="ignore")
def bind_coefficients(template: Template, replacements: Sequence[Term]) -> Expression:
    """Replace variable `i` by `replacements[i]`, and fold the parts that become constant.

    A coefficient's replacement is a term without factors, and a column's is the term of an input.
    """

    def bind_term(term: Term) -> Term:
        coefficient, factors = term.coefficient, list[Factor]()
        for base, exponent in term.factors:
            bound = replacements[base] if isinstance(base, int) else bind_expression(base)
            power = _raise_term(bound, exponent)
            coefficient *= power.coefficient
            factors += power.factors
        return Term(coefficient, tuple(factors))

    def bind_expression(expression: Expression) -> Term:
        if power := split_power(expression):
            base, exponent = map(bind_expression, power)
            if not exponent.factors:
                return _raise_term(base, exponent.coefficient)
        activation, terms = expression.activation, tuple(map(bind_term, expression.terms))
        if not any(term.factors for term in terms):
            total = sum((term.coefficient for term in terms[1:]), terms[0].coefficient)
            value = ACTIVATIONS[activation].value(total.value, np) if activation else total.value
            return Term(Parameter(float(value), total.fixed))
        if activation is None and len(terms) == 1:
            return terms[0]
        return Term(ONE, (Factor(Expression(activation, terms)),))

    return make_sum(*map(bind_term, template.expression.terms))


def _raise_term(term: Term, exponent: Parameter) -> Term:
    if not term.factors:
        value = float(np.power(term.coefficient.value, exponent.value))
        return Term(Parameter(value, term.coefficient.fixed and exponent.fixed))
    match term:
        case _ if exponent == ONE:
            return term
        case Term((1, True), [Factor(base, (1, True))]):
            return Term(ONE, (Factor(base, exponent),))
    return Term(ONE, (Factor(make_sum(term), exponent),))


def allow_signed_bases(expression: Expression) -> Expression:
    """Rewrite whole exponents with `WHOLE_POWERS` and "reciprocal", which accept any sign."""

    def rewrite(factor: Factor) -> Factor:
        base, (exponent, _) = factor
        if exponent in WHOLE_POWERS or exponent % 1 or abs(exponent) > _MAX_SIGNED_EXPONENT:
            return factor
        if exponent < 0:
            terms: tuple[Term, ...] = (Term(ONE, (Factor(base),)),)
            if isinstance(base, Expression) and base.activation is None:
                terms = base.terms
            return rewrite(Factor(Expression("reciprocal", terms), Parameter(-exponent, True)))
        max_power = max(WHOLE_POWERS)
        powers = (min(max_power, rest) for rest in range(int(exponent), 0, -max_power))
        return Factor(make_sum(Term(ONE, tuple(Factor(base, Parameter(p, True)) for p in powers))))

    return map_factors((expression,), rewrite)[0]
