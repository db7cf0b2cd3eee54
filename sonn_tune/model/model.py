"""A model: the table's schema and the networks whose outputs it averages."""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Curve
from sonn_tune.model.network import Network, scores_to_predictions
from sonn_tune.model.schema import Schema

COVERAGES = ("0.8", "0.9", "0.95", "0.99")


@dataclass(frozen=True)
class Interval:
    """A prediction interval's half-width, as a piecewise-linear function of the prediction."""

    predictions: Floats
    half_widths: Floats


@dataclass(frozen=True)
class Model:
    """A trained model. Its methods take an encoded matrix `x` of shape (rows, features).

    A regressor's predictions are clipped to `limits`, of which either may be None. `intervals` are
    keyed by coverage, such as "0.9". `ranges` holds each feature's training minimum and maximum.
    """

    schema: Schema
    networks: tuple[Network, ...]
    intervals: dict[str, Interval] = field(default_factory=dict)
    limits: tuple[float | None, float | None] | None = None
    ranges: Floats | None = None

    @property
    def parameters(self) -> int:
        """The count of numbers needed to compute a prediction."""
        limit_count = sum(limit not in (None, 0, 1) for limit in self.limits or ())
        return limit_count + sum(network.parameters for network in self.networks)

    @property
    def bounds(self) -> tuple[float, float]:
        """The `limits`, with an infinity in place of each None."""
        low, high = self.limits or (None, None)
        return -np.inf if low is None else low, np.inf if high is None else high

    def compute_scores(self, x: Floats) -> Floats:
        total = reduce(np.add, (network.compute_scores(x) for network in self.networks))
        return self.apply_exposure_and_limits(total / len(self.networks), x)

    def apply_exposure_and_limits(self, rates: Floats, x: Floats) -> Floats:
        """Multiply `rates`, the networks' mean output, by the exposure in `x`; clip to limits."""
        scores = rates * self.get_exposure(x)
        return scores if self.limits is None else np.clip(scores, *self.bounds)

    def get_exposure(self, x: Floats) -> Floats | float:
        """Return each row's exposure as (rows, 1), or 1 if the model has no exposure."""
        index = self.schema.exposure
        return 1.0 if index is None else np.nan_to_num(x[:, [index]], nan=1.0)

    def predict(self, x: Floats) -> Floats:
        """Predict (rows,) values, or (rows, classes) probabilities."""
        return scores_to_predictions(self.schema.task, self.compute_scores(x))

    def compute_interval(self, coverage: str, predicted: Floats) -> tuple[Floats, Floats]:
        """Return the bounds around `predicted`, clipped to a lower limit of 0 or upper of 1."""
        interval = self.intervals[coverage]
        half_width = np.interp(predicted, interval.predictions, interval.half_widths)
        # Other limits guard against extrapolation, and do not bound the target itself.
        low, high = self.bounds
        lower = np.maximum(predicted - half_width, 0 if low >= 0 else -np.inf)
        return lower, np.minimum(predicted + half_width, 1 if low >= 0 and high == 1 else np.inf)

    @property
    def used_features(self) -> NDArray[np.bool_]:
        """A mask of the features that some network or the exposure reads."""
        input_features = [source.feature for network in self.networks for source in network.inputs]
        exposure = [] if self.schema.exposure is None else [self.schema.exposure]
        return np.isin(np.arange(len(self.schema.features)), input_features + exposure)

    def get_checked_ranges(self) -> Floats:
        """Return the (features, 2) bounds for `outside_range`, with NaN for an unchecked bound."""
        ranges = np.where(self.used_features[:, None], self.get_feature_ranges(), np.nan)
        for i, feature in enumerate(self.schema.features):
            if i == self.schema.exposure:  # Predictions are proportional to it, however large.
                ranges[i] = np.nan
            elif feature.part == "days":  # New rows are expected to be later than the old.
                ranges[i, 1] = np.nan
        return ranges

    def get_feature_ranges(self) -> Floats:
        """Return the (features, 2) training minima and maxima, with NaN where they are unknown."""
        if self.ranges is not None:
            return self.ranges
        ranges = np.full((len(self.schema.features), 2), np.nan)
        for source in (source for network in self.networks for source in network.inputs):
            if isinstance(source, Curve) and source.knots is not None and len(source.knots) > 1:
                low, high = ranges[source.feature]
                ranges[source.feature] = (
                    np.fmin(low, source.knots[0]),
                    np.fmax(high, source.knots[-1]),
                )
        return ranges
