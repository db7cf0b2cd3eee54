"""Sufficient statistics for the squared loss of candidates, so that fits need no row access."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.families import Family
from sonn_tune.trainer.device import multiply_transposed, to_array
from sonn_tune.trainer.joint.terms import build_design

_MAX_CELL_COUNT = 1 << 19  # Tensor elements in memory at once during accumulation.
_ROUNDING_BOUNDS = {torch.float32: 1e-6, torch.float64: 1e-11}


@dataclass(frozen=True)
class Moments:
    """Weighted means over rows, in float64, of a candidate's terms `t` and the targets `y`.

    `gram` is t t', (candidates, terms, terms). `cross` is t y', (candidates, terms, outputs).
    `target_moment` is y y', (outputs, outputs), or (candidates, 1, 1) after `project_targets`.
    `rounding` bounds their relative error, which depends on the dtype of the rows.
    """

    gram: Tensor
    cross: Tensor
    target_moment: Tensor
    rounding: float

    def compute_loss(self, weights: Tensor) -> Tensor:
        """Return each candidate's mean squared error at `weights`, for a single output."""
        linear_term = torch.baddbmm(self.cross, self.gram, weights[..., None], beta=-2)
        # Rounding can make the loss of an exact fit negative.
        return (
            torch.baddbmm(self.target_moment, weights[:, None], linear_term).view(-1).clamp(min=0)
        )

    def project_targets(self, mix: Tensor) -> Moments:
        """Return the moments for the target `mix . y`, where `mix` is (candidates, outputs, 1)."""
        return Moments(
            self.gram, self.cross @ mix, mix.mT @ self.target_moment @ mix, self.rounding
        )


def compute_moments(
    family: Family, x: Tensor, reads: Tensor, fixed: Tensor | None, y: Tensor, weight: Tensor | None
) -> Moments:
    """Compute the moments of the candidates that read the input tuples `reads`, (candidates, dim).

    `x` is (inputs, rows) and `y` is (outputs, rows). `weight` has a mean of 1, or is None.
    """
    is_pairwise = family.dim == 2 and family.name != "rbf"
    # Computing the products of all input pairs is faster unless most of them are unused.
    if (
        is_pairwise
        and (len(x) * (2 * family.max_degree + len(y))) ** 2
        < 60 * len(reads) * family.weight_count**2
    ):
        gram, cross, target_moment = _accumulate_pairwise(family, x, reads, y, weight)
    else:
        gram, cross = _accumulate_per_candidate(family, x, reads, fixed, y, weight)
        target_moment = ((y if weight is None else y * weight) @ y.T).double()
    row_count = x.shape[1]
    return Moments(
        gram / row_count, cross / row_count, target_moment / row_count, _ROUNDING_BOUNDS[x.dtype]
    )


def _accumulate_per_candidate(
    family: Family, x: Tensor, reads: Tensor, fixed: Tensor | None, y: Tensor, weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the unnormalized `gram` and `cross` from each candidate's design matrix."""
    gram = x.new_zeros(len(reads), family.weight_count, family.weight_count, dtype=torch.float64)
    cross = x.new_zeros(len(reads), family.weight_count, len(y), dtype=torch.float64)
    chunk_size = min(x.shape[1], 2048)
    batch_size = max(1, _MAX_CELL_COUNT // (chunk_size * family.weight_count))
    for start in range(0, x.shape[1], chunk_size):
        chunk = slice(start, start + chunk_size)
        for batch_start in range(0, len(reads), batch_size):
            batch = slice(batch_start, batch_start + batch_size)
            terms = build_design(
                family, x[:, chunk][reads[batch].T], None if fixed is None else fixed[batch]
            )
            weighted_terms = terms if weight is None else terms * weight[chunk]
            gram[batch] += weighted_terms @ terms.mT
            cross[batch] += weighted_terms @ y[:, chunk].T
    return gram, cross


def _accumulate_pairwise(
    family: Family, x: Tensor, reads: Tensor, y: Tensor, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the unnormalized moments of two-input candidates, from products shared by all.

    Every entry for a pair (a, b) is a combination of sums of P_i(a) P_j(b), times y for `cross`.
    """
    degree, input_count, output_count = family.max_degree, len(x), len(y)
    term_basis_size, product_basis_size = 1 + degree * input_count, 1 + 2 * degree * input_count
    basis_sums = x.new_zeros(
        product_basis_size + output_count, product_basis_size + output_count, dtype=torch.float64
    )
    target_sums = x.new_zeros(output_count * term_basis_size, term_basis_size, dtype=torch.float64)
    chunk_size = max(512, _MAX_CELL_COUNT // product_basis_size)
    for start in range(0, x.shape[1], chunk_size):
        chunk = slice(start, start + chunk_size)
        polynomials, target = family.evaluate_polynomials(x[:, chunk], 2 * degree), y[:, chunk]
        basis = torch.cat([x.new_ones(1, target.shape[1]), *polynomials[1:], target])
        if weight is not None:
            basis *= weight[chunk].sqrt()
        basis_sums += multiply_transposed(basis, basis)
        target_sums += multiply_transposed(
            (target[:, None] * basis[:term_basis_size]).view(output_count * term_basis_size, -1),
            basis[:term_basis_size],
        )

    # The index arrays are small, so NumPy builds them faster than torch.
    degrees = np.arange(2 * degree + 1)
    a, b = (1 + (degrees - 1) * input_count + to_array(reads).T[..., None]) * (degrees > 0)
    i, j = np.transpose(family.term_degrees)
    pair_indices = a[:, :, None] * len(basis_sums) + b[:, None, :]
    output_offsets = np.arange(output_count) * term_basis_size**2
    cross_indices = (a[:, i] * term_basis_size + b[:, j])[..., None] + output_offsets
    pair_sums, cross = (
        sums.take(torch.as_tensor(indices, device=x.device))
        for sums, indices in ((basis_sums, pair_indices), (target_sums, cross_indices))
    )
    gram = pair_sums.view(len(reads), -1).mm(_build_product_matrix(family).to(x.device))
    return (
        gram.view(-1, family.weight_count, family.weight_count),
        cross,
        basis_sums[product_basis_size:, product_basis_size:],
    )


@cache
def _build_product_matrix(family: Family) -> Tensor:
    """Return the matrix that maps the means of P_i(a) P_j(b) to the entries of `gram`."""
    max_degree = 2 * family.max_degree
    points = torch.linspace(0, torch.pi, 2 * max_degree + 1, dtype=torch.float64).cos()
    polynomials = torch.stack(
        [points * 0 + p for p in family.evaluate_polynomials(points, max_degree)]
    )
    term_basis = polynomials[: family.max_degree + 1]
    products = (term_basis[:, None] * term_basis).flatten(0, 1)
    expansion = torch.linalg.lstsq(polynomials.T, products.T).solution
    expansion = expansion * (expansion.abs() > 1e-9)
    expansion = expansion.view(max_degree + 1, len(term_basis), len(term_basis))
    a, b = (expansion[:, d][:, :, d] for d in torch.tensor(family.term_degrees).T)
    return (a[:, None] * b[None]).reshape((max_degree + 1) ** 2, -1)
