"""Fits one standard curve, and measures its description length as sparse growth does."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import evaluate_expression, iterate_factors, make_sum
from sonn_tune.model.parser import parse_template
from sonn_tune.trainer.sparse.description_length import Criterion
from sonn_tune.trainer.sparse.formula import FALSE_WAVE_COST, MIN_WAVE_PERIODS
from sonn_tune.trainer.sparse.rows import MAX_FIT_ROWS, Rows
from sonn_tune.trainer.standard_curves.catalog import StandardCurve
from sonn_tune.trainer.standard_curves.screening import estimate_noise_variance
from sonn_tune.trainer.standard_curves.starts import compute_bounds, get_stem
from sonn_tune.trainer.template.problem import TemplateProblem

_COEFFICIENT = re.compile(r"\b(?!(?:x|pi|exp|log|sin)\b)[A-Za-z]\w*")
_MIN_OFFSET_RATIO = 10  # Of the distance of `x` from 0 to its range, for the origin to be moved.
_PROBE_COUNT, _MAX_OVERSHOOT = 400, 0.5  # The latter is a fraction of the range on the rows.
_MERGED_PEAK_COST = 4.0  # Peaks within one width of each other imitate one of another shape.
_MAX_RANKING_SIGNAL_RATIO = 50
_MIN_NOISE_FRACTION = 0.35
_VISIBLE_DECAY = 5.0  # In time constants. A damped wave is lost in the noise after that.


@dataclass(frozen=True)
class CurveData:
    """The variable `x` and any category `levels` of `rows`, which have no inputs of their own."""

    x: Floats
    levels: Floats | None
    rows: Rows
    criterion: Criterion

    @property
    def y(self) -> Floats:
        return self.rows.y[0]

    @cached_property
    def weights(self) -> Floats:
        return self.rows.weight * self.rows.precision**2

    def get_origin(self, curve: StandardCurve) -> float:
        """Return the round number that `curve` subtracts from `x`: 0, unless that is far away."""
        span = float(np.ptp(self.x))
        if curve.domain != "shift" or abs(self.x.min()) < _MIN_OFFSET_RATIO * span:
            return 0.0
        return round(float(self.x.min()), 1 - math.ceil(math.log10(span)))

    def compute_length(self, total_loss: float, cost: float, signal_ratio: float) -> float:
        """Return the description length in nats. As in the search, a large table counts in part."""
        fit_rows = self.rows[:MAX_FIT_ROWS] if len(self.rows) > MAX_FIT_ROWS else self.rows
        nats = fit_rows.loss_to_nats(total_loss * len(fit_rows) / len(self.rows))
        return nats + self.criterion.compute_penalty_at(signal_ratio) * cost

    def compute_rank(self, total_loss: float, cost: float, signal_ratio: float) -> float:
        """Return the length by which curves are compared with each other.

        Sparse growth's penalty grows with the signal, as its choice of terms does. A short catalog
        needs no such protection, so the growth is capped.
        """
        return self.compute_length(total_loss, cost, min(signal_ratio, _MAX_RANKING_SIGNAL_RATIO))


def list_coefficients(text: str) -> list[str]:
    return list(dict.fromkeys(_COEFFICIENT.findall(text)))


def rename_coefficients(text: str, new_names: Mapping[str, str]) -> str:
    return _COEFFICIENT.sub(lambda match: new_names.get(match[0], match[0]), text)


def make_problem(
    data: CurveData, curve: StandardCurve, shared: Collection[str] = ()
) -> TemplateProblem:
    """Return the problem of `curve`, whose coefficients are per category unless `shared`."""
    x, names = data.x - data.get_origin(curve), list_coefficients(curve.text)
    varying = [] if data.levels is None else [name for name in names if name not in shared]
    text = rename_coefficients(curve.text, {name: f"{name}[category]" for name in varying})
    columns = {"x": x, "category": x if data.levels is None else data.levels}
    template = parse_template(text, columns)
    return TemplateProblem(template, columns, data.y, data.weights, compute_bounds(names, x))


@dataclass(frozen=True)
class CurveFit:
    """`curve` with the coefficient `values` of `problem`, and the names of the `shared` ones."""

    data: CurveData
    curve: StandardCurve
    problem: TemplateProblem
    values: Floats
    shared: frozenset[str] = frozenset()

    def with_data(self, data: CurveData) -> Self:
        return replace(self, data=data, problem=make_problem(data, self.curve, self.shared))

    @cached_property
    def predictions(self) -> Floats:
        return self.problem.predict(self.values)

    @cached_property
    def loss(self) -> float:
        return self.data.rows.compute_loss(self.predictions[None])

    @property
    def signal_ratio(self) -> float:
        return self.data.rows.null_loss * len(self.data.rows) / self.loss

    @cached_property
    def medians(self) -> dict[str, float]:
        """Each coefficient's median over the categories."""
        names = np.array(self.problem.names)
        return {n: float(np.median(self.values[names == n])) for n in set(self.problem.names)}

    @cached_property
    def cost(self) -> float:
        span = float(np.ptp(self.data.x))
        if decay_rate := self.medians.get("k"):
            span = min(span, _VISIBLE_DECAY / decay_rate)
        periods = [value for name, value in self.medians.items() if get_stem(name) == "P"]
        false_wave_count = sum(span < MIN_WAVE_PERIODS * period for period in periods)
        widths = {name[1:]: value for name, value in self.medians.items() if get_stem(name) == "w"}
        merged_peak_count = sum(
            abs(self.medians[f"m{a}"] - self.medians[f"m{b}"]) < max(widths[a], widths[b])
            for a, b in combinations(widths, 2)
        )
        shape_cost = FALSE_WAVE_COST * false_wave_count + _MERGED_PEAK_COST * merged_peak_count
        return len(self.values) + self.curve.extra_cost + shape_cost

    @property
    def length(self) -> float:
        """The description length, which is comparable with that of sparse growth's formulas."""
        return self.data.compute_length(self._validation_loss, self.cost, self.signal_ratio)

    @cached_property
    def rank(self) -> float:
        """`CurveData.compute_rank`, with the small-sample correction of AICc."""
        count = len(self.values)
        correction = count * (count + 1) / max(len(self.data.x) - count - 1, 1)
        return correction + self.data.compute_rank(
            self._validation_loss, self.cost, self.signal_ratio
        )

    @cached_property
    def noise_loss(self) -> float:
        """The part of `loss` that is independent from one row to the next."""
        residuals = (self.data.y - self.predictions) * self.problem.root_weights
        return len(residuals) * estimate_noise_variance(self.data.x, residuals, self.data.levels)

    @property
    def has_systematic_error(self) -> bool:
        """Whether neighbouring rows share most of their residuals."""
        return self.noise_loss < _MIN_NOISE_FRACTION * self.loss

    @cached_property
    def _validation_loss(self) -> float:
        """The leave-one-out loss to first order, or infinity for a degenerate fit."""
        problem = self.problem
        is_at_bound = (self.values <= problem.lower) | (self.values >= problem.upper)
        if self.loss == math.inf or is_at_bound.any() or not self._is_smooth():
            return math.inf
        jacobian = problem.evaluate(self.values[None])[1][0] * problem.root_weights
        jacobian[~np.isfinite(jacobian)] = 0.0
        basis, _ = np.linalg.qr(jacobian.T / (np.abs(jacobian).max(axis=1) + 1e-300))
        leverage = np.minimum(np.vecdot(basis, basis), 0.999)
        squares = problem.weights * (problem.y - self.predictions) ** 2
        return self.loss + float(squares @ ((1 - leverage) ** -2 - 1))

    def _is_smooth(self) -> bool:
        """Whether the curve has no pole and no spike between the rows."""
        problem, columns = self.problem, self.problem.columns
        levels = np.unique(columns.get("category", [0.0]))
        grid = np.linspace(columns["x"].min(), columns["x"].max(), _PROBE_COUNT)
        inputs = [
            self.values[problem.variable_indices == index][:, None] if is_coefficient else grid
            for index, (_, is_coefficient, _) in enumerate(problem.template.variables)
        ]
        for base, exponent in iterate_factors([problem.template.expression]):
            if exponent.value < 0 and not isinstance(base, int) and base.activation is None:
                divisors = evaluate_expression(make_sum(*base.terms), inputs, np, guarded=False)
                if np.any(np.ptp(np.sign(np.atleast_2d(divisors)), axis=1) > 1):
                    return False
        probe_columns = {"x": np.tile(grid, len(levels)), "category": levels.repeat(len(grid))}
        probes = TemplateProblem(problem.template, probe_columns, probe_columns["x"])
        scores, margin = probes.predict(self.values), _MAX_OVERSHOOT * np.ptp(self.predictions)
        low, high = self.predictions.min() - margin, self.predictions.max() + margin
        return bool(low <= scores.min() and scores.max() <= high)
