"""One fold's network during a trial, with its errors."""

from collections.abc import Iterator
from time import perf_counter

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.data.dataset import Rows
from sonn_tune.data.splits import Split
from sonn_tune.model.metrics import compute_metric
from sonn_tune.model.network import Network
from sonn_tune.trainer.growth import Layer
from sonn_tune.training.fit import grow_layers
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import FoldRecord, LayerRecord
from sonn_tune.training.trainer_inputs import resolve_config

_MAX_DEV_ROW_COUNT = 3000  # Rows used for the dev error that is displayed with a trial's value.


class FoldGrowth:
    """A network growing on `train_fraction` of a fold's train rows, scored on its held-out rows.

    It does no work before the first call of `advance_to`.
    """

    layer: Layer

    def __init__(
        self,
        problem: Problem,
        config: TrainerConfig,
        fold_index: int,
        split: Split,
        deadline: float | None,
        train_fraction: float = 1.0,
    ) -> None:
        self._problem, self._step_number = problem, 0
        self._layers = self._iter_layers(config, fold_index, split, deadline, train_fraction)
        self._layer_records: list[LayerRecord] = []
        self._errors_by_split: dict[str, tuple[Network, float]] = {}
        self.is_finished = False

    def advance_to(self, step_number: int, resource: str) -> None:
        """Grow until `step_number` "layers" or end-to-end "steps" are done, or to the end."""
        start_time = perf_counter()
        while self._step_number < step_number and not self.is_finished:
            self.layer = layer = next(self._layers)
            self.is_finished = layer.final
            if len(layer.rule_inputs) > len(self._layer_records):
                errors = *layer.rule_inputs[-1], self.validation_error
                depth, parameter_count = layer.model.depth, layer.model.parameters
                seconds = perf_counter() - start_time
                self._layer_records.append(LayerRecord(*errors, depth, parameter_count, seconds))
                start_time = perf_counter()
            self._step_number += bool(not layer.stopped if resource == "layers" else layer.step)

    def build_record(self) -> FoldRecord:
        return FoldRecord(tuple(self._layer_records), self.validation_error, self.layer.stopped)

    @property
    def validation_error(self) -> float:
        """The metric of the best network so far on the held-out rows."""
        return self._compute_error("validation")

    @property
    def dev_error(self) -> float:
        """The metric of the best network so far on the dev rows."""
        return self._compute_error("dev")

    def _iter_layers(
        self,
        config: TrainerConfig,
        fold_index: int,
        split: Split,
        deadline: float | None,
        train_fraction: float,
    ) -> Iterator[Layer]:
        problem = self._problem
        config = resolve_config(problem, config, fold_index)
        rng = np.random.default_rng([problem.seed, fold_index])
        layers, dev_indices = grow_layers(problem, config, split[0], rng, deadline, train_fraction)
        self._rows_by_split: dict[str, Rows] = {
            "validation": problem.rows.take(split[1]),
            "dev": problem.rows.take(dev_indices[:: 1 + len(dev_indices) // _MAX_DEV_ROW_COUNT]),
        }
        yield from layers

    def _compute_error(self, split_name: str) -> float:
        network, error = self._errors_by_split.get(split_name, (None, 0.0))
        if network is not self.layer.model:
            network, rows = self.layer.model, self._rows_by_split[split_name]
            predictions = self._problem.build_model([network]).predict(rows.x)
            error = compute_metric(self._problem.metric, rows.y, predictions, rows.weight)
            self._errors_by_split[split_name] = network, error
        return error
