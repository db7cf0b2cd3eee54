"""The rows and the criterion of a formula search, from a training context."""

from dataclasses import replace

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.losses import PSEUDOCOUNT, Quantile
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.objective import SMOOTHING_WIDTHS
from sonn_tune.trainer.sparse.description_length import Criterion
from sonn_tune.trainer.sparse.rows import Rows
from sonn_tune.trainer.sparse.units import Units, choose_units

_DEFAULT_MAX_PARAMETERS = 100


def make_criterion(context: TrainingContext) -> Criterion:
    config = context.config
    # Under a log link, converting to the target's units may add a constant term.
    reserved_count = int(context.link == "log")
    max_parameters = (config.model.max_parameters or _DEFAULT_MAX_PARAMETERS) - reserved_count
    return Criterion.from_config(config, max_parameters, len(context.inputs))


def make_rows(
    context: TrainingContext, x: Floats, y: Floats, weight: Floats, units: Units | None = None
) -> Rows:
    """Convert `x` and `y`, both (columns, rows), to `units`, which are chosen here by default."""
    if context.task != "regression":
        # Label smoothing keeps the coefficients finite when the classes are separable.
        smoothing = 5 * PSEUDOCOUNT / len(weight)
        y = (1 - smoothing * max(2, len(y))) * y + smoothing
    has_target_unit = context.task == "regression" and context.link == "identity"
    units = units or choose_units(x, y if has_target_unit else None)
    rows = Rows.from_table(
        x, y, weight, context.loss, context.train.compute_null_loss(context.loss), units
    )
    has_pinball_loss = context.config.train.loss != "huber" and isinstance(rows.loss, Quantile)
    return _absorb_weights(rows) if has_pinball_loss and 0 < weight.min() < 1 else rows


def _absorb_weights(rows: Rows) -> Rows:
    """Move the weights of a pinball loss into the precisions, which leaves its minimum unchanged.

    The loss is then smoothed at the scale of each row. Under MAPE, one width for all rows would
    hide the errors of the small targets.
    """
    assert isinstance(rows.loss, Quantile)
    mean_weight = np.exp(np.log(rows.weight).mean())
    uniform = replace(rows, weight=np.full(len(rows), mean_weight))
    exact = replace(uniform, loss=replace(rows.loss, width=0.0)).with_noise_scale(1 / rows.weight)
    width = SMOOTHING_WIDTHS["quantile"] * exact.null_loss / mean_weight
    return replace(exact, loss=replace(rows.loss, width=width))
