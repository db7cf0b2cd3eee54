"""Early stopping of iterative fits."""

import numpy as np

from sonn_tune.config.trainer import TrainSettings
from sonn_tune.model.arrays import Floats


class StopRule:
    """Early stopping for a batch of `fit_count` independent fits.

    With `anneal`, a stalled fit has its `lr` reduced to `min_lr` before it stops.
    """

    def __init__(self, settings: TrainSettings, fit_count: int, anneal: bool = True) -> None:
        self._settings = settings
        self._optimizer_params = params = settings.optimizer.optimizer_params
        self._smoothed_loss: Floats | None = None
        self._best_loss = np.full(fit_count, np.inf)
        self._stall_count = np.zeros(fit_count, np.int64)
        self.lr = np.full(fit_count, params.lr if anneal else params.min_lr)
        self.stopped = np.zeros(fit_count, bool)

    @np.errstate(invalid="ignore", over="ignore")
    def update(self, loss: Floats) -> None:
        """Record one evaluation, where `loss` has one value per fit."""
        settings, params = self._settings, self._optimizer_params
        is_valid = np.isfinite(loss) & (loss <= settings.divergence_threshold)
        previous_loss = loss if self._smoothed_loss is None else self._smoothed_loss
        self._smoothed_loss = loss + (1 - settings.eval_smoothing_factor) * (previous_loss - loss)

        has_improved = self._smoothed_loss < self._best_loss - settings.early_stop_patience
        self._best_loss = np.where(has_improved, self._smoothed_loss, self._best_loss)
        self._stall_count = np.where(has_improved, 0, self._stall_count + 1)
        is_exhausted = self._stall_count >= settings.early_stop_tolerance_steps
        self._stall_count[is_exhausted] = 0

        self.stopped |= ~is_valid | (is_exhausted & (self.lr <= params.min_lr))
        reduced_lr = np.maximum(self.lr * params.gamma, params.min_lr)
        self.lr = np.where(is_exhausted & ~self.stopped, reduced_lr, self.lr)

    @property
    def is_finished(self) -> bool:
        stopped_count, fit_count = int(np.count_nonzero(self.stopped)), len(self.stopped)
        percentage = self._settings.early_stop_completion_percentage
        return stopped_count == fit_count or 100 * stopped_count > percentage * fit_count
