"""Resolves the settings into a loss, a link and a scaling of the target."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats
from sonn_tune.model.losses import CrossEntropy, LogLink, Loss, Quantile, Squared, Tweedie

# Residual at which a loss changes from quadratic to linear, in mean absolute deviations of the
# target.
SMOOTHING_WIDTHS = {"absolute": 0.005, "quantile": 0.005, "huber": 0.25}
_MAX_POWER_WITH_ZEROS = 1.8  # At a power of 2, the deviance of a zero target is undefined.


@dataclass(frozen=True)
class Objective:
    """A `loss` and a `link` for the scaled target `(y - mean) / scale`."""

    loss: Loss
    link: Literal["identity", "log"] = "identity"
    mean: float = 0.0
    scale: float = 1.0


def get_variance_power(config: TrainerConfig) -> float | None:
    """Return p in `variance ∝ mean^p` for `train.loss`, or None for a quantile or robust loss."""
    powers = {"poisson": 1.0, "gamma": 2.0, "tweedie": config.train.tweedie_power}
    return None if config.train.loss in SMOOTHING_WIDTHS else powers.get(config.train.loss, 0.0)


def build_objective(config: TrainerConfig, y: Floats) -> Objective:
    """Build the objective for targets `y`. Here `auto` means squared loss and the identity link."""
    if config.model.type != "regressor":
        return Objective(CrossEntropy())
    loss_name, power = config.train.loss, get_variance_power(config)
    has_log_link = bool(power) or config.model.link == "log"
    if has_log_link and (y.min() < 0 or (loss_name == "gamma" and not y.all())):
        raise InputError(
            f"The target's minimum is {y.min():g}, too low for a log link with "
            f"train.loss: {loss_name}. "
            "Set model.link: identity, with a loss and a metric that suit the target."
        )
    mean, scale = (0.0, y.mean() or 1.0) if has_log_link else (y.mean(), y.std() or 1.0)
    if config.model.growth == "sparse" and not has_log_link:
        mean, scale = 0.0, 1.0  # Formula coefficients are round only in the target's own units.
    loss: Loss = Squared()
    if power is None:
        deviation = np.abs(y - np.median(y)).mean() / scale or 1.0
        quantile = config.train.quantile if loss_name == "quantile" else 0.5
        loss = Quantile(quantile, float(SMOOTHING_WIDTHS[loss_name] * deviation))
    elif power:
        power, scaled_y = power if y.all() else min(power, _MAX_POWER_WITH_ZEROS), y.T / scale
        deviance = Tweedie(power).compute_row_losses(np.ones_like(scaled_y), scaled_y).mean()
        loss = Tweedie(power, max(1.0, float(scaled_y.var() / (deviance or 1.0))))
    if has_log_link:
        return Objective(LogLink(loss), "log", 0.0, float(scale))
    return Objective(loss, "identity", float(mean), float(scale))
