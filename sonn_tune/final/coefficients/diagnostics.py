"""Warnings that the standard errors of a fit are large, or cannot be trusted."""

from collections.abc import Iterator, Sequence

import numpy as np

from sonn_tune.data.table import format_names
from sonn_tune.model.arrays import Floats
from sonn_tune.model.coefficients import Coefficient

# Two coefficients cannot be told apart above this correlation, unless both are known well anyway.
_MAX_CORRELATION, _MAX_RELATIVE_ERROR = 0.99, 0.5
_SIGNIFICANCE = 0.001
_MIN_SCATTER_RATIO = 2.0


def describe_confounding(
    coefficients: Sequence[Coefficient], correlations: Floats
) -> Iterator[str]:
    """Yield a warning for each set of free `coefficients` that the rows do not separate."""
    names = np.array([coefficient.name for coefficient in coefficients])
    errors = np.array([coefficient.standard_error for coefficient in coefficients], float)
    is_undetermined = np.isnan(errors)
    undetermined_names = format_names(names[is_undetermined].tolist())
    if is_undetermined.sum() == 1:
        yield (
            f"The rows do not determine the coefficient {undetermined_names}. "
            "Replace it by a number, or remove its term."
        )
    elif is_undetermined.any():
        yield (
            f"The coefficients {undetermined_names} cannot be told apart: other "
            "values of them give the same predictions. Replace one by a number."
        )
    is_vague = errors > _MAX_RELATIVE_ERROR * np.abs([c.value for c in coefficients])
    is_linked = (np.abs(correlations) > _MAX_CORRELATION) & np.outer(~is_undetermined, is_vague)
    np.fill_diagonal(is_linked, False)
    labels = np.arange(len(names))
    for first, second in np.argwhere(is_linked):  # Label the connected components.
        labels[labels == labels[second]] = labels[first]
    for label in np.flatnonzero(np.bincount(labels) > 1):
        is_member = labels == label
        correlation = max(correlations[is_linked & is_member], key=abs)
        yield (
            f"The coefficients {format_names(names[is_member].tolist())} cannot be told apart well "
            f"(correlation {correlation:.4f}): a change in one is offset by another. Measure over "
            "a wider range, or replace one by a number."
        )


def describe_sigma_mismatch(residuals: Floats, coefficient_count: int) -> Iterator[str]:
    """Yield a warning if the chi-squared test rejects `residuals`, which are divided by sigma."""
    from scipy.special import chdtr  # Imported lazily, to keep it out of startup.

    degrees_of_freedom, statistic = len(residuals) - coefficient_count, residuals @ residuals
    probability = chdtr(degrees_of_freedom, statistic)
    if min(probability, 1 - probability) < _SIGNIFICANCE:
        ratio = statistic / degrees_of_freedom
        yield (
            f"The residuals are {ratio**0.5:.3g} times as large as data.sigma implies (reduced "
            f"chi-squared {ratio:.3g}), and the standard errors follow data.sigma. Check that "
            "column and the formula."
        )


def describe_unequal_scatter(residuals: Floats, predictions: Floats) -> Iterator[str]:
    """Yield a warning if the Goldfeld-Quandt test finds that the noise follows the prediction."""
    order, count = np.argsort(np.abs(predictions), kind="stable"), len(residuals) // 3
    squares = residuals[order] ** 2
    low, high = squares[:count].sum(), squares[len(order) - count :].sum()
    is_exact = squares.sum() <= 1e-20 * predictions @ predictions
    if is_exact or not high > _MIN_SCATTER_RATIO**2 * low > 0:
        return
    from scipy.special import fdtrc  # Imported lazily, to keep it out of startup.

    if fdtrc(count, count, high / low) < _SIGNIFICANCE:
        yield (
            f"The residuals are {(high / low) ** 0.5:.2g} times as large at the highest "
            "predictions as at the lowest, but the limits assume equal noise. Set data.sigma, "
            "or write model.formula for the logarithm of the target."
        )
