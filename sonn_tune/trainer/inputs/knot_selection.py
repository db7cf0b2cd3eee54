"""Detects features whose effect on the target needs more than the default number of knots."""

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Curve
from sonn_tune.trainer.inputs.columns import Columns

_COARSE_BIN_COUNT = 16  # The resolution that a default curve and the neurons can already model.
_MAX_FEATURE_COUNT = 6  # Fine curves add many parameters and much training time.
# Finer bins must explain this fraction of the residual, plus a fraction per bin, after subtracting
# `_MIN_Z_SCORE` standard errors.
_MIN_GAIN = 0.005
_MIN_GAIN_PER_BIN = 5e-5
_MIN_Z_SCORE = 3
# A polynomial removes smooth effects if there are enough rows per input and few inputs.
_POLYNOMIAL_DEGREE = 4
_MIN_ROWS_PER_INPUT = 40
_MAX_INPUT_COUNT = 100


def select_knot_counts(
    fine_curves: list[Curve], columns: Columns, input_values: Floats
) -> list[tuple[int, int]]:
    """Return (feature, knot count) for the `fine_curves` with the largest gain.

    `input_values` holds the values of all inputs, (inputs, rows).
    """
    residual = _compute_residual(input_values, columns.y, np.sqrt(columns.weight))
    results = [
        (*_select_bin_count(curve, columns[curve.feature], residual), curve.feature)
        for curve in fine_curves
    ]
    ranked = sorted(results, reverse=True)[:_MAX_FEATURE_COUNT]
    return [(feature, knot_count) for gain, knot_count, feature in ranked if gain > _MIN_GAIN]


def _compute_residual(input_values: Floats, y: Floats, sqrt_weight: Floats) -> Floats:
    """Return the weighted, unit-variance residual of an additive polynomial fit to `y`."""
    has_enough_rows = (
        _MIN_ROWS_PER_INPUT * len(input_values) < len(y) and len(input_values) <= _MAX_INPUT_COUNT
    )
    powers = np.broadcast_to(
        input_values, (_POLYNOMIAL_DEGREE if has_enough_rows else 1, *input_values.shape)
    )
    terms = np.cumprod(powers, axis=0).reshape(-1, len(y))
    terms = (terms - (terms @ sqrt_weight**2)[:, None] / len(y)) * sqrt_weight
    y = y * sqrt_weight[:, None]
    residual = y - terms.T @ np.linalg.solve(terms @ terms.T + np.eye(len(terms)), terms @ y)
    return residual / (np.sqrt((residual**2).sum(axis=1).mean()) or 1.0)


def _select_bin_count(fine_curve: Curve, column: Floats, residual: Floats) -> tuple[float, int]:
    """Return the largest net gain over the coarse bins, and the bin count that achieves it.

    The gain sums products of residuals of distinct rows in a bin, so a single row contributes 0.
    """
    knots = fine_curve.knots
    if knots is None or len(knots) <= _COARSE_BIN_COUNT:
        return 0.0, 0
    bin_indices = np.searchsorted((knots[1:] + knots[:-1]) / 2, column)
    squared_residual = (residual**2).sum(axis=1)
    statistics = (np.ones(len(bin_indices)), squared_residual, squared_residual**2, *residual.T)
    totals = np.stack([np.bincount(bin_indices, statistic, len(knots)) for statistic in statistics])

    def compute_agreement(bin_count: int) -> tuple[float, float]:
        merged = np.add.reduceat(totals, np.arange(bin_count) * len(knots) // bin_count, axis=1)
        row_counts = np.maximum(merged[0], 1)
        second_moments = merged[1]
        fourth_moments = merged[2]
        sums = merged[3:]
        variance = 2 * ((second_moments**2 - fourth_moments) / row_counts**2).sum() / len(sums)
        cross_products = (sums**2).sum(axis=0) - second_moments
        return (cross_products / row_counts).sum(), max(variance, 0.0) ** 0.5

    coarse_agreement = compute_agreement(_COARSE_BIN_COUNT)[0]
    bin_counts = {min(_COARSE_BIN_COUNT << doubling, len(knots)) for doubling in range(1, 7)}
    return max(
        (
            (agreement - coarse_agreement - _MIN_Z_SCORE * standard_error) / len(bin_indices)
            - _MIN_GAIN_PER_BIN * bin_count,
            bin_count,
        )
        for bin_count in bin_counts
        for agreement, standard_error in [compute_agreement(bin_count)]
    )
