"""Chooses the fewest digits with which a printed formula reproduces the model's predictions."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from sonn_tune.export.program import Program
from sonn_tune.model.activations import ACTIVATIONS
from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.model.model import Model

# Rounding may move a score by this fraction of the half-width of its 90% interval.
_INTERVAL_FRACTION = 0.1
# Without an interval, by this fraction of the scores' interquartile range or of the score itself.
_IQR_FRACTION = 0.002
_MIN_TOLERANCE_RATIO = 1e-4  # Of that tolerance: the interval of an exact fit is rounding error.
_PROBE_COUNT, _MAX_OUTLIER_COUNT = 256, 2  # Next to a pole, no precision is enough.
_MAX_PROBED_PARAMETERS = 2000  # Probing a larger model would take seconds.
_EXACT_DIGITS = 17
# Above this many digits, a short formula's parameters each get only the digits that they need.
_MAX_UNIFORM_DIGITS, _MAX_SHORT_PARAMETERS = 5, 30


@dataclass(frozen=True)
class Rounding:
    """Evaluates a program with rounded parameters.

    Each has `digits` significant digits, unless `digits_by_magnitude` lists its absolute value.
    """

    digits: int
    digits_by_magnitude: dict[float, int] = field(default_factory=dict)

    def get_digits(self, value: float) -> int:
        return self.digits_by_magnitude.get(abs(value), self.digits)

    def round_value(self, value: float) -> float:
        return float(f"{value:.{self.get_digits(value)}g}")

    def round_knots(self, x: Floats) -> list[float]:
        """Round the knots `x`, which may be far from 0, so that their gaps have `digits` digits."""
        gaps = np.abs(np.diff(x, prepend=np.inf, append=np.inf))
        nearest_gaps = np.nan_to_num(np.minimum(gaps[:-1], gaps[1:]), posinf=1.0).clip(min=1e-300)
        decimals = self.digits - 1 - np.floor(np.log10(nearest_gaps)).astype(int)
        return list(map(round, x.tolist(), decimals.tolist(), strict=True))

    def call_function(self, name: str, *arguments: Any) -> Any:
        return getattr(np, {"max": "maximum", "min": "minimum"}.get(name, name))(*arguments)

    def raise_to_power(self, base: Any, exponent: float) -> Any:
        return np.power(base, self.round_value(exponent))

    def sum_terms(self, terms: list[tuple[list[Any], float]]) -> Any:
        return sum(prod(factors, start=self.round_value(c)) for factors, c in terms)

    def compute_scores(self, program: Program, x: Floats) -> Floats:
        values = {
            name: self._evaluate_input(i, x[:, i.feature]) for name, i in program.inputs.items()
        }
        for name, line in program.lines.items():
            values[name] = line.evaluate(values, self)
        return np.column_stack([np.broadcast_to(values[s], len(x)) for s in program.scores])

    def _evaluate_input(self, source: Input, column: Floats) -> Floats:
        if isinstance(source, Lookup):
            return np.array([*map(self.round_value, source.values), 0.0])[
                source.find_level_indices(column)
            ]
        column = ACTIVATIONS[source.transform](column, np) if source.transform else column
        if source.knots is None:
            return column
        x, y = source.get_breakpoints()
        return np.interp(column, self.round_knots(x), list(map(self.round_value, y.tolist())))


@np.errstate(all="ignore")
def choose_rounding(model: Model, program: Program) -> Rounding:
    """Find the fewest digits that keep the scores within tolerance on random probe rows."""
    if model.parameters > _MAX_PROBED_PARAMETERS:
        return Rounding(10)
    x = _move_to_typical_values(model, sample_probe_rows(model))
    exact_scores = Rounding(_EXACT_DIGITS).compute_scores(program, x)
    is_defined = np.isfinite(exact_scores).all(axis=1)
    if is_defined.sum() < _PROBE_COUNT / 8:
        return Rounding(10)
    x, exact_scores = x[is_defined], exact_scores[is_defined]
    tolerance = _compute_tolerance(model, exact_scores)

    def is_accurate(candidate: Rounding) -> bool:
        is_close = np.abs(candidate.compute_scores(program, x) - exact_scores) <= tolerance
        return bool((~is_close.all(axis=1)).sum() <= _MAX_OUTLIER_COUNT)

    result = next(
        filter(is_accurate, map(Rounding, range(3, _EXACT_DIGITS))), Rounding(_EXACT_DIGITS)
    )
    if result.digits <= _MAX_UNIFORM_DIGITS or model.parameters > _MAX_SHORT_PARAMETERS:
        return result
    terms = [term for line in program.lines.values() for term in line.iterate_terms()]
    values = [value for product, c in terms for value in (c, *(power for _, power in product))]
    for magnitude in sorted(set(map(abs, values))):
        candidates = (
            Rounding(result.digits, result.digits_by_magnitude | {magnitude: digits})
            for digits in range(4, result.digits)
        )
        result = next(filter(is_accurate, candidates), result)
    return result


def _compute_tolerance(model: Model, scores: Floats) -> Floats:
    """Return the error that rounding may add to each of `scores`, (probes, outputs)."""
    interquartile_range = np.ptp(np.percentile(scores, [25, 75], axis=0), axis=0).max()
    # A heavy-tailed feature inflates the probes' range far beyond that of the real rows.
    magnitudes = np.abs(scores).clip(np.percentile(np.abs(scores), 25))
    tolerance = _IQR_FRACTION * np.minimum(interquartile_range or 5e-4 * magnitudes, magnitudes)
    if "0.9" not in model.intervals:
        return tolerance
    interval = model.intervals["0.9"]
    half_widths = np.interp(scores, interval.predictions, interval.half_widths)
    return np.maximum(_MIN_TOLERANCE_RATIO * tolerance, _INTERVAL_FRACTION * half_widths)


def _move_to_typical_values(model: Model, x: Floats) -> Floats:
    """Set a random half of the cells in every second row of `x` to their features' medians."""
    typical = np.array([feature.typical for feature in model.schema.features], dtype=float)
    is_moved = (np.random.default_rng(1).random(x.shape) < 0.5) & ~np.isnan(typical)
    is_moved[::2] = False
    return np.where(is_moved, typical, x)


def sample_probe_rows(model: Model) -> Floats:
    """Sample rows from the training ranges, or around the knots of a feature that has a curve."""
    rng, ranges = np.random.default_rng(0), model.get_feature_ranges()
    low, high = np.where(np.isnan(ranges), (1.0, 2.0), ranges).T
    x = rng.uniform(low, high, (_PROBE_COUNT, len(low)))
    sources = (source for network in model.networks for source in network.inputs)
    for curve in (s for s in sources if isinstance(s, Curve) and not s.transform):
        if (knots := curve.knots) is not None and (margin := np.ptp(knots) / 2):
            quantiles = [-0.1, *np.linspace(0, 1, len(knots)), 1.1]
            values = [knots[0] - margin, *knots, knots[-1] + margin]
            x[:, curve.feature] = np.interp(rng.uniform(-0.1, 1.1, _PROBE_COUNT), quantiles, values)
    for column, feature in zip(x.T, model.schema.features, strict=True):
        if feature.levels:
            column[:] = rng.integers(len(feature.levels), size=_PROBE_COUNT)
    return x
