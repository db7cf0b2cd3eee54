"""Forward and backward kernels of neurons, operating on the buffers of a pass.

Rows are independent, so a backward pass yields each node's sensitivity per row. A gradient sums
over the rows and a Jacobian does not. The overhead of a torch call exceeds most of these
operations, so a kernel allocates its views and buffers once and batches all neurons of its type.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.activations import ACTIVATIONS
from sonn_tune.model.arrays import Indices
from sonn_tune.model.blocks import Block
from sonn_tune.trainer.joint.terms import FUNCTIONS, build_design, compute_input_gradients


@dataclass(frozen=True)
class Buffers:
    """The parameters of a pass and their gradient.

    A pass has its node values and their sensitivities in buffers with one column per data row.
    Their first rows are the squared inputs, the inputs and the constant 1. `buffer_rows` maps a
    node index to its row.
    """

    theta: Tensor
    gradient: Tensor
    input_count: int
    buffer_rows: Indices

    def to_index_tensor(self, indices: Indices) -> Tensor:
        return torch.as_tensor(indices, device=self.theta.device)


class Kernel:
    """Computes `blocks`, with weights at `span` of `theta` and outputs at `output_span`."""

    def __init__(
        self, blocks: Sequence[Block], buffers: Buffers, span: slice, output_span: slice
    ) -> None:
        self._blocks, self._buffers, self._span = blocks, buffers, span
        self._weights, self._gradient = buffers.theta[span], buffers.gradient[span]
        self._output_span, self._neuron_count = output_span, sum(map(len, blocks))
        self._allocate_buffers()

    def _allocate_buffers(self) -> None:
        raise NotImplementedError

    def bind_rows(self, nodes: Tensor, sensitivity: Tensor) -> None:
        """Use the buffers `nodes` and `sensitivity` in the next passes."""
        self._nodes, self._node_sensitivity = nodes, sensitivity
        self._output, self._sensitivity = nodes[self._output_span], sensitivity[self._output_span]

    def forward(self) -> None:
        raise NotImplementedError

    def backward(self, jacobian: Tensor | None) -> None:
        """Accumulate neuron sensitivities, and fill `jacobian`, or the gradient if it is None."""
        raise NotImplementedError

    def propagate_to_inputs(self) -> None:
        """Add any sensitivities of the network's inputs that `backward` has omitted."""

    @cached_property
    def _block_views(self) -> list[tuple[Tensor, Tensor, slice, slice]]:
        """Each block's weights, the buffer rows it reads, its neurons and its span of `theta`."""
        views, buffers, start, neuron_start = [], self._buffers, self._span.start, 0
        for block in self._blocks:
            span = slice(start, start := start + block.weights.size)
            neurons = slice(neuron_start, neuron_start := neuron_start + len(block))
            reads = buffers.to_index_tensor(buffers.buffer_rows[block.reads.ravel()])
            views.append((buffers.theta[span].view(len(block), -1, 1), reads, neurons, span))
        return views

    def _split_by_block(self, jacobian: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Yield each block's weights, input values, sensitivity and slice of `jacobian`."""
        for weights, reads, neurons, span in self._block_views:
            shape = len(weights), -1, jacobian.shape[1]
            yield (
                weights,
                self._nodes.index_select(0, reads).view(shape),
                self._sensitivity[neurons, None],
                jacobian[span].view(shape),
            )


def select_kernel(block: Block, input_count: int) -> type[Kernel]:
    """Return the fastest kernel class that supports `block`."""
    if block.family.name == "bump":
        assert block.reads.max() < input_count
        return BumpKernel
    is_tanh_unit = block.family.name == "linear" and block.activation == "tanh" and not block.clamp
    return TanhKernel if is_tanh_unit and block.reads.max() < input_count else TermKernel


def evaluate_blocks(blocks: Sequence[Block], nodes: Tensor) -> Tensor:
    """Return the outputs, (neurons, rows), of `blocks` that read only `nodes`."""
    input_values = nodes[: 1 + max(block.reads.max() for block in blocks)]
    start = first_output = 2 * len(input_values) + 1
    values = nodes.new_empty(first_output + sum(map(len, blocks)), nodes.shape[1])
    torch.cat(
        [input_values * input_values, input_values, torch.ones_like(input_values[:1])],
        out=values[:first_output],
    )
    for block in blocks:
        theta = nodes.new_tensor(block.weights.ravel())
        buffer_rows = len(input_values) + np.arange(len(input_values))
        # Forward only, so the gradient buffers are aliases.
        buffers = Buffers(theta, theta, len(input_values), buffer_rows)
        output_span = slice(start, start := start + len(block))
        kernel_type = select_kernel(block, len(input_values))
        kernel = kernel_type([block], buffers, slice(None), output_span)
        kernel.bind_rows(values, values)
        kernel.forward()
    return values[first_output:]


class TermKernel(Kernel):
    """One block of any family. `product` is forward only: sparse growth has its derivatives."""

    def _allocate_buffers(self) -> None:
        (block,), buffers = self._blocks, self._buffers
        self._block = block
        self._reads = buffers.to_index_tensor(buffers.buffer_rows[block.reads.T.ravel()])
        self._fixed = None if block.fixed is None else self._weights.new_tensor(block.fixed)
        self._matrix = self._weights.view(block.weights.shape)

    def forward(self) -> None:
        block, family = self._block, self._block.family
        xs = self._nodes.index_select(0, self._reads).view(family.dim, len(block), -1)
        if family.name == "product":
            self._output.copy_(block.compute_output(xs.unbind(), (), (), FUNCTIONS))
            return
        self._xs, self._terms = xs, build_design(family, xs, self._fixed)
        self._preactivation = torch.bmm(self._matrix[:, None], self._terms)[:, 0]
        self._output.copy_(block.apply_activation(self._preactivation, FUNCTIONS))

    def backward(self, jacobian: Tensor | None) -> None:
        block = self._block
        sensitivity = self._sensitivity
        output = self._output
        terms = self._terms
        if block.clamp:
            sensitivity *= (output > block.clamp[0]) & (output < block.clamp[1])
        if block.activation:
            sensitivity *= ACTIVATIONS[block.activation].slope(
                self._preactivation, output, FUNCTIONS
            )
        input_sensitivity = (
            compute_input_gradients(block.family, self._xs, terms, self._matrix, self._fixed)
            * sensitivity
        )
        self._node_sensitivity.index_add_(
            0, self._reads, input_sensitivity.reshape(len(self._reads), -1)
        )
        if jacobian is None:
            self._gradient.copy_(torch.bmm(sensitivity[:, None], terms.mT).view(-1))
        else:
            torch.mul(terms, sensitivity[:, None], out=jacobian[self._span].view(terms.shape))


class _DenseKernel(Kernel):
    """Neurons that read only inputs, computed as one matrix product over the first nodes."""

    def _allocate_matrix(self, features: slice, indices: Indices) -> None:
        """Allocate a matrix, (features, neurons), that is nonzero at the flat `indices`."""
        self._features, shape = features, (features.stop - features.start, self._neuron_count)
        self._matrix, self._matrix_gradient = (self._weights.new_empty(shape) for _ in range(2))
        self._flat_matrix = self._matrix.view(-1)
        self._flat_matrix_gradient = self._matrix_gradient.view(-1)
        self._entry_indices = self._buffers.to_index_tensor(indices)
        self._matrix_transposed = self._matrix.T

    def bind_rows(self, nodes: Tensor, sensitivity: Tensor) -> None:
        super().bind_rows(nodes, sensitivity)
        self._x, self._input_sensitivity = nodes[self._features], sensitivity[self._features]
        self._sensitivity_transposed = self._sensitivity.T

    def propagate_to_inputs(self) -> None:
        self._input_sensitivity.addmm_(self._matrix, self._sensitivity)

    def _multiply_inputs(self, entries: Tensor, scale: float) -> Tensor:
        self._flat_matrix.zero_().scatter_add_(0, self._entry_indices, entries)
        return self._output.addmm_(self._matrix_transposed, self._x, beta=0, alpha=scale)

    def _gather_gradient(self, out: Tensor) -> None:
        """Write the gradient with respect to the matrix's nonzero entries to `out`."""
        torch.mm(self._x, self._sensitivity_transposed, out=self._matrix_gradient)
        torch.index_select(self._flat_matrix_gradient, 0, self._entry_indices, out=out)


class TanhKernel(_DenseKernel):
    """`linear` neurons with a tanh activation."""

    def _allocate_buffers(self) -> None:
        input_count, blocks = self._buffers.input_count, self._blocks
        rows = [np.hstack([np.full((len(b), 1), input_count), b.reads]).ravel() for b in blocks]
        neuron_indices = _get_neuron_indices(
            blocks, [block.family.weight_count for block in blocks]
        )
        self._allocate_matrix(
            slice(input_count, 2 * input_count + 1),
            np.concatenate(rows) * self._neuron_count + neuron_indices,
        )
        self._minus_one = self._weights.new_full((), -1)

    def forward(self) -> None:
        # tanh(z) = 2 sigmoid(2z) - 1 is several times faster than torch.tanh.
        sigmoids = self._multiply_inputs(self._weights, 2).sigmoid_()
        torch.add(self._minus_one, sigmoids, alpha=2, out=sigmoids)

    def backward(self, jacobian: Tensor | None) -> None:
        sensitivity = self._sensitivity
        sensitivity.addcmul_(sensitivity * self._output, self._output, value=-1)
        if jacobian is None:
            return self._gather_gradient(self._gradient)
        for _, input_values, sensitivity, block_jacobian in self._split_by_block(jacobian):
            block_jacobian[:, :1] = sensitivity
            torch.mul(input_values, sensitivity, out=block_jacobian[:, 1:])
        return None


class BumpKernel(_DenseKernel):
    """Gaussians with centre c and sharpness s, whose exponent sums -s² x² + 2 s² c x - s² c²."""

    def _allocate_buffers(self) -> None:
        input_count, blocks, weights = self._buffers.input_count, self._blocks, self._weights
        reads = np.concatenate([block.reads.ravel() for block in blocks])
        rows = np.stack([reads, input_count + reads, np.full_like(reads, 2 * input_count)])
        neuron_indices = _get_neuron_indices(blocks, [block.family.dim for block in blocks])
        self._allocate_matrix(
            slice(0, 2 * input_count + 1), (rows * self._neuron_count + neuron_indices).ravel()
        )
        positions = np.split(np.arange(len(weights)), np.cumsum([b.weights.size for b in blocks]))
        halves = [
            block_positions.reshape(len(block), 2, -1).transpose(1, 0, 2).reshape(2, -1)
            for block, block_positions in zip(blocks, positions, strict=False)
        ]
        self._order = self._buffers.to_index_tensor(np.hstack(halves).ravel())
        self._sorted_weights, self._entries, self._entry_gradient = (
            weights.new_empty(factor * len(reads)) for factor in (2, 3, 3)
        )
        self._centre, self._sharpness = self._sorted_weights.chunk(2)
        self._terms, self._term_gradients = self._entries.chunk(3), self._entry_gradient.chunk(3)
        self._sorted_gradient = self._entry_gradient[: len(weights)]
        self._zero = weights.new_zeros(())

    def forward(self) -> None:
        (square, slope, constant), centre = self._terms, self._centre
        torch.index_select(self._weights, 0, self._order, out=self._sorted_weights)
        torch.addcmul(self._zero, self._sharpness, self._sharpness, value=-1, out=square)
        torch.addcmul(self._zero, square, centre, value=-2, out=slope)
        torch.addcmul(self._zero, slope, centre, value=-0.5, out=constant)
        # The lower bound avoids slow subnormal values in products of small outputs.
        self._multiply_inputs(self._entries, 1 / math.log(2)).clamp_(min=-30).exp2_()

    def backward(self, jacobian: Tensor | None) -> None:
        self._sensitivity.mul_(self._output)
        if jacobian is None:
            self._gather_gradient(self._entry_gradient)
            (square_gradient, slope_gradient, constant_gradient) = self._term_gradients
            centre = self._centre
            offset = torch.addcmul(
                slope_gradient, centre, constant_gradient, value=-1, out=constant_gradient
            )
            squared_offset = square_gradient.addcmul_(centre, slope_gradient.add_(offset), value=-1)
            # The first two thirds of the buffer receive the centre and sharpness gradients.
            torch.addcmul(self._zero, self._sharpness, squared_offset, value=-2, out=slope_gradient)
            torch.addcmul(self._zero, self._terms[0], offset, value=-2, out=square_gradient)
            self._gradient.scatter_(0, self._order, self._sorted_gradient)
            return
        for weights, input_values, sensitivity, block_jacobian in self._split_by_block(jacobian):
            centre, sharpness = weights.chunk(2, 1)
            centre_jacobian, sharpness_jacobian = block_jacobian.chunk(2, 1)
            offset = input_values.sub_(centre)
            torch.mul(offset, sensitivity, out=centre_jacobian)
            torch.mul(offset.mul_(-2 * sharpness), centre_jacobian, out=sharpness_jacobian)
            centre_jacobian.mul_(2 * sharpness.square())


def _get_neuron_indices(blocks: Sequence[Block], entries_per_neuron: Sequence[int]) -> Indices:
    """Return the neuron index of each entry, given `entries_per_neuron` for each block."""
    entry_counts = np.repeat(entries_per_neuron, [*map(len, blocks)])
    return np.repeat(np.arange(len(entry_counts)), entry_counts)
