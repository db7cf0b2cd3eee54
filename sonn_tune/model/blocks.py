"""Blocks of neurons of one family, and the order in which a network evaluates them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.activations import ACTIVATIONS, ActivationName
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.families import Family, Functions, expand_bump_exponent


@dataclass(frozen=True)
class Block:
    """`reads` is (neurons, family.dim) node indices, and `weights` is (neurons, family.size).

    `fixed` holds each `rbf` neuron's centres. A value passes through `activation`, then `clamp`.
    """

    layer: int
    family: Family
    reads: Indices
    weights: Floats
    activation: ActivationName | None = None
    fixed: Floats | None = None
    clamp: tuple[float, float] | None = None

    def __len__(self) -> int:
        return len(self.reads)

    @property
    def parameter_matrix(self) -> Floats:
        return self.weights if self.fixed is None else np.hstack([self.weights, self.fixed])

    @property
    def active_read_mask(self) -> NDArray[np.bool_]:
        """The mask of the `reads` that have an effect: their weight or sharpness is not 0."""
        if self.family.name in ("linear", "bump"):
            return self.weights[:, -self.family.dim :] != 0
        return np.ones(self.reads.shape, bool)

    @property
    def exponent_count(self) -> int:
        """The number of nodes that a product reads repeatedly, which are printed as powers."""
        rows = self.reads if self.family.name == "product" else ()
        return sum(int((np.bincount(reads) > 1).sum()) for reads in rows)

    def compute_output(
        self, xs: Sequence[Any], weights: Sequence[Any], fixed: Sequence[Any], fn: Functions
    ) -> Any:
        """Evaluate one neuron, or all at once, from the inputs `xs` and the parameters."""
        return self.apply_activation(self.family.evaluate_neuron(xs, weights, fixed, fn), fn)

    def apply_activation(self, value: Any, fn: Functions) -> Any:
        if self.activation:
            value = ACTIVATIONS[self.activation](value, fn)
        return value if self.clamp is None else fn.clip(value, *self.clamp)

    def select_neurons(self, mask: Any) -> Block:
        fixed = None if self.fixed is None else self.fixed[mask]
        return replace(self, reads=self.reads[mask], weights=self.weights[mask], fixed=fixed)


@dataclass(frozen=True)
class Level:
    """Neurons that are evaluated in one batch. `writes` holds their node indices."""

    block: Block
    writes: Indices

    def compute_outputs(self, nodes: Floats) -> Floats:
        """Return the (neurons, rows) values for `nodes` of shape (nodes, rows)."""
        block = self.block
        if block.family.name not in ("linear", "bump"):
            fixed = [] if block.fixed is None else list(block.fixed.T[..., None])
            weights = list(block.weights.T[..., None])
            return block.compute_output(list(nodes[block.reads.T]), weights, fixed, np)
        read_nodes, matrix = self._dense_weights
        x = nodes[read_nodes]
        if block.family.name == "linear":
            return block.apply_activation(matrix @ np.vstack([np.ones_like(x[0]), x]), np)
        exponent = matrix @ np.vstack([np.ones_like(x[0]), x, x * x])
        # An exp that underflows is many times slower, and its result is negligible.
        return block.apply_activation(
            np.exp(np.maximum(exponent, -100.0, out=exponent), out=exponent), np
        )

    @cached_property
    def _dense_weights(self) -> tuple[Indices, Floats]:
        """The nodes read, and each neuron's weights on 1, on those nodes and on any squares."""
        block, weights = self.block, self.block.weights
        read_nodes, columns = np.unique(block.reads, return_inverse=True)
        is_linear = block.family.name == "linear"
        constant, *powers = (
            (weights[:, :1], weights[:, 1:]) if is_linear else expand_bump_exponent(weights)
        )
        matrices = np.zeros((len(powers), len(block), len(read_nodes)))
        for matrix, per_input in zip(matrices, powers, strict=True):
            np.add.at(matrix, (np.arange(len(block))[:, None], columns), per_input)
        return read_nodes, np.hstack([constant, *matrices])


def group_into_levels(blocks: Sequence[Block], input_count: int) -> list[Level]:
    """Group neurons by their depth in the graph, which needs fewer operations than by layer."""
    depth_of = np.zeros(input_count + sum(map(len, blocks)), dtype=int)
    groups, start = defaultdict(list), input_count
    for block in blocks:
        nodes = start + np.arange(len(block))
        depth_of[nodes] = depths = depth_of[block.reads].max(axis=1) + 1
        for depth in set(depths.tolist()):
            mask = depths == depth
            groups[depth, block.family, block.activation, block.clamp].append(
                (block.select_neurons(mask), nodes[mask])
            )
        start += len(block)
    return [
        _merge_blocks(*zip(*groups[key], strict=True)) for key in sorted(groups, key=lambda k: k[0])
    ]


def _merge_blocks(blocks: Sequence[Block], writes: Sequence[Indices]) -> Level:
    block = replace(
        blocks[0],
        reads=np.concatenate([block.reads for block in blocks]),
        weights=np.concatenate([block.weights for block in blocks]),
    )
    if fixed := [block.fixed for block in blocks if block.fixed is not None]:
        block = replace(block, fixed=np.concatenate(fixed))
    return Level(block, np.concatenate(writes))
