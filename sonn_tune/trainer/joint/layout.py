"""The positions of a network's parameters in `theta`, and of its nodes in the pass buffers."""

from dataclasses import dataclass
from itertools import groupby
from typing import TypeGuard

import numpy as np

from sonn_tune.model.arrays import Indices
from sonn_tune.model.blocks import Block
from sonn_tune.model.inputs import Curve, Input
from sonn_tune.model.network import Network
from sonn_tune.trainer.joint.kernels import (
    BumpKernel,
    Kernel,
    TanhKernel,
    TermKernel,
    select_kernel,
)
from sonn_tune.trainer.samples import get_value_table


@dataclass(frozen=True)
class Stage:
    """A `block` of one family, with its node indices and its `span` of the parameter vector."""

    block: Block
    output_nodes: Indices
    span: slice


class Layout:
    """Parameter order: the tables of the first `learnable_count` inputs, neuron weights, head.

    Parameters at `frozen_indices` get no gradient. With `keep_zeros`, they include all zero
    weights.
    """

    def __init__(self, network: Network, learnable_count: int, keep_zeros: bool) -> None:
        self.input_count, self.output_count = len(network.inputs), len(network.head.bias)
        self.value_tables = [get_value_table(source) for source in network.inputs[:learnable_count]]
        self.table_entry_count = sum(map(len, self.value_tables))
        self.stages: list[Stage] = []
        self.kernels: list[tuple[type[Kernel], list[Block], slice, slice]] = []
        # In the buffers, neurons follow the squared inputs, the inputs and the constant 1.
        self.buffer_rows = self.input_count + np.arange(self.input_count + network.neurons)
        self.buffer_row_count = 2 * self.input_count + 1
        self.head_span = slice(self._assign_neurons(network), None)
        self.head_rows = np.append(self.buffer_rows[network.head.reads], 2 * self.input_count)
        head = np.vstack([network.head.weights, network.head.bias]).T
        weights = [stage.block.weights.ravel() for stage in self.stages]
        self.parameters = np.concatenate([*self.value_tables, *weights, head.ravel()])
        # The missing-cell entry stays 0 for inputs that cannot store a fill value.
        table_ends = np.cumsum([len(entries) for entries in self.value_tables])
        unfilled_indices = [
            end - 1 for i, end in enumerate(table_ends) if not has_fill(network.inputs[i])
        ]
        zero_indices = self.table_entry_count + np.flatnonzero(
            (self.parameters[self.table_entry_count :] == 0) & keep_zeros
        )
        self.frozen_indices = np.append(np.array(unfilled_indices, np.int64), zero_indices)

    def _assign_neurons(self, network: Network) -> int:
        """Order bumps, then tanh units, then other levels. Return the end of their parameters."""
        dense_kernels: list[type[Kernel]] = [BumpKernel, TanhKernel]
        end = self.table_entry_count
        kernel_types = [select_kernel(level.block, self.input_count) for level in network.levels]
        ranks = [
            i + 2 if kernel_type is TermKernel else dense_kernels.index(kernel_type)
            for i, kernel_type in enumerate(kernel_types)
        ]
        for _, group in groupby(np.argsort(ranks, kind="stable"), ranks.__getitem__):
            start, first_row, blocks = end, self.buffer_row_count, []
            for level_index in group:
                block = network.levels[level_index].block
                output_nodes = network.levels[level_index].writes
                self.stages.append(
                    Stage(block, output_nodes, slice(end, end := end + block.weights.size))
                )
                self.buffer_rows[output_nodes] = self.buffer_row_count + np.arange(len(block))
                self.buffer_row_count += len(block)
                blocks.append(block)
            self.kernels.append(
                (
                    kernel_types[level_index],
                    blocks,
                    slice(start, end),
                    slice(first_row, self.buffer_row_count),
                )
            )
        return end


def has_fill(source: Input) -> TypeGuard[Curve]:
    return isinstance(source, Curve) and source.fill is not None
