"""Tensor operations for the families that are weighted sums of terms."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from sonn_tune.model.families import Family


class _Functions:
    """The torch namespace, with a `tanh` that is several times faster."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def tanh(self, z: Tensor) -> Tensor:
        return (2 * z).sigmoid_().mul_(2).sub_(1)


FUNCTIONS = _Functions()


def build_design(family: Family, xs: Tensor, fixed: Tensor | None = None) -> Tensor:
    """Return the design matrices, (neurons, terms, rows), for `xs`, (dim, neurons, rows)."""
    if fixed is not None:
        # The centres are vectorized as an extra dimension.
        centre = fixed.view(len(fixed), family.centers, -1, 1).unbind(2)
        gaussians = family.evaluate_gaussian(xs[:, :, None].unbind(), centre, FUNCTIONS)
        return torch.cat([gaussians / gaussians.sum(1, keepdim=True), xs.transpose(0, 1)], dim=1)
    terms = family.evaluate_terms(xs.unbind(), (), FUNCTIONS)
    terms = [term if isinstance(term, Tensor) else torch.ones_like(xs[0]) for term in terms]
    return torch.stack(terms).transpose(0, 1)


def compute_weighted_sum(
    family: Family, xs: Tensor, weights: Tensor, fixed: Tensor | None
) -> Tensor:
    """Return `weights` times the design, (neurons, rows), without stacking polynomial terms."""
    if fixed is not None:
        return torch.bmm(weights[:, None], build_design(family, xs, fixed))[:, 0]
    _, first_term, *terms = family.evaluate_terms(xs.unbind(), (), FUNCTIONS)
    constant, slope, *other_weights = weights.T[..., None]
    total = (first_term * slope).add_(constant)
    for term, weight in zip(terms, other_weights, strict=True):
        total.addcmul_(term, weight)
    return total


def compute_input_gradients(
    family: Family, xs: Tensor, terms: Tensor, weights: Tensor, fixed: Tensor | None
) -> Tensor:
    """Return the derivative of the weighted sum in each input, (dim, neurons, rows)."""
    if fixed is None:
        derivative_weights = (weights @ _build_derivative_tensor(family).to(weights)).transpose(
            0, 1
        )
        return torch.bmm(derivative_weights, terms).transpose(0, 1)
    with torch.inference_mode(False), torch.enable_grad():
        xs = xs.clone().requires_grad_()
        total = compute_weighted_sum(family, xs, weights.clone(), fixed.clone()).sum()
        return torch.autograd.grad(total, xs)[0]


@cache
def _build_derivative_tensor(family: Family) -> Tensor:
    """Return each term's derivative in each input in the same basis, (dim, terms, terms)."""
    points = torch.linspace(-1, 1, 4 * family.max_degree + 1, dtype=torch.float64)
    # Complex-step differentiation is exact, and reuses the definition of the polynomials.
    polynomials = torch.stack(
        [
            points * 0 + polynomial
            for polynomial in family.evaluate_polynomials(points + 1e-30j, family.max_degree)
        ]
    )
    coefficients = torch.linalg.lstsq(polynomials.real.T, polynomials.imag.T * 1e30).solution.T
    term_indices = {degrees: term_index for term_index, degrees in enumerate(family.term_degrees)}
    result = coefficients.new_zeros(family.dim, family.weight_count, family.weight_count)
    for degrees, term_index in term_indices.items():
        for input_index, degree in enumerate(degrees):
            for lower_degree in range(degree):
                lower_degrees = (*degrees[:input_index], lower_degree, *degrees[input_index + 1 :])
                column = term_indices[lower_degrees]
                result[input_index, term_index, column] = coefficients[degree, lower_degree]
    return result
