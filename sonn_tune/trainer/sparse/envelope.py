"""A regression of the logarithm of the target's magnitude, for targets that span many decades.

A product is a sum in logarithms, so forward selection finds its factors without initial values.
"""

from collections.abc import Collection, Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import (
    ONE,
    WHOLE_POWERS,
    Expression,
    Factor,
    Formula,
    Parameter,
    Term,
    evaluate_expression,
    make_sum,
)
from sonn_tune.model.losses import Quantile, Squared
from sonn_tune.trainer.sparse.formula import QUARTER_TURN
from sonn_tune.trainer.sparse.rows import Rows

_MIN_RANGE_RATIO = 20  # Of the envelope's 97th percentile to its 3rd.
_MAX_ROW_COUNT, _MAX_FACTOR_COUNT = 1000, 12
_FACTOR_PENALTY, _SUBEXPRESSION_PENALTY = 4.0, 8.0  # The nats that a factor must gain.
# Subexpressions are tried on few inputs, and must leave this fraction of a power law's residual.
_MAX_SUBEXPRESSION_INPUT_COUNT, _MAX_SUBEXPRESSION_LOSS_RATIO = 12, 0.5
_EXPONENT_TOLERANCE, _MAX_EXPONENTIAL_COUNT = 0.06, 1

Base = int | Expression


class Envelope(NamedTuple):
    """A product of powers, and its magnitude on each row."""

    formula: Formula
    magnitudes: Floats


def fit_envelope(rows: Rows, functions: Collection[str] = ()) -> Envelope | None:
    """Return None if the target has a link or zeros, or if its envelope has a narrow range.

    The factors are powers of inputs and of small subexpressions, which may use `functions`.
    """
    if type(rows.loss) not in (Squared, Quantile) or not rows.y.all():
        return None
    log_y = np.log(np.abs(rows.y[0]))
    if not len(rows.x) or not is_wide(log_y):
        return None
    exponents, loss = _select_factors(rows, list(range(len(rows.x))), log_y)
    # A function can imitate an algebraic factor and be selected before it, so it is tried later.
    for allowed in ((), functions) if len(rows.x) <= _MAX_SUBEXPRESSION_INPUT_COUNT else ():
        other_exponents, other_loss = _select_exact_factors(rows, allowed, log_y)
        if other_loss < _MAX_SUBEXPRESSION_LOSS_RATIO * loss:
            exponents, loss = other_exponents, other_loss
    factors = [_make_factor(rows, base, exponent) for base, exponent in exponents.items()]
    term = Term(ONE, tuple(factor for factor in factors if factor.exponent.value))
    values = evaluate_expression(make_sum(term), rows.x, np, guarded=False) * np.ones(len(rows))
    log_values = np.log(np.abs(values))
    if not np.isfinite(log_values).all() or not is_wide(log_values):
        return None
    scale = np.exp(np.mean(log_y - log_values))
    coefficient = Parameter(float(np.copysign(scale, np.sign(values) @ np.sign(rows.y[0]))))
    return Envelope((make_sum(Term(coefficient, term.factors)),), scale * np.abs(values))


def is_wide(log_values: Floats) -> bool:
    """Whether the magnitudes with the logarithms `log_values` span well over a decade."""
    return bool(np.ptp(np.percentile(log_values, [3, 97])) > np.log(_MIN_RANGE_RATIO))


def _select_exact_factors(
    rows: Rows, functions: Collection[str], log_y: Floats
) -> tuple[dict[Base, float], float]:
    """Like `_select_factors`, among the inputs and those subexpressions that a law would have."""
    inputs = range(len(rows.x))
    bases: list[Base] = [*inputs, *_list_subexpressions(rows, functions)]
    exponents, loss = _select_factors(rows, bases, log_y)
    if not (approximations := _find_approximations(exponents)):
        return exponents, loss
    bases = [base for base in dict.fromkeys([*inputs, *exponents]) if base not in approximations]
    return _select_factors(rows, bases, log_y)


def _find_approximations(exponents: dict[Base, float]) -> set[Base]:
    """Return the subexpressions that a law would not have: they only imitate some other factor.

    Those are all exponentials if there are many, and any other with an exponent that is not round.
    """
    subexpressions = {b: e for b, e in exponents.items() if isinstance(b, Expression)}
    exponentials: set[Base] = {base for base in subexpressions if base.activation == "exp"}
    approximations: set[Base] = {
        base
        for base, exponent in subexpressions.items()
        if not round(2 * exponent) or abs(exponent - round(2 * exponent) / 2) > _EXPONENT_TOLERANCE
    }
    has_many = len(exponentials) > _MAX_EXPONENTIAL_COUNT
    return approximations | exponentials if has_many else approximations - exponentials


def _list_subexpressions(rows: Rows, functions: Collection[str]) -> Iterator[Expression]:
    """Yield subexpressions of one or two inputs that have no free parameter."""

    def make_power(index: int, exponent: float, coefficient: float = 1.0) -> Term:
        return Term(Parameter(coefficient, True), (Factor(index, Parameter(exponent, True)),))

    inputs = range(len(rows.x))
    for degree, sign in product((1.0, 2.0), (1.0, -1.0)):
        yield from (make_sum(Term(ONE), make_power(i, degree, sign)) for i in inputs)
        for a, b in combinations(inputs, 2):
            yield make_sum(make_power(a, degree), make_power(b, degree, sign))
    for index in inputs if "sin" in functions else ():
        for frequency in (0.5, 1.0):
            angle = make_power(index, 1.0, frequency)
            yield Expression("sin", (angle,))
            yield Expression("sin", (angle, Term(Parameter(QUARTER_TURN, True))))
    positive_inputs = [index for index in inputs if rows.positive[index]]
    for a, b in combinations(positive_inputs, 2) if "log" in functions else ():
        yield Expression("log", (Term(ONE, (Factor(a), Factor(b, -ONE))),))
    for index in inputs if "exp" in functions else ():
        exponents = (1.0, -1.0) if rows.positive[index] else (1.0,)
        yield from (Expression("exp", (make_power(index, p),)) for p in exponents)
    # The factors of Boltzmann and Gauss.
    for a, b in product(inputs, positive_inputs) if "exp" in functions else ():
        for exponent in (ONE, ONE + ONE) if a != b else ():
            yield Expression("exp", (Term(ONE, (Factor(a, exponent), Factor(b, -exponent))),))


def _evaluate_base(base: Base, x: Floats) -> Floats:
    return x[base] if isinstance(base, int) else evaluate_expression(base, x, np, guarded=False)


def _compute_log_magnitude(base: Base, x: Floats) -> Floats:
    if isinstance(base, Expression) and base.activation == "exp":  # It might overflow.
        return _evaluate_base(make_sum(*base.terms), x)
    return np.log(np.abs(_evaluate_base(base, x)))


def _make_factor(rows: Rows, base: Base, exponent: float) -> Factor:
    """Return `base ** exponent`, with the nearest valid exponent if `base` is ever negative."""
    if isinstance(base, Expression) and base.activation == "exp":
        return Factor(Expression("exp", (Term(Parameter(exponent), base.terms[0].factors),)))
    values = _evaluate_base(base, rows.x)
    if isinstance(base, Expression) and not base.activation and values.max() < 0:
        base, values = make_sum(*(Term(-c, factors) for c, factors in base.terms)), -values
    if values.min() > 0:
        return Factor(base, Parameter(exponent))
    whole = Parameter(float(np.clip(round(exponent), -max(WHOLE_POWERS), max(WHOLE_POWERS))), True)
    if isinstance(base, int) or whole.value >= 0:
        return Factor(base, whole)
    terms = (Term(ONE, (Factor(base),)),) if base.activation else base.terms
    return Factor(Expression("reciprocal", terms), -whole)


def _select_factors(
    rows: Rows, bases: list[Base], log_y: Floats
) -> tuple[dict[Base, float], float]:
    """Return the exponents that forward selection finds, and their residual sum of squares."""
    x, target = rows.x[:, :_MAX_ROW_COUNT], log_y[:_MAX_ROW_COUNT] - log_y[:_MAX_ROW_COUNT].mean()
    design = np.array([_compute_log_magnitude(base, x) for base in bases])
    design[~np.isfinite(design).all(axis=1)] = 0.0
    design -= design.mean(axis=1, keepdims=True)
    scales = np.linalg.norm(design, axis=1).clip(1e-6)
    design /= scales[:, None]
    penalties = [_FACTOR_PENALTY if isinstance(b, int) else _SUBEXPRESSION_PENALTY for b in bases]
    remainders, residual, selected = design.copy(), target.copy(), list[int]()
    while len(selected) < min(_MAX_FACTOR_COUNT, len(target) // 3):
        squared_norms = np.vecdot(remainders, remainders).clip(1e-10)
        explained = (remainders @ residual) ** 2 / squared_norms / (residual @ residual + 1e-20)
        gains = -len(target) / 2 * np.log1p(-explained.clip(max=1 - 1e-15)) - penalties
        if not gains.max() > 0:
            break
        selected.append(index := int(gains.argmax()))
        direction = remainders[index] / np.sqrt(squared_norms[index])
        residual -= (residual @ direction) * direction
        remainders -= np.outer(remainders @ direction, direction)
    loss = float(residual @ residual)
    for index in list(selected):  # A later factor may have made an earlier one redundant.
        others = [other for other in selected if other != index]
        residual = target - np.linalg.lstsq(design[others].T, target)[0] @ design[others]
        if residual @ residual < (loss + 1e-20) * np.exp(2 * penalties[index] / len(target)):
            selected, loss = others, float(residual @ residual)
    exponents = np.linalg.lstsq(design[selected].T, target)[0] / scales[selected]
    return {bases[i]: float(e) for i, e in zip(selected, exponents, strict=True)}, loss
