"""Adam on all parameters of a network, for networks too large for Levenberg-Marquardt."""

import torch
from torch import Tensor

from sonn_tune.config.trainer import TrainSettings
from sonn_tune.model.losses import Loss
from sonn_tune.trainer.joint.graph import Graph
from sonn_tune.trainer.joint.minibatches import Minibatches
from sonn_tune.trainer.joint.parameter_scales import compute_parameter_scales
from sonn_tune.trainer.joint.regularization import Regularization
from sonn_tune.trainer.monotone import Cone

# A step makes this many passes over the rows, within bounds on its update count. With fewer updates
# than the maximum, each is longer in proportion.
_EPOCHS_PER_STEP = 1.5
_MIN_UPDATE_COUNT, _MAX_UPDATE_COUNT = 32, 50
_BETA_1 = 0.8
_BETA_2 = 0.99
_EPSILON = 1e-16
_PENALTY_INTERVAL = 4  # Updates between evaluations of the slowly changing penalty gradient.
# Polyak averaging covers about 1 / `_AVERAGING_DIVISOR` of the updates so far.
_AVERAGING_DIVISOR = 8


class Adam:
    """Adam with Polyak averaging. One step is a series of minibatch updates."""

    has_converged = False

    def __init__(
        self,
        graph: Graph,
        loss: Loss,
        penalty: Regularization,
        settings: TrainSettings,
        minibatches: Minibatches,
        generator: torch.Generator,
        cone: Cone | None = None,
    ) -> None:
        self._graph, self._loss, self._penalty = graph, loss, penalty
        self._minibatches, self._generator = minibatches, generator
        self._input_noise = settings.input_noise
        update_count = round(_EPOCHS_PER_STEP * minibatches.count_per_epoch)
        self._updates_per_step = min(max(update_count, _MIN_UPDATE_COUNT), _MAX_UPDATE_COUNT)
        lr = settings.joint_lr * _MAX_UPDATE_COUNT / self._updates_per_step
        self._lr = lr * compute_parameter_scales(graph)
        self._theta, self._average_theta = graph.initial_theta, graph.initial_theta.clone()
        self._first_moment = torch.zeros_like(graph.initial_theta)
        self._second_moment = torch.zeros_like(graph.initial_theta)
        self._update_count, self._cone = 0, cone

    def step(self, lr_scale: float) -> Tensor:
        """Run one step with learning rates scaled by `lr_scale`. Return the averaged parameters."""
        network_pass, batch_size = self._graph.load_parameters(self._theta), self._minibatches.size
        theta, first_moment, second_moment = (
            network_pass.theta,
            self._first_moment,
            self._second_moment,
        )
        lr, epsilon = -lr_scale * self._lr, theta.new_full((), _EPSILON)
        noise = theta.new_empty(self._graph.input_count, batch_size) if self._input_noise else None
        for update_index in range(self._updates_per_step):
            batch = self._minibatches.draw_batch()
            if noise is not None:
                noise.normal_(0, self._input_noise, generator=self._generator)
            if update_index % _PENALTY_INTERVAL == 0:
                penalty_gradient = self._penalty.compute_gradient(theta)
            scores = network_pass.forward(batch, noise)
            score_gradient = self._loss.compute_gradient(scores, batch.y).mul_(batch.weight)
            loss_gradient = network_pass.compute_gradient(score_gradient)
            gradient = torch.add(penalty_gradient, loss_gradient, alpha=1 / batch_size)
            self._update_count += 1
            first_moment.lerp_(gradient, 1 - _BETA_1)
            second_moment.lerp_(gradient.mul_(gradient), max(1 - _BETA_2, 1 / self._update_count))
            torch.add(second_moment, epsilon, out=gradient)
            theta.addcmul_(gradient.rsqrt_().mul_(first_moment), lr)
            if self._cone:
                theta.copy_(self._cone.clamp_parameters(theta))
            self._average_theta.lerp_(
                theta, _AVERAGING_DIVISOR / (self._update_count + _AVERAGING_DIVISOR)
            )
        self._theta = theta.clone()
        return (
            self._cone.clamp_parameters(self._average_theta)
            if self._cone
            else self._average_theta.clone()
        )
