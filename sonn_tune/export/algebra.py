"""Rewrites sums in conventional notation, without guards or clips that cannot apply.

Under a log link, the `exp` of a sum of logarithms becomes a product of powers.
"""

from collections.abc import Callable
from math import exp, inf, isclose, log, pi

import numpy as np

from sonn_tune.export.expression import Atom, Product, Sum, Term, clip, make_call, multiply_products
from sonn_tune.model.activations import ACTIVATIONS

Bounds = tuple[float, float]

_UNBOUNDED = -inf, inf
_FUNCTION_RANGES = {"exp": (0.0, inf), "tanh": (-1.0, 1.0), "sin": (-1.0, 1.0), "cos": (-1.0, 1.0)}
_MAX_LOG_COEFFICIENT = 50  # Of a constant that is factored out of an exp or a power.


class Algebra:
    """Simplifies sums. `substitutions` replaces variables by sums.

    A result equals its source wherever every sum in `positive` is positive and no `exp` is clipped.
    """

    def __init__(self, get_variable_bounds: Callable[[str], Bounds]) -> None:
        self.substitutions: dict[str, Sum] = {}
        self.positive: dict[Sum, None] = {}
        self._get_variable_bounds = get_variable_bounds

    def simplify(self, line: Sum) -> Sum:
        terms = [new for term in line.terms for new in self._simplify_term(*term)]
        if 1 < len(terms) <= 3 and terms[0][1] < 0:  # b - a, and not -a + b
            terms.sort(key=lambda term: term[1] < 0)
        return Sum(terms)

    def compute_bounds(self, line: Sum) -> Bounds:
        """Return a lower and an upper bound of `line`, by interval arithmetic."""
        low = high = 0.0
        for product, coefficient in line.terms:
            term_bounds = coefficient, coefficient
            for atom, power in product:
                corners = [
                    a * b if a and b else 0.0
                    for b in self._compute_power_bounds(atom, power)
                    for a in term_bounds
                ]
                term_bounds = min(corners), max(corners)
            low, high = low + term_bounds[0], high + term_bounds[1]
        return low, high

    def _simplify_term(self, product: Product, coefficient: float) -> list[Term]:
        if all(not atom.arguments and atom.name not in self.substitutions for atom, _ in product):
            return [(product, coefficient)]
        factors = [(self._simplify_atom(atom), power) for atom, power in product]
        self.positive |= {base: None for base, power in factors if power < 0 or power % 1}
        if len(factors) == 1 and factors[0][1] == 1:
            inner = factors[0][0].terms
            # 2*(a - b) is not expanded, since that would add a parameter.
            if len(inner) < 2 or abs(coefficient) == 1 or sum(abs(c) == 1 for _, c in inner) < 2:
                return [(p, coefficient * c) for p, c in inner]
        return [_multiply_powers(factors, coefficient)]

    def _simplify_atom(self, atom: Atom) -> Sum:
        if not atom.arguments:
            return self.substitutions.get(atom.name) or Sum.from_value(atom)
        if not atom.name and not atom.arguments[0].variables:
            return Sum.from_value(atom)  # The divisor of a mean.
        value = self.simplify(_strip_domain_clip(atom))
        if atom.name in ACTIVATIONS and not value.variables:
            return Sum.from_value(ACTIVATIONS[atom.name](value.constant, np))
        match atom.name:
            case "":
                return value
            case "clip" | "max" | "min":
                return self._simplify_clip(value, *_get_clip_bounds(atom))
            case "exp":
                return _simplify_exp(value)
            case "sin":
                return _simplify_sin(value)
            case "tanh":
                return _call_symmetric("tanh", value)
            case "log":
                self.positive[value] = None
        return make_call(atom.name, value)

    def _simplify_clip(self, value: Sum, low: float, high: float) -> Sum:
        if not value.variables:
            return Sum.from_value(min(max(value.constant, low), high))
        min_value, max_value = self.compute_bounds(value)
        return clip(value, -inf if low <= min_value else low, inf if max_value <= high else high)

    def _compute_power_bounds(self, atom: Atom, power: float) -> Bounds:
        if not atom.arguments:
            low, high = self._get_variable_bounds(atom.name)
        elif atom.name in ("clip", "max", "min"):
            low, high = _get_clip_bounds(atom)
        elif atom.name:
            low, high = _FUNCTION_RANGES.get(atom.name, _UNBOUNDED)
        else:
            low, high = self.compute_bounds(atom.arguments[0])
        if low < 0 and (Sum.from_value(atom) if atom.name else atom.arguments[0]) in self.positive:
            low = 0.0
        if power == 1:
            return low, high
        return (0.0, inf) if low >= 0 or power % 2 != 1 else _UNBOUNDED


def _get_clip_bounds(atom: Atom) -> Bounds:
    first, last = atom.arguments[1].constant, atom.arguments[-1].constant
    return -inf if atom.name == "min" else first, inf if atom.name == "max" else last


def _strip_domain_clip(atom: Atom) -> Sum:
    """Return the first argument of `atom`, without the clip to the function's domain."""
    argument, inner = atom.arguments[0], atom.arguments[0].atom
    domain = next((a.domain for name, a in ACTIVATIONS.items() if name == atom.name), None)
    is_guarded = inner and inner.name == "clip" and _get_clip_bounds(inner) == domain
    return inner.arguments[0] if inner and is_guarded else argument


def _multiply_powers(factors: list[tuple[Sum, float]], coefficient: float) -> Term:
    """Multiply powers of sums. A sum of several terms is put in parentheses."""
    result: Product = ()
    for base, power in factors:
        if not base.terms and power > 0:
            return (), 0.0
        product, scale = base.terms[0] if len(base.terms) == 1 else ((), 0.0)
        # A root of a*b or of a^2 is not split, since it is defined for a negative a.
        is_separable = (
            scale > 0 and len(product) <= 1 and all(inner_power % 2 for _, inner_power in product)
        )
        is_bounded = scale and abs(power * log(abs(scale))) < _MAX_LOG_COEFFICIENT
        if (power == 1 and scale) or (is_bounded and (is_separable or power % 1 == 0)):
            result = multiply_products(
                result, tuple((atom, inner_power * power) for atom, inner_power in product)
            )
            coefficient *= scale**power
        else:
            result = multiply_products(result, ((Atom("", (base,)), power),))
    return result, coefficient


def _simplify_exp(exponent: Sum) -> Sum:
    """Rewrite `exp(c + p*log(a) + r)` as `exp(c) * a^p * exp(r)`."""
    factors, other_terms, scale = [], [], 1.0
    for term in exponent.terms:
        match term:
            case (), constant if abs(constant) < _MAX_LOG_COEFFICIENT:
                scale = exp(constant)
            case ((Atom("log", (base,)), 1),), power:
                factors.append((base, power))
            case _:
                other_terms.append(term)
    factors += [(make_call("exp", Sum(other_terms)), 1)] if other_terms else []
    return Sum([_multiply_powers(factors, scale)])


def _simplify_sin(angle: Sum) -> Sum:
    """Rewrite a phase that is a multiple of π/2 as a cosine or a sign."""
    quarter_turns = round(angle.constant / (pi / 2))
    if (
        not quarter_turns
        or not isclose(angle.constant, quarter_turns * pi / 2)
        or len(angle.terms) == 1
    ):
        return _call_symmetric("sin", angle)
    name = "cos" if quarter_turns % 2 else "sin"
    return _call_symmetric(name, angle - angle.constant) * (-1) ** (quarter_turns % 4 // 2)


def _call_symmetric(name: str, argument: Sum) -> Sum:
    """Call the even function `cos`, or an odd one, on an argument without a leading minus."""
    if argument.terms[0][1] > 0:
        return make_call(name, argument)
    return make_call(name, -argument) * (1 if name == "cos" else -1)
