"""Sums as SQL expressions that cannot underflow.

PostgreSQL aborts a query when a product, a power or an exponential rounds to 0. So every operand
of a multiplication is either 0 or at least `MIN_MAGNITUDE`, whose square is a normal double.
"""

from math import log

from sonn_tune.export.expression import Sum

MIN_MAGNITUDE = 1e-150
# Adding and then subtracting this rounds a value to a multiple of about 2 * MIN_MAGNITUDE. It does
# not change values above 1e-117 and, unlike a CASE, does not repeat the expression.
_FLUSH_OFFSET = 2e-134
_MIN_EXPONENT = int(log(MIN_MAGNITUDE))
_FUNCTION_TEMPLATES = {
    "log": "LN({0})",
    "exp": f"EXP(CASE WHEN {{0}} < {_MIN_EXPONENT} THEN {_MIN_EXPONENT} ELSE {{0}} END)",
    "clip": "CASE WHEN {0} < {1} THEN {1} WHEN {0} > {2} THEN {2} ELSE {0} END",
    "max": "CASE WHEN {0} < {1} THEN {1} ELSE {0} END",
    "min": "CASE WHEN {0} > {1} THEN {1} ELSE {0} END",
}
# The functions whose template contains its first argument more than once.
REPEATING_FUNCTIONS = [name for name, sql in _FUNCTION_TEMPLATES.items() if sql.count("{0}") > 1]


def format_sum(expression: Sum) -> str:
    """Format `expression`, whose variables and result are 0 or at least `MIN_MAGNITUDE` in size."""
    return expression.evaluate({name: name for name in expression.variables}, _SqlArithmetic())


class _Divisor(str):
    """A factor with a negative exponent. Dividing by it rounds once, and an inverse twice."""


class _SqlArithmetic:
    """The `Arithmetic` protocol on SQL text. Every result is self-delimiting and flushed."""

    def call_function(self, name: str, *arguments: str) -> str:
        if name in _FUNCTION_TEMPLATES:
            return _FUNCTION_TEMPLATES[name].format(*arguments)
        return f"{name.upper()}({', '.join(arguments)})"

    def raise_to_power(self, base: str, exponent: float) -> str:
        if exponent < 0:
            return _Divisor(base if exponent == -1 else f"POWER({base}, {-exponent!r})")
        power = f"POWER({base}, {exponent!r})"
        if exponent <= 2:
            return _flush_to_zero(power)
        min_base = MIN_MAGNITUDE ** (1 / exponent)
        return f"CASE WHEN ABS({base}) < {min_base:.2g} THEN 0 ELSE {power} END"

    def sum_terms(self, terms: list[tuple[list[str], float]]) -> str:
        match terms or [([], 0.0)]:
            case [([], constant)]:
                return repr(constant)
            case [([factor], 1)] if not isinstance(factor, _Divisor):
                return factor
        signed_terms = (
            f"{'-' if coefficient < 0 else '+'} {_format_term(factors, abs(coefficient))}"
            for factors, coefficient in terms
        )
        return _flush_to_zero(" ".join(signed_terms).removeprefix("+ "))


def _format_term(factors: list[str], coefficient: float) -> str:
    """Format a product, flushing each partial result that is multiplied again."""
    operands = sorted(factors, key=lambda factor: isinstance(factor, _Divisor))
    if coefficient != 1 or not operands or isinstance(operands[0], _Divisor):
        operands.insert(0, repr(coefficient))
    term = operands[0]
    for index, operand in enumerate(operands[1:]):
        term = _flush_to_zero(term) if index else term
        term += f"/{operand}" if isinstance(operand, _Divisor) else f"*{operand}"
    return term


def _flush_to_zero(expression: str) -> str:
    return f"({expression} + {_FLUSH_OFFSET} - {_FLUSH_OFFSET})"
