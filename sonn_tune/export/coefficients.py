"""Formats the table of a formula's coefficients."""

from collections.abc import Sequence
from math import floor, log10

from sonn_tune.model.coefficients import Coefficient

HEADINGS = ("coefficient", "value", "standard error", "95% limits")
_DEFAULT_DIGITS, _MIN_DIGITS, _MAX_DIGITS = 6, 2, 15


def format_cells(coefficient: Coefficient) -> tuple[str, str, str, str]:
    """Return a cell per heading. Values end at the third digit of the standard error."""
    name, value, error = coefficient.name, coefficient.value, coefficient.standard_error

    def format_value(number: float | None) -> str:
        digits = _DEFAULT_DIGITS
        if number and error:
            digits = 3 + floor(log10(abs(number))) - floor(log10(error))
        digits = min(max(digits, _MIN_DIGITS), _MAX_DIGITS)
        return repr(float(f"{number:.{digits}g}")).removesuffix(".0")

    text = format_value(value)
    if coefficient.fixed:
        estimate = coefficient.free_estimate
        text = f"{value:.10g}, fixed" + (
            "" if estimate is None else f" (free: {format_value(estimate)})"
        )
    if not error:
        return name, text, "" if coefficient.fixed else "0" if error == 0 else "undetermined", ""
    limits = f"{format_value(coefficient.lower)} to {format_value(coefficient.upper)}"
    return name, text, f"{error:.3g}", limits


def format_table(coefficients: Sequence[Coefficient]) -> list[str]:
    """Return the lines of a table in plain text."""
    rows = [HEADINGS, *map(format_cells, coefficients)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
