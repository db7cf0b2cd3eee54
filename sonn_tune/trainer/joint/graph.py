"""A network as a function of one flat parameter vector `theta`."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.inputs import Input
from sonn_tune.model.losses import Loss
from sonn_tune.model.network import Head, Network
from sonn_tune.trainer.device import to_array
from sonn_tune.trainer.joint.layout import Layout, has_fill
from sonn_tune.trainer.joint.passes import Pass
from sonn_tune.trainer.samples import Sample

PASS_ROW_COUNT = 4096  # Rows per pass, sized to fit in the CPU cache.


class Graph:
    """Evaluates `network` at any `theta`. `initial_theta` has its parameters in `layout` order."""

    def __init__(
        self, network: Network, learnable_count: int, reference: Tensor, keep_zeros: bool = False
    ) -> None:
        self.network, self.task, self.keep_zeros = network, network.task, keep_zeros
        self.layout = layout = Layout(network, learnable_count, keep_zeros)
        self.value_tables = layout.value_tables
        self.table_entry_count = layout.table_entry_count
        self.input_count = layout.input_count
        self.stages, self.head_span = layout.stages, layout.head_span
        self.initial_theta = reference.new_tensor(layout.parameters)
        self._pass = Pass(layout, self.initial_theta.clone())

    def load_parameters(self, theta: Tensor) -> Pass:
        """Return the graph's only pass, with `theta` as its parameters."""
        self._pass.theta.copy_(theta)
        return self._pass

    def forward(self, theta: Tensor, rows: Sample) -> tuple[Tensor, Pass]:
        """Return the scores and their pass, whose buffers are valid until the next call."""
        return self.load_parameters(theta).forward(rows), self._pass

    def compute_scores(self, theta: Tensor, rows: Sample) -> Tensor:
        chunks = rows.iter_chunks(PASS_ROW_COUNT)
        return torch.cat([*map(self.load_parameters(theta).forward, chunks)], dim=1)

    def compute_gradient(self, loss: Loss, theta: Tensor, rows: Sample) -> tuple[Tensor, Tensor]:
        """Return the gradient of the weighted sum of `loss` over `rows`, and the scores."""
        network_pass, gradient, scores = self.load_parameters(theta), torch.zeros_like(theta), []
        for chunk in rows.iter_chunks(PASS_ROW_COUNT):
            scores.append(network_pass.forward(chunk))
            score_gradient = loss.compute_gradient(scores[-1], chunk.y).mul_(chunk.weight)
            gradient += network_pass.compute_gradient(score_gradient)
        return gradient, torch.cat(scores, dim=1)

    def build_network(self, theta: Tensor) -> Network:
        """Return the network with the parameters `theta`."""
        parameters = to_array(theta)
        network, start = self.network, 0
        inputs = list(network.inputs)
        for index, entries in enumerate(self.value_tables):
            inputs[index] = _replace_value_table(
                inputs[index], parameters[start : start + len(entries)]
            )
            start += len(entries)
        # A block's neurons may be in several stages, so its weights are gathered by their offsets.
        offsets = np.empty(self.input_count + network.neurons, np.int64)
        for stage in self.stages:
            weight_count = stage.block.weights.shape[1]
            offsets[stage.output_nodes] = stage.span.start + weight_count * np.arange(
                len(stage.block)
            )
        blocks, node = [], self.input_count
        for block in network.blocks:
            block_offsets = offsets[node : (node := node + len(block)), None]
            indices = block_offsets + np.arange(block.weights.shape[1])
            blocks.append(replace(block, weights=parameters[indices]))
        head_matrix = parameters[self.head_span].reshape(self.layout.output_count, -1).T
        head = Head(network.head.reads, head_matrix[:-1], head_matrix[-1])
        return replace(network, inputs=tuple(inputs), blocks=tuple(blocks), head=head)


def _replace_value_table(source: Input, entries: np.ndarray) -> Input:
    if has_fill(source):
        return replace(source, values=entries[:-1], fill=float(entries[-1]))
    return replace(source, values=entries[:-1])
