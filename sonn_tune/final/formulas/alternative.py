"""Tests the user's formula against brief searches for a formula, which need no torch."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonn_tune.data.dataset import Rows as TableRows
from sonn_tune.export.text import format_equations, format_one_line
from sonn_tune.final.executor import Executor
from sonn_tune.final.formulas.curves import search_curves
from sonn_tune.final.schedule import get_job_deadlines, is_expired
from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.model.losses import Squared
from sonn_tune.model.network import Head, Network
from sonn_tune.trainer.sparse.description_length import Criterion
from sonn_tune.trainer.sparse.rows import Rows
from sonn_tune.trainer.sparse.search import Search
from sonn_tune.trainer.sparse.units import choose_units
from sonn_tune.training.problem import Problem
from sonn_tune.training.template import restore_template_problem

_MAX_ROW_COUNT, _MAX_INPUT_COUNT, _MAX_LEVEL_COUNT = 1000, 50, 12
_STEP_COUNT, _MAX_SECONDS = 40, 1.0
_EXTRA_PARAMETER_COUNT = 8  # That a discovered formula may have over the user's.
# A discovered formula is clearly better if it has at most this fraction of the RMSE, and gains this
# log likelihood after a penalty for each parameter that it adds.
_MAX_ERROR_RATIO, _MIN_NATS, _NATS_PER_PARAMETER = 0.9, 8.0, 3.0
_ROUNDING_ERROR = 1e-9  # Of the targets' standard deviation.


# Given a problem, the user's fit and a deadline, returns a discovered formula or None.
type _Searcher = Callable[[Problem, Network, float | None], Network | None]


class _Alternative(NamedTuple):
    """A discovered formula, with its gain in penalized log likelihood and its ratio of RMSEs."""

    nats: float
    error_ratio: float
    network: Network


def describe_alternative(problem: Problem, network: Network, executor: Executor) -> str:
    """Return a note that says whether a discovered formula fits clearly better than `network`."""
    if is_expired(executor.deadline):
        return "No time remained to compare model.formula with a discovered formula."
    searchers = _search_curve, _search_formula
    deadline = min(executor.deadline or math.inf, time.time() + _MAX_SECONDS)
    deadlines = get_job_deadlines(deadline, len(searchers), executor.worker_count)
    calls = [(network, *pair) for pair in zip(searchers, deadlines, strict=True)]
    alternatives = filter(None, executor.map(_find_alternative_job, calls))
    if (best := max(alternatives, key=lambda each: each.nats, default=None)) is None:
        return "A brief search found no formula that fits clearly better than model.formula."
    model = problem.build_model([best.network])
    equation = format_one_line(model) or "; ".join(format_equations(model))
    return (
        f"A discovered formula fits clearly better than model.formula, with {best.error_ratio:.2g} "
        f"times its RMSE: {equation}. Your formula may lack a term. For a longer search, remove "
        "model.formula."
    )


@np.errstate(all="ignore")
def _find_alternative_job(
    problem: Problem, network: Network, search: _Searcher, deadline: float | None
) -> _Alternative | None:
    """Return the result of `search` on a sample of the rows, unless it is not clearly better."""
    indices = np.random.default_rng(problem.seed).permutation(len(problem.rows))[:_MAX_ROW_COUNT]
    problem = replace(problem, rows=problem.rows.take(indices))
    fit_problem, values = restore_template_problem(problem, problem.rows, network)
    y, weights = fit_problem.y, fit_problem.weights
    squares = weights * (y - fit_problem.predict(values)) ** 2
    is_exact = squares.sum() <= weights.sum() * (_ROUNDING_ERROR * y.std()) ** 2
    if is_exact or (alternative := search(problem, network, deadline)) is None:
        return None
    predictions = alternative.predict(problem.rows.x)
    residuals = y - (np.log(predictions) if network.link == "log" else predictions)
    ratio = math.sqrt(weights @ residuals**2 / squares.sum())
    extra_count = max(0, alternative.parameters - len(values))
    effective_count = _estimate_effective_count(squares, len(values) + extra_count)
    nats = -effective_count * np.log(ratio) - _NATS_PER_PARAMETER * extra_count
    is_better = ratio < _MAX_ERROR_RATIO and nats > _MIN_NATS
    return _Alternative(nats, ratio, alternative) if is_better else None


def _get_max_parameters(problem: Problem, network: Network) -> int:
    return min(network.parameters + _EXTRA_PARAMETER_COUNT, len(problem.rows) // 2)


def _search_curve(problem: Problem, network: Network, deadline: float | None) -> Network | None:
    """Return the best standard curve, or None if the target is no curve of one feature."""
    rows, config = problem.rows, problem.config.replace_values(model={"bounds": {}})
    relative_loss = float(np.mean((rows.y - network.predict(rows.x)) ** 2) / rows.y.var())
    # With more than one fold, the search reads every row.
    problem = replace(problem, config=config, folds=2, confirm_folds=None)
    max_count = _get_max_parameters(problem, network)
    results = search_curves(problem, config, max_count, relative_loss, deadline)
    return results[0].network if results else None


def _estimate_effective_count(squares: Floats, parameter_count: int) -> float:
    """Return the degrees of freedom, fewer if a few rows have most of the squared residuals."""
    fractions = squares / squares.sum()
    # Under normal noise, the squared fractions sum to 3 / rows.
    return min(len(squares), 3 / float(fractions @ fractions)) - parameter_count


def _search_formula(problem: Problem, network: Network, deadline: float | None) -> Network | None:
    """Return the best formula of sparse growth for the targets and weights of `network`."""
    rows, rng = problem.rows, np.random.default_rng(problem.seed)
    fit_problem, _ = restore_template_problem(problem, rows, network)
    head = Head(np.arange(0), np.zeros((0, 1)), np.zeros(1))
    result = Network("regression", _choose_inputs(problem, rows, network), (), head, network.link)
    x, y = result.compute_input_nodes(rows.x), fit_problem.y[None]
    weights = fit_problem.weights / fit_problem.weights.mean()
    null_loss = float(np.average((y[0] - np.average(y[0], weights=weights)) ** 2, weights=weights))
    units = choose_units(x, y)
    search_rows = Rows.from_table(x, y, weights, Squared(), null_loss, units)
    if not len(x):
        return None
    max_count = _get_max_parameters(problem, network)
    search = Search(search_rows, Criterion.from_config(problem.config, max_count, len(x)), rng)
    for _ in range(_STEP_COUNT):
        if not is_expired(deadline):
            search.step()
    if (best := search.archive.get_best()) is None:
        return None
    formula = search_rows.wrap_signed_divisors(search_rows.to_table_units(best.formula))
    return result.with_formula(formula, units.input_decades)


def _choose_inputs(problem: Problem, rows: TableRows, network: Network) -> tuple[Input, ...]:
    """Return the numeric features and the indicators of categories, those of `network` first."""
    features, inputs = problem.schema.features, list[Input]()
    for index in dict.fromkeys([*(i.feature for i in network.inputs), *range(len(features))]):
        if features[index].kind != "category":
            inputs.append(Curve(index, fill=features[index].typical))
        elif len(features[index].levels) <= _MAX_LEVEL_COUNT:
            levels = np.unique(rows.x[:, index])
            inputs += [
                Lookup(index, np.array([int(level)]), np.ones(1)) for level in levels[levels > 0]
            ]
    return tuple(inputs[:_MAX_INPUT_COUNT])
