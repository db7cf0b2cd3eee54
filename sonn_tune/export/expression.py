"""Symbolic polynomials on which a model's own arithmetic runs, so that no exporter restates it.

Products are expanded as they are formed. A Chebyshev neuron therefore becomes an ordinary
polynomial with one term per weight, instead of its nested recurrence.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from math import isfinite
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from sonn_tune.model.activations import PRIMITIVES


class Atom(NamedTuple):
    """A variable, or a function of `arguments`. A function without a `name` is parentheses."""

    name: str
    arguments: tuple[Sum, ...] = ()


# Atoms with their powers. The constant term has none.
Product = tuple[tuple[Atom, float], ...]
Term = tuple[Product, float]


class Arithmetic(Protocol):
    """The operations that evaluate a `Sum`: on arrays, SymPy expressions or graph nodes."""

    def call_function(self, name: str, *arguments: Any) -> Any: ...

    def raise_to_power(self, base: Any, exponent: float) -> Any: ...

    def sum_terms(self, terms: list[tuple[list[Any], float]]) -> Any:
        """Return the sum of `terms`, each given as its factors and its coefficient."""


class Sum:
    """Products of atoms, each with its coefficient. Like terms are merged, and zeros dropped."""

    def __init__(self, terms: Iterable[Term]) -> None:
        self.terms = terms = list(terms)
        merged = dict(terms)
        if len(merged) < len(terms) or not all(merged.values()):
            merged = dict.fromkeys(merged, 0.0)
            for product, coefficient in terms:
                merged[product] += coefficient
            self.terms = [term for term in merged.items() if term[1]]

    @staticmethod
    def from_value(value: Sum | Atom | float, power: float = 1) -> Sum:
        if isinstance(value, Atom):
            return Sum([(((value, power),), 1.0)])
        return value if isinstance(value, Sum) else Sum([((), float(value))])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sum) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> frozenset[Term]:
        return frozenset(self.terms)

    def __add__(self, other: Sum | float) -> Sum:
        return Sum(self.terms + Sum.from_value(other).terms)

    def __mul__(self, other: Sum | float) -> Sum:
        if not isinstance(other, Sum):
            return Sum([(product, a * other) for product, a in self.terms])
        return Sum((multiply_products(p, q), a * b) for p, a in self.terms for q, b in other.terms)

    __rmul__ = __mul__

    def __radd__(self, other: float) -> Sum:
        return Sum.from_value(other) + self

    def __neg__(self) -> Sum:
        return self * -1.0

    def __sub__(self, other: Sum | float) -> Sum:
        return self + -other

    def __rsub__(self, other: float) -> Sum:
        return -self + other

    def __pow__(self, power: float) -> Sum:
        if not self.terms and power > 0:
            return self
        is_negated = power % 2 == 0 and self.terms and self.terms[0][1] < 0
        return Sum.from_value(Atom("", (-self if is_negated else self,)), power)

    def __truediv__(self, other: Sum | float) -> Sum:
        return self * other**-1

    def __rtruediv__(self, other: float) -> Sum:
        return self**-1 * other

    @property
    def constant(self) -> float:
        return next((coefficient for product, coefficient in self.terms if not product), 0.0)

    @property
    def atom(self) -> Atom | None:
        """The atom that equals the whole sum, or None if there is none."""
        match self.terms:
            case [(((atom, 1),), 1)]:
                return atom
        return None

    def iterate_terms(self) -> Iterator[Term]:
        """Yield the terms of this sum, and those of its atoms' arguments."""
        yield from self.terms
        for argument in [a for p, _ in self.terms for atom, _ in p for a in atom.arguments]:
            yield from argument.iterate_terms()

    @cached_property
    def variables(self) -> list[str]:
        """The variable names, with one entry per occurrence."""
        return [
            a.name for product, _ in self.iterate_terms() for a, _ in product if not a.arguments
        ]

    def evaluate(self, variables: dict[str, Any], arithmetic: Arithmetic) -> Any:
        def evaluate_factor(atom: Atom, power: float) -> Any:
            argument_values = [
                argument.evaluate(variables, arithmetic) for argument in atom.arguments
            ]
            if not argument_values:
                value = variables[atom.name]
            else:
                value = (
                    arithmetic.call_function(atom.name, *argument_values)
                    if atom.name
                    else argument_values[0]
                )
            return value if power == 1 else arithmetic.raise_to_power(value, power)

        return arithmetic.sum_terms([([evaluate_factor(*f) for f in p], c) for p, c in self.terms])


def make_variable(name: str) -> Sum:
    return Sum.from_value(Atom(name))


def make_call(name: str, *arguments: Sum | float) -> Sum:
    return Sum.from_value(Atom(name, tuple(map(Sum.from_value, arguments))))


def clip(value: Sum, low: float, high: float) -> Sum:
    """Clip `value` to `[low, high]`. Either bound may be infinite."""
    if isfinite(low) and isfinite(high):
        return make_call("clip", value, low, high)
    value = make_call("max", value, low) if isfinite(low) else value
    return make_call("min", value, high) if isfinite(high) else value


def multiply_products(left: Product, right: Product) -> Product:
    """Multiply two products. Factors are ordered: variables, parentheses, functions."""
    if not left or not right:
        return left or right
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + power
    factors = (factor for factor in powers.items() if factor[1])
    return tuple(sorted(factors, key=lambda factor: (bool(factor[0].arguments), factor[0].name)))


def raise_to_power(base: Sum | float, exponent: float) -> Sum:
    """Return `base ** exponent` as one factor, in parentheses unless `base` is a single atom."""
    base = Sum.from_value(base)
    return Sum.from_value(base.atom or Atom("", (base,)), exponent)


FUNCTIONS: Any = SimpleNamespace(
    clip=clip, power=raise_to_power, **{name: partial(make_call, name) for name in PRIMITIVES}
)
