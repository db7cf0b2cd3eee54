"""Prunes the parameters of a student with Optimal Brain Surgeon."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.final.schedule import get_remaining_seconds, is_expired
from sonn_tune.model.network import Network
from sonn_tune.trainer.joint.surgeon import prune_parameters
from sonn_tune.trainer.samples import Examples
from sonn_tune.training.fit import build_context_for_network, refit_network

_HESSIAN_ROW_COUNT = 15_000
# After each round, the network is retrained briefly on a sample, with a lower learning rate.
_MIN_RETRAINING_ROW_COUNT, _RETRAINING_ROWS_PER_PARAMETER = 6000, 15
_RETRAINING_STEP_COUNT, _RETRAINING_LR_FACTOR = 4, 0.4
_MAX_PRUNED_FRACTION, _MIN_USEFUL_FRACTION = 0.25, 0.1  # Of the parameters, in one round.
# A round that multiplies the loss by this has left the range of the quadratic approximation.
_DIVERGENCE_LOSS_RATIO, _MAX_ATTEMPT_COUNT = 4, 3
_PARAMETER_COUNT_OFFSET = 250  # The files in sizes/ serve users who want fewer parameters.
_COST_TOLERANCE = 1.015  # Fine-tuning recovers about this much of the loss that pruning adds.


@dataclass(frozen=True)
class Pruner:
    """Prunes networks that are trained on `rows`, which a teacher has labelled.

    `relative_loss` sets the penalty of the retraining steps, as in `refit_network`.
    """

    config: TrainerConfig
    rows: Examples
    relative_loss: float
    teacher_loss: float
    compute_excess_loss: Callable[[Network], float]

    def compute_cost(self, network: Network, size_exponent: float) -> float:
        """Return the expected loss times the parameter count to the power `size_exponent`."""
        size = network.parameters + _PARAMETER_COUNT_OFFSET
        return (self.teacher_loss + self.compute_excess_loss(network)) * size**size_exponent

    def prune_by_cost(
        self, network: Network, size_exponent: float, deadline: float | None
    ) -> Network:
        """Prune parameters of `network` while `compute_cost` decreases."""
        fraction, lowest_cost = _MAX_PRUNED_FRACTION, self.compute_cost(network, size_exponent)
        while fraction >= _MIN_USEFUL_FRACTION and not is_expired(deadline):
            parameter_count, excess_loss = network.parameters, self.compute_excess_loss(network)
            # Removing a parameter lowers the cost if the excess loss rises by less than this ratio.
            threshold = size_exponent * (self.teacher_loss + excess_loss)
            threshold /= (parameter_count + _PARAMETER_COUNT_OFFSET) * excess_loss + 1e-300
            pruned = self._prune_once(
                network, threshold, round(fraction * parameter_count), deadline
            )
            removed_fraction = 1 - pruned.parameters / parameter_count
            if (cost := self.compute_cost(pruned, size_exponent)) < _COST_TOLERANCE * lowest_cost:
                network, lowest_cost = pruned, min(lowest_cost, cost)
                fraction = min(fraction, 1.5 * removed_fraction)
            else:
                fraction = min(fraction, removed_fraction) / 2
        return network

    def prune_to_size(
        self,
        network: Network,
        max_parameters: int,
        min_fraction: float,
        target_time: float | None,
        deadline: float | None,
    ) -> Network:
        """Prune to `max_parameters`, unless `deadline` passes or no parameter can be removed.

        Small rounds do less harm, so each removes the smallest fraction, down to `min_fraction`,
        that reaches the size by `target_time`.
        """
        fraction = _MAX_PRUNED_FRACTION
        while (count := network.parameters) > max_parameters and not is_expired(deadline):
            start_time = time.time()
            removed_count = min(count - max_parameters, round(fraction * count))
            network = self._prune_with_retries(network, removed_count, deadline)
            if network.parameters >= count:
                break
            round_seconds = max(time.time() - start_time, 1e-9)
            round_count = max(1.0, get_remaining_seconds(target_time) / round_seconds)
            required_fraction = 1 - (max_parameters / count) ** (1 / round_count)
            fraction = min(max(required_fraction, min_fraction), _MAX_PRUNED_FRACTION)
        return network

    def _prune_with_retries(
        self, network: Network, removed_count: int, deadline: float | None
    ) -> Network:
        """Prune `removed_count` parameters, or half as many each time that the loss diverges."""
        max_loss = _DIVERGENCE_LOSS_RATIO * self.compute_cost(network, 0)
        for attempt in range(_MAX_ATTEMPT_COUNT):
            pruned = self._prune_once(network, math.inf, max(1, removed_count >> attempt), deadline)
            if pruned is not network and self.compute_cost(pruned, 0) <= max_loss:
                break
        return pruned

    def _prune_once(
        self, network: Network, threshold: float, max_count: int, deadline: float | None
    ) -> Network:
        """Remove up to `max_count` parameters with a saliency below `threshold`, and retrain."""
        hessian_rows = self.rows.take(slice(_HESSIAN_ROW_COUNT))
        context = build_context_for_network(network, self.config, hessian_rows, None, None)
        pruned = context.to_target_units(
            prune_parameters(context, context.from_target_units(network), threshold, max_count)
        )
        # A very sharp bump can overflow in single precision.
        if not pruned.inputs or not np.isfinite(pruned.head.weights).all():
            return network
        row_count = max(
            _MIN_RETRAINING_ROW_COUNT, _RETRAINING_ROWS_PER_PARAMETER * pruned.parameters
        )
        learning_rate = _RETRAINING_LR_FACTOR * self.config.train.joint_lr
        config = self.config.replace_values(train={"joint_lr": learning_rate})
        rows = self.rows.take(slice(row_count))
        return refit_network(
            config, pruned, rows, self.relative_loss, deadline, _RETRAINING_STEP_COUNT
        )
