"""The data and settings shared by all growth modes, and the result of adding a layer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from time import time

import numpy as np
import torch

from sonn_tune.config.trainer import TASK_BY_MODEL_TYPE, TrainerConfig
from sonn_tune.model.arrays import has_large_offset
from sonn_tune.model.inputs import Input
from sonn_tune.model.network import Head, Network
from sonn_tune.trainer.device import resolve_device, to_array
from sonn_tune.trainer.inputs.components import Components
from sonn_tune.trainer.inputs.curves import is_learnable
from sonn_tune.trainer.joint.refinement import Refiner
from sonn_tune.trainer.objective import build_objective
from sonn_tune.trainer.samples import Examples, Sample, to_sample

_MAX_SPARSE_ROW_COUNT = 20_000  # More rows would barely change which formula is found.
# A log link cannot centre the target. Past this many standard deviations, its loss needs float64.
_MAX_FLOAT32_OFFSET = 20


@dataclass(frozen=True)
class GrownLayer:
    """The error of a new layer, and a callable that builds the network ending with that layer."""

    error: float
    build_network: Callable[[], Network]


class TrainingContext:
    """The train, dev and val splits as tensors of input values, with the loss and the settings.

    With `components`, networks read the principal components instead of `inputs`. With
    `standardize`, regression targets are scaled, and `to_target_units` reverses the scaling.
    """

    def __init__(
        self,
        config: TrainerConfig,
        inputs: tuple[Input, ...],
        train: Examples,
        dev: Examples | None = None,
        val: Examples | None = None,
        *,
        deadline: float | None = None,
        standardize: bool = True,
        components: Components | None = None,
    ) -> None:
        if config.model.components and components is None:
            components = Components.fit(inputs, train.x, config.model.components)
        self.config, self.deadline, self._components = config, deadline, components
        self.inputs = inputs = components.features if components else inputs
        self.task, self.is_classic = (
            TASK_BY_MODEL_TYPE[config.model.type],
            config.model.growth == "classic",
        )
        training_objective = build_objective(config, train.y)
        self.loss, self.link = training_objective.loss, training_objective.link
        self.mean, self.scale = (
            (training_objective.mean, training_objective.scale) if standardize else (0.0, 1.0)
        )
        self.rng = np.random.default_rng(config.train.seed)
        self.learnable_count = 0 if self.is_classic else sum(map(is_learnable, inputs))
        # A classic fit can be exact, and evidence penalties can be smaller than float32's rounding
        # error.
        needs_float64 = (
            train.x.dtype != np.float32 if self.is_classic else config.train.penalty == "evidence"
        )
        needs_float64 = needs_float64 or (
            self.link == "log" and has_large_offset(train.y, _MAX_FLOAT32_OFFSET)
        )
        self.all_train = train  # Sparse growth searches a subsample, and refits on all rows.
        if is_sparse := config.model.growth == "sparse":
            train = _subsample_with_extremes(train, _MAX_SPARSE_ROW_COUNT, self.rng)
        dtype = torch.float64 if needs_float64 or is_sparse else torch.float32
        self._reference_tensor = torch.zeros(
            (), dtype=dtype, device=resolve_device(config.train.device)
        )
        # After shuffling, any slice is a random sample. Classic growth keeps the row order, which
        # the `bias` criterion needs.
        self.train = self._build_sample(
            train, None if self.is_classic else self.rng.permutation(len(train))
        )
        self.dev = self.train if dev is None else self._build_sample(dev)
        self.val = None if val is None else self._build_sample(val)
        self.null_loss = self.compute_null_loss(self.dev)

    def compute_null_loss(self, rows: Sample) -> float:
        """Return the loss that normalizes errors on `rows`, per `train.error_normalization`."""
        if self.task == "regression" and self.config.train.error_normalization == "energy":
            return float(rows.compute_mean((rows.y[0] + self.mean / self.scale).square())) or 1.0
        return rows.compute_null_loss(self.loss)

    def compute_ridge(self, relative_error: float) -> float:
        """Return the ridge weight per row, which for regression scales with `relative_error`."""
        if self.is_classic:
            return 0.0  # Classic growth applies `ridge_alpha` to candidates only.
        noise_variance = self.loss.estimate_dispersion(relative_error * self.null_loss)
        return self.config.train.ridge_alpha * noise_variance / len(self.train)

    @property
    def timed_out(self) -> bool:
        return self.deadline is not None and time() > self.deadline

    def build_constant_network(self) -> Network:
        """Return the network without neurons that predicts the optimal constant."""
        bias = to_array(self.loss.fit_constant(self.train.y, self.train.weight))
        head = Head(np.arange(len(self.inputs)), np.zeros((len(self.inputs), len(bias))), bias)
        return Network(self.task, self.inputs, (), head, self.link)

    @cached_property
    def refiner(self) -> Refiner:
        rows = self.train.shuffle_rows(self.rng) if self.is_classic else self.train
        return Refiner(
            self.config.train,
            self.loss,
            rows,
            self.learnable_count,
            self.deadline,
            self.config.model.monotone_signs,
        )

    def to_target_units(self, network: Network) -> Network:
        """Convert an internal `network` into one that reads features and predicts raw targets."""
        network = self._components.attach_to(network) if self._components else network
        return network.rescale_scores(self.scale, self.mean).remove_unused_nodes()

    def from_target_units(self, network: Network) -> Network:
        """Convert `network` to the internal representation: the inverse of `to_target_units`."""
        network = self._components.detach_from(network) if self._components else network
        return network.rescale_scores(1 / self.scale, -self.mean / self.scale)

    def _build_sample(self, rows: Examples, order: np.ndarray | None = None) -> Sample:
        x = self._components.compute_values(rows.x) if self._components else rows.x
        scaled = replace(rows, x=x, y=(rows.y - self.mean) / self.scale)
        return to_sample(scaled, self.inputs, self.learnable_count, self._reference_tensor, order)


def _subsample_with_extremes(
    rows: Examples, max_row_count: int, rng: np.random.Generator
) -> Examples:
    """Return `max_row_count` random rows, plus those with each feature's minimum and maximum."""
    if len(rows) <= max_row_count:
        return rows
    extreme_indices = [
        (rows.x == extremum.reduce(rows.x)).argmax(axis=0) for extremum in (np.fmin, np.fmax)
    ]
    return rows.take(np.union1d(rng.permutation(len(rows))[:max_row_count], extreme_indices))
