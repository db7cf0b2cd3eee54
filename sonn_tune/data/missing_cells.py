"""Decide from the training rows which cells of a feature are missing, and whether to impute."""

from dataclasses import replace

import numpy as np

from sonn_tune.data.columns.features import compute_typical_value
from sonn_tune.model.arrays import Floats
from sonn_tune.model.schema import Feature

_NINES = [10**digit_count - 1 for digit_count in range(2, 13)]
# Magnitudes that loggers, surveys and file formats write for "no value".
_SENTINELS = np.array(
    [
        *(float(f"{nines}{decimals}") for nines in _NINES for decimals in ("", ".9", ".99")),
        *(nines - offset for nines in _NINES for offset in (1, 2)),  # Refused, unknown
        *(nines // 9 * digit for nines in _NINES[1:] for digit in (7, 8)),
        *(2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1),
        999.25,  # LAS well logs
    ]
)
# Fill values are round, as real amounts often are, so they need a much wider gap than sentinels.
_FILL_VALUES = np.array([*(float(f"1e{exponent}") for exponent in range(6, 39)), 9.96921e36])
_CANDIDATES = np.concatenate([_SENTINELS, _FILL_VALUES])
# The minimum distance from a code to the other values, in ranges of those values.
_MIN_SENTINEL_GAP, _MIN_FILL_VALUE_GAP = 3, 1000
_MIN_VALUE_COUNT = 10
# With fewer missing cells, some folds have too few to learn a value for them.
_MIN_LEARNABLE_MISSING_COUNT = 10
_MEDIAN_SAMPLE_SIZE = 5_000


def find_missing_codes(values: Floats) -> tuple[float, ...]:
    """Return the missing-value codes among `values`, in ascending order.

    A code is a conventional sentinel, such as 9999 or -999, that is far outside the range of the
    other values, or is negative where none of them is. Its frequency does not matter.
    """
    # If there are codes, one of them is the minimum or the maximum.
    if not np.isin(np.abs([np.fmin.reduce(values), np.fmax.reduce(values)]), _CANDIDATES).any():
        return ()
    is_candidate = np.isin(np.abs(values), _CANDIDATES)
    candidates = np.unique(values[is_candidate])
    other_values = values[~is_candidate & ~np.isnan(values)]
    if len(other_values) < _MIN_VALUE_COUNT or not np.ptp(other_values):
        return ()
    low, high = other_values.min(), other_values.max()
    gaps = np.maximum(low - candidates, candidates - high) / (high - low)
    is_code = np.where(
        np.isin(np.abs(candidates), _SENTINELS),
        (gaps >= _MIN_SENTINEL_GAP) | ((candidates < 0) & (low >= 0)),
        gaps >= _MIN_FILL_VALUE_GAP,
    )
    return tuple(candidates[is_code].tolist())


def set_typical_value(feature: Feature, train_values: Floats) -> Feature:
    """Return `feature` with the median or mode of `train_values`, ignoring its `missing_codes`."""
    sample = train_values[:: len(train_values) // _MEDIAN_SAMPLE_SIZE + 1]
    return replace(
        feature, typical=compute_typical_value(feature, feature.resolve_missing(sample)[0])
    )


def set_imputation(feature: Feature, train_values: Floats) -> Feature:
    """Return `feature` with `impute` set if too few `train_values` are missing to learn from."""
    if feature.kind == "category" or feature.typical is None:
        return feature
    is_missing = np.isnan(feature.resolve_missing(train_values)[0])
    # In a small table, a few cells can be a large and informative fraction.
    is_rare = is_missing.sum() < min(_MIN_LEARNABLE_MISSING_COUNT, len(train_values) / 10)
    return replace(feature, impute=bool(is_rare))
