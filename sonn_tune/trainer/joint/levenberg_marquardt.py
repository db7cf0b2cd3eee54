"""Levenberg-Marquardt on all parameters of a network."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.losses import Loss
from sonn_tune.trainer.device import multiply_transposed
from sonn_tune.trainer.joint.evidence import Evidence
from sonn_tune.trainer.joint.graph import Graph
from sonn_tune.trainer.joint.parameter_scales import compute_parameter_scales
from sonn_tune.trainer.joint.regularization import Regularization
from sonn_tune.trainer.monotone import Cone
from sonn_tune.trainer.samples import Sample

_MAX_STEP_ROW_COUNT = 60_000  # More rows would barely change a step in a few thousand parameters.
# The Hessian only preconditions the step, so it needs just enough rows to be well conditioned. It
# gets a fraction of the gradient's rows, within bounds that grow with the parameter count.
_CURVATURE_ROW_FRACTION = 0.25
_CURVATURE_ROW_BOUNDS = np.array([1000, 3000])
_CURVATURE_ROWS_PER_PARAMETER = np.array([2, 5])
_MAX_JACOBIAN_CELL_COUNT = 1 << 21  # Jacobian elements in memory at once.
# Relative to the loss. Short initial steps keep new neurons near the rows that they were
# initialized on.
_INITIAL_DAMPING = 0.06
_EVIDENCE_INTERVAL = 3  # Steps between penalty updates, so that the parameters can converge.
_MIN_INTERVAL_GAIN = 0.003  # Relative to the loss. Below it, a fit with evidence has converged.
# A rejected step is retried with the damping multiplied by the factor, within the bounds.
_MAX_ATTEMPT_COUNT = 6
_DAMPING_FACTOR = 4
_DAMPING_BOUNDS = (1e-5, 1e3)


class _Point(NamedTuple):
    """Parameters, with their scores and their mean loss on the rows of a step."""

    theta: Tensor
    scores: Tensor
    loss: float


class LevenbergMarquardt:
    """Computes the gradient on many rows, and the far more expensive Hessian on a subsample.

    Only a fit with `evidence` runs long enough to set `has_converged`.
    """

    def __init__(
        self,
        graph: Graph,
        loss: Loss,
        penalty: Regularization,
        train: Sample,
        generator: torch.Generator,
        evidence: Evidence | None = None,
        cone: Cone | None = None,
    ) -> None:
        self._graph, self._loss, self._penalty, self._generator = graph, loss, penalty, generator
        self._train, self._theta, self._damping = train, graph.initial_theta, _INITIAL_DAMPING
        self._evidence, self._cone, self._step_count = evidence, cone, 0
        self._damping_scales = compute_parameter_scales(graph) ** -2
        self._point: _Point | None = None  # `_theta` on all train rows, if that is known.
        self._interval_gain, self.has_converged = 0.0, False

    def compute_train_loss(self) -> float:
        """Return the loss of the current parameters on all train rows."""
        self._point = self._point or self._evaluate(self._theta, self._train)
        return self._point.loss

    def step(self, lr_scale: float) -> Tensor:
        """Take one step and return the parameters. Damping sets the length, not `lr_scale`."""
        rows, theta, penalty = self._train, self._theta, self._penalty
        if len(rows) > _MAX_STEP_ROW_COUNT:
            start = int(self._draw_uniform(1) * (len(rows) - _MAX_STEP_ROW_COUNT))
            rows = rows[start : start + _MAX_STEP_ROW_COUNT]
        gradient_sum, scores = self._graph.compute_gradient(self._loss, theta, rows)
        penalty_value, gradient = penalty.compute_value_and_gradient(theta)
        gradient.addcdiv_(gradient_sum, rows.total_weight)
        train_loss = float(rows.compute_loss(self._loss, scores))
        objective = train_loss + float(penalty_value)
        hessian = self._compute_hessian(rows, scores)
        penalty.add_to_hessian(hessian)
        for _ in range(_MAX_ATTEMPT_COUNT):
            damping = self._damping_scales * (self._damping * train_loss)
            if (new_theta := self._solve_damped(hessian, damping, gradient)) is not None:
                update, point = theta - new_theta, self._evaluate(new_theta, rows)
                gain = (
                    objective - point.loss - float(penalty.compute_value_and_gradient(new_theta)[0])
                )
                expected_gain = float(update @ torch.addmv(gradient, hessian, update, alpha=-0.5))
                if gain > 0 and expected_gain > 0:
                    # Nielsen's rule
                    self._damping *= max(1 / 3, 1 - (2 * min(gain / expected_gain, 1.0) - 1) ** 3)
                    self._theta, self._point = new_theta, point if rows is self._train else None
                    self._interval_gain += gain
                    break
            low, high = _DAMPING_BOUNDS
            self._damping = min(max(_DAMPING_FACTOR * self._damping, low), high)
        self._step_count += 1
        if self._evidence and self._step_count % _EVIDENCE_INTERVAL == 0:
            self._penalty = self._evidence.update_penalty(theta, train_loss, hessian, penalty)
            self.has_converged = (
                self._step_count > _EVIDENCE_INTERVAL
                and self._interval_gain < _MIN_INTERVAL_GAIN * train_loss
            )
            self._interval_gain = 0.0
        return self._theta

    def _evaluate(self, theta: Tensor, rows: Sample) -> _Point:
        scores = self._graph.compute_scores(theta, rows)
        return _Point(theta, scores, float(rows.compute_loss(self._loss, scores)))

    def _solve_damped(self, hessian: Tensor, damping: Tensor, gradient: Tensor) -> Tensor | None:
        """Return the parameters after a damped Newton step, or None if the matrix is indefinite."""
        damped = hessian.clone().T  # LAPACK factorizes a column-major matrix without a copy.
        damped.diagonal().mul_(1 + 100 * torch.finfo(damped.dtype).eps).add_(damping)
        factor, failed = torch.linalg.cholesky_ex(
            damped, out=(damped, damped.new_empty((), dtype=torch.int32))
        )
        if failed:
            return None
        intermediate = torch.linalg.solve_triangular(factor, gradient[:, None], upper=False)
        theta = (
            self._theta - torch.linalg.solve_triangular(factor.T, intermediate, upper=True)[:, 0]
        )
        return self._cone.project_parameters(theta, factor) if self._cone else theta

    def _compute_hessian(self, rows: Sample, scores: Tensor) -> Tensor:
        """Return the Gauss-Newton approximation to the Hessian of the mean loss."""
        graph, theta = self._graph, self._theta
        weight = self._loss.compute_curvature(scores, rows.y) * rows.weight / rows.total_weight
        bounds = np.maximum(_CURVATURE_ROW_BOUNDS, _CURVATURE_ROWS_PER_PARAMETER * len(theta))
        sample_size = float(np.clip(_CURVATURE_ROW_FRACTION * len(rows), *bounds))
        if len(rows) > sample_size or graph.task != "regression":
            # Importance sampling by curvature skips the rows that a classifier predicts
            # confidently. If it predicts all rows so, their curvature underflows to 0.
            weight = weight.clamp(min=1e-30)
            probabilities = (weight * (sample_size / weight.sum())).clamp(max=1)
            sampled_indices = (self._draw_uniform(len(rows)) < probabilities).nonzero()[:, 0]
            rows = rows[sampled_indices]
            scores = scores[:, sampled_indices]
            weight = (weight / probabilities)[sampled_indices]
        score_gradients = weight.sqrt()[None]
        if len(scores) > 1:
            score_gradients = score_gradients * sample_class_pairs(
                self._loss.predict_mean(scores), self._draw_uniform(2, len(rows))
            )
        chunk_size = max(1024, _MAX_JACOBIAN_CELL_COUNT // len(theta))
        jacobians = (
            graph.forward(theta, chunk)[1].compute_jacobian(score_gradient)
            for chunk, score_gradient in zip(
                rows.iter_chunks(chunk_size), score_gradients.split(chunk_size, dim=1), strict=True
            )
        )
        return reduce(Tensor.add_, (multiply_transposed(part, part) for part in jacobians))

    def _draw_uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self._generator.device)


def sample_class_pairs(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Draw a vector per row whose expected outer product is the softmax Hessian over its trace.

    That Hessian is the sum over class pairs of p_a p_b (e_a - e_b)(e_a - e_b)' / 2.
    """
    first_class = _sample_one_hot(probabilities * (1 - probabilities) + 1e-20, uniform[0])
    second_class = _sample_one_hot((probabilities + 1e-20) * (1 - first_class), uniform[1])
    return (first_class - second_class) * 0.5**0.5


def _sample_one_hot(weights: Tensor, uniform: Tensor) -> Tensor:
    cumulative_weights = weights.cumsum(0)
    class_indices = (cumulative_weights < uniform * cumulative_weights[-1]).sum(0, keepdim=True)
    return torch.zeros_like(weights).scatter_(0, class_indices, 1.0)
