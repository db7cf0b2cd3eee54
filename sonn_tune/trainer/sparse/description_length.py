"""Ranks formulas by description length, and archives the best of each size."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import Formula
from sonn_tune.trainer.sparse.levenberg_marquardt import Fit, fit_formula
from sonn_tune.trainer.sparse.rows import Rows
from sonn_tune.trainer.sparse.stability import is_stable, is_well_conditioned

# The nats per free parameter that predict best, up to a number of inputs and a signal ratio. Above
# those the penalty grows with their logarithms: there are more terms to choose, and more digits.
_BASE_PENALTY, _BASE_INPUT_COUNT, _BASE_SIGNAL_RATIO, _PENALTY_PER_LOG_SIGNAL = 1.8, 12, 7, 0.75


@dataclass(frozen=True)
class Criterion:
    """`complexity_penalty` scales the nats that each part of a formula must gain."""

    complexity_penalty: float
    max_parameters: int
    input_count: int
    functions: frozenset[str]  # The activations that a formula may use.

    @classmethod
    def from_config(cls, config: TrainerConfig, max_parameters: int, input_count: int) -> Self:
        functions = frozenset("sin" if name == "cos" else name for name in config.model.functions)
        return cls(config.train.complexity_penalty, max_parameters, input_count, functions)

    def is_allowed(self, fit: Fit) -> bool:
        activations = {node.expression.activation for node in fit.program.nodes}
        has_allowed_functions = activations <= {None, "reciprocal", *self.functions}
        return has_allowed_functions and fit.parameter_count <= self.max_parameters

    def compute_penalty(self, fit: Fit) -> float:
        """Return the nats that one unit of a formula's cost must gain."""
        return self.compute_penalty_at(fit.signal_ratio)

    def compute_penalty_at(self, signal_ratio: float) -> float:
        input_factor = math.log(max(self.input_count, _BASE_INPUT_COUNT), _BASE_INPUT_COUNT)
        log_signal = math.log(max(1, signal_ratio / _BASE_SIGNAL_RATIO))
        nats = _BASE_PENALTY * input_factor + _PENALTY_PER_LOG_SIGNAL * log_signal
        return self.complexity_penalty * nats

    def compute_length(self, fit: Fit) -> float:
        """Return the nats that describe the formula, and the targets given the formula."""
        return fit.rows.loss_to_nats(fit.loss) + self.compute_penalty(fit) * fit.cost


class Entry(NamedTuple):
    """A formula in scaled units, and its description length and its cost."""

    length: float
    cost: float
    formula: Formula


@dataclass
class Archive:
    """The entry with the shortest description for each parameter count, and for each cost.

    Lengths use the leave-one-out loss of the fitted rows and the loss of `validation_rows`. That
    rejects a term that fits a single row, or that has a pole between rows.
    """

    criterion: Criterion
    validation_rows: Rows
    probe_inputs: Floats
    by_size: dict[int, Entry] = field(default_factory=dict)
    by_cost: dict[int, Entry] = field(default_factory=dict)

    def get_best(self, max_parameters: float = math.inf) -> Entry | None:
        entries = (entry for size, entry in self.by_size.items() if size <= max_parameters)
        return min(entries, key=lambda entry: entry.length, default=None)

    def add(self, fit: Fit) -> None:
        length = self.criterion.compute_length(fit)
        slots = (self.by_size, fit.parameter_count), (self.by_cost, round(fit.cost))
        thresholds = [table[key].length if key in table else math.inf for table, key in slots]
        if length < max(thresholds) and self.criterion.is_allowed(fit):
            length = self.validate_length(fit, max(thresholds))
            for (table, key), threshold in zip(slots, thresholds, strict=True):
                if length < threshold:
                    table[key] = Entry(length, fit.cost, fit.formula)

    def validate_length(self, fit: Fit, max_length: float = math.inf) -> float:
        """Return the length for new rows: infinite if over `max_length`, or `fit` is unstable."""
        if not is_well_conditioned(fit):
            return math.inf
        rows, loss = fit.rows, _estimate_leave_one_out_loss(fit)
        if len(self.validation_rows):
            loss += fit_formula(fit.formula, self.validation_rows, 0).loss
        loss *= len(rows) / (len(rows) + len(self.validation_rows))
        length = rows.loss_to_nats(loss) + self.criterion.compute_penalty(fit) * fit.cost
        return length if length < max_length and is_stable(fit, self.probe_inputs) else math.inf


def _estimate_leave_one_out_loss(fit: Fit) -> float:
    """Estimate the leave-one-out loss to first order, from the rows' leverages."""
    quadratic, outputs = fit.quadratic, fit.program.output_of
    excess_loss = 0.0
    for output, residual in enumerate(quadratic.residual):
        basis = quadratic.compute_basis(outputs == output)
        leverage = np.minimum((basis * basis).sum(axis=0), 0.999)
        excess_loss += float(residual**2 @ ((1 - leverage) ** -2 - 1)) / 2
    return fit.loss + excess_loss
