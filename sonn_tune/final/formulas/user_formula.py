"""The final stage under `model.formula`: every model file holds the best fit of the trials."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sonn_tune.background import run_in_background
from sonn_tune.data.dataset import Rows
from sonn_tune.final.executor import Executor
from sonn_tune.final.formulas.alternative import describe_alternative
from sonn_tune.final.intervals import compute_intervals
from sonn_tune.final.models import FinalModels
from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.arrays import Floats
from sonn_tune.model.model import COVERAGES, Interval
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult
from sonn_tune.training.template import iter_template_steps, refit_template_job

_FILE_NAMES = ("model", "ensemble", "compact")
_METHOD = "model.formula, fitted by least squares"


def build_user_formula_models(
    problem: Problem,
    trials: Sequence[TrialResult],
    executor: Executor | None = None,
    refit_rows: Rows | None = None,
) -> FinalModels:
    """Cross-validate the fit of the first of `trials`, and refit it with any `refit_rows`.

    With an `executor`, a note says whether a discovered formula fits clearly better.
    """
    # If the timeout allowed no trial, one fit is still made.
    best_fit = trials[0] if trials else next(iter_template_steps(problem, problem.config))
    validation, (network,) = ValidationSet(problem), best_fit.networks
    # The workers search while this process fits the folds.
    search = executor and run_in_background(
        partial(describe_alternative, problem, network, executor)
    )
    scores = validation.predict_scores(
        [
            refit_template_job(problem, network, rows=problem.rows.take(indices))
            for indices, _ in validation.splits
        ]
    )
    intervals = _build_intervals(validation, scores[:, 0], network.parameters)
    model = replace(problem.build_model([network]), intervals=intervals)
    models, scored = dict.fromkeys(_FILE_NAMES, model), {}
    if refit_rows is not None:
        full_problem = replace(problem, rows=problem.rows.concatenate(refit_rows))
        model = full_problem.build_model([refit_template_job(full_problem, network)])
        models, scored = dict.fromkeys(_FILE_NAMES, replace(model, intervals=intervals)), models
    notes = (search.result(),) if search else ()
    # Of two runs, the one with the lower minimum is kept, so that stands in for the expected loss.
    loss = best_fit.value**2
    return FinalModels(
        models, _METHOD, validation.indices, scores[:, 0], loss, notes=notes, scored=scored
    )


def _build_intervals(
    validation: ValidationSet, predictions: Floats, coefficient_count: int
) -> dict[str, Interval]:
    """Return conformal intervals, and Student's t for the coverages that need more rows."""
    from scipy.special import stdtrit  # Imported lazily, to keep it out of startup.

    y = validation.rows.y
    deviation = np.sqrt(np.mean((y - predictions) ** 2))
    degrees_of_freedom = len(validation.problem.rows) - coefficient_count
    # A weight is a precision here, and not a frequency, so each row counts once.
    conformal, intervals, min_width = (
        compute_intervals(y, predictions, np.ones(len(y)), 1.0),
        {},
        0.0,
    )
    for coverage in COVERAGES:
        width = deviation * stdtrit(degrees_of_freedom, (1 + float(coverage)) / 2)
        parametric = Interval(np.zeros(1), np.array([max(width, min_width)]))
        intervals[coverage] = conformal.get(coverage, parametric)
        min_width = intervals[coverage].half_widths.max()
    return intervals
