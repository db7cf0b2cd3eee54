"""The input of the report, as plain data."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sonn_tune.data.dataset import Dataset
from sonn_tune.final.models import FinalModels
from sonn_tune.model.arrays import Floats
from sonn_tune.model.coefficients import CoefficientTable
from sonn_tune.model.metrics import Metric
from sonn_tune.report.scores import ModelScore
from sonn_tune.search.trials import TrialRecord


@dataclass(frozen=True)
class BoostingResult:
    """The gradient-boosting baseline's predictions for the test rows.

    `converged` is False if training reached its time limit while the validation loss was still
    decreasing.
    """

    predictions: Floats
    parameter_count: int
    train_row_count: int
    converged: bool


@dataclass(frozen=True)
class ReportData:
    """The current results of a study, which may still be running.

    `scores` are the test scores of the final models. `boosting` is None if that baseline is not
    available. `rungs` are the steps at which the pruner compares trials. `settings` are the best
    trial's sampled values by dotted key. `key_effects`, `figures` and `scoring` are as in
    result.json.
    """

    name: str
    dataset: Dataset
    metric: Metric
    final_models: FinalModels
    scores: dict[str, ModelScore] = field(default_factory=dict)
    boosting: BoostingResult | None = None
    trials: tuple[TrialRecord, ...] = ()
    resource: Literal["layers", "rows", "steps"] = "layers"
    rungs: tuple[int, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    key_effects: dict[str, dict[str, Any]] = field(default_factory=dict)
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)
    scoring: dict[str, Any] = field(default_factory=dict)
    coefficients: CoefficientTable | None = None
    agreeing_trial_count: int | None = None  # Only under `model.formula`.
