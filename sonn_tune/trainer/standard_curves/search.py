"""Fits the standard curves to a table, and selects the one with the shortest description."""

import heapq
import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sonn_tune.trainer.sparse.formula import MIN_WAVE_PERIODS
from sonn_tune.trainer.standard_curves.catalog import CURVES, RATIONAL_NAME, StandardCurve
from sonn_tune.trainer.standard_curves.fit import (
    CurveData,
    CurveFit,
    list_coefficients,
    make_problem,
)
from sonn_tune.trainer.standard_curves.refinement import refit_with_noise_model, simplify_fit
from sonn_tune.trainer.standard_curves.screening import estimate_noise_variance
from sonn_tune.trainer.standard_curves.starts import find_wave, get_stem, solve_linearized_ratio
from sonn_tune.trainer.template.fit import Effort, fit_template
from sonn_tune.trainer.template.solver import refine_starts
from sonn_tune.trainer.template.symmetry import normalize_values

_MAX_SEARCH_ROWS = 600  # The finalists are refitted on all rows.
_DRAWS_PER_COEFFICIENT, _MAX_STEPS = 50, 20
_MAX_TERM_COUNT, _MAX_EXTENSION_COUNT = 6, 16
_FINALIST_COUNT = 4
# The search starts under relative noise if that is more likely by this many nats per row.
_MIN_RELATIVE_NOISE_GAIN = 0.5
_TIE_NATS = 0.05  # Equivalent curves differ by less, and the earlier in the catalog is selected.


@np.errstate(all="ignore")
def find_standard_curve(
    data: CurveData, rng: np.random.Generator, deadline: float | None = None
) -> CurveFit | None:
    """Return the best valid curve for `data`, whose rows are in random order, or None."""
    sample = _subsample(data)
    best = _find_best_fit(data, _guess_noise(sample), rng, deadline)
    # A curve that misses the small targets systematically says nothing about their noise.
    if best and best.data.rows.is_reweighted and best.has_systematic_error:
        best = _find_best_fit(data, sample, rng, deadline, allow_weights=False) or best
    if not best or best.rank >= data.compute_rank(data.rows.null_loss * len(data.x), 1.0, 1.0):
        return None  # A constant describes the rows as well.
    return replace(best, values=normalize_values(best.problem, best.values))


def _subsample(data: CurveData) -> CurveData:
    """Return the first rows of `data`, or all of them if those lack a category."""
    indices = slice(_MAX_SEARCH_ROWS)
    if data.levels is None:
        return CurveData(data.x[indices], None, data.rows[indices], data.criterion)
    sample = CurveData(data.x[indices], data.levels[indices], data.rows[indices], data.criterion)
    return sample if set(data.levels[indices]) == set(data.levels) else data


def _find_best_fit(
    data: CurveData,
    sample: CurveData,
    rng: np.random.Generator,
    deadline: float | None,
    allow_weights: bool = True,
) -> CurveFit | None:
    """Search `sample`, and return the finalist that is best on `data`."""
    fits = sorted(_Search(sample, rng, deadline).run(), key=lambda fit: fit.rank)
    finalists = []
    for fit in fits[:_FINALIST_COUNT]:
        if fit.rank < math.inf:
            refitted = refit_with_noise_model(fit, data, allow_weights)
            finalists.append(simplify_fit(refitted, deadline))
    max_count = data.criterion.max_parameters
    finalists = [fit for fit in finalists if fit.rank < math.inf and len(fit.values) <= max_count]
    if not finalists:
        return None
    threshold = min(fit.rank for fit in finalists) + _TIE_NATS
    names = [curve.name for curve in CURVES]
    return min(finalists, key=lambda fit: (fit.rank > threshold, names.index(fit.curve.name)))


class _Search:
    """Fits each curve of the catalog, and then adds terms to the most promising sums."""

    def __init__(self, data: CurveData, rng: np.random.Generator, deadline: float | None) -> None:
        self._data, self._rng, self._deadline = data, rng, deadline
        self._best: CurveFit | None = None
        self._min_loss = 0.0
        self._level_count = 1 if data.levels is None else len(np.unique(data.levels))
        self._direction = np.sign(np.cov(data.x, data.y)[0, 1])

    def run(self) -> Iterator[CurveFit]:
        sums: list[tuple[float, int, CurveFit]] = []
        for curve in CURVES:
            if fit := self._fit_curve(curve):
                sums += [(self._rank_sum(fit), len(sums), fit)] * bool(curve.term)
                # A seasonal wave without harmonics is a plain wave.
                yield from [] if "1*2*pi" in curve.text else [fit]
        heapq.heapify(sums)
        for _ in range(_MAX_EXTENSION_COUNT):
            if not sums:
                break
            rank, index, parent = heapq.heappop(sums)
            if fit := self._fit_curve(parent.curve.add_term(), parent):
                yield fit
                if self._rank_sum(fit) < rank and fit.curve.term_count < _MAX_TERM_COUNT:
                    heapq.heappush(sums, (self._rank_sum(fit), index, fit))

    def _rank_sum(self, fit: CurveFit) -> float:
        """A sum that lacks a term is often degenerate, so its validity is ignored."""
        return self._data.compute_rank(fit.loss, fit.cost, fit.signal_ratio)

    def _is_worth_fitting(self, curve: StandardCurve) -> bool:
        data, best, count = self._data, self._best, len(list_coefficients(curve.text))
        min_x = {"nonnegative": 0.0, "positive": math.ulp(0.0)}.get(curve.domain, -math.inf)
        if (
            (self._deadline is not None and time.time() > self._deadline)
            or data.x.min() < min_x
            or curve.direction == -self._direction
            or not curve.functions <= data.criterion.functions
            or count > min(data.criterion.max_parameters, len(np.unique(data.x)) - 1)
            or count * self._level_count >= len(data.x)
        ):
            return False
        # Even a fit at the level of the noise may not pay for its coefficients.
        cost = count + curve.extra_cost + self._level_count - 1
        return not best or data.compute_rank(self._min_loss, cost, best.signal_ratio) < best.rank

    def _fit_curve(self, curve: StandardCurve, parent: CurveFit | None = None) -> CurveFit | None:
        """Fit `curve`, which has one term more than `parent`. Return None if it is skipped."""
        if not self._is_worth_fitting(curve):
            return None
        data, problem = self._data, make_problem(self._data, curve)
        x, known_values = problem.columns["x"], dict(parent.medians) if parent else {}
        new_names = {get_stem(name): name for name in problem.names if name not in known_values}
        if "P" in new_names:
            trend = np.polyval(np.polyfit(x, data.y, 1), x) if "b" in new_names else 0.0
            residuals = data.y - (parent.predictions if parent else trend)
            period, phase = find_wave(x, residuals, data.weights)
            # One cycle is tried only as a plain wave on a constant.
            if (parent or "b" in new_names) and MIN_WAVE_PERIODS * period > np.ptp(x):
                return None
            known_values |= {new_names["P"]: period, new_names["phi"]: phase}
        nonlinear_names = set(np.array(problem.names)[~problem.is_linear]) - set(known_values)
        draw_count = max(1, _DRAWS_PER_COEFFICIENT * len(nonlinear_names))
        start_count = 8 if len(nonlinear_names) > 1 else 2
        effort = Effort(draw_count, start_count, _MAX_STEPS, 1)
        starts = [fit_template(problem, self._rng, effort, known_values).values]
        if curve.name == RATIONAL_NAME:
            linear_values = solve_linearized_ratio(curve.text, x, data.y, data.weights)
            start = np.array([[linear_values[name] for name in problem.names]])
            starts.append(refine_starts(problem, start, _MAX_STEPS)[0][0])
        elif parent and "k" in new_names:
            # Exponentials are nearly collinear, so all the rates change, and slowly.
            effort = Effort(_DRAWS_PER_COEFFICIENT * curve.term_count, 4, 4 * _MAX_STEPS, 1)
            starts.append(fit_template(problem, self._rng, effort).values)
        fits = [CurveFit(data, curve, problem, values) for values in starts]
        fit = min(fits, key=lambda each: each.rank)
        if fit.rank < (self._best.rank if self._best else math.inf):
            # The estimate of the noise may be too high by chance.
            noise_loss = fit.noise_loss * math.exp(-4 / len(x) ** 0.5)
            self._best, self._min_loss = fit, max(noise_loss, data.rows.compute_loss(data.rows.y))
        return fit if fit.loss < math.inf else None


def _guess_noise(data: CurveData) -> CurveData:
    """Weight `data` for relative noise if its logarithm is much smoother than its target."""
    if not (np.sign(data.y) == np.sign(data.y[0])).all():
        return data
    log_y = np.log(np.abs(data.y))
    absolute, relative = (estimate_noise_variance(data.x, y, data.levels) for y in (data.y, log_y))
    gain = np.log(absolute / relative) / 2 - log_y.mean()
    if not gain > _MIN_RELATIVE_NOISE_GAIN:
        return data
    return replace(data, rows=data.rows.with_noise_scale(np.abs(data.y)))
