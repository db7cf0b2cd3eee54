"""Test scores of the final models and the baselines, with 95% confidence intervals."""

from dataclasses import dataclass

import numpy as np

from sonn_tune.data.dataset import Rows
from sonn_tune.final.models import FinalModels
from sonn_tune.model.arrays import Floats
from sonn_tune.model.metrics import Metric, MetricFunction, compute_metric, compute_row_losses

# The errors of time-ordered rows are autocorrelated, so they are summed in contiguous blocks.
_TIME_BLOCK_COUNT = 30


@dataclass(frozen=True)
class ModelScore:
    """The test score `value` of one model, and the predictions that it was computed from.

    `margin_of_error` is the half-width of the 95% confidence interval of `value`.
    `difference_margin` is the half-width for the paired difference from the score of model.json.
    """

    key: str
    predictions: Floats
    parameter_count: int
    value: float
    margin_of_error: float
    difference_margin: float


def score_models(
    final_models: FinalModels, metric: Metric, test_rows: Rows
) -> dict[str, ModelScore]:
    """Score each of the final models and the linear baseline on `test_rows`."""
    scores: dict[str, ModelScore] = {}
    for key, model in final_models.models.items():
        predictions = final_models.scored.get(key, model).predict(test_rows.x)
        scores[key] = score_predictions(
            key, predictions, model.parameters, metric, test_rows, scores.get("model")
        )
    return scores


def score_predictions(
    key: str,
    predictions: Floats,
    parameter_count: int,
    metric: Metric,
    test_rows: Rows,
    reference: ModelScore | None,
) -> ModelScore:
    """Score `predictions` on `test_rows`, and compare them row by row with `reference`, if any."""
    influences = compute_influences(metric, test_rows, predictions)
    reference_influences = (
        compute_influences(metric, test_rows, reference.predictions) if reference else influences
    )
    return ModelScore(
        key,
        predictions,
        parameter_count,
        value=compute_metric(metric, test_rows.y, predictions, test_rows.weight),
        margin_of_error=compute_margin_of_error(influences, test_rows),
        difference_margin=compute_margin_of_error(influences - reference_influences, test_rows),
    )


def compute_influences(metric: Metric, rows: Rows, predictions: Floats) -> Floats:
    """Evaluate the influence function of `metric` at each row, times its normalized weight.

    The values sum to 0. They are NaN for a user-defined metric, which has no per-row form.
    """
    if isinstance(metric, MetricFunction):
        return np.full(len(rows), np.nan)
    weights = np.ones(len(rows)) if rows.weight is None else rows.weight
    weights = weights / weights.sum()
    if metric == "one_minus_auc":
        one_vs_rest = [(rows.y == index, column) for index, column in enumerate(predictions.T)]
        class_influences = [
            _compute_auc_influences(is_positive, probabilities, weights)
            for is_positive, probabilities in one_vs_rest
            if np.ptp(is_positive[weights > 0] * 1)
        ]
        return -np.mean(class_influences, axis=0) if class_influences else np.zeros(len(rows))
    losses = compute_row_losses(metric, rows.y, predictions)
    mean_loss = weights @ losses
    # The RMSE is the square root of the mean loss, so the delta method applies.
    divisor = 2 * mean_loss**0.5 if metric == "rmse" and mean_loss else 1
    return weights * (losses - mean_loss) / divisor


def compute_margin_of_error(influences: Floats, rows: Rows) -> float:
    """Return the half-width of a cluster-robust 95% confidence interval, or NaN for one cluster.

    A cluster is a group of `rows.group`, else a contiguous block of `rows.time`, else a row.
    """
    from scipy.special import stdtrit  # Imported lazily, to keep it out of a study's startup.

    cluster_sums = influences
    if rows.group is not None:
        group_indices = np.unique(rows.group, return_inverse=True)[1]
        cluster_sums = np.bincount(group_indices, influences).astype(float)
    elif rows.time is not None:
        block_count = min(_TIME_BLOCK_COUNT, len(influences))
        blocks = np.array_split(influences[np.argsort(rows.time)], block_count)
        cluster_sums = np.array([block.sum() for block in blocks])
    degrees_of_freedom = len(cluster_sums) - 1
    if not degrees_of_freedom:
        return np.nan
    variance = cluster_sums @ cluster_sums * len(cluster_sums) / degrees_of_freedom
    return float(stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variance))


def _compute_auc_influences(
    is_positive: np.ndarray, probabilities: Floats, weights: Floats
) -> Floats:
    """Return DeLong's placement values, centred on the AUC and weighted within each class.

    A row's placement value is the fraction of the other class that it is ranked correctly against.
    """
    ranks = np.unique(probabilities, return_inverse=True)[1]
    class_totals = np.where(is_positive, weights[is_positive].sum(), weights[~is_positive].sum())
    weights = weights / class_totals
    positive_weights = np.bincount(ranks, weights * is_positive)
    negative_weights = np.bincount(ranks, weights * ~is_positive)
    negatives_below = np.cumsum(negative_weights) - negative_weights / 2
    positives_above = 1 - np.cumsum(positive_weights) + positive_weights / 2
    placements = np.where(is_positive, negatives_below[ranks], positives_above[ranks])
    return weights * (placements - positive_weights @ negatives_below)
