"""Evaluation metrics. Lower is better for all of them."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.losses import Tweedie

RegressionMetric = Literal[
    "rmse", "mae", "mape", "poisson_deviance", "gamma_deviance", "tweedie_deviance", "pinball"
]
Metric = Literal[RegressionMetric, "log_loss", "one_minus_auc", "error_rate"]

REGRESSION_METRICS = get_args(RegressionMetric)
DEVIANCE_POWERS = {"poisson_deviance": 1.0, "tweedie_deviance": 1.5, "gamma_deviance": 2.0}
METRIC_LABELS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "mape": "MAPE",
    "poisson_deviance": "Poisson deviance",
    "gamma_deviance": "gamma deviance",
    "tweedie_deviance": "Tweedie deviance",
    "pinball": "pinball loss",
    "log_loss": "log loss",
    "one_minus_auc": "1 - ROC AUC",
    "error_rate": "error rate",
}


class Pinball(str):
    """The metric name `pinball`, with its `quantile` as an attribute."""

    quantile = 0.5


class MetricFunction(str):
    """A user-defined metric: `function(y, predicted, weight)`, reported under `name`.

    Its string value is the task's default metric, which still determines the training loss.
    """

    name: str
    function: Callable[[Floats, Floats, Floats], float]


def get_metric_name(metric: str) -> str:
    return metric.name if isinstance(metric, MetricFunction) else metric


def get_metric_label(metric: str) -> str:
    """Return the display label of `metric`, which is a metric or a metric's name."""
    return METRIC_LABELS.get(get_metric_name(metric), get_metric_name(metric))


def get_default_metric(task: str) -> Metric:
    """Return the metric that corresponds to the default training loss of `task`."""
    return "rmse" if task == "regression" else "log_loss"


def compute_metric(
    metric: Metric, y: Floats, predicted: Floats, weight: Floats | None = None
) -> float:
    """Compute `metric` over rows that are weighted by `weight`.

    `predicted` holds (rows,) values, or (rows, classes) probabilities if `y` holds class indices.
    """
    weight = np.ones(len(y)) if weight is None else weight
    if isinstance(metric, MetricFunction):
        return metric.function(y, predicted, weight)
    if metric == "one_minus_auc":
        classes = [c for c in range(predicted.shape[1]) if 0 < weight @ (y == c) < weight.sum()]
        aucs = [_compute_auc(y == c, predicted[:, c], weight) for c in classes]
        return 1 - float(np.mean(aucs or 0.5))
    mean_loss = float(np.average(compute_row_losses(metric, y, predicted), weights=weight))
    return mean_loss**0.5 if metric == "rmse" else mean_loss


def compute_row_losses(metric: Metric, y: Floats, predicted: Floats) -> Floats:
    """Compute each row's term in `metric`: for RMSE, its squared error. ROC AUC has none."""
    if metric == "rmse":
        return (y - predicted) ** 2
    if metric == "mae":
        return np.abs(y - predicted)
    if metric == "mape":
        return np.abs(y - predicted) / np.maximum(np.abs(y), np.finfo(float).eps)
    if metric == "pinball":
        return (y - predicted) * (getattr(metric, "quantile", 0.5) - (y < predicted))
    if metric in DEVIANCE_POWERS:
        return Tweedie(DEVIANCE_POWERS[metric]).compute_row_losses(
            np.maximum(predicted, 1e-15)[None], y[None]
        )
    if metric == "error_rate":
        return (predicted.argmax(axis=1) != y).astype(np.float64)
    # A class that training never saw has the index -1 and the probability 0.
    true_class_probabilities = np.where(y < 0, 0.0, predicted[np.arange(len(y)), y.astype(np.intp)])
    return -np.log(np.maximum(true_class_probabilities, 1e-15))


def _compute_auc(is_positive: np.ndarray, predicted: Floats, weight: Floats) -> float:
    ranks = np.unique(predicted, return_inverse=True)[1]
    positive_weights = np.bincount(ranks, weight * is_positive)
    negative_weights = np.bincount(ranks, weight * ~is_positive)
    concordant_weight = positive_weights @ (np.cumsum(negative_weights) - negative_weights / 2)
    return float(concordant_weight / (positive_weights.sum() * negative_weights.sum()))
