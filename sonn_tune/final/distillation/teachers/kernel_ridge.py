"""Kernel ridge regression in a metric that a network has learned."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.arrays import Floats
from sonn_tune.model.network import Network
from sonn_tune.trainer.samples import Examples

_GRADIENT_CELL_COUNT, _GRADIENT_ROW_RANGE = 40_000, (50, 1000)
_FINITE_DIFFERENCE_STEP = 0.1  # In standard deviations of an input.
_MIN_EIGENVALUE = 0.02  # Relative to the mean, since the network may have missed a direction.
_CHUNK_CELL_COUNT = 1 << 17  # This many cells of a kernel matrix stay in the cache.


class MaternKernel(NamedTuple):
    """Of order 3/2 if `is_smooth`, else 1/2. `length_scale` is in median distances.

    Distances are measured in the gradient metric raised to `metric_power`.
    """

    is_smooth: bool
    length_scale: float
    metric_power: float


class GradientMetric:
    """The average gradient outer product of a network, as in recursive feature machines."""

    def __init__(self, network: Network, x: Floats) -> None:
        self._inputs = network.inputs
        row_count = int(np.clip(_GRADIENT_CELL_COUNT // len(self._inputs), *_GRADIENT_ROW_RANGE))
        nodes, values = network.compute_input_nodes(x[:row_count]), self._apply_inputs(x)
        self._mean, self._deviation = values.mean(axis=0), values.std(axis=0) + 1e-9
        scores, gradients = network.compute_scores_from_nodes(nodes), []
        for index, step in enumerate(_FINITE_DIFFERENCE_STEP * self._deviation):
            nodes[index] += step
            gradients.append((network.compute_scores_from_nodes(nodes) - scores).ravel())
            nodes[index] -= step
        eigenvalues, self._axes = np.linalg.eigh(np.inner(gradients, gradients))
        self._eigenvalues = eigenvalues.clip(0) / (eigenvalues.mean() or 1.0) + _MIN_EIGENVALUE

    def embed_rows(self, x: Floats, power: float) -> Tensor:
        """Return points whose Euclidean distances are those of the metric raised to `power`."""
        projection = self._axes * self._eigenvalues ** (power / 2) / self._deviation[:, None]
        return torch.from_numpy((self._apply_inputs(x) - self._mean) @ projection)

    def _apply_inputs(self, x: Floats) -> Floats:
        return np.stack([source.apply(x[:, source.feature]) for source in self._inputs], axis=1)


def predict_kernel_ridge(
    metric: GradientMetric,
    kernel: MaternKernel,
    ridges: Sequence[float],
    train: Examples,
    x: Floats,
) -> Floats:
    """Fit `train` under each of `ridges`, and return predictions as (ridges, rows, outputs)."""
    train_points, points = (metric.embed_rows(rows, kernel.metric_power) for rows in (train.x, x))
    median_distance = float(torch.cdist(train_points[:100], train_points[:1000]).median())
    length_scale = kernel.length_scale * median_distance or 1.0
    train_points, points = train_points / length_scale, points / length_scale
    weight = np.ones(len(train)) if train.weight is None else train.weight / train.weight.mean()
    mean = np.average(train.y, axis=0, weights=weight)
    y, variances = (torch.tensor(a, dtype=torch.float32) for a in (train.y - mean, 1 / weight))
    # In float32, the distances between duplicate rows would make this matrix indefinite.
    gram, solutions = torch.cat([*_compute_kernel_chunks(kernel, train_points, train_points)]), []
    for ridge in ridges:
        gram.diagonal().copy_(1 + ridge * variances)
        factor, has_failed = torch.linalg.cholesky_ex(gram)
        solutions.append(0 * y if has_failed else torch.cholesky_solve(y, factor))
    coefficients = torch.cat(solutions, dim=1)
    chunks = _compute_kernel_chunks(kernel, points.float(), train_points.float())
    outputs = torch.cat([chunk @ coefficients for chunk in chunks])
    return outputs.view(len(x), len(ridges), -1).transpose(0, 1).double().numpy() + mean


def _compute_kernel_chunks(kernel: MaternKernel, rows: Tensor, columns: Tensor) -> Iterator[Tensor]:
    """Yield the kernel matrix in chunks of rows. One matrix product gives the squared distances."""
    row_norms, column_norms = (points.square().sum(1, keepdim=True) for points in (rows, columns))
    left = torch.cat([rows, row_norms, torch.ones_like(row_norms)], dim=1)
    right = torch.cat([-2 * columns, torch.ones_like(column_norms), column_norms], dim=1)
    right = right.T.contiguous()
    for chunk in left.split(max(1, _CHUNK_CELL_COUNT // len(columns))):
        distances = (chunk @ right).float().clamp_(0, 900).sqrt_()
        decay = (distances * (-1 / math.log(2))).exp2_()
        yield decay.addcmul_(decay, distances) if kernel.is_smooth else decay
