"""Fits the user's own formula, `model.formula`, to the rows of a study."""

from collections.abc import Generator
from math import inf, sqrt

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.data.dataset import Rows
from sonn_tune.errors import DivergedError, InputError
from sonn_tune.model.arrays import Floats
from sonn_tune.model.network import Network
from sonn_tune.model.parser import parse_fitted_template, parse_template
from sonn_tune.model.template import Template
from sonn_tune.trainer.template.fit import Effort, fit_template, refine_fit
from sonn_tune.trainer.template.network import build_template_network, list_entry_names
from sonn_tune.trainer.template.problem import TemplateProblem
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TOLERANCE_ATTRIBUTE, Step

_RELATIVE_TOLERANCE, _ROUNDING_TOLERANCE = 1e-6, 1e-12  # Of the value, and of the largest target.
_MAX_COEFFICIENT_COUNT = 300
# A trial's effort is scaled down above this many coefficients, as each start costs their square.
_FULL_EFFORT_COEFFICIENT_COUNT = 16


def build_template_problem(
    problem: Problem, rows: Rows, template: Template | None = None
) -> TemplateProblem:
    """Return the least-squares problem of `template`, or of `model.formula`, on `rows`.

    Rows that lack a cell which the formula reads are left out.
    """
    settings, names = problem.config.model, [feature.name for feature in problem.schema.features]
    template = template or parse_template(settings.formula or "", names)
    indices = [names.index(column) for column in template.columns]
    rows = rows.take(np.flatnonzero(~np.isnan(rows.x[:, indices]).any(axis=1)))
    y, weights = rows.y, rows.weight
    if template.has_log_target:
        # A standard deviation of y is one of sigma / y in its logarithm.
        y, weights = (
            np.log(y),
            weights * y**2 if problem.has_sigma and weights is not None else weights,
        )
    bounds = {
        name: (-inf if low is None else low, inf if high is None else high)
        for name, (low, high) in settings.bounds.items()
    }
    columns = dict(zip(template.columns, rows.x.T[indices], strict=True))
    return TemplateProblem(template, columns, y, weights, bounds)


def check_formula(problem: Problem) -> None:
    """Raise InputError if `model.formula` cannot be fitted to the rows of `problem`."""
    settings, target = problem.config.model, problem.schema.target
    with np.errstate(all="ignore"):
        fit_problem = build_template_problem(problem, problem.rows)
    names, count, row_count = (
        fit_problem.template.coefficient_names,
        len(fit_problem.names),
        len(fit_problem.y),
    )
    for key in ("initial_values", "bounds"):
        for name in getattr(settings, key):
            if name not in names:
                raise InputError(
                    f"model.{key} has {name!r}, which is not a coefficient of model.formula. "
                    f"Use {', '.join(names)}."
                )
    if not np.isfinite(fit_problem.y).all():
        raise InputError(
            f"model.formula is for log({target}), but {target} is 0 or less in some rows. "
            f"Write the formula for {target} itself."
        )
    if count >= row_count or count > _MAX_COEFFICIENT_COUNT:
        raise InputError(
            f"model.formula has {count:,} coefficients ({', '.join(names)}) for {row_count:,} "
            f"rows. It needs fewer coefficients than rows, and at most {_MAX_COEFFICIENT_COUNT}. "
            "Add rows, or simplify the formula."
        )


def iter_template_steps(problem: Problem, config: TrainerConfig) -> Generator[Step]:
    """Yield the only step of a trial: a fit to all training rows from new random starts.

    Its value is the weighted root mean square of the residuals, which the fit minimizes.
    """
    fit_problem = build_template_problem(problem, problem.rows)
    rng = np.random.default_rng([problem.seed, config.train.seed])
    fraction, effort = (
        min(1.0, _FULL_EFFORT_COEFFICIENT_COUNT / len(fit_problem.names)) ** 2,
        Effort(),
    )
    effort = effort._replace(
        draw_count=20 + int(fraction * effort.draw_count),
        start_count=2 + int(fraction * effort.start_count),
    )
    values, loss = fit_template(fit_problem, rng, effort, config.model.initial_values)
    if loss == inf:
        raise DivergedError(
            "model.formula is undefined on some row for all coefficients that were tried. Check "
            "its logarithms, roots and powers for negative arguments, or set model.initial_values"
        )
    value = sqrt(loss / fit_problem.weights.sum())
    tolerance = _RELATIVE_TOLERANCE * value + _ROUNDING_TOLERANCE * np.abs(fit_problem.y).max()
    attributes = {"depth": 0, "parameters": len(values), TOLERANCE_ATTRIBUTE: float(tolerance)}
    network = build_template_network(fit_problem, values, problem.schema.features)
    yield Step(1, value, False, attributes, (network,))


def restore_template_problem(
    problem: Problem, rows: Rows, network: Network
) -> tuple[TemplateProblem, Floats]:
    """Return the problem of `network.template` on `rows`, and the coefficients of `network`."""
    assert network.template
    template = parse_fitted_template(network, problem.schema)
    fit_problem = build_template_problem(problem, rows, template)
    names = list_entry_names(fit_problem, problem.schema.features)
    return fit_problem, np.array([network.template.values[name] for name in names])


def refit_template_job(
    problem: Problem, network: Network, deadline: float | None = None, rows: Rows | None = None
) -> Network:
    """Converge from the coefficients of `network` on `rows`, by default those of `problem`."""
    fit_problem, values = restore_template_problem(problem, rows or problem.rows, network)
    values, loss = refine_fit(fit_problem, values)
    if loss == inf:
        return network
    return build_template_network(fit_problem, values, problem.schema.features)
