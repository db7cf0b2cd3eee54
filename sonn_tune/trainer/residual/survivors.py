"""Selects the survivors of a residual layer, from one matrix of second moments."""

from typing import NamedTuple

import numpy as np
import torch

from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.blocks import Block
from sonn_tune.trainer.candidates.selection import (
    select_by_loss_reduction,
)
from sonn_tune.trainer.device import multiply_transposed, to_array
from sonn_tune.trainer.joint.kernels import evaluate_blocks
from sonn_tune.trainer.residual.proposals import Residual


class Survivors(NamedTuple):
    """The selected neurons and their head `weights`.

    `correction` is the part of their output that the existing nodes and the bias already span.
    """

    blocks: list[Block]
    weights: Floats
    correction: Floats


def select_survivors(
    blocks: list[Block],
    residual: Residual,
    node_signs: Floats,
    max_count: int,
    parameter_budget: float,
) -> Survivors:
    """Select up to `max_count` neurons of `blocks` that together reduce the loss most."""
    output_count = len(residual.target)
    cost = np.concatenate(
        [np.full(len(b), b.parameter_matrix.shape[1] + output_count, float) for b in blocks]
    )
    must_be_positive = np.concatenate([node_signs[block.reads].any(axis=1) for block in blocks])
    nodes, sqrt_weight = residual.nodes, residual.weight.sqrt()
    rows = [nodes, torch.ones_like(nodes[:1]), evaluate_blocks(blocks, nodes), residual.target]
    terms = torch.cat(rows).mul_(sqrt_weight)
    moments = multiply_transposed(terms, terms).double()
    # Project out the existing nodes, whose span the head already covers: a Schur complement.
    existing, new = slice(len(nodes) + 1), slice(len(nodes) + 1, None)
    moments.diagonal()[existing].mul_(1 + 1e-5).add_(0.1)
    factor = torch.linalg.cholesky_ex(moments[existing, existing]).L
    whitened = torch.linalg.solve_triangular(factor, moments[existing, new], upper=False)
    projected = to_array(moments[new, new] - multiply_transposed(whitened.T, whitened.T))
    gram, cross = np.hsplit(projected[: len(cost)], [len(cost)])
    selected, weights = select_by_loss_reduction(
        gram, cross, max_count, cost, parameter_budget, must_be_positive
    )
    weights *= residual.scale
    spanned = whitened[:, selected] @ whitened.new_tensor(weights)
    correction = to_array(torch.linalg.solve_triangular(factor.T, spanned, upper=True))
    return Survivors(_take_neurons(blocks, np.array(selected)), weights, correction)


def _take_neurons(blocks: list[Block], indices: Indices) -> list[Block]:
    """Return the non-empty blocks of the neurons at the sorted `indices`, counted over `blocks`."""
    selected_blocks, start = [], 0
    for block in blocks:
        is_in_block = (start <= indices) & (indices < start + len(block))
        if is_in_block.any():
            selected_blocks.append(block.select_neurons(indices[is_in_block] - start))
        start += len(block)
    return selected_blocks
