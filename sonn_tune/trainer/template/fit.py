"""Fits a template without initial values, by refining the best of many random starts."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.arrays import Floats
from sonn_tune.trainer.template.problem import TemplateProblem
from sonn_tune.trainer.template.solver import (
    polish_values,
    refine_starts,
    solve_linear_coefficients,
)
from sonn_tune.trainer.template.starts import draw_starts
from sonn_tune.trainer.template.symmetry import draw_split_starts, normalize_values

_MIN_SEARCH_ROWS, _SEARCH_ROWS_PER_ENTRY = 300, 10  # A larger table is subsampled for the search.
_SCREENING_STEPS, _SURVIVOR_DIVISOR = 6, 4
_TIE_TOLERANCE = 1e-7  # Relative. Losses this close are the same minimum.


class Effort(NamedTuple):
    """Each round draws `draw_count` starts and refines the best `start_count`.

    A round after the first redraws only some coefficients of the best fit so far.
    """

    draw_count: int = 600
    start_count: int = 48
    max_steps: int = 100
    round_count: int = 3


class TemplateFit(NamedTuple):
    """The coefficients' `values`, and their weighted sum of squares, which may be infinite."""

    values: Floats
    loss: float


def fit_template(
    problem: TemplateProblem,
    rng: np.random.Generator,
    effort: Effort = Effort(),  # noqa: B008
    initial_values: Mapping[str, float] | None = None,
) -> TemplateFit:
    """Return the best fit found. The first round starts from `initial_values`, by coefficient."""
    row_count = max(_MIN_SEARCH_ROWS, _SEARCH_ROWS_PER_ENTRY * len(problem.names))
    sample = problem
    if len(problem.y) > row_count:
        sample = problem.select_rows(rng.choice(len(problem.y), row_count, replace=False))
    initial = np.array([(initial_values or {}).get(name, np.nan) for name in problem.names])
    known_values = np.tile(initial.clip(problem.lower, problem.upper), (effort.draw_count, 1))
    best = TemplateFit(np.nan_to_num(known_values[0]), np.inf)
    for _ in range(0 if problem.is_linear.all() else effort.round_count):
        values = _search_starts(sample, draw_starts(sample, known_values, rng), effort)
        if np.isfinite(best.loss):
            splits = draw_split_starts(sample, best.values, rng, effort.start_count // 2)
            values = np.vstack(
                [values, _search_starts(sample, splits, effort)] if len(splits) else [values]
            )
        if sample is not problem:
            values, _ = refine_starts(sample, values, effort.max_steps)
            values = values[[np.argmin([problem.compute_loss(each) for each in values])]]
        values, losses = refine_starts(problem, values, effort.max_steps)
        if losses.min() < best.loss * (1 - _TIE_TOLERANCE):
            best = TemplateFit(values[losses.argmin()], float(losses.min()))
        known_values = np.where(_draw_redrawn_mask(problem, effort, rng), np.nan, best.values)
        known_values[:] = known_values if np.isfinite(best.loss) else np.nan
    # Initial values say which of several equivalent sets of values is meant.
    is_normalized = np.isfinite(best.loss) and not initial_values
    return refine_fit(
        problem, normalize_values(problem, best.values) if is_normalized else best.values, 0
    )


def refine_fit(problem: TemplateProblem, values: Floats, max_steps: int = 100) -> TemplateFit:
    """Return the local minimum that is reached from `values`."""
    values = polish_values(problem, refine_starts(problem, values[None], max_steps)[0][0])
    return TemplateFit(values, problem.compute_loss(values))


def _search_starts(problem: TemplateProblem, values: Floats, effort: Effort) -> Floats:
    """Return the few best of `values` by successive halving, with more steps for fewer starts."""
    values, losses = solve_linear_coefficients(problem, values)
    count, step_count = effort.start_count, _SCREENING_STEPS
    while True:
        _, order = np.unique(losses, return_index=True)
        if count <= _SURVIVOR_DIVISOR:
            return values[order[: max(count, 1)]]
        values, losses = refine_starts(problem, values[order[:count]], step_count)
        count, step_count = count // _SURVIVOR_DIVISOR, 2 * step_count


def _draw_redrawn_mask(
    problem: TemplateProblem, effort: Effort, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Select, for each draw, a run of nonlinear entries: neighbours usually share a term."""
    ranks = np.cumsum(~problem.is_linear) - 1
    first = rng.integers(ranks[-1] + 1, size=(effort.draw_count, 1))
    length = rng.integers(1, 4, size=first.shape)
    return (first <= ranks) & (ranks < first + length)
