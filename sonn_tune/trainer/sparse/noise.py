"""Chooses between absolute noise and noise that grows with the target, by their likelihoods."""

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.losses import Squared
from sonn_tune.trainer.sparse.envelope import is_wide
from sonn_tune.trainer.sparse.rows import Rows
from sonn_tune.trainer.sparse.units import Units

# A formula is a law if its unweighted signal ratio reaches the first value or, for a target with an
# envelope, if its weighted one reaches the second. Any other should minimize the study's own loss.
_MIN_SIGNAL_RATIO, _MIN_WEIGHTED_SIGNAL_RATIO = 50, 10
# A variance is the squared prediction plus a floor: a quantile of the squared predictions, or a
# multiple of the squared envelope.
_FLOOR_QUANTILES, _ENVELOPE_FLOORS = (0, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9), (1, 0.1, 1e-2, 1e-4)
# The nats, and the nats per row, by which relative noise must be more likely than absolute noise.
MIN_GAIN, _MIN_GAIN_PER_ROW = 6.0, 0.15
_FLOOR_PENALTY = 4.0  # The nats that a floor must gain over none.
_HYSTERESIS_PER_ROW = 0.03  # Nats. Each change of weights refits the archive.


def weight_by_envelope(rows: Rows, envelope: Floats) -> Rows:
    """Weight `rows` so that all decades of the target count before any formula fits them."""
    return rows.with_noise_scale(np.hypot(rows.y[0], envelope))


def make_target_rows(y: Floats, weight: Floats | None) -> Rows:
    """Return rows without inputs, for the squared error of `y` in the table's units."""
    weight = np.ones(len(y)) if weight is None else weight / weight.mean()
    rows = Rows.from_table(np.empty((0, len(y))), y[None], weight, Squared(), 1.0, Units(()))
    return rows.with_noise_scale(np.ones(len(y)))


@np.errstate(all="ignore")
def compute_noise_scale(y: Floats, predictions: Floats, weight: Floats | None) -> Floats | None:
    """Return each row's noise up to a factor, or None if it does not grow with `predictions`."""
    magnitudes = np.abs(predictions)
    envelope = magnitudes if magnitudes.all() and is_wide(np.log(magnitudes)) else None
    rows = reweight_rows(make_target_rows(y, weight), predictions[None], envelope)
    return 1 / rows.precision if rows is not None and rows.is_reweighted else None


def compute_noise_weights(y: Floats, predictions: Floats, weight: Floats) -> Floats:
    """Return `weight`, divided by each row's variance if the noise grows with `predictions`."""
    scale = compute_noise_scale(y, predictions, weight)
    return weight if scale is None else weight / scale**2


def reweight_rows(rows: Rows, scores: Floats, envelope: Floats | None) -> Rows | None:
    """Return `rows` under the most likely noise model, or None unless `scores` are of a law.

    Unweighted, the noise of the largest targets would be fitted as structure, and the smallest
    would be ignored. `rows` itself is returned if no other weights are clearly better.
    """
    if type(rows.loss) is not Squared or not np.isfinite(scores).all():
        return None
    squares = scores[0] ** 2
    floors = list(np.quantile(squares, _FLOOR_QUANTILES))
    floors += [] if envelope is None else [factor * envelope**2 for factor in _ENVELOPE_FLOORS]
    scales = [np.sqrt(squares + floor) for floor in floors if np.all(squares + floor > 0)]
    unweighted = rows.with_noise_scale(np.ones(len(rows)))

    def compute_nats(option: Rows) -> float:
        return option.loss_to_nats(option.compute_loss(scores))

    def compute_signal_ratio(option: Rows) -> float:
        return option.null_loss * len(option) / option.compute_loss(scores)

    best = min(map(rows.with_noise_scale, scales), key=compute_nats, default=unweighted)
    if squares.all():
        proportional = rows.with_noise_scale(np.sqrt(squares))
        if compute_nats(proportional) < compute_nats(best) + _FLOOR_PENALTY:
            best = proportional
    min_gain = max(MIN_GAIN, _MIN_GAIN_PER_ROW * len(rows))
    if compute_nats(best) > compute_nats(unweighted) - min_gain:
        best = unweighted
    is_law = compute_signal_ratio(unweighted) >= _MIN_SIGNAL_RATIO or (
        envelope is not None and compute_signal_ratio(best) >= _MIN_WEIGHTED_SIGNAL_RATIO
    )
    if not is_law:
        return None
    gain = compute_nats(rows) - compute_nats(best)
    return best if gain > _HYSTERESIS_PER_ROW * len(rows) else rows
