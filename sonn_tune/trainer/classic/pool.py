"""The standardized nodes that a classic layer can read.

Candidates are fitted to standardized inputs, which keeps their moments well conditioned for any
feature units. The exported network reads the unstandardized nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import comb, prod

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.blocks import Block
from sonn_tune.model.families import Family
from sonn_tune.trainer.device import to_array


@dataclass(frozen=True)
class Pool:
    """The `nodes` and their values `z = gain * value + offset`, (nodes, train then dev rows)."""

    nodes: Indices
    z: Tensor
    gain: Floats
    offset: Floats

    @staticmethod
    def from_values(first_node: int, values: Tensor, train_row_count: int) -> Pool:
        """Standardize `values` in place, for nodes with consecutive indices from `first_node`."""
        mean = values[:, :train_row_count].mean(1, keepdim=True)
        # A norm over many elements loses precision.
        chunks = values.sub_(mean)[:, :train_row_count].split(1 << 14, 1)
        squared_norms = sum(
            to_array(torch.linalg.vector_norm(chunk, dim=1)) ** 2 for chunk in chunks
        )
        # With one value per node, NumPy is faster than a chain of tensor operations.
        means, deviations = to_array(mean)[:, 0], np.sqrt(squared_norms / train_row_count)
        is_varying = deviations > 16 * torch.finfo(values.dtype).eps * np.abs(means)
        gain = is_varying / np.where(is_varying, deviations, 1.0)
        values *= values.new_tensor(gain[:, None])
        return Pool(first_node + np.arange(len(values)), values, gain, -gain * means)

    @staticmethod
    def concatenate(pools: Sequence[Pool], buffer_pool: Pool) -> Pool:
        """Concatenate `pools` into the memory of `buffer_pool`, to avoid a slow allocation."""
        nodes, gain, offset = (
            np.concatenate([getattr(pool, name) for pool in pools])
            for name in ("nodes", "gain", "offset")
        )
        return Pool(
            nodes,
            torch.cat(
                [pool.z for pool in pools],
                out=buffer_pool.z.resize_(len(nodes), pools[0].z.shape[1]),
            ),
            gain,
            offset,
        )

    def get_family_inputs(self, family: Family) -> Tensor:
        """Return the values from which the terms of `family` are computed."""
        return (self.z / 2).tanh_() if _is_squashed(family) else self.z

    def build_adapter(self, family: Family, layer: int) -> Block | None:
        """Return neurons that compute `get_family_inputs`, or None if the weights absorb it."""
        if family.name != "rbf" and not _is_squashed(family):
            return None
        weights = np.stack([self.offset, self.gain], axis=1)
        linear_family, reads = Family("linear", dim=1), self.nodes[:, None]
        if family.name == "rbf":
            return Block(layer, linear_family, reads, weights)
        return Block(layer, linear_family, reads, weights / 2, "tanh")

    def build_weight_transform(self, family: Family, reads: Indices) -> Floats:
        """Return the map, (candidates, terms, terms), from fitted weights to exported weights."""
        if family.name == "rbf" or _is_squashed(family):
            return np.eye(family.weight_count)[None]
        binomials, gain_powers, offset_powers = _expand_binomials(family)
        gain, offset = self.gain[reads][:, None, None], self.offset[reads][:, None, None]
        return binomials * (gain**gain_powers * offset**offset_powers).prod(axis=3)


def _is_squashed(family: Family) -> bool:
    return family.name in ("legendre", "chebyshev")


@cache
def _expand_binomials(family: Family) -> tuple[Indices, Indices, Indices]:
    """Expand each term in `gain * x + offset`: return coefficients, gain and offset powers."""
    binomials = [
        [prod(map(comb, high, low, strict=True)) for high in family.term_degrees]
        for low in family.term_degrees
    ]
    powers = np.array(family.term_degrees)
    return np.array(binomials), powers[:, None], np.maximum(powers[None] - powers[:, None], 0)
