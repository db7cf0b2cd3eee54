"""MacKay's evidence approximation: estimates penalties and generalization without dev rows."""

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.losses import Loss
from sonn_tune.trainer.joint.graph import Graph
from sonn_tune.trainer.joint.regularization import Regularization, build_regularization

# Gamma prior on each group's precision. Its mean, 100, applies to groups that the data do not
# determine.
_PRIOR_SHAPE = 0.1
_PRIOR_RATE = 1e-3
_INPUT_HEAD_GROUP, _NEURON_HEAD_GROUP, _DEFAULT_GROUP = range(3)


class Evidence:
    """Tracks a precision per parameter group as the network grows.

    The neuron weights on one input form a group, as in automatic relevance determination. The
    input's curve forms another.
    """

    def __init__(self, loss: Loss, row_count: int, input_count: int, reference: Tensor) -> None:
        self._loss, self._row_count = loss, row_count
        self._precision = reference.new_ones(_DEFAULT_GROUP + 1 + 2 * input_count)

    def initialize_penalty(self, graph: Graph, strength: float) -> Regularization:
        """Return the initial penalty for `graph`, where `strength` is the noise per row."""
        self._unit_penalty = build_regularization(graph, 1.0)
        self._group_indices = _assign_groups(graph)
        self._is_penalized = self._unit_penalty.ridge > 0
        self._unit_log_det = self._unit_penalty.compute_log_determinant()
        self._effective_parameter_count = min(len(graph.initial_theta), self._row_count / 2)
        self._occam_penalty = float(self._row_count)
        return self._unit_penalty.scale_by(strength * self._precision[self._group_indices])

    def update_penalty(
        self, theta: Tensor, train_loss: float, hessian: Tensor, penalty: Regularization
    ) -> Regularization:
        """Re-estimate the precisions and return the new penalty. `hessian` includes `penalty`."""
        unit_penalty, is_penalized = self._unit_penalty, self._is_penalized
        hessian = hessian.clone()
        hessian.diagonal().add_(1e-12)
        factor, failed = torch.linalg.cholesky_ex(hessian.T)
        if failed:
            return penalty
        covariance = torch.cholesky_inverse(factor)
        determined = (1 - penalty.compute_product_diagonal(covariance)).clamp(0, 1)
        self._effective_parameter_count = min(float(determined.sum()), self._row_count - 1.0)
        # The Occam factor plus the penalty, which at the optimum is half the effective parameter
        # count.
        log_ratios = (factor.diagonal().square() * unit_penalty.ridge / penalty.ridge).log()
        log_det_ratio = float(log_ratios[is_penalized].sum()) - self._unit_log_det
        self._occam_penalty = (log_det_ratio + self._effective_parameter_count) / 2
        penalty_terms = (theta - unit_penalty.centre) * unit_penalty.compute_gradient(theta)
        statistics = torch.stack([determined * is_penalized, penalty_terms, unit_penalty.ridge])
        group_sums = statistics.new_zeros(3, len(self._precision))
        group_sums.index_add_(1, self._group_indices, statistics)
        determined_counts, penalty_terms, ridge_sums = group_sums
        self._precision = torch.where(
            ridge_sums > 0,
            (determined_counts + _PRIOR_SHAPE) / (penalty_terms + _PRIOR_RATE),
            self._precision,
        )
        return self._unit_penalty.scale_by(
            self._estimate_dispersion(train_loss)
            / self._row_count
            * self._precision[self._group_indices]
        )

    def compute_criterion(self, train_loss: float) -> float:
        """Return `train_loss` plus the complexity penalty. Lower values mean higher evidence."""
        return (
            train_loss
            + self._estimate_dispersion(train_loss) * self._occam_penalty / self._row_count
        )

    def _estimate_dispersion(self, train_loss: float) -> float:
        return self._loss.estimate_dispersion(
            train_loss * self._row_count / (self._row_count - self._effective_parameter_count)
        )


def _assign_groups(graph: Graph) -> Tensor:
    """Return the group index of each parameter of `graph`."""
    group_indices = np.full(len(graph.initial_theta), _DEFAULT_GROUP)
    first_input_group = _DEFAULT_GROUP + 1
    table_sizes = [len(entries) for entries in graph.value_tables]
    group_indices[: graph.table_entry_count] = (
        first_input_group + graph.input_count + np.repeat(np.arange(len(table_sizes)), table_sizes)
    )
    for stage in graph.stages:
        reads = stage.block.reads
        weight_groups = group_indices[stage.span].reshape(len(stage.block), -1)
        # The per-input slopes or sharpnesses are the last weights.
        if stage.block.family.name in ("linear", "bump"):
            weight_groups[:, -reads.shape[1] :] = np.where(
                reads < graph.input_count, first_input_group + reads, _DEFAULT_GROUP
            )
    head_groups = group_indices[graph.head_span].reshape(len(graph.network.head.bias), -1)
    head_groups[:, :-1] = np.where(
        graph.network.head.reads < graph.input_count, _INPUT_HEAD_GROUP, _NEURON_HEAD_GROUP
    )
    return torch.as_tensor(group_indices, device=graph.initial_theta.device)
