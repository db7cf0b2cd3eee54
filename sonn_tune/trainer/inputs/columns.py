"""Column access to the train rows, and univariate measures of relevance."""

from collections.abc import Sequence

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.trainer.inputs.categories import build_lookups, compute_category_means
from sonn_tune.trainer.inputs.screening import rank_features
from sonn_tune.trainer.samples import Examples

# Sample size for computing knots and ranking features.
_SAMPLE_CELL_COUNT = 1_000_000
_MIN_SAMPLE_ROW_COUNT = 10_000
_MAX_SCREENING_CELL_COUNT = 10_000_000
_MIN_MISSING_COUNT = 5  # Missing cells required for a missing-value indicator.
_BIN_COUNT = 8  # Bins used to measure an input's univariate effect.


class Columns:
    """A random sample of `rows` by column, with standardized targets and weights of mean 1."""

    def __init__(self, rows: Examples, categories: Sequence[int], rng: np.random.Generator) -> None:
        self._rows, self.categories = rows, set(categories)
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight / rows.weight.mean()
        y = rows.y - np.average(rows.y, axis=0, weights=weight)
        y /= np.sqrt((y**2).sum(axis=1) @ weight / len(y)) or 1.0
        self._full_y_and_weight = y, weight
        sample_size = max(_MIN_SAMPLE_ROW_COUNT, _SAMPLE_CELL_COUNT // rows.x.shape[1])
        self._sample_indices = rng.permutation(len(rows))[:sample_size]
        self.y, self.weight = y[self._sample_indices], weight[self._sample_indices]
        self._column_cache: dict[int, Floats] = {}

    def __getitem__(self, feature: int) -> Floats:
        if feature not in self._column_cache:
            self._column_cache[feature] = self._rows.x[self._sample_indices, feature].astype(
                np.float64
            )
        return self._column_cache[feature]

    def select_features(self, feature_count: int) -> list[int]:
        """Return the `feature_count` most relevant features, best first."""
        subsample = slice(_MAX_SCREENING_CELL_COUNT // self._rows.x.shape[1])
        x = self._rows.x[self._sample_indices[subsample]].astype(np.float64)
        for feature in self.categories:
            levels, _, means = compute_category_means(
                x[:, feature], self.y[subsample], self.weight[subsample]
            )
            x[:, feature] = Lookup(0, levels, means[:, 0]).apply(x[:, feature])
        return rank_features(x, self.y[subsample], self.weight[subsample], feature_count).tolist()

    def get_sorted_values(self, features: Sequence[int]) -> dict[int, Floats]:
        """Return the sorted sample values of each non-constant numeric feature in `features`.

        The first and last values are replaced by the minimum and maximum over all rows.
        """
        minima, maxima = np.fmin.reduce(self._rows.x), np.fmax.reduce(self._rows.x)
        values_by_feature = {}
        for feature in (f for f in features if f not in self.categories and minima[f] < maxima[f]):
            present_values = np.sort(self[feature][~np.isnan(self[feature])])
            values_by_feature[feature] = np.concatenate(
                [[minima[feature]], present_values[1:-1], [maxima[feature]]]
            )
        return values_by_feature

    def build_category_inputs(self, features: Sequence[int]) -> list[Input]:
        """Return the inputs of the categorical `features`, from all rows to include rare levels."""
        categorical = (feature for feature in features if feature in self.categories)
        return [
            lookup
            for feature in categorical
            for lookup in build_lookups(feature, self._rows.x[:, feature], *self._full_y_and_weight)
        ]

    def build_missing_indicators(self, features: Sequence[int]) -> list[Input]:
        """Return missing-value indicators, one per distinct pattern of missing cells."""
        feature_by_pattern: dict[bytes, int] = {}
        for feature in features:
            if (
                _MIN_MISSING_COUNT
                <= (is_missing := np.isnan(self[feature])).sum()
                < len(is_missing)
            ):
                feature_by_pattern.setdefault(is_missing.tobytes(), feature)
        return [
            Curve(feature, np.zeros(1), np.zeros(1), fill=1.0)
            for feature in feature_by_pattern.values()
        ]

    def compute_input_values(self, source: Input) -> Floats:
        return source.apply(self[source.feature])

    def compute_strength(self, source: Input) -> float:
        """Return the between-bin sum of squares of `y` over `source`, corrected for chance."""
        values = self.compute_input_values(source)
        bins_per_unit = (_BIN_COUNT - 1e-3) / (np.ptp(values) or 1)
        bin_indices = ((values - values.min()) * bins_per_unit).astype(np.intp)
        counts = np.bincount(bin_indices, self.weight)
        sums = np.stack(
            [np.bincount(bin_indices, output * self.weight) for output in self.y.T], axis=1
        )
        return float(((sums**2).sum(axis=1) / np.maximum(counts, 1)).sum() - (counts > 0).sum())
