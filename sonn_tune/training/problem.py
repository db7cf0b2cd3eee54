"""The training data and the scoring rules that all trials of a study share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.data.dataset import Rows
from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import EXTRAPOLATION_FRACTION
from sonn_tune.model.metrics import Metric
from sonn_tune.model.model import Model
from sonn_tune.model.monotone import find_violations, resolve_monotone_signs
from sonn_tune.model.network import Network
from sonn_tune.model.schema import Schema
from sonn_tune.training.cache import TrialCache

# A proportion that never equals 1 has 2.5 times the uniform density in the top 2% of its range.
_NEAR_ONE_WIDTH, _MIN_NEAR_ONE_FRACTION, _MIN_NEAR_ONE_COUNT = 0.02, 0.05, 10


@dataclass(frozen=True)
class Problem:
    """Everything that determines a trial's value, except its hyperparameters. It has no test rows.

    `fixed_keys` are the trainer keys that all trials share, and `config` holds their values. They
    apply to the final models too. If `has_sigma`, a weight is its target's inverse variance.
    """

    schema: Schema
    rows: Rows
    metric: Metric
    seed: int = 0
    folds: int | Literal["auto"] = "auto"
    confirm_folds: int | None = None
    resource: Literal["layers", "rows", "steps"] = "layers"
    reduction_factor: int = 2
    n_rungs: int = 4
    fixed_keys: frozenset[str] = frozenset()
    config: TrainerConfig = field(default_factory=TrainerConfig)
    extra_teachers: bool = True
    has_sigma: bool = False

    def build_model(self, networks: Sequence[Network]) -> Model:
        """Wrap `networks` in a model with prediction limits, as it is both scored and saved."""
        if any(find_violations(network, self.monotone_signs) for network in networks):
            raise RuntimeError(f"A network violates model.monotone={self.config.model.monotone}.")
        return Model(
            self.schema, tuple(networks), {}, self._compute_limits(networks), self._feature_ranges
        )

    @cached_property
    def cache(self) -> TrialCache:
        return TrialCache()

    @cached_property
    def monotone_signs(self) -> dict[int, int]:
        """By feature index, 1 if the output must increase with that feature, -1 if decrease."""
        return resolve_monotone_signs(self.schema, self.config.model.monotone)

    @cached_property
    def _feature_ranges(self) -> Floats:
        """The (features, 2) minima and maxima in training. A category spans all of its levels."""
        ranges = np.stack([np.fmin.reduce(self.rows.x), np.fmax.reduce(self.rows.x)], axis=1)
        for bounds, feature in zip(ranges, self.schema.features, strict=True):
            bounds[:] = (
                (0, len(feature.levels)) if feature.kind == "category" else np.nan_to_num(bounds)
            )
        return ranges

    def _compute_limits(
        self, networks: Sequence[Network]
    ) -> tuple[float | None, float | None] | None:
        """Return the limits on predictions, or None if there are none.

        They are the targets' range, widened by `EXTRAPOLATION_FRACTION` at each end, unless the
        model extrapolates or `model.max_parameters` is set. In either case, a non-negative target
        has a lower limit of 0, and a proportion an upper limit of 1.
        """
        if self.schema.task != "regression" or not any(network.inputs for network in networks):
            return None
        y, settings = self.rows.y, self.config.model
        if settings.formula:  # It predicts exactly as it was written.
            return None
        floor = 0.0 if y.min() >= 0 and not settings.allow_negative else None
        extrapolates = self.schema.exposure is not None or any(
            network.extrapolates for network in networks
        )
        has_ceiling = floor is not None and self.schema.exposure is None and self._is_proportion
        ceiling = 1.0 if has_ceiling else None
        if extrapolates or settings.max_parameters:
            return None if floor is None else (floor, ceiling)
        low, high = (
            float(y.min() - EXTRAPOLATION_FRACTION * np.ptp(y)),
            float(y.max() + EXTRAPOLATION_FRACTION * np.ptp(y)),
        )
        return low if floor is None else max(low, floor), ceiling or high

    @cached_property
    def _is_proportion(self) -> bool:
        """Whether the targets lie in [0, 1] and accumulate at 1, rather than just stop below it."""
        y = self.rows.y
        if not 0 <= y.min() < y.max() <= 1:
            return False
        # A single 1 is what min-max scaling leaves.
        at_one_count = np.count_nonzero(y == 1)
        near_one_count = np.count_nonzero(y >= 1 - _NEAR_ONE_WIDTH * (1 - y.min()))
        min_near_one_count = max(_MIN_NEAR_ONE_COUNT, _MIN_NEAR_ONE_FRACTION * len(y))
        return bool(at_one_count > 1 or near_one_count >= min_near_one_count)
