"""Fits all candidates of a family in one batch, from their moments."""

import torch
from torch import Tensor

from sonn_tune.config.trainer import TrainSettings
from sonn_tune.trainer.candidates.moments import Moments
from sonn_tune.trainer.candidates.optimizers import build_direction, solve_normal_equations
from sonn_tune.trainer.device import to_array
from sonn_tune.trainer.stopping import StopRule

_POWER_ITERATION_COUNT = 8  # Sufficient for the leading eigenvector with few classes.


def fit_candidates(
    train: Moments, monitored: Moments, penalty: Tensor | None, settings: TrainSettings
) -> Tensor:
    """Return the weights, (candidates, terms), that minimize the train loss plus `w' penalty w`.

    An iterative fit stops early on the loss of `monitored`.
    """
    gram = train.gram if penalty is None else train.gram + penalty
    if settings.optimizer.name == "exact":
        return solve_normal_equations(gram, train.cross, train.rounding)[..., 0]
    # Rounding can produce a direction of negative curvature, along which a fit diverges.
    gram = gram + torch.diag_embed(train.rounding * gram.diagonal(dim1=1, dim2=2))
    compute_direction = build_direction(settings.optimizer, gram, train.rounding)
    weights = torch.zeros_like(train.cross)
    stop_rule = StopRule(settings, len(weights))
    lr = weights.new_tensor(stop_rule.lr[:, None, None])
    for step in range(1, settings.steps + 1):
        gradient = torch.baddbmm(train.cross, gram, weights, beta=-1)
        weights = torch.addcmul(weights, lr, compute_direction(weights, gradient), value=-1)
        if step % settings.eval_step_interval == 0:
            stop_rule.update(to_array(monitored.compute_loss(weights[..., 0])))
            if stop_rule.is_finished:
                break
            lr = weights.new_tensor((stop_rule.lr * ~stop_rule.stopped)[:, None, None])
    return weights[..., 0]


def find_best_mix(train: Moments, penalty: Tensor | None) -> Tensor:
    """Return the unit combination of outputs, (candidates, outputs, 1), that each fits best."""
    gram = train.gram if penalty is None else train.gram + penalty
    weights = solve_normal_equations(gram, train.cross, train.rounding)
    explained = (train.cross.mT @ weights).nan_to_num()
    best_output = explained.diagonal(dim1=1, dim2=2).argmax(1)
    mix = explained.take_along_dim(best_output[:, None, None], dim=2)
    for _ in range(_POWER_ITERATION_COUNT):
        mix = explained @ mix
        mix = mix / (mix.norm(dim=1, keepdim=True) + 1e-300)
    return mix
