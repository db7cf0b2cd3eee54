"""Forward and backward passes through a network, in preallocated buffers."""

import torch
from torch import Tensor

from sonn_tune.trainer.joint.kernels import Buffers
from sonn_tune.trainer.joint.layout import Layout
from sonn_tune.trainer.samples import Sample


class Pass:
    """A pass that reads `theta`, for any number of rows. Each call overwrites the last results."""

    def __init__(self, layout: Layout, theta: Tensor) -> None:
        self.theta, self._layout, self._gradient = theta, layout, torch.zeros_like(theta)
        buffers = Buffers(theta, self._gradient, layout.input_count, layout.buffer_rows)
        self._kernels = [
            kernel_type(blocks, buffers, *spans) for kernel_type, blocks, *spans in layout.kernels
        ]
        self._buffer_rows, self._head_rows, self._frozen_indices = map(
            buffers.to_index_tensor, (layout.buffer_rows, layout.head_rows, layout.frozen_indices)
        )
        entry_count = layout.table_entry_count
        self._lower_entries, self._upper_entries = theta[:entry_count], theta[1 : entry_count + 1]
        self._head, self._head_gradient = (
            vector[layout.head_span].view(layout.output_count, -1)
            for vector in (theta, self._gradient)
        )
        self._full_head = theta.new_zeros(layout.output_count, layout.buffer_row_count)
        self._full_head_transposed = self._full_head.T
        self._row_count = 0

    def _allocate_rows(self, row_count: int) -> None:
        """Allocate the buffers that have one column per data row, and create their views."""
        layout, self._row_count = self._layout, row_count
        input_count, learnable_count = layout.input_count, len(layout.value_tables)
        self._nodes = self.theta.new_empty(layout.buffer_row_count, row_count)
        self._sensitivity = torch.empty_like(self._nodes)
        self._nodes[2 * input_count].fill_(1)
        self._nodes_transposed = self._nodes.T
        self._squares, self._x = self._nodes[: 2 * input_count].chunk(2)
        self._square_gradient, self._input_gradient = self._sensitivity[: 2 * input_count].chunk(2)
        self._learned, self._fixed_inputs = self._x[:learnable_count], self._x[learnable_count:]
        self._upper = torch.empty_like(self._learned)
        self._flat_learned, self._flat_upper = self._learned.view(-1), self._upper.view(-1)
        for kernel in self._kernels:
            kernel.bind_rows(self._nodes, self._sensitivity)

    def forward(self, rows: Sample, input_noise: Tensor | None = None) -> Tensor:
        """Return the scores of `rows`, with `input_noise` added to the inputs."""
        if len(rows) != self._row_count:
            self._allocate_rows(len(rows))
        self._rows, learnable_count = rows, len(self._layout.value_tables)
        if learnable_count:
            entry_index = rows.flat_entry_index
            torch.index_select(self._lower_entries, 0, entry_index, out=self._flat_learned)
            torch.index_select(self._upper_entries, 0, entry_index, out=self._flat_upper)
            self._learned.lerp_(self._upper, rows.fraction)
        if learnable_count < self._layout.input_count:
            self._fixed_inputs.copy_(rows.fixed_inputs)
        if input_noise is not None:
            self._x += input_noise
        torch.mul(self._x, self._x, out=self._squares)
        for kernel in self._kernels:
            kernel.forward()
        return self._full_head.index_copy_(1, self._head_rows, self._head).mm(self._nodes)

    def get_node_values(self) -> Tensor:
        """Return a copy of the node values, in network order."""
        return self._nodes.index_select(0, self._buffer_rows)

    def get_head_inputs(self) -> Tensor:
        """Return the values of the nodes that the head reads, followed by the constant 1."""
        return self._nodes.index_select(0, self._head_rows)

    def compute_gradient(self, score_gradient: Tensor) -> Tensor:
        """Return the parameter gradient of `score_gradient * scores`, summed over the rows."""
        self._run_backward(score_gradient, None)
        if self._layout.value_tables:
            self._differentiate_tables(self._gradient)
        full_head_gradient = score_gradient.mm(self._nodes_transposed)
        torch.index_select(full_head_gradient, 1, self._head_rows, out=self._head_gradient)
        return self._gradient.index_fill_(0, self._frozen_indices, 0.0)

    def compute_input_gradient(self, score_gradient: Tensor) -> Tensor:
        """Return the gradient of `score_gradient * scores` in the inputs, (inputs, rows)."""
        self._run_backward(score_gradient, None)
        return self._propagate_to_inputs()

    def compute_jacobian(self, score_gradient: Tensor) -> Tensor:
        """Return the parameter gradient of `score_gradient * scores`, (parameters, rows)."""
        jacobian = self.theta.new_empty(len(self.theta), self._row_count)
        self._run_backward(score_gradient, jacobian)
        if self._layout.value_tables:
            self._differentiate_tables(jacobian)
        head_jacobian = jacobian[self._layout.head_span].view(*self._head.shape, -1)
        torch.mul(score_gradient[:, None], self.get_head_inputs(), out=head_jacobian)
        return jacobian.index_fill_(0, self._frozen_indices, 0.0)

    def _run_backward(self, score_gradient: Tensor, jacobian: Tensor | None) -> None:
        """Write the derivatives of the neuron weights to `jacobian`, or else to the gradient."""
        torch.mm(self._full_head_transposed, score_gradient, out=self._sensitivity)
        for kernel in reversed(self._kernels):
            kernel.backward(jacobian)

    def _propagate_to_inputs(self) -> Tensor:
        for kernel in self._kernels:
            kernel.propagate_to_inputs()
        return self._input_gradient.addcmul_(self._square_gradient, self._x, value=2)

    def _differentiate_tables(self, result: Tensor) -> None:
        """Write the derivatives of the table entries to `result`, a gradient or a Jacobian."""
        lower = self._propagate_to_inputs()[: len(self._learned)]
        upper = torch.mul(lower, self._rows.fraction, out=self._upper)
        lower.sub_(upper)
        entry_index = self._rows.flat_entry_index
        if result.ndim == 1:
            lower, upper = lower.view(-1), self._flat_upper
        else:
            entry_index = entry_index.view(lower.shape)
        result[: self._layout.table_entry_count].zero_().scatter_add_(0, entry_index, lower)
        # The entry after the tables receives only zeros, since a missing cell has a fraction of 0.
        result[1:].scatter_add_(0, entry_index, upper)
