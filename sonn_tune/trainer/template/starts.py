"""Random starting values at the scales of the data, read from the structure of the template.

The tree is walked from the top, and each coefficient is solved for so that, on random rows, the
terms of a sum are of similar size or cancel, and a function's argument is near 1. The draws
therefore follow the units and the offsets of the columns.
"""

from math import pi
from typing import Any

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import (
    Expression,
    Factor,
    Term,
    collect_inputs,
    evaluate_expression,
    iterate_factors,
    make_sum,
)
from sonn_tune.model.template import split_power
from sonn_tune.trainer.template.problem import TemplateProblem

_LOG_DEVIATION = 1.2  # Of a random magnitude.
_NEGATIVE_PROBABILITY = 0.3


@np.errstate(all="ignore")
def draw_starts(problem: TemplateProblem, known_values: Floats, rng: np.random.Generator) -> Floats:
    """Return `known_values`, (draws, entries), with a random value in place of each NaN."""
    return _Sampler(problem, known_values, rng).draw_values()


class _Sampler:
    """Every value is an array of shape (2, draws): it is evaluated on two random rows per draw."""

    def __init__(
        self, problem: TemplateProblem, known_values: Floats, rng: np.random.Generator
    ) -> None:
        self._problem, self._rng, self._count = problem, rng, len(known_values)
        self._values = known_values.copy()
        self._undrawn = set(problem.row_entries)
        self._column_indices = set(range(len(problem.template.variables))) - self._undrawn

    def draw_values(self) -> Floats:
        expression = self._problem.template.expression
        for base, _ in iterate_factors([expression]):  # Exponents decide the other scales.
            power = None if isinstance(base, int) else split_power(base)
            if power and not self._reads_columns(*power[1].terms):
                self._draw_base(power[1], self._draw_ratios(0.7))
        self._draw_base(expression, self._rng.choice(self._problem.y, self._count))
        return self._values

    def _draw_ratios(self, log_deviation: float = _LOG_DEVIATION) -> Floats:
        signs = np.where(self._draw_mask(_NEGATIVE_PROBABILITY), -1.0, 1.0)
        return signs * self._rng.lognormal(0, log_deviation, self._count)

    def _draw_mask(self, probability: float) -> Any:
        return self._rng.random(self._count) < probability

    def _is_drawn(self, base: int | Expression) -> bool:
        return not collect_inputs([base]) & self._undrawn

    def _evaluate(self, *terms: Term) -> Floats:
        """Evaluate the sum of `terms` on new random rows."""
        problem, expression = self._problem, make_sum(*terms)
        rows, inputs = self._rng.integers(len(problem.y), size=(2, self._count)), {}
        for index in collect_inputs([expression]):
            if index in self._column_indices:
                inputs[index] = problem.columns[problem.template.variables[index].name][rows]
            else:
                entries = problem.row_entries[index].take(rows, mode="clip")
                inputs[index] = self._values[np.arange(self._count), entries]
        value = evaluate_expression(expression, inputs, np, guarded=False)
        return np.broadcast_to(value, rows.shape)

    def _measure_size(self, term: Term) -> Floats:
        """Return, at random, the value of `term` on a row, or its change between two rows."""
        first, second = self._evaluate(term)
        change = np.copysign(first - second, first)
        return np.where((self._draw_mask(0.5) | (first == 0)) & (change != 0), change, first)

    def _draw_base(self, base: int | Expression, target: Floats) -> None:
        """Draw the coefficients in `base`, so that it is near `target` unless it has a scale."""
        if self._is_drawn(base):
            return
        if isinstance(base, int):
            self._set_coefficient(base, target)
        elif (power := split_power(base)) and self._is_drawn(power[1]):
            self._draw_base(power[0], np.abs(target) ** (1 / self._evaluate(*power[1].terms)[0]))
        elif base.activation in ("sin", "cos"):  # Up to about the Nyquist frequency.
            max_angle = pi * len(self._problem.y) / 3
            angles = np.where(self._draw_mask(0.5), 1.0, self._rng.random(self._count))
            angles *= max_angle ** np.where(angles == 1, self._rng.random(self._count), 1)
            self._draw_terms(base.terms, angles, is_argument=True)
        elif base.activation in (None, "abs"):
            self._draw_terms(base.terms, target, is_argument=False)
        else:
            self._draw_terms(base.terms, self._draw_ratios(), is_argument=True)

    def _draw_terms(self, terms: tuple[Term, ...], target: Floats, is_argument: bool) -> None:
        drawn_terms = [term for term in terms if self._is_drawn(make_sum(term))]
        has_scale = bool(drawn_terms)
        if has_scale and not is_argument:
            target = self._measure_size(drawn_terms[-1])
        # A constant term comes last, so that it can cancel the others, as a peak's position does.
        for term in sorted(terms, key=lambda term: not self._reads_columns(term)):
            if self._is_drawn(make_sum(term)):
                continue
            term_target = target * self._draw_ratios() if has_scale else target
            if not self._reads_columns(term) and any(map(self._reads_columns, drawn_terms)):
                first, second = self._evaluate(*drawn_terms)
                root = first + (second - first) * self._rng.uniform(-0.1, 0.1, self._count)
                term_target = np.where(self._draw_mask(0.6), -root, term_target)
            self._draw_factors(term, term_target)
            drawn_terms.append(term)
            has_scale = True

    def _reads_columns(self, term: Term) -> bool:
        return bool(collect_inputs([make_sum(term)]) & self._column_indices)

    def _draw_factors(self, term: Term, target: Floats) -> None:
        """Draw the factors that have a scale of their own, and solve for the last other one."""
        factors = sorted(term.factors, key=self._rank_factor)
        while undrawn := [factor for factor in factors if not self._is_drawn(factor.base)]:
            factor = undrawn[0]
            others = [other for other in factors if other is not factor]
            if all(self._is_drawn(other.base) for other in others):
                power = target / self._measure_size(Term(term.coefficient, tuple(others)))
                exponent = factor.exponent.value or 1.0
                sign = np.sign(power) if exponent % 2 == 1 else 1.0
                self._draw_base(factor.base, sign * np.abs(power) ** (1 / exponent))
            else:
                self._draw_base(factor.base, self._draw_ratios())

    def _rank_factor(self, factor: Factor) -> int:
        base = factor.base
        if isinstance(base, int):
            return 3
        if base.activation and not split_power(base):
            return 0
        return 1 if any(self._is_drawn(make_sum(term)) for term in base.terms) else 2

    def _set_coefficient(self, index: int, target: Floats) -> None:
        problem = self._problem
        entries = np.flatnonzero(problem.variable_indices == index)
        lower, upper = problem.lower[entries[0]], problem.upper[entries[0]]
        values = np.where(np.isfinite(target), target, self._draw_ratios())
        if np.isfinite(upper - lower):
            inside_values = self._rng.uniform(lower, upper, self._count)
        else:
            inside_values = np.where(values < lower, 2 * lower - values, 2 * upper - values)
        values = np.where((values < lower) | (values > upper), inside_values, values)
        known_values = self._values[:, entries]
        self._values[:, entries] = np.where(np.isnan(known_values), values[:, None], known_values)
        self._undrawn.remove(index)
