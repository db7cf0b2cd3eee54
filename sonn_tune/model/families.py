"""Neuron families. Each basis is plain arithmetic, so it runs on tensors, arrays and symbols."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from math import prod
from typing import Any, Literal

FamilyName = Literal[
    "linear", "linear_cov", "quadratic", "cubic", "polyquad", "legendre", "chebyshev", "rbf", "bump"
]


# A namespace with functions such as `exp` and `clip`: NumPy, torch or the symbolic equivalent.
Functions = Any


@dataclass(frozen=True)
class Family:
    """A kind of neuron over `dim` inputs. Options that a family does not have are ignored."""

    name: FamilyName | Literal["product"]
    dim: int = 2
    degree: int = 3
    cross: bool | int = True
    squares: bool = True
    centers: int = 16

    @property
    def weight_count(self) -> int:
        """The number of weights in one neuron."""
        if self.name in ("bump", "product"):
            return 2 * self.dim if self.name == "bump" else 0
        if self.name in ("rbf", "linear"):
            return self.dim + (self.centers if self.name == "rbf" else 1)
        return len(self.term_degrees)

    @cached_property
    def term_degrees(self) -> list[tuple[int, ...]]:
        """For each term of a polynomial family, the degree of each input."""

        def build_term(degrees: dict[int, int]) -> tuple[int, ...]:
            return tuple(degrees.get(i, 0) for i in range(self.dim))

        max_degree = {"quadratic": 2, "cubic": 3, "polyquad": 1 + self.squares}.get(self.name, 1)
        max_cross_degree = 0 if self.name == "linear" else 2
        if self.name in ("legendre", "chebyshev"):
            max_degree = self.degree
            max_cross_degree = 2 if self.cross is True else int(self.cross)
        univariate_terms = [
            build_term({i: degree}) for degree in range(1, max_degree + 1) for i in range(self.dim)
        ]
        cross_terms = [
            build_term({i: a, j: b})
            for a, b in product(range(1, min(max_degree, max_cross_degree - 1) + 1), repeat=2)
            if a + b <= max_cross_degree
            for i, j in combinations(range(self.dim), 2)
        ]
        return [build_term({}), *univariate_terms, *cross_terms]

    @cached_property
    def max_degree(self) -> int:
        """The highest degree of any single input."""
        return max(map(max, self.term_degrees))

    @property
    def constant_weights(self) -> list[float]:
        """The weights for which a neuron's output is 1 everywhere."""
        unit_weight_count = self.centers if self.name == "rbf" else 1
        return [1.0] * unit_weight_count + [0.0] * (self.weight_count - unit_weight_count)

    def evaluate_polynomials(self, x: Any, degree: int) -> list[Any]:
        """Evaluate the family's polynomials at `x`, from degree 0 to `degree`."""
        values = [1.0, x]
        for n in range(1, degree):
            if self.name == "chebyshev":
                values.append(2.0 * x * values[n] - values[n - 1])
            elif self.name == "legendre":
                values.append((2 * n + 1) / (n + 1) * x * values[n] - n / (n + 1) * values[n - 1])
            else:
                values.append(x * values[n])
        return values

    def evaluate_terms(self, xs: Sequence[Any], fixed: Sequence[Any], fn: Functions) -> list[Any]:
        """Evaluate the terms that a neuron's weights multiply. A constant term is the float 1."""
        if self.name == "rbf":
            return [*self._evaluate_normalized_gaussians(xs, fixed, fn), *xs]
        if self.name == "linear":
            return [1.0, *xs]
        bases = [self.evaluate_polynomials(x, self.max_degree) for x in xs]
        terms = []
        for degrees in self.term_degrees:
            factors = [basis[d] for basis, d in zip(bases, degrees, strict=True) if d] or [1.0]
            terms.append(factors[0] * factors[1] if len(factors) > 1 else factors[0])
        return terms

    def evaluate_neuron(
        self, xs: Sequence[Any], weights: Sequence[Any], fixed: Sequence[Any], fn: Functions
    ) -> Any:
        """Evaluate a neuron at the inputs `xs`, before its activation and clamp."""
        if self.name == "product":
            return prod(xs[1:], start=xs[0])
        if self.name == "bump":
            return fn.exp(-_compute_squared_distance(xs, weights[: self.dim], weights[self.dim :]))
        terms = self.evaluate_terms(xs, fixed, fn)
        return _sum_terms([weight * term for weight, term in zip(weights, terms, strict=True)])

    def evaluate_gaussian(self, xs: Sequence[Any], fixed: Sequence[Any], fn: Functions) -> Any:
        """Evaluate one Gaussian of an `rbf` neuron. `fixed` is its centre and inverse width."""
        distance = _compute_squared_distance(xs, fixed[: self.dim], [fixed[self.dim]] * self.dim)
        # Clipping keeps the sum of the Gaussians positive far from every centre.
        return fn.exp(-0.5 * fn.clip(distance, 0.0, 80.0))

    def _evaluate_normalized_gaussians(
        self, xs: Sequence[Any], fixed: Sequence[Any], fn: Functions
    ) -> list[Any]:
        starts = range(0, len(fixed), self.dim + 1)
        gaussians = [self.evaluate_gaussian(xs, fixed[start:], fn) for start in starts]
        total = _sum_terms(gaussians)
        return [gaussian / total for gaussian in gaussians]


def expand_bump_exponent(weights: Any) -> tuple[Any, Any, Any]:
    """Expand the exponents of `bump` neurons into constant, linear and quadratic coefficients."""
    dim = weights.shape[1] // 2
    centre, precision = weights[:, :dim], weights[:, dim:] ** 2
    slope = precision * centre
    return -(slope * centre).sum(1)[:, None], 2 * slope, -precision


def _compute_squared_distance(
    xs: Sequence[Any], centre: Sequence[Any], sharpness: Sequence[Any]
) -> Any:
    return _sum_terms([(s * (x - c)) ** 2 for x, c, s in zip(xs, centre, sharpness, strict=True)])


def _sum_terms(terms: Sequence[Any]) -> Any:
    return sum(terms[1:], terms[0])
