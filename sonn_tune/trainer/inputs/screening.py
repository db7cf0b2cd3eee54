"""Feature screening for tables with too many features to use all of them."""

import numpy as np

from sonn_tune.model.arrays import Floats, Indices

_STEP_FRACTION = 0.2  # Fraction of the least-squares step. Small steps approximate the lasso path.
_STEPS_PER_FEATURE = 8
_MAX_STEP_COUNT = 400


def rank_features(x: Floats, y: Floats, weight: Floats, feature_count: int) -> Indices:
    """Return `feature_count` features in forward stagewise order, then by marginal effect.

    Squared features are included, so that a feature without a linear trend is detected.
    """
    sqrt_weight = np.sqrt(weight / weight.sum())[:, None].astype(np.float32)
    z = _standardize_columns(x, sqrt_weight)
    squares = _standardize_columns((z / np.maximum(sqrt_weight, 1e-20)) ** 2, sqrt_weight)
    terms = np.hstack([z, squares]).T.copy()
    scaled_y = (y - np.average(y, axis=0, weights=weight)) / (y.std() or 1)
    residual = (scaled_y * sqrt_weight).astype(np.float32)
    correlations, gram_columns = terms @ residual, dict[int, Floats]()
    marginal_effects = (correlations**2).sum(axis=1).reshape(2, -1).sum(axis=0)
    selected: dict[int, None] = {}
    for _ in range(min(_STEPS_PER_FEATURE * feature_count, _MAX_STEP_COUNT)):
        best_term = int((correlations**2).sum(axis=1).argmax())
        selected[best_term % x.shape[1]] = None
        if len(selected) == feature_count:
            break
        if best_term not in gram_columns:
            gram_columns[best_term] = terms @ terms[best_term]
        correlations -= _STEP_FRACTION * np.outer(gram_columns[best_term], correlations[best_term])
    return np.array(
        [*(selected | dict.fromkeys(np.argsort(-marginal_effects).tolist()))][:feature_count]
    )


def _standardize_columns(x: Floats, sqrt_weight: np.ndarray) -> Floats:
    """Return the columns of `x`, centred and with unit weighted norm. Missing cells become 0."""
    is_present, weight = ~np.isnan(x), sqrt_weight[:, 0].astype(np.float64) ** 2
    x = np.where(is_present, x, 0.0)
    z = (x - weight @ x / np.maximum(weight @ is_present, 1e-30)) * is_present * sqrt_weight
    return (z / np.maximum(np.linalg.norm(z, axis=0), 1e-30) * (np.ptp(x, axis=0) > 0)).astype(
        np.float32
    )
