"""The training rows of sparse growth in scaled units, and their loss in nats."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.formula import (
    MIN_POSITIVE,
    ONE,
    WHOLE_POWERS,
    Expression,
    Factor,
    Formula,
    Term,
    iterate_factors,
    map_factors,
)
from sonn_tune.model.losses import Loss, Quantile
from sonn_tune.trainer.sparse.algebra import simplify_formula
from sonn_tune.trainer.sparse.units import Units

MAX_FIT_ROWS = 4000  # The remaining rows only validate formulas.
_MIN_RELATIVE_LOSS = 1e-14  # Of the null loss. Below it, a fit would explain rounding errors.


@dataclass(frozen=True)
class Rows:
    """Inputs `x`, their logarithms `log_x` and targets `y` in `units`, all (columns, rows).

    Only `positive` inputs have logarithms and may take any exponent. A row's target and score are
    multiplied by its `precision` before the loss. `null_loss` is the mean loss of the best
    constant; other losses are sums over the rows. A loss times `loss_scale` is in table units.
    """

    x: Floats
    log_x: Floats
    y: Floats
    weight: Floats
    precision: Floats
    positive: tuple[bool, ...]
    loss: Loss
    null_loss: float
    units: Units
    loss_scale: float

    @classmethod
    def from_table(
        cls, x: Floats, y: Floats, weight: Floats, loss: Loss, null_loss: float, units: Units
    ) -> Self:
        """Convert the arguments, which are in the table's units, to `units`."""
        target_scale = 10.0**units.target_decade
        loss_scale = target_scale if isinstance(loss, Quantile) else target_scale**2
        if isinstance(loss, Quantile):
            loss = replace(loss, width=loss.width / target_scale)
        x = x * 10.0 ** -np.array(units.input_decades)[:, None]
        y = (y - units.target_offset) / target_scale
        log_x, positive = np.log(x.clip(MIN_POSITIVE)), (x.min(axis=1) > MIN_POSITIVE).tolist()
        null_loss /= loss_scale
        precision = np.ones(len(weight))
        return cls(
            x, log_x, y, weight, precision, tuple(positive), loss, null_loss, units, loss_scale
        )

    def with_noise_scale(self, noise_scale: Floats) -> Self:
        """Return these rows for noise in proportion to `noise_scale`, under an identity link.

        The precisions have a geometric mean of 1, so that likelihoods stay comparable.
        """
        log_scale = np.log(noise_scale)
        rows = replace(self, precision=np.exp(log_scale.mean() - log_scale))
        loss_degree = 1 if isinstance(self.loss, Quantile) else 2
        constant = self.loss.fit_constant(self.y, self.weight * rows.precision**loss_degree)
        return replace(rows, null_loss=rows._sum_losses(constant[:, None]) / len(self) or 1.0)

    @property
    def is_reweighted(self) -> bool:
        return bool((self.precision != 1).any())

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, indices: Indices | slice) -> Self:
        x, log_x, y = (np.ascontiguousarray(a[:, indices]) for a in (self.x, self.log_x, self.y))
        weight, precision = self.weight[indices], self.precision[indices]
        return replace(self, x=x, log_x=log_x, y=y, weight=weight, precision=precision)

    def is_power_defined(self, index: int, exponent: float) -> bool:
        """Whether input `index` may be raised to `exponent`."""
        is_divisor = -exponent in WHOLE_POWERS and bool(self.x[index].all())
        return self.positive[index] or exponent in WHOLE_POWERS or is_divisor

    def is_in_domain(self, formula: Formula) -> bool:
        """Whether every power of an input in `formula` is defined."""
        return all(
            not isinstance(base, int) or self.is_power_defined(base, exponent.value)
            for base, exponent in iterate_factors(formula)
        )

    def wrap_signed_divisors(self, formula: Formula) -> Formula:
        """Rewrite each negative power of an input of either sign as a model stores it.

        The search keeps the negative power, which merges with other powers of that input.
        """

        def wrap_factor(factor: Factor) -> Factor:
            base, exponent = factor
            if not isinstance(base, int) or self.positive[base] or exponent.value >= 0:
                return factor
            return Factor(Expression("reciprocal", (Term(ONE, (Factor(base),)),)), -exponent)

        return formula if all(self.positive) else map_factors(formula, wrap_factor)

    def to_scaled_units(self, formula: Formula) -> Formula:
        return simplify_formula(self.units.scale_formula(formula), self.positive)

    def to_table_units(self, formula: Formula) -> Formula:
        if self.units.is_identity:
            return formula
        return simplify_formula(self.units.unscale_formula(formula), self.positive)

    def compute_loss(self, scores: Floats) -> float:
        """Return the summed loss, which is infinite if any score is not finite."""
        total_loss = self._sum_losses(scores)
        min_loss = _MIN_RELATIVE_LOSS * self.null_loss * len(self)
        return max(total_loss, min_loss) if math.isfinite(total_loss) else math.inf

    def estimate_dispersion(self, total_loss: float) -> float:
        return self.loss.estimate_dispersion(total_loss / len(self))

    def loss_to_nats(self, total_loss: float) -> float:
        """Return the negative log likelihood up to a constant, at the estimated noise level."""
        if self._has_known_noise:
            return total_loss / self.estimate_dispersion(total_loss)
        return self._nats_per_log_loss * math.log(total_loss)

    def nats_to_loss(self, nats: float) -> float:
        if self._has_known_noise:
            return nats * self.estimate_dispersion(1.0)
        return math.exp(nats / self._nats_per_log_loss)

    def linearize_loss(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the root weights and weighted residuals of reweighted least squares."""
        scores, y = scores * self.precision, self.y * self.precision
        if len(scores) == 1:
            curvature = self.loss.compute_curvature(scores, y)[None]
        else:
            probabilities = self.loss.predict_mean(scores)
            curvature = probabilities * (1 - probabilities) + 1e-6
        root_weight = np.sqrt(curvature * self.weight) + 1e-100
        residual = self.loss.compute_gradient(scores, y) * -self.weight / root_weight
        return root_weight * self.precision, residual

    def _sum_losses(self, scores: Floats) -> float:
        losses = self.loss.compute_row_losses(scores * self.precision, self.y * self.precision)
        return float(losses @ self.weight)

    @property
    def _has_known_noise(self) -> bool:
        return self.loss.estimate_dispersion(1.0) == self.loss.estimate_dispersion(2.0)

    @property
    def _nats_per_log_loss(self) -> float:
        return len(self) / self.loss.estimate_dispersion(1.0)
