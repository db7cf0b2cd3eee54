"""Caruana's ensemble selection: weights models by their out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.arrays import Floats

_PICK_COUNT = 12  # Finer weights would fit the noise of the validation rows.
# A model with this many times the lowest loss is never picked. Under a heavy tail, it could lower
# the loss of a few rows by chance, and would harm all other rows.
_MAX_LOSS_RATIO = 2.5
# A mean of logits is usually underconfident.
_INVERSE_TEMPERATURES = np.geomspace(0.8, 1.25, 9)


@dataclass(frozen=True)
class Blend:
    """`scores` is the sum of the models' scores under `weights`.

    The weights sum to 1 for a regressor, and to the best inverse temperature for a classifier.
    """

    weights: Floats
    scores: Floats


def select_blend(validation: ValidationSet, model_scores: Sequence[Floats]) -> Blend:
    """Pick models greedily, with replacement, by the loss of the mean of the picks."""
    losses = np.nan_to_num(
        [validation.compute_loss(scores) for scores in model_scores], nan=np.inf, posinf=np.inf
    )
    eligible = np.flatnonzero(losses <= _MAX_LOSS_RATIO * losses.min()).tolist()
    picks, total = list[int](), np.zeros_like(model_scores[0])
    while len(picks) < _PICK_COUNT:
        blends = ((total + model_scores[index]) / (len(picks) + 1) for index in eligible)
        picks.append(eligible[np.argmin([validation.compute_loss(blend) for blend in blends])])
        total = total + model_scores[picks[-1]]
    mean_scores = total / _PICK_COUNT
    factors = _INVERSE_TEMPERATURES if validation.problem.schema.classes else np.ones(1)
    factor = float(min(factors, key=lambda each: validation.compute_loss(each * mean_scores)))
    weights = np.bincount(picks, minlength=len(model_scores)) / _PICK_COUNT
    return Blend(factor * weights, factor * mean_scores)
