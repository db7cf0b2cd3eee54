"""The search for a standard curve, as a worker runs it. It needs no torch."""

from functools import partial

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.final.formulas.records import FormulaResult
from sonn_tune.model.arrays import Indices
from sonn_tune.model.network import Network
from sonn_tune.trainer.sparse.description_length import Criterion
from sonn_tune.trainer.sparse.noise import compute_noise_weights, make_target_rows
from sonn_tune.trainer.standard_curves.fit import CurveData
from sonn_tune.trainer.standard_curves.network import build_curve_network
from sonn_tune.trainer.standard_curves.screening import select_axis
from sonn_tune.trainer.standard_curves.search import find_standard_curve
from sonn_tune.trainer.template.fit import refine_fit
from sonn_tune.trainer.template.network import build_template_network
from sonn_tune.trainer.template.problem import TemplateProblem
from sonn_tune.training.folds import build_scoring_splits
from sonn_tune.training.problem import Problem
from sonn_tune.training.template import restore_template_problem

_MAX_ROW_COUNT = 20_000
# Each fold refits the coefficients, so only the choice among curves can overfit the folds.
_SELECTION_COMPLEXITY = 1.0


def search_curves(
    problem: Problem,
    config: TrainerConfig,
    max_parameters: int,
    relative_loss: float,
    deadline: float | None,
) -> list[FormulaResult]:
    """Return the best standard curve, or nothing if the target is no curve of one feature.

    `relative_loss` is the out-of-fold squared error of some model, over the target's variance.
    The rows are those that `search_formulas` reads, so the description lengths are comparable.
    """
    splits, rng = build_scoring_splits(problem), np.random.default_rng(problem.seed)
    indices = splits[0][0] if len(splits) == 1 else np.arange(len(problem.rows))
    rows, schema = problem.rows.take(rng.permutation(indices)[:_MAX_ROW_COUNT]), problem.schema
    if (axis := select_axis(rows.x, rows.y, schema.features, relative_loss)) is None:
        return []
    x, levels = rows.x[:, axis.feature], None if axis.category is None else rows.x[:, axis.category]
    x = np.where(np.isnan(x), np.nanmedian(x), x)
    criterion = Criterion.from_config(config, max_parameters, len(schema.features))
    data = CurveData(x, levels, make_target_rows(rows.y, rows.weight), criterion)
    fit = find_standard_curve(data, rng, deadline)
    if fit is None or (network := build_curve_network(fit, axis, schema)) is None:
        return []
    refit_job = partial(_refit_curve_job, is_reweighted=fit.data.rows.is_reweighted)
    fold_networks = tuple(refit_job(problem, network, None, indices) for indices, _ in splits)
    method = fit.curve.description
    network = refit_job(problem, network, None)
    return [
        FormulaResult(network, fold_networks, fit.length, _SELECTION_COMPLEXITY, method, refit_job)
    ]


@np.errstate(all="ignore")
def _refit_curve_job(
    problem: Problem,
    network: Network,
    deadline: float | None,
    indices: Indices | None = None,
    *,
    is_reweighted: bool,
) -> Network:
    """Converge from the coefficients of `network` on the rows `indices`, by default on all."""
    rows = problem.rows if indices is None else problem.rows.take(indices)
    fit_problem, values = restore_template_problem(problem, rows, network)
    if is_reweighted:
        y, columns = fit_problem.y, fit_problem.columns
        weights = compute_noise_weights(y, fit_problem.predict(values), fit_problem.weights)
        fit_problem = TemplateProblem(fit_problem.template, columns, y, weights)
    values, loss = refine_fit(fit_problem, values)
    if not np.isfinite(loss):
        return network
    return build_template_network(fit_problem, values, problem.schema.features)
