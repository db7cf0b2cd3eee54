"""Formats an expression with named coefficients, keeping its order and its parentheses."""

from collections.abc import Callable, Sequence
from math import pi

from sonn_tune.export.notation import Notation
from sonn_tune.model.formula import ONE, Expression, Factor, Parameter, Term, make_sum
from sonn_tune.model.template import split_power


class TemplateFormatter:
    """Writes input `i` as `names[i]`, in the syntax of `notation`."""

    def __init__(
        self, names: Sequence[str], notation: Notation, format_numeral: Callable[[str], str] = str
    ) -> None:
        self._names, self._notation, self._format_numeral = names, notation, format_numeral

    def format_sum(self, expression: Expression) -> str:
        """Format the terms of `expression`, without its activation."""
        parts, minus = list[str](), self._notation.minus
        for term in expression.terms:
            if not term.coefficient.value:
                continue
            signs = (" + ", f" {minus} ") if parts else ("", minus)
            parts += signs[term.coefficient.value < 0], self._format_term(term)
        return "".join(parts) or "0"

    def _format_term(self, term: Term) -> str:
        notation, magnitude = self._notation, abs(term.coefficient.value)
        numerator, denominator = (
            [Factor(make_sum(Term(Parameter(magnitude))))] * (magnitude != 1),
            list[Factor](),
        )
        for base, (exponent, _) in term.factors:
            if not isinstance(base, int) and base.activation == "reciprocal":
                base, exponent = make_sum(*base.terms), -exponent
            (denominator if exponent < 0 else numerator).append(
                Factor(base, Parameter(abs(exponent)))
            )
        if denominator and notation.fraction:
            parts = (make_sum(Term(ONE, tuple(side))) for side in (numerator, denominator))
            return notation.fraction.format(*map(self._format_without_parentheses, parts))
        factors, divisors = (
            [self._format_power(base, exponent.value) for base, exponent in side]
            for side in (numerator, denominator)
        )
        return "/".join([notation.times.join(factors) or "1", *divisors])

    def _format_power(self, base: int | Expression, exponent: float) -> str:
        if exponent == 0.5:
            return self._format_call("sqrt", make_sum(Term(ONE, (Factor(base),))))
        if exponent != 1:
            return self._notation.power.format(
                self._format_operand(base), self._format_number(exponent)
            )
        if isinstance(base, int) or not (power := split_power(base)):
            return self._format_operand(base)
        return self._notation.power.format(*map(self._format_operand, power))

    def _format_operand(self, base: int | Expression) -> str:
        """Format `base` so that no operator next to it changes its meaning."""
        match base:
            case int():
                return self._names[base]
            case Expression(None, [Term((1, _), [Factor(inner, (1, _))])]):
                return self._format_operand(inner)
            case Expression(None, [Term((value, _), [])]) if value >= 0:
                return self._format_number(value)
            case Expression(None, _):
                return f"({self.format_sum(base)})"
        if base.activation == "reciprocal" or split_power(base):
            return f"({self._format_term(Term(ONE, (Factor(base),)))})"
        return self._format_call(str(base.activation), base)

    def _format_without_parentheses(self, expression: Expression) -> str:
        match expression.terms:
            case [Term((1, _), [Factor(Expression(None, _) as inner, (1, _))])]:
                return self._format_without_parentheses(inner)
        return self.format_sum(expression)

    def _format_call(self, name: str, argument: Expression) -> str:
        template = self._notation.functions.get(name)
        text = self._format_without_parentheses(argument)
        return template.format(text) if template else f"{self._notation.function(name)}({text})"

    def _format_number(self, value: float) -> str:
        if value == pi:
            return self._notation.function("pi")
        return self._format_numeral(repr(float(value)).removesuffix(".0"))
