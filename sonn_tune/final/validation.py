"""The out-of-fold rows of a study, and statistics of scores on them."""

from collections.abc import Sequence

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.metrics import (
    REGRESSION_METRICS,
    Metric,
    compute_row_losses,
    get_default_metric,
)
from sonn_tune.model.network import Network, scores_to_predictions
from sonn_tune.training.folds import build_scoring_splits
from sonn_tune.training.problem import Problem

# A blend counts as better if it lowers the loss by this fraction and by this many standard errors.
_MIN_RELATIVE_GAIN, _MIN_T_STATISTIC = 0.01, 1.0
_EPSILON = 1e-300


class ValidationSet:
    """The validation rows of all scoring splits, concatenated in the order of the splits.

    Scores have the shape (rows, outputs): a regressor's predictions or a classifier's logits.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self._task = problem, problem.schema.task
        self.splits = build_scoring_splits(problem)
        is_regression_metric = problem.metric in REGRESSION_METRICS
        self._metric = problem.metric if is_regression_metric else get_default_metric(self._task)
        self.indices = np.concatenate([indices for _, indices in self.splits])
        self.rows = problem.rows.take(self.indices)
        self.weight = np.ones(len(self.rows)) if self.rows.weight is None else self.rows.weight

    def predict_scores(self, fold_networks: Sequence[Network]) -> Floats:
        """Return the scores of each fold's network on the validation rows of that fold."""
        problem, pairs = self.problem, zip(fold_networks, self.splits, strict=True)
        return np.vstack(
            [
                problem.build_model([network]).compute_scores(problem.rows.x[split[1]])
                for network, split in pairs
            ]
        )

    def split_by_fold(self, scores: Floats) -> list[Floats]:
        return np.split(scores, np.cumsum([len(indices) for _, indices in self.splits])[:-1])

    def compute_loss(self, scores: Floats) -> float:
        """Return the mean training loss: the regression metric (squared, for RMSE) or log loss."""
        return float(np.average(self._get_row_losses(scores, self._metric), weights=self.weight))

    def compute_relative_loss(self, scores: Floats) -> float:
        """Return the loss of `scores` divided by the loss of their mean."""
        constant_scores = np.broadcast_to(scores.mean(axis=0), scores.shape)
        return self.compute_loss(scores) / (self.compute_loss(constant_scores) or 1.0)

    def compute_default_loss(self, scores: Floats) -> float:
        """Return the mean squared error or log loss, which is the unit of an excess loss."""
        losses = self._get_row_losses(scores, get_default_metric(self._task))
        return float(np.average(losses, weights=self.weight)) + _EPSILON

    def compute_t_statistic(self, scores: Floats, baseline: Floats) -> float:
        """Return the paired t statistic of the losses. It is positive if `scores` are better."""
        baseline_losses, losses = (
            self._get_row_losses(s, self._metric) for s in (baseline, scores)
        )
        gains = (baseline_losses - losses) * self.weight
        return float(gains.mean() * len(gains) ** 0.5 / (gains.std() + _EPSILON))

    def compute_relative_standard_error(self, scores: Floats) -> float:
        """Return the standard error of the loss, divided by the loss."""
        losses = self._get_row_losses(scores, self._metric) * self.weight
        return float(losses.std() / len(losses) ** 0.5 / (losses.mean() + _EPSILON))

    def is_blend_better(self, scores: Floats, baseline: Floats) -> bool:
        """Return whether adding a quarter or a half of `scores` clearly improves `baseline`."""
        quarter_blend, half_blend = (scores + 3 * baseline) / 4, (scores + baseline) / 2
        blend_loss = min(self.compute_loss(quarter_blend), self.compute_loss(half_blend))
        gain = 1 - blend_loss / (self.compute_loss(baseline) or 1.0)
        t_statistic = self.compute_t_statistic(quarter_blend, baseline)
        return gain > _MIN_RELATIVE_GAIN and t_statistic > _MIN_T_STATISTIC

    def _get_row_losses(self, scores: Floats, metric: Metric) -> Floats:
        return compute_row_losses(metric, self.rows.y, scores_to_predictions(self._task, scores))
