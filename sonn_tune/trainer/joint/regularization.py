"""The penalty on a network's parameters during joint optimization."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.arrays import Floats
from sonn_tune.model.families import Family
from sonn_tune.model.inputs import Curve
from sonn_tune.trainer.joint.graph import Graph

# Prior precisions, relative to that of a linear neuron's weight.
_BUMP_PENALTY = 0.3  # Bump centres span the input range, and sharpness exceeds 1.
_CATEGORY_PENALTY = 3.0  # Category values stay within the input range of ±1.
# On a curve's mean squared deviation from a line, in value and in slope.
_CURVE_OFFSET_PENALTY = 10.0
_CURVE_SLOPE_PENALTY = 2.0
# Logits span several times a standardized target's range.
_HEAD_PENALTY = 1.0
_LOGIT_HEAD_PENALTY = 0.05


@dataclass(frozen=True)
class Regularization:
    """The penalty `(ridge . d² + smoothness . diff(d)²) / 2`, where `d = theta - centre`."""

    centre: Tensor
    ridge: Tensor
    smoothness: Tensor

    def compute_value_and_gradient(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        gradient = self.compute_gradient(theta)
        return (theta - self.centre) @ gradient / 2, gradient

    def compute_gradient(self, theta: Tensor) -> Tensor:
        distance = theta - self.centre
        smoothness_gradient = self.smoothness * distance.diff()
        gradient = self.ridge * distance
        gradient[1:].add_(smoothness_gradient)
        gradient[:-1].sub_(smoothness_gradient)
        return gradient

    def scale_by(self, factors: Tensor) -> Regularization:
        return Regularization(self.centre, self.ridge * factors, self.smoothness * factors[:-1])

    def add_to_hessian(self, hessian: Tensor) -> None:
        hessian.diagonal().add_(self.ridge)
        for side, neighbours in ((1, slice(1, None)), (-1, slice(None, -1))):
            hessian.diagonal()[neighbours].add_(self.smoothness)
            hessian.diagonal(side).sub_(self.smoothness)

    def compute_product_diagonal(self, matrix: Tensor) -> Tensor:
        """Return the diagonal of the symmetric `matrix` times the penalty's Hessian."""
        diagonal, off_diagonal = matrix.diagonal(), matrix.diagonal(1)
        result = self.ridge * diagonal
        for neighbours in (slice(1, None), slice(None, -1)):
            result[neighbours].addcmul_(self.smoothness, diagonal[neighbours] - off_diagonal)
        return result

    def compute_log_determinant(self) -> float:
        """Return the log determinant of the penalty's Hessian over the penalized parameters."""
        log_determinant, coupling, smoothness = 0.0, 0.0, [*self.smoothness.tolist(), 0.0]
        # The pivots of a tridiagonal matrix follow a recurrence.
        for ridge, next_smoothness in zip(self.ridge.tolist(), smoothness, strict=True):
            pivot = (ridge + coupling + next_smoothness) or 1.0
            log_determinant += math.log(pivot)
            coupling = next_smoothness * (1 - next_smoothness / pivot)
        return log_determinant


@cache
def compute_degree_penalty(family: Family) -> Floats:
    """Return the relative penalty of each weight of `family`, which increases with the degree."""
    if family.name in ("bump", "rbf"):
        return np.full(family.weight_count, _BUMP_PENALTY if family.name == "bump" else 1.0)
    return ((1 + np.sum(family.term_degrees, axis=1)) / 2) ** 2


def build_regularization(graph: Graph, strength: float) -> Regularization:
    """Build the penalty that shrinks curves to lines, and all but the head's biases to 0."""
    centre, ridge, smoothness = np.zeros((3, len(graph.initial_theta)))
    start = 0
    for source, entries in zip(graph.network.inputs, graph.value_tables, strict=False):
        knot_count = len(entries) - 1
        ridge[start : start + knot_count + 1] = _CATEGORY_PENALTY
        if isinstance(source, Curve):
            centre[start : start + knot_count] = np.arange(knot_count) * (2 / (knot_count - 1)) - 1
            ridge[start : start + knot_count] = _CURVE_OFFSET_PENALTY / knot_count
            smoothness[start : start + knot_count - 1] = _CURVE_SLOPE_PENALTY * knot_count
        start += knot_count + 1
    for stage in graph.stages:
        ridge[stage.span] = np.tile(compute_degree_penalty(stage.block.family), len(stage.block))
        if stage.block.family.name == "bump":
            # As under a Cauchy prior, the penalty is weaker on a bump that is already narrow.
            ridge[stage.span] /= 1 + (stage.block.weights.ravel() / 2) ** 2
    head_ridge = ridge[graph.head_span].reshape(len(graph.network.head.bias), -1)
    head_ridge[:, :-1] = _HEAD_PENALTY if graph.task == "regression" else _LOGIT_HEAD_PENALTY
    arrays = (centre, strength * ridge, strength * smoothness[:-1])
    return Regularization(*(torch.as_tensor(array).to(graph.initial_theta) for array in arrays))
