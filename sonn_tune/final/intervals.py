"""Mondrian conformal intervals: quantiles of out-of-fold errors, binned by the prediction."""

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.model import COVERAGES, Interval

# With this many rows outside its interval, a bin's miss rate has a relative standard error of 20%.
_MISSES_PER_BIN, _MAX_BIN_COUNT = 25, 10
# The width varies within a bin after interpolation, so each bin's coverage is calibrated again.
_CALIBRATION_ROUND_COUNT = 3
_MIN_PROPORTIONAL_NATS = 3.0
_ROUNDING_MARGIN = 1 + 1e-9  # Keeps a lower bound from ending just above 0.


def compute_intervals(
    y: Floats, predicted: Floats, weight: Floats, width_factor: float
) -> dict[str, Interval]:
    """Return an interval for each coverage that the number of rows can guarantee.

    The absolute errors of the out-of-fold `predicted` values are multiplied by `width_factor`.
    """
    order = np.argsort(predicted, kind="stable")
    sorted_rows = y[order], predicted[order], weight[order]
    return {
        coverage: _compute_interval(float(coverage), *sorted_rows, width_factor)
        for coverage in COVERAGES
        if float(coverage) * (len(y) + 1) <= len(y)
    }


def _compute_interval(
    coverage: float, y: Floats, predicted: Floats, weight: Floats, width_factor: float
) -> Interval:
    errors = width_factor * np.abs(y - predicted)
    bin_count = int(np.clip((1 - coverage) * len(y) // _MISSES_PER_BIN, 1, _MAX_BIN_COUNT))
    all_bins = np.array_split(np.arange(len(y)), bin_count)
    centers, indices = np.unique([np.median(predicted[b]) for b in all_bins], return_index=True)
    bins = [all_bins[index] for index in indices]

    def compute_bin_quantiles(values: Floats) -> Floats:
        return np.array([_compute_quantile(coverage, values[b], weight[b]) for b in bins])

    widths = compute_bin_quantiles(errors)
    # Errors that grow with the prediction keep growing through a long upper tail.
    middle = (len(centers) - 1) // 2
    slope = max(0.0, (widths[-1] - widths[middle]) / (centers[-1] - centers[middle] or 1.0))
    knots = np.unique([predicted[0], *centers, predicted[-1]])
    widths = np.interp(knots, centers, widths) + slope * (knots - centers[-1]).clip(0)
    if len(bins) == 1 and _has_proportional_errors(errors, predicted, weight):
        widths = knots * compute_bin_quantiles(errors / predicted)
    for _ in range(_CALIBRATION_ROUND_COUNT if widths.all() else 0):
        factors = compute_bin_quantiles(errors / np.interp(predicted, knots, widths))
        widths *= np.interp(knots, centers, factors.clip(0.5, 2))
    # An interval that ends just above 0 would miss all targets of 0 at once.
    zero_fractions = [np.average(y[b] == 0, weights=weight[b]) for b in bins]
    must_include_zero = np.interp(knots, centers, zero_fractions) > 1 - coverage
    widths_to_zero = np.maximum(widths, _ROUNDING_MARGIN * knots)
    return Interval(knots, np.where(must_include_zero, widths_to_zero, widths))


def _has_proportional_errors(errors: Floats, predicted: Floats, weight: Floats) -> bool:
    """Return whether `errors` are clearly more likely with a scale in proportion to `predicted`.

    This compares the likelihoods of two Laplace distributions, each at its best scale.
    """
    if predicted.min() <= 0 or not errors.any():
        return False
    absolute_scale, relative_scale, mean_log_prediction = (
        np.average(values, weights=weight)
        for values in (errors, errors / predicted, np.log(predicted))
    )
    nats_per_row = np.log(absolute_scale / relative_scale) - mean_log_prediction
    return bool(len(errors) * nats_per_row > _MIN_PROPORTIONAL_NATS)


def _compute_quantile(coverage: float, values: Floats, weight: Floats) -> float:
    """Return the weighted quantile, with the finite-sample correction of conformal prediction."""
    level = min(1.0, coverage * (len(values) + 1) / len(values))
    return float(np.quantile(values, level, weights=weight, method="inverted_cdf"))
