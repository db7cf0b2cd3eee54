"""Formats a `Sum` in the syntax of one language."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sonn_tune.export.expression import Atom, Product, Sum


@dataclass(frozen=True)
class Notation:
    """`functions` has templates for the functions whose syntax is not `function(name)(a, b)`."""

    variable: Callable[[str], str] = str
    number: Callable[[float], str] = repr
    times: str = "*"
    minus: str = "-"
    power: str = "{}^{}"
    function: Callable[[str], str] = str
    functions: Mapping[str, str] = field(default_factory=dict)
    fraction: str = ""  # A template for a numerator and a denominator. If empty, `/` is used.
    # In a spreadsheet, -x^2 is the square of -x, so a leading minus must belong to a number.
    bare_minus: bool = True
    # An exponent is rounded before its form is chosen, so that x^1.0001 is x, and not x^1.00.
    round_exponent: Callable[[float], float] = float

    def format_sum(self, expression: Sum) -> str:
        parts: list[str] = []
        for product, coefficient in expression.terms:
            is_negative = coefficient < 0
            needs_coefficient = is_negative and not parts and not self.bare_minus
            signs = (" + ", f" {self.minus} ") if parts else ("", self.minus)
            parts += (
                signs[is_negative],
                self._format_term(product, abs(coefficient), needs_coefficient),
            )
        return "".join(parts) or self.number(0.0)

    def _format_term(self, product: Product, magnitude: float, needs_coefficient: bool) -> str:
        product = tuple((atom, self.round_exponent(power)) for atom, power in product)
        if len(product) == 1 and product[0][1] == 1 and magnitude != 1:  # The common case.
            return self.number(magnitude) + self.times + self._format_factor(*product[0])
        roots = tuple((atom, 2 * power) for atom, power in product if abs(power) == 0.5)
        if roots:  # They share one radical, which is in the denominator only if all of them are.
            sign = 1 if any(power > 0 for _, power in roots) else -1
            radicand = Sum([(tuple((atom, sign * power) for atom, power in roots), 1.0)])
            other_factors = (factor for factor in product if abs(factor[1]) != 0.5)
            product = (*other_factors, (Atom("sqrt", (radicand,)), sign))
        long_factors = [
            f for f in product if f[1] > 0 and any(len(a.terms) > 2 for a in f[0].arguments)
        ]
        if self.fraction and long_factors and any(power < 0 for _, power in product):
            # A fraction cannot break across lines, so long factors follow it.
            fraction_text = self._format_term(
                tuple(f for f in product if f not in long_factors), magnitude, needs_coefficient
            )
            return self.times.join(
                [fraction_text, *(self._format_factor(*factor) for factor in long_factors)]
            )
        numerator = [self._format_factor(atom, power) for atom, power in product if power > 0]
        if magnitude != 1 or needs_coefficient or not numerator:
            numerator.insert(0, self.number(magnitude))
        denominator = tuple((atom, -power) for atom, power in product if power < 0)
        if not denominator:
            return self.times.join(numerator)
        if self.fraction:
            return self.fraction.format(
                self.times.join(numerator),
                self._format_without_parentheses(Sum([(denominator, 1.0)])),
            )
        divisor = self._format_term(denominator, 1, False)
        return (
            f"{self.times.join(numerator)}/{divisor if len(denominator) == 1 else f'({divisor})'}"
        )

    def _format_without_parentheses(self, expression: Sum) -> str:
        """Format `expression` for a position that needs no enclosing parentheses."""
        atom = expression.atom
        return self.format_sum(atom.arguments[0] if atom and not atom.name else expression)

    def _format_factor(self, atom: Atom, power: float) -> str:
        if not atom.arguments:
            text = self.variable(atom.name)
        elif not atom.name:
            inner = atom.arguments[0]
            text = self.format_sum(inner)
            text = f"({text})" if inner.variables or inner.constant < 0 else text
        elif atom.name in self.functions:
            text = self.functions[atom.name].format(
                *map(self._format_without_parentheses, atom.arguments)
            )
        else:
            arguments = ", ".join(map(self._format_without_parentheses, atom.arguments))
            text = f"{self.function(atom.name)}({arguments})"
        if power == 1:
            return text
        return self.power.format(text, self.number(power) if power % 1 else int(power))


def split_terms(text: str) -> list[str]:
    """Split a formatted sum before each sign, except inside a power such as `(x - 2)^2`."""
    return re.split(r" (?=[+-] )(?![+-] [^ ()]+\)(?:\^|\*\*))", text)


def wrap_pieces(pieces: list[str], indent: str, width: int = 96) -> str:
    """Join `pieces` by spaces or newlines. Unlike `textwrap`, never break inside a piece."""
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) < width:
            lines[-1] += f" {piece}"
        else:
            lines.append(indent + piece)
    return "\n".join(lines)
