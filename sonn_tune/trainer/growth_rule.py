"""The rule that ends growth. It imports no torch, so the search can replay it."""

import math
from dataclasses import dataclass
from typing import Literal

from sonn_tune.config.trainer import TrainSettings


@dataclass(frozen=True)
class GrowthDecision:
    """The growth rule's result for one layer. `gain` is measured from the last improvement."""

    index: int
    error: float
    best_error: float
    best_index: int
    gain: float
    margin: float
    stall_count: int
    stopped: Literal["no improvement", "max_layer_count"] | None

    @property
    def is_best(self) -> bool:
        return self.best_index == self.index

    def __str__(self) -> str:
        return (
            f"layer {self.index}: error {self.error:.4f}, best {self.best_error:.4f} at layer "
            f"{self.best_index}, gain {self.gain:.4f}, margin {self.margin:.4f}, "
            f"{self.stall_count} without improvement"
        )


class GrowthRule:
    """Ends growth after `train.criterion_minimum_width` layers without an improvement."""

    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        self._index = self._best_index = -1
        self._best_error = self._reference_error = math.inf
        self._stall_count = 0

    def update(self, error: float, standard_error: float = 0.0) -> GrowthDecision:
        """Record the next layer's `error`. `min_delta: auto` resolves to `standard_error`."""
        settings = self._settings
        self._index += 1
        gain = margin = 0.0
        if self._index:
            min_delta = settings.stop_train_min_delta
            min_delta = standard_error if min_delta == "auto" else min_delta
            margin = max(min_delta, settings.stop_train_epsilon_condition * self._best_error)
            gain = self._reference_error - error
        if gain >= margin:
            self._reference_error, self._stall_count = error, 0
        else:
            self._stall_count += 1
        if error < self._best_error:
            self._best_error, self._best_index = error, self._index

        stopped: Literal["no improvement", "max_layer_count"] | None = None
        if self._stall_count >= settings.criterion_minimum_width:
            stopped = "no improvement"
        elif self._index + 1 >= settings.max_layer_count:
            stopped = "max_layer_count"
        return GrowthDecision(
            self._index,
            error,
            self._best_error,
            self._best_index,
            gain,
            margin,
            self._stall_count,
            stopped,
        )
