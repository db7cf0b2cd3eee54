"""Builds the table of coefficients of a fitted model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sonn_tune.data.dataset import Rows
from sonn_tune.export.notation import Notation
from sonn_tune.export.template import TemplateFormatter
from sonn_tune.final.coefficients import diagnostics
from sonn_tune.final.coefficients.linearization import Linearization
from sonn_tune.final.coefficients.naming import (
    ParameterNamer,
    convert_linear_model,
    format_input_name,
    has_only_raw_inputs,
)
from sonn_tune.final.coefficients.noise import linearize_classifier, linearize_regressor
from sonn_tune.model.arrays import Floats
from sonn_tune.model.coefficients import Coefficient, CoefficientTable
from sonn_tune.model.formula import Parameter
from sonn_tune.model.model import Model
from sonn_tune.model.network import Network
from sonn_tune.model.parser import quote_name
from sonn_tune.trainer.template.network import list_entry_names
from sonn_tune.trainer.template.problem import TemplateProblem
from sonn_tune.training.problem import Problem
from sonn_tune.training.template import restore_template_problem

_MAX_LINEAR_PARAMETERS = 30  # A larger linear model depends on its ridge penalty.
_MAX_JACOBIAN_CELLS = 1_000_000  # A discovered formula on a larger table is examined on a sample.
_DISCOVERED_CAVEAT = (
    " They also assume that the formula has the right form. It was chosen on the same rows, so "
    "the real uncertainty is larger."
)


@np.errstate(all="ignore")
def build_coefficient_table(problem: Problem, model: Model) -> CoefficientTable | None:
    """Return the coefficients of `model`, which was fitted to the rows of `problem`.

    Return None if the model is neither a formula nor a small linear model.
    """
    network, *other_networks = model.networks
    if other_networks or network.blocks or not has_only_raw_inputs(network):
        return None
    table: CoefficientTable | None
    if network.template:
        table = _build_named_table(problem, network)
    elif network.formula:
        table = _build_discovered_table(problem, model, network)
    elif network.parameters <= _MAX_LINEAR_PARAMETERS:
        table = _build_discovered_table(problem, model, convert_linear_model(network))
    else:
        return None
    if table is None or problem.config.model.formula:
        return table
    return replace(table, caption=table.caption + _DISCOVERED_CAVEAT)


def _build_named_table(problem: Problem, network: Network) -> CoefficientTable:
    fit_problem, values = restore_template_problem(problem, problem.rows, network)
    (predictions,), (jacobian,) = fit_problem.evaluate(values[None])
    jacobian, roots = np.nan_to_num(jacobian, posinf=0, neginf=0), fit_problem.root_weights
    if problem.config.model.formula:
        residuals = (fit_problem.y - predictions) * roots
        system = Linearization(jacobian * roots, residuals, problem.has_sigma)
    else:
        rows = Rows(np.empty((len(roots), 0)), fit_problem.y, fit_problem.weights)
        system = linearize_regressor(problem, rows, predictions, jacobian, np.isfinite(values))
    names = list_entry_names(fit_problem, problem.schema.features)
    parameters = dict(zip(names, map(Parameter, values.tolist()), strict=True))
    equation = f"{_format_left_side(problem, network, 0)} = {fit_problem.template.text}"
    table = _build_table(problem, [equation], parameters, system, predictions)
    return _apply_bounds(table, fit_problem.lower.tolist(), fit_problem.upper.tolist())


def _build_discovered_table(
    problem: Problem, model: Model, network: Network
) -> CoefficientTable | None:
    """Return None if the formula has no parameter."""
    network, schema = network.remove_unused_nodes(), problem.schema
    cell_count = len(problem.rows) * network.parameters * len(network.formula)
    rows = problem.rows.take(np.arange(0, len(problem.rows), 1 + cell_count // _MAX_JACOBIAN_CELLS))
    names = [format_input_name(schema, source) for source in network.inputs]
    names = [name + "'" * names[:index].count(name) for index, name in enumerate(names)]
    namer = ParameterNamer(dict(zip(names, network.compute_input_nodes(rows.x), strict=True)))
    templates = [namer.convert_output(output) for output in network.formula]
    if not (parameters := namer.parameters):
        return None
    jacobian, equations, start = np.zeros((len(parameters), len(templates), len(rows))), [], 0
    for output, template in enumerate(templates):
        values = np.array([[parameters[name].value for name in template.coefficient_names]])
        block = TemplateProblem(template, namer.columns, rows.y).evaluate(values)[1][0]
        jacobian[start : (start := start + len(block)), output] = np.nan_to_num(
            block, posinf=0, neginf=0
        )
        formatter = TemplateFormatter(
            [variable.name for variable in template.variables], Notation()
        )
        left_side = _format_left_side(problem, network, output)
        equations.append(f"{left_side} = {formatter.format_sum(template.expression)}")
    scores, predictions = network.compute_scores(rows.x).T, None
    if schema.classes:
        system = linearize_classifier(problem, rows, scores, jacobian)
    else:
        exposure = np.ravel(model.get_exposure(rows.x))
        predictions = scores[0] * exposure
        slopes = jacobian[:, 0] * (predictions if network.link == "log" else exposure)
        is_free = np.array([not parameter.fixed for parameter in parameters.values()])
        system = linearize_regressor(problem, rows, predictions, slopes, is_free)
    return _build_table(
        problem, equations, parameters, system, predictions, len(rows) / len(problem.rows)
    )


def _format_left_side(problem: Problem, network: Network, output: int) -> str:
    schema = problem.schema
    target = quote_name(schema.target)
    if schema.classes:
        return f"logit({target} = {schema.classes[output + (schema.task == 'binary')]!r})"
    if schema.exposure is not None:
        target += f"/{quote_name(schema.features[schema.exposure].name)}"
    return f"log({target})" if network.link == "log" else target


def _build_table(
    problem: Problem,
    equations: Sequence[str],
    parameters: dict[str, Parameter],
    system: Linearization,
    predictions: Floats | None,
    sample_fraction: float = 1.0,
) -> CoefficientTable:
    """`system` has `sample_fraction` of the rows. `predictions` are None for a classifier."""
    is_free = np.array([not parameter.fixed for parameter in parameters.values()])
    estimate, coefficients = system.estimate_errors(is_free), []
    for index, (name, (value, is_fixed)) in enumerate(parameters.items()):
        is_released = is_free | (np.arange(len(is_free)) == index)
        own_estimate = system.estimate_errors(is_released) if is_fixed else estimate
        position = is_released[:index].sum()
        error = float(own_estimate.standard_errors[position]) * (
            1 if is_fixed else sample_fraction**0.5
        )
        center = value + is_fixed * float(own_estimate.step[position])
        limits = center - own_estimate.quantile * error, center + own_estimate.quantile * error
        if np.isfinite(limits).all():
            coefficients.append(
                Coefficient(name, value, error, *limits, is_fixed, center if is_fixed else None)
            )
        elif is_fixed:  # It only sets the scale of other coefficients.
            coefficients.append(Coefficient(name, value, 0.0, value, value, is_fixed))
        else:
            coefficients.append(Coefficient(name, value, None, None, None))
    free_coefficients = [coefficient for coefficient in coefficients if not coefficient.fixed]
    warnings = list(diagnostics.describe_confounding(free_coefficients, estimate.correlations))
    row_count, noise = len(problem.rows), "independent errors"
    if predictions is not None and system.has_known_variance:
        warnings += diagnostics.describe_sigma_mismatch(system.residuals, len(free_coefficients))
        noise += " of the size of data.sigma"
    elif predictions is not None:
        warnings += diagnostics.describe_unequal_scatter(system.residuals, predictions)
    caption = f"The limits come from {row_count:,} rows, and assume {noise}."
    return CoefficientTable(tuple(equations), tuple(coefficients), caption, tuple(warnings))


def _apply_bounds(
    table: CoefficientTable, lower: list[float], upper: list[float]
) -> CoefficientTable:
    """Clip the limits to `model.bounds`, and warn of each coefficient that is at a bound."""
    coefficients, warnings = [], list(table.warnings)
    for coefficient, low, high in zip(table.coefficients, lower, upper, strict=True):
        if coefficient.lower is not None and coefficient.upper is not None:
            coefficient = replace(
                coefficient, lower=max(coefficient.lower, low), upper=min(coefficient.upper, high)
            )
        if coefficient.value in (low, high):
            warnings.append(
                f"The coefficient {coefficient.name!r} is at its bound, {coefficient.value:g}, so "
                "the limits are approximate. Widen model.bounds, or replace it by that number."
            )
        coefficients.append(coefficient)
    return replace(table, coefficients=tuple(coefficients), warnings=tuple(warnings))
