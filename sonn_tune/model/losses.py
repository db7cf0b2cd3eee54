"""Training losses, which accept both NumPy arrays and torch tensors.

`scores` and the targets `y` have the shape (outputs, rows). A classifier's targets are
probabilities, so that it can learn from labels or from a teacher.
"""

import math
import sys
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sonn_tune.model.families import Functions

# Added to the count of each class, so that a class without rows has a finite logit.
PSEUDOCOUNT = 0.1
_MAX_LOG_PREDICTION = 18.0  # The fourth power of exp(18) still fits in float32.


class Loss(Protocol):
    def compute_row_losses(self, scores: Any, y: Any) -> Any:
        """Return the loss of each row."""

    def compute_gradient(self, scores: Any, y: Any) -> Any:
        """Return the derivative of the row losses with respect to `scores`."""

    def compute_curvature(self, scores: Any, y: Any) -> Any:
        """Return each row's weight in iteratively reweighted least squares, summed over outputs."""

    def predict_mean(self, scores: Any) -> Any:
        """Convert `scores` to predicted targets: the inverse link function."""

    def fit_constant(self, y: Any, weight: Any) -> Any:
        """Return the constant scores, of shape (outputs,), that minimize the weighted loss."""

    def estimate_dispersion(self, loss: float) -> float:
        """Return the divisor from row losses to negative log likelihoods, for a held-out `loss`."""


class Squared(Loss):
    def compute_row_losses(self, scores: Any, y: Any) -> Any:
        return (scores[0] - y[0]) ** 2

    def compute_gradient(self, scores: Any, y: Any) -> Any:
        return 2 * (scores - y)

    def compute_curvature(self, scores: Any, y: Any) -> Any:
        return _get_array_module(y).full_like(y[0], 2.0)

    def predict_mean(self, scores: Any) -> Any:
        return scores

    def fit_constant(self, y: Any, weight: Any) -> Any:
        return y @ weight / weight.sum()

    def estimate_dispersion(self, loss: float) -> float:
        return 2 * loss


@dataclass(frozen=True)
class Tweedie(Squared):
    """The deviance for a variance proportional to mean**`power`: Poisson at 1, gamma at 2."""

    power: float
    overdispersion: float = 1.0  # Pearson's statistic / deviance; zeros bias the deviance low

    def compute_row_losses(self, scores: Any, y: Any) -> Any:
        fn, mean, y, p = _get_array_module(y), scores[0], y[0], self.power
        if p in (1, 2):
            log_ratio = fn.log(fn.clip(y / mean, 1e-30, None))
            return 2 * (y * log_ratio + mean - y if p == 1 else y / mean - log_ratio - 1)
        target_term = y ** (2 - p) / ((1 - p) * (2 - p))
        return 2 * (target_term + mean ** (1 - p) * (mean / (2 - p) - y / (1 - p)))

    def compute_gradient(self, scores: Any, y: Any) -> Any:
        return 2 * (scores - y) / scores**self.power

    def compute_curvature(self, scores: Any, y: Any) -> Any:
        return 2 / scores[0] ** self.power

    def estimate_dispersion(self, loss: float) -> float:
        return 2 * self.overdispersion * loss


@dataclass(frozen=True)
class Quantile(Squared):
    """Twice the pinball loss, smoothed within `width` of a zero residual as in pseudo-Huber."""

    quantile: float
    width: float

    def compute_row_losses(self, scores: Any, y: Any) -> Any:
        residual = y[0] - scores[0]
        return self._compute_smooth_abs(residual) - self.width + (2 * self.quantile - 1) * residual

    def compute_gradient(self, scores: Any, y: Any) -> Any:
        return (scores - y) / self._compute_smooth_abs(scores - y) - (2 * self.quantile - 1)

    def compute_curvature(self, scores: Any, y: Any) -> Any:
        # The usual weights, 1 / |residual|, would lock the fit to rows with a residual near 0.
        magnitude = self._compute_smooth_abs(y[0] - scores[0])
        return 1 / (magnitude + _get_array_module(y).median(magnitude) / 2)

    def fit_constant(self, y: Any, weight: Any) -> Any:
        order = y[0].argsort()
        return y[:, order[(weight[order].cumsum(0) < self.quantile * weight.sum()).sum()]]

    def estimate_dispersion(self, loss: float) -> float:
        return loss

    def _compute_smooth_abs(self, residual: Any) -> Any:
        return (residual * residual + self.width**2) ** 0.5


@dataclass(frozen=True)
class LogLink(Loss):
    """A regression `loss` on exp(scores). The targets must be scaled to a magnitude near 1."""

    loss: Loss

    def compute_row_losses(self, scores: Any, y: Any) -> Any:
        return self.loss.compute_row_losses(self.predict_mean(scores), y)

    def compute_gradient(self, scores: Any, y: Any) -> Any:
        return self.loss.compute_gradient(mean := self.predict_mean(scores), y) * mean

    def compute_curvature(self, scores: Any, y: Any) -> Any:
        return self.loss.compute_curvature(mean := self.predict_mean(scores), y) * mean[0] ** 2

    def predict_mean(self, scores: Any) -> Any:
        return _get_array_module(scores).exp(scores.clip(-_MAX_LOG_PREDICTION, _MAX_LOG_PREDICTION))

    def fit_constant(self, y: Any, weight: Any) -> Any:
        return _get_array_module(y).log(
            self.loss.fit_constant(y, weight).clip(math.exp(-_MAX_LOG_PREDICTION / 2))
        )

    def estimate_dispersion(self, loss: float) -> float:
        return self.loss.estimate_dispersion(loss)


class CrossEntropy(Loss):
    """One output is the logit of the second of two classes. Several outputs use a softmax."""

    def compute_row_losses(self, scores: Any, y: Any) -> Any:
        return self._compute_logsumexp(scores) - (y * scores).sum(0)

    def compute_gradient(self, scores: Any, y: Any) -> Any:
        return self.predict_mean(scores) - y

    def compute_curvature(self, scores: Any, y: Any) -> Any:
        mean = self.predict_mean(scores)
        return (mean * (1 - mean)).sum(0)

    def predict_mean(self, scores: Any) -> Any:
        if isinstance(scores, np.ndarray):
            if len(scores) == 1:
                return np.exp(scores - self._compute_logsumexp(scores))
            exponentials = np.exp(scores - scores.max(0))
            return np.divide(exponentials, exponentials.sum(0), out=exponentials)
        return scores.sigmoid() if len(scores) == 1 else scores.softmax(0)  # one fused operation

    def fit_constant(self, y: Any, weight: Any) -> Any:
        fn = _get_array_module(y)
        frequency = (y @ weight / weight.mean() + PSEUDOCOUNT) / (len(weight) + 2 * PSEUDOCOUNT)
        return fn.log(frequency / (1 - frequency) if len(y) == 1 else frequency)

    def estimate_dispersion(self, loss: float) -> float:
        return 1.0

    def _compute_logsumexp(self, scores: Any) -> Any:
        fn = _get_array_module(scores)
        if len(scores) == 1:
            return fn.logaddexp(scores[0], fn.zeros_like(scores[0]))
        max_score = fn.amax(scores, 0)
        return max_score + fn.log(fn.exp(scores - max_score).sum(0))


def _get_array_module(values: Any) -> Functions:
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]
