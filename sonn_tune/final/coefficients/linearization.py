"""A fitted formula as a linear least-squares problem in small changes of its coefficients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.arrays import Floats

CONFIDENCE = 0.95
_RANK_TOLERANCE = 1e-12  # Of a singular value, for columns of unit norm.
_MIN_NULL_COMPONENT = 1e-5  # A coefficient with more of a null vector is undetermined.


class Estimate(NamedTuple):
    """The Gauss-Newton `step`, and the `standard_errors`, which are NaN where undetermined.

    `gain` is the decrease in the sum of squares by that step, in units of the noise variance.
    `quantile` multiplies a standard error to give the half-width of the limits.
    """

    step: Floats
    standard_errors: Floats
    correlations: Floats
    gain: float
    quantile: float


@dataclass(frozen=True)
class Linearization:
    """A `jacobian`, (coefficients, rows), and `residuals`, weighted to have a constant variance.

    That variance is 1 if `has_known_variance`, and is estimated otherwise.
    """

    jacobian: Floats
    residuals: Floats
    has_known_variance: bool = False

    def estimate_errors(self, is_free: NDArray[np.bool_]) -> Estimate:
        """Return the estimate for the coefficients in `is_free`, with the others held constant."""
        from scipy.special import ndtri, stdtrit  # Imported lazily, to keep it out of startup.

        design = self.jacobian[is_free]
        scales = np.abs(design).max(axis=1, initial=1e-300)
        scales *= np.maximum(np.linalg.norm(design / scales[:, None], axis=1), 1.0)
        # The triangular factor of the design, with the residuals as one more column.
        triangle = np.zeros((len(design) + 1, len(design) + 1))
        factor = np.linalg.qr(np.vstack([design / scales[:, None], self.residuals]).T, "r")
        triangle[: len(factor)] = factor
        left, singular_values, right = np.linalg.svd(triangle[:-1, :-1])
        is_ranked = singular_values > _RANK_TOLERANCE
        degrees_of_freedom = len(self.residuals) - is_ranked.sum()
        components = left.T @ triangle[:-1, -1]
        projection, remainder = components[is_ranked], components[~is_ranked]
        variance, quantile = 1.0, ndtri((1 + CONFIDENCE) / 2)
        if not self.has_known_variance:
            variance = (triangle[-1, -1] ** 2 + remainder @ remainder) / (
                degrees_of_freedom or np.nan
            )
            quantile = stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)
        root = right[is_ranked].T / singular_values[is_ranked]
        is_undetermined = np.linalg.norm(right[~is_ranked], axis=0) > _MIN_NULL_COMPONENT
        errors = np.linalg.norm(root, axis=1) * np.sqrt(variance) / scales
        directions = right.T / singular_values.clip(_RANK_TOLERANCE)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return Estimate(
            root @ projection / scales,
            np.where(is_undetermined, np.nan, errors),
            directions @ directions.T,
            float(projection @ projection / (variance or 1.0)),
            float(quantile),
        )
