"""The expression tree of a formula: sums of terms, each a coefficient times a product of powers.

The formula search rewrites this type, the model file stores it, and the exports evaluate it on
symbols.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import log, log10, prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.activations import ACTIVATIONS, PRIMITIVES, FunctionName
from sonn_tune.model.arrays import Floats
from sonn_tune.model.families import Functions

WHOLE_POWERS = (1, 2, 3, 4)  # Any other exponent requires a positive base; see "reciprocal".
MIN_POSITIVE = (ACTIVATIONS["log"].domain or (0.0,))[0]


class Parameter(NamedTuple):
    """A coefficient or an exponent. A fit changes `value` unless the parameter is `fixed`.

    A sum or a product of parameters is fixed only if both operands are.
    """

    value: float
    fixed: bool = False

    def __add__(self, other: Parameter) -> Parameter:  # type: ignore[override]
        return Parameter(self.value + other.value, self.fixed and other.fixed)

    def __mul__(self, other: Parameter) -> Parameter:  # type: ignore[override]
        return Parameter(self.value * other.value, self.fixed and other.fixed)

    def __neg__(self) -> Parameter:
        return Parameter(-self.value, self.fixed)


ZERO, ONE = Parameter(0.0, fixed=True), Parameter(1.0, fixed=True)


class Factor(NamedTuple):
    """`base`, an input index or a subexpression, raised to `exponent`."""

    base: int | Expression
    exponent: Parameter = ONE


class Term(NamedTuple):
    coefficient: Parameter
    factors: tuple[Factor, ...] = ()


class Expression(NamedTuple):
    """`activation` applied to the sum of `terms`. Without an activation it is the plain sum."""

    activation: FunctionName | None
    terms: tuple[Term, ...]


Formula = tuple[Expression, ...]  # One plain sum per output.


def make_sum(*terms: Term) -> Expression:
    return Expression(None, terms)


def iterate_terms(bases: Iterable[int | Expression]) -> Iterator[Term]:
    """Yield the terms of `bases` at every depth."""
    for base in bases:
        for term in () if isinstance(base, int) else base.terms:
            yield term
            yield from iterate_terms(factor.base for factor in term.factors)


def iterate_factors(bases: Iterable[int | Expression]) -> Iterator[Factor]:
    return (factor for term in iterate_terms(bases) for factor in term.factors)


def iterate_parameters(formula: Formula) -> Iterator[Parameter]:
    for coefficient, factors in iterate_terms(formula):
        yield coefficient
        yield from (factor.exponent for factor in factors)


def count_parameters(formula: Formula) -> int:
    """Count the parameters that the printed formula shows: 0 drops a part, and ±1 is a sign."""
    return sum(abs(parameter.value) not in (0, 1) for parameter in iterate_parameters(formula))


def collect_inputs(bases: Sequence[int | Expression]) -> set[int]:
    """Return the indices of the inputs that `bases` read."""
    every_base = [*bases, *(factor.base for factor in iterate_factors(bases))]
    return {base for base in every_base if isinstance(base, int)}


def map_factors(formula: Formula, transform: Callable[[Factor], Factor]) -> Formula:
    """Replace every factor by `transform(factor)`, innermost first."""

    def map_factor(factor: Factor) -> Factor:
        base, exponent = factor
        return transform(factor if isinstance(base, int) else Factor(map_sum(base), exponent))

    def map_sum(expression: Expression) -> Expression:
        terms = (Term(c, tuple(map(map_factor, factors))) for c, factors in expression.terms)
        return Expression(expression.activation, tuple(terms))

    return tuple(map(map_sum, formula))


def reindex_inputs(formula: Formula, new_indices: dict[int, int]) -> Formula:
    def reindex(factor: Factor) -> Factor:
        base, exponent = factor
        return Factor(new_indices[base], exponent) if isinstance(base, int) else factor

    return map_factors(formula, reindex)


def rescale_outputs(formula: Formula, scale: float, shift: float = 0.0) -> Formula:
    """Return `scale * formula + shift`. A coefficient whose magnitude changes becomes free."""
    multiplier, outputs = Parameter(float(scale), fixed=bool(abs(scale) == 1)), []
    for output in formula:
        terms = [Term(c * multiplier, factors) for c, factors in output.terms]
        if shift:
            constant = float(shift) + sum(c.value for c, factors in terms if not factors)
            terms = [*(term for term in terms if term.factors), Term(Parameter(constant))]
        outputs.append(make_sum(*terms))
    return tuple(outputs)


@np.errstate(all="ignore")
def convert_units(formula: Formula, decades: Sequence[int], output_decade: int = 0) -> Formula:
    """Rewrite `formula` for inputs and outputs that are divided by powers of ten.

    Input `i` is divided by `10**decades[i]`, and the outputs by `10**output_decade`. A coefficient
    that changes becomes free, and is not finite if it overflows.
    """

    def convert_term(term: Term) -> tuple[Term, float]:
        """Return the term and the log10 of the multiplier that its coefficient still lacks."""
        factors, term_decade = [], 0.0
        for base, exponent in term.factors:
            base, decade = (base, decades[base]) if isinstance(base, int) else convert_sum(base)
            factors.append(Factor(base, exponent))
            term_decade += decade * exponent.value
        return Term(term.coefficient, tuple(factors)), term_decade

    def convert_sum(expression: Expression) -> tuple[Expression, float]:
        """Factor the unit out of a sum, a divisor or a logarithm, to keep its argument near 1."""
        activation, pairs = expression.activation, list(map(convert_term, expression.terms))
        nonzero_pairs = [pair for pair in pairs if pair[0].coefficient.value]
        if activation not in (None, "abs", "reciprocal", "log", "log10") or not nonzero_pairs:
            return Expression(activation, apply_decades(pairs, 0.0)), 0.0
        (coefficient, _), decade = min(
            nonzero_pairs, key=lambda p: (abs(p[0].coefficient.value) != 1, bool(p[0].factors))
        )
        decade += log10(abs(coefficient.value)) if decade else 0.0
        converted = Expression(activation, apply_decades(pairs, decade))
        if activation in ("log", "log10") and decade:
            shift = Parameter(decade * (log(10) if activation == "log" else 1))
            return make_sum(Term(ONE, (Factor(converted),)), Term(shift)), 0.0
        return converted, -decade if activation == "reciprocal" else decade

    def apply_decades(pairs: Iterable[tuple[Term, float]], removed: float) -> tuple[Term, ...]:
        return tuple(
            Term(c * Parameter(float(np.power(10.0, decade - removed)), decade == removed), factors)
            for (c, factors), decade in pairs
        )

    if not any(decades) and not output_decade:
        return formula
    return tuple(
        make_sum(*apply_decades(map(convert_term, output.terms), output_decade))
        for output in formula
    )


def evaluate_expression(
    expression: Expression, inputs: Any, fn: Functions, guarded: bool = True
) -> Any:
    """Evaluate `expression` on `inputs`, which are arrays or symbols, with the functions `fn`.

    If `guarded`, the exponents outside `WHOLE_POWERS` are applied as the `exp` of logarithms, and
    both functions clip their arguments, so that the result is finite where a base is not positive.
    """
    total: Any = 0.0
    for coefficient, factors in expression.terms:
        multiplicands, logarithms = [], []
        for base, (exponent, _) in factors:
            is_input = isinstance(base, int)
            value = inputs[base] if is_input else evaluate_expression(base, inputs, fn, guarded)  # type: ignore[arg-type]
            if guarded and exponent not in WHOLE_POWERS:
                logarithms.append(exponent * ACTIVATIONS["log"](value, fn))
            else:
                multiplicands.append(fn.power(value, exponent))
        if logarithms:
            multiplicands.append(ACTIVATIONS["exp"](sum(logarithms), fn))
        total = total + prod(multiplicands, start=coefficient.value)
    if expression.activation is None:
        return total
    activation = ACTIVATIONS[expression.activation]
    return activation(total, fn) if guarded else activation.value(total, fn)


def evaluate_formula(formula: Formula, inputs: Floats, fn: Functions = np) -> Floats:
    """Return the (outputs, rows) values for `inputs` of shape (inputs, rows)."""
    values = np.empty((len(formula), inputs.shape[1]))
    for index, output in enumerate(formula):
        values[index] = evaluate_expression(output, inputs, fn)
    return values


def find_undefined_rows(formula: Formula, inputs: Floats) -> NDArray[np.bool_]:
    """Flag the rows where the argument of a logarithm, a root or a power law is not positive."""
    is_undefined = np.zeros(inputs.shape[1], bool)

    def flag_and_log(argument: Floats) -> Floats:
        is_undefined[:] |= argument <= MIN_POSITIVE
        return np.log(argument)

    functions = {name: getattr(np, name) for name in (*PRIMITIVES, "clip", "power")}
    evaluate_formula(formula, inputs, SimpleNamespace(**functions | {"log": flag_and_log}))
    return is_undefined
