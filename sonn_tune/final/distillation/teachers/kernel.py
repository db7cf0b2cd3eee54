"""The kernel teacher: kernel ridge regression, with settings selected on the folds."""

import numpy as np

from sonn_tune.data.dataset import Rows
from sonn_tune.final.distillation.dataset import DistillationSet
from sonn_tune.final.distillation.teachers.kernel_ridge import (
    GradientMetric,
    MaternKernel,
    predict_kernel_ridge,
)
from sonn_tune.final.ensemble.candidates import Ensemble
from sonn_tune.final.plan import FinalPlan
from sonn_tune.final.schedule import interpolate_deadline, is_expired
from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.arrays import Floats
from sonn_tune.trainer.samples import Examples
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult
from sonn_tune.training.trainer_inputs import build_examples, resolve_config

_KERNELS = (
    MaternKernel(False, 2.0, 0.5),
    MaternKernel(False, 2.0, 1.0),
    MaternKernel(True, 0.5, 0.5),
)
_RIDGES = (0.003, 0.05, 0.4)
_LOGIT_SCALES = np.geomspace(4, 16, 7)  # These convert regressed class indicators to logits.
_SELECTION_ROW_FRACTION, _SELECTION_TIME_FRACTION = 0.35, 0.4
_MIN_ROW_FRACTION = 0.15  # With fewer of the rows, a kernel model is far behind the ensemble.
_MAX_TIME_FRACTION = 1.8  # An unfinished fit has no value, so it may pass its deadline.


class KernelTeacher:
    """Fits up to `plan.kernel_row_count` rows, in the metric of the networks of `trial`."""

    name = "a kernel model"

    def __init__(
        self, problem: Problem, trial: TrialResult, ensemble: Ensemble, plan: FinalPlan
    ) -> None:
        self._problem, self._trial, self._ensemble = problem, trial, ensemble.model
        self._max_row_count, self._rng = plan.kernel_row_count, np.random.default_rng(problem.seed)
        self._config = resolve_config(problem, trial.config)
        self._kernel, self._ridge, self._logit_scale = _KERNELS[0], _RIDGES[0], 1.0
        self._metrics: list[GradientMetric] = []

    def fit(self, validation: ValidationSet, deadline: float | None) -> Floats | None:
        """Select the kernel and the ridge on a subsample, then score them on the full folds."""
        if self._max_row_count < _MIN_ROW_FRACTION * len(self._problem.rows):
            return None
        selection_deadline = interpolate_deadline(deadline, _SELECTION_TIME_FRACTION)
        deadline, rows = interpolate_deadline(deadline, _MAX_TIME_FRACTION), self._problem.rows
        folds = [(self._sample_rows(rows.take(a)), rows.x[b]) for a, b in validation.splits]
        pairs = zip(self._trial.networks, folds, strict=True)
        self._metrics = [GradientMetric(network, train.x) for network, (train, _) in pairs]

        def predict_folds(
            kernel: MaternKernel, ridges: tuple[float, ...], row_count: int
        ) -> Floats | None:
            parts = []
            for metric, (train, x) in zip(self._metrics, folds, strict=True):
                if is_expired(deadline):
                    return None
                sample = train.take(slice(row_count))
                parts.append(predict_kernel_ridge(metric, kernel, ridges, sample, x))
            return np.concatenate(parts, axis=1)

        def calibrate_scale(outputs: Floats) -> tuple[float, float]:
            """Return the lowest loss, and the logit scale that gives it."""
            scales = _LOGIT_SCALES if self._problem.schema.classes else [1.0]
            scores = (self._convert_outputs(outputs, each, validation.rows.x) for each in scales)
            return min(zip(map(validation.compute_loss, scores), scales, strict=True))

        results, row_count = [], round(_SELECTION_ROW_FRACTION * self._max_row_count)
        for kernel in _KERNELS:
            if (path := predict_folds(kernel, _RIDGES, row_count)) is None:
                return None
            results += [(calibrate_scale(o), kernel, r) for o, r in zip(path, _RIDGES, strict=True)]
            if is_expired(selection_deadline):
                break
        _, self._kernel, self._ridge = min(results)
        path = predict_folds(self._kernel, (self._ridge,), self._max_row_count)
        if path is None or is_expired(deadline):
            return None
        _, self._logit_scale = calibrate_scale(path[0])
        return self._convert_outputs(path[0], self._logit_scale, validation.rows.x)

    def predict(self, rows: DistillationSet, deadline: float | None) -> Floats:
        metric, train = self._metrics[-1], self._sample_rows(self._problem.rows)
        (outputs,) = predict_kernel_ridge(metric, self._kernel, (self._ridge,), train, rows.x)
        return self._convert_outputs(outputs, self._logit_scale, rows.x)

    def _sample_rows(self, rows: Rows) -> Examples:
        indices = self._rng.permutation(len(rows))[: self._max_row_count]
        return build_examples(self._problem, self._config, rows.take(indices))

    def _convert_outputs(self, outputs: Floats, logit_scale: float, x: Floats) -> Floats:
        """Return the scores for the regression `outputs` of the rows `x`."""
        if self._problem.schema.classes:
            return logit_scale * (outputs - 0.5)
        return self._ensemble.apply_exposure_and_limits(outputs, x)
