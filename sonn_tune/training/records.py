"""The intermediate steps and the result of a trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.model.network import Network

# Under `model.formula`, the attribute with the largest change in value that is the same minimum.
TOLERANCE_ATTRIBUTE = "value_tolerance"


class LayerRecord(NamedTuple):
    """One layer of one fold, as a replay of `GrowthRule` needs it. Stored studies keep this order.

    `monitored_error` and `standard_error` are the arguments of `GrowthRule.update`. The metric on
    the held-out rows (`validation_error`), `depth` and `parameter_count` are those of the best
    network so far. `seconds` is this fold's share of the time spent on this layer.
    """

    monitored_error: float
    standard_error: float
    validation_error: float
    depth: int
    parameter_count: int
    seconds: float


class FoldRecord(NamedTuple):
    """The `layers` of one fold so far, its current `validation_error`, and why its growth ended."""

    layers: tuple[LayerRecord, ...]
    validation_error: float
    stopped: str | None


def compute_trial_value(validation_errors: Sequence[float], pools_squares: bool = False) -> float:
    """Combine the `validation_errors` of a trial's folds into the value that it reports.

    `pools_squares` selects their root mean square, as `has_single_row_rmse` requires.
    """
    if pools_squares:
        return float(np.sqrt(np.mean(np.square(validation_errors))))
    return float(max(np.mean(validation_errors), np.median(validation_errors)))


@dataclass(frozen=True)
class Step:
    """An intermediate value for the pruner, or the final value of a trial.

    Only the final step has `networks`, one per fold. Its value is not reported to the pruner.
    `attributes` are small JSON values: `depth`, `parameters`, `stopped` (why growth ended) and
    `dev_errors` (one per report so far, in the units of `value`). `folds` has a record of each
    fold that has started.
    """

    number: int
    value: float
    prunable: bool
    attributes: dict[str, Any]
    networks: tuple[Network, ...] = ()
    folds: tuple[FoldRecord, ...] = ()


@dataclass(frozen=True, eq=False)
class TrialResult:
    """A complete trial, with a network for each fold."""

    number: int
    value: float
    config: TrainerConfig
    networks: tuple[Network, ...]
    seconds: float
