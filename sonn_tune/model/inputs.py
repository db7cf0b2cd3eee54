"""Network inputs: a curve transforms a numeric feature, and a lookup a categorical one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from sonn_tune.model.activations import ACTIVATIONS, ActivationName
from sonn_tune.model.arrays import Floats, Indices, count_printed_weights

# A curve extrapolates linearly for this fraction of its range at each end, and is constant beyond.
EXTRAPOLATION_FRACTION = 0.25
# The same for `ends="straight"`: far enough for a forecast, while values stay bounded.
_STRAIGHT_EXTRAPOLATION_FRACTION = 10.0


@dataclass(frozen=True)
class Curve:
    """A piecewise-linear function of a numeric feature, applied after any `transform`.

    The first and last `knots` are the training range. Without `values`, the knots map to evenly
    spaced values from -1 to 1. Without `knots`, the function is the identity. A missing cell gives
    `fill`, or 0. If `positive` is set, a value <= 0 is replaced with `fill` before the transform.
    """

    feature: int
    knots: Floats | None = None
    values: Floats | None = None
    fill: float | None = None
    transform: ActivationName | None = None
    ends: Literal["flat", "straight"] = "flat"
    kind: Literal["curve"] = "curve"
    positive: bool = False

    @property
    def parameters(self) -> int:
        """The parameter count: 0 without knots, and for a missing-value indicator (one knot)."""
        if self.knots is None or len(self.knots) == 1:
            return 0
        return sum(np.size(n) for n in (self.knots, self.values, self.fill) if n is not None)

    max_parameter_count = parameters

    @cached_property
    def is_plain(self) -> bool:
        """Whether the curve is the identity, apart from filling missing cells."""
        return self.knots is None and self.transform is None and not self.positive

    def get_breakpoints(self) -> tuple[Floats, Floats]:
        """Return the (x, y) breakpoints, extrapolation included. The curve is constant outside."""
        return self._points

    @cached_property
    def _points(self) -> tuple[Floats, Floats]:
        assert self.knots is not None
        x = self.knots.copy()
        y = np.linspace(-1.0, 1.0, len(x)) if self.values is None else self.values.copy()
        if len(x) > 1:
            max_margin = EXTRAPOLATION_FRACTION * (x[-1] - x[0])
            # A short end segment has a noisy slope, so it is extended by at most its own length.
            left_margin, right_margin = min(max_margin, x[1] - x[0]), min(max_margin, x[-1] - x[-2])
            if self.ends == "straight":
                left_margin = right_margin = _STRAIGHT_EXTRAPOLATION_FRACTION * (x[-1] - x[0])
            end_slopes = np.diff(y)[[0, -1]] / np.diff(x)[[0, -1]]
            x[[0, -1]] += (-left_margin, right_margin)
            y[[0, -1]] += end_slopes * (-left_margin, right_margin)
        return x, y

    def extend_range(self, low: float, high: float) -> Curve:
        """Move a learned curve's end knots towards `low` and `high`, within its linear range."""
        if self.knots is None or self.values is None or len(self.knots) < 2:
            return self
        knots = self.knots.copy()
        target_range = np.fmin(low, knots[0]), np.fmax(high, knots[-1])
        knots[[0, -1]] = np.clip(target_range, *self.get_breakpoints()[0][[0, -1]])
        return replace(self, knots=knots, values=self.apply(knots))

    def apply(self, column: Floats) -> Floats:
        mapped = np.where(column > 0, column, self.fill or 0.0) if self.positive else column
        mapped = mapped if self.transform is None else ACTIVATIONS[self.transform](mapped, np)
        mapped = mapped if self.knots is None else np.interp(mapped, *self.get_breakpoints())
        return np.where(np.isnan(column), self.fill or 0.0, mapped)


@dataclass(frozen=True)
class Lookup:
    """Maps each of `levels` to its entry in `values`, and any other or missing category to 0."""

    feature: int
    levels: Indices
    values: Floats
    kind: Literal["lookup"] = "lookup"

    @property
    def parameters(self) -> int:
        return count_printed_weights(self.values)

    @property
    def max_parameter_count(self) -> int:
        """The largest parameter count that training can produce. A single level's value stays 1."""
        return len(self.values) if len(self.values) > 1 else self.parameters

    def find_level_indices(self, column: Floats) -> Indices:
        """Return the index in `levels` of each cell of `column`, or `len(levels)` if absent."""
        other_level = int(self.levels.max(initial=0)) + 1
        indices = np.full(other_level + 1, len(self.levels))
        indices[self.levels] = np.arange(len(self.levels))
        is_in_range = (column >= 0) & (column < other_level)
        return indices[np.where(is_in_range, column, other_level).astype(np.intp)]

    def apply(self, column: Floats) -> Floats:
        return np.append(self.values, 0.0)[self.find_level_indices(column)]


Input = Curve | Lookup
