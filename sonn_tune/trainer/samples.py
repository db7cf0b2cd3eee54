"""Training data as arrays (`Examples`) and as tensors of shape (columns, rows) (`Sample`)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Curve, Input
from sonn_tune.model.losses import Loss
from sonn_tune.model.schema import Task

_CHUNK_ROW_COUNT = 1 << 14  # Rows transposed at once, sized to fit in the CPU cache.


@dataclass(frozen=True)
class Sample:
    """Rows after the input transformations.

    The first inputs are learnable: a row's value is interpolated at `fraction` between the entries
    `entry_index` and `entry_index + 1` of their concatenated value tables. `fixed_inputs` holds the
    values of the other inputs.
    """

    entry_index: Tensor
    fraction: Tensor
    fixed_inputs: Tensor
    y: Tensor
    weight: Tensor

    def __len__(self) -> int:
        return self.weight.shape[0]

    def __getitem__(self, indices: slice | Tensor) -> Self:
        tensors = self.entry_index, self.fraction, self.fixed_inputs, self.y, self.weight
        return type(self)(*(tensor[..., indices] for tensor in tensors))

    @cached_property
    def flat_entry_index(self) -> Tensor:
        """`entry_index` in the layout and dtype that gathers and scatters need."""
        return self.entry_index.long().reshape(-1)

    @cached_property
    def total_weight(self) -> Tensor:
        return self.weight.sum()

    def iter_chunks(self, chunk_size: int) -> Iterator[Self]:
        if len(self) <= chunk_size:
            return iter([self])
        return (self[start : start + chunk_size] for start in range(0, len(self), chunk_size))

    def get_spaced_indices(self, max_count: int) -> Tensor:
        """Return up to `max_count` evenly spaced row indices."""
        return torch.arange(min(len(self), max_count)) * len(self) // min(len(self), max_count)

    def compute_mean(self, row_values: Tensor) -> Tensor:
        """Return the weighted mean of `row_values` over their last dimension."""
        return row_values @ self.weight / self.total_weight

    def compute_loss(self, loss: Loss, scores: Tensor) -> Tensor:
        return self.compute_mean(loss.compute_row_losses(scores, self.y))

    def compute_null_loss(self, loss: Loss) -> float:
        """Return the loss of the optimal constant, or 1 if the target is constant."""
        constant = loss.fit_constant(self.y, self.weight)[:, None].expand_as(self.y)
        return (
            bool((self.y != self.y[:, :1]).any()) and float(self.compute_loss(loss, constant))
        ) or 1.0

    def shuffle_rows(self, rng: np.random.Generator) -> Self:
        """Return the rows in random order, so that any slice is a random sample."""
        return self[torch.as_tensor(rng.permutation(len(self)), device=self.y.device)]


@dataclass(frozen=True)
class Examples:
    """Features (rows, features), targets (rows, outputs) and optional weights, as arrays."""

    x: Floats
    y: Floats
    weight: Floats | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: slice | np.ndarray) -> Examples:
        weight = None if self.weight is None else self.weight[indices]
        return Examples(self.x[indices], self.y[indices], weight)


def encode_targets(task: Task, y: Floats, class_count: int) -> Floats:
    """Return `y` with shape (rows, outputs), one-hot encoded for a multiclass `task`."""
    columns: np.ndarray = (
        y[:, None] == np.arange(class_count) if task == "multiclass" else y[:, None]
    )
    return columns


def get_value_table(source: Input) -> Floats:
    """Return a learnable input's values, followed by its value for a missing cell."""
    assert source.values is not None
    return np.append(source.values, (source.fill if isinstance(source, Curve) else None) or 0.0)


def to_sample(
    rows: Examples,
    inputs: Sequence[Input],
    learnable_count: int,
    reference: Tensor,
    order: np.ndarray | None = None,
) -> Sample:
    """Convert `rows`, permuted by `order`, to tensors with the device and dtype of `reference`."""
    entry_index = torch.empty((learnable_count, len(rows)), dtype=torch.int32)
    values = torch.empty((len(inputs), len(rows)), dtype=reference.dtype)
    table_offsets = np.cumsum(
        [0, *(len(get_value_table(source)) for source in inputs[:learnable_count])]
    )
    for start in range(0, len(rows), _CHUNK_ROW_COUNT):
        chunk = slice(start, start + _CHUNK_ROW_COUNT)
        columns = rows.x[chunk if order is None else order[chunk]].T
        for index, source in enumerate(inputs):
            if index < learnable_count:
                entry, values.numpy()[index, chunk] = _locate_in_table(
                    source, columns[source.feature]
                )
                entry_index.numpy()[index, chunk] = table_offsets[index] + entry
            else:
                values.numpy()[index, chunk] = source.apply(columns[source.feature])
    row_indices = slice(None) if order is None else order
    y = rows.y[row_indices].T
    weight = (
        np.ones(y.shape[1])
        if rows.weight is None
        else rows.weight[row_indices] / rows.weight.mean()
    )
    values = values.to(reference)
    return Sample(
        entry_index.to(reference.device),
        values[:learnable_count],
        values[learnable_count:],
        reference.new_tensor(np.ascontiguousarray(y)),
        reference.new_tensor(weight),
    )


def _locate_in_table(source: Input, column: Floats) -> tuple[np.ndarray, Floats]:
    """Return the table index and the interpolation fraction for each cell of `column`."""
    missing_index = len(get_value_table(source)) - 1
    if not isinstance(source, Curve):
        return source.find_level_indices(column), np.zeros(len(column))
    # Evaluating the position as a curve makes it extrapolate exactly as the values do.
    position = replace(source, values=np.arange(float(missing_index)), fill=missing_index).apply(
        column
    )
    entry = np.where(
        np.isnan(column), missing_index, np.clip(np.floor(position), 0, missing_index - 2)
    )
    return entry, position - entry
