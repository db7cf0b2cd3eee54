"""Puts a formula first where the validation loss cannot tell it from the best candidate."""

import math
from collections.abc import Sequence

import numpy as np

from sonn_tune.final.candidate import Candidate
from sonn_tune.model.arrays import Floats
from sonn_tune.trainer.sparse.noise import compute_noise_weights

_MAX_T_STATISTIC = 2.0  # Of the rival's advantage in the validation loss.
_MAX_WEIGHTED_LOSS_RATIO = 0.5
_MAX_EXTRA_PARAMETERS = 1  # Of a relative law over its rival.
_NATS_PER_PARAMETER = 0.5  # That a standard curve may lose for each parameter that it saves.
_DISCOVERY_NATS = 5.0  # It may lose these too to a formula that was selected among thousands.
# Of the loss of a constant. A network that gains less than this does not replace a standard curve.
_NEGLIGIBLE_LOSS_FRACTION = 1e-4


def promote_formula(ranking: Sequence[Candidate]) -> list[Candidate]:
    """Move a standard curve or a relative law to the front of `ranking`, if it is as good."""
    best = ranking[0]
    for candidate in ranking[1:]:
        is_small = candidate.parameter_count <= best.parameter_count + _MAX_EXTRA_PARAMETERS
        if is_small and (is_relative_law(candidate, best.scores) or _is_adequate(candidate, best)):
            best = candidate
    return [best, *(candidate for candidate in ranking if candidate is not best)]


def is_relative_law(formula: Candidate, rival_scores: Floats) -> bool:
    """Whether `formula` is far better under its own noise model, and not clearly worse in RMSE.

    Under relative noise, RMSE depends on the few largest targets. It then ranks a model that is far
    off on all other rows first about as often as the law itself.
    """
    validation = formula.validation
    if not formula.is_formula or validation.problem.metric != "rmse":
        return False
    y, scores = validation.rows.y, formula.scores[:, 0]
    weights = compute_noise_weights(y, scores, validation.weight)
    if np.array_equal(weights, validation.weight):
        return False
    loss, rival_loss = (weights @ (y - each) ** 2 for each in (scores, rival_scores[:, 0]))
    return bool(loss < _MAX_WEIGHTED_LOSS_RATIO * rival_loss) and _is_tied(formula, rival_scores)


def _is_adequate(curve: Candidate, rival: Candidate) -> bool:
    """Whether `curve` is a standard curve, and `rival` gains too little for its parameters."""
    saved_count = rival.parameter_count - curve.parameter_count
    is_curve = curve.components[0].network.template is not None
    if not is_curve or saved_count < 0 or is_relative_law(rival, curve.scores):
        return False
    validation = curve.validation
    loss_ratio = validation.compute_loss(curve.scores) / (rival.expected_loss or math.ulp(0.0))
    excess_fraction = (1 - 1 / (loss_ratio or 1.0)) * validation.compute_relative_loss(curve.scores)
    if not rival.is_formula and excess_fraction < _NEGLIGIBLE_LOSS_FRACTION:
        return True
    nats = len(validation.rows) / 2 * math.log(loss_ratio or 1.0)
    max_nats = _NATS_PER_PARAMETER * saved_count + _DISCOVERY_NATS * rival.is_formula
    return nats < max_nats and _is_tied(curve, rival.scores)


def _is_tied(formula: Candidate, rival_scores: Floats) -> bool:
    return formula.validation.compute_t_statistic(rival_scores, formula.scores) < _MAX_T_STATISTIC
