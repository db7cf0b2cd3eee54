"""Optimal brain surgeon: fixes the parameters that are closest to 0 or to a round value."""

import math

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import Parameter
from sonn_tune.trainer.sparse.algebra import simplify_formula
from sonn_tune.trainer.sparse.description_length import Criterion
from sonn_tune.trainer.sparse.formula import (
    QUARTER_TURN,
    compute_factor_cost,
    compute_parameter_cost,
    compute_term_cost,
)
from sonn_tune.trainer.sparse.levenberg_marquardt import Fit, fit_formula

# The damping and the maximum of consecutive rejections: first for small moves, then for large ones.
_PASSES = (1e-2, 1), (1e-5, 2)
_FORCED_DAMPING, _MAX_FORCED_REJECTIONS = 1e-3, 4
_REFIT_STEPS = 6
_MAX_ROUND_VALUE = 4


def prune_formula(fit: Fit, criterion: Criterion) -> Fit:
    """Fix parameters while the description length decreases."""
    fit = min(_refit(fit, fit.theta, [], 0), fit, key=lambda each: each.loss == math.inf)
    for damping, max_rejections in _PASSES:
        rejected, max_count = set[int](), len(fit.theta)
        while len(rejected) < max_rejections:
            penalty = criterion.compute_penalty(fit)
            theta, indices = _fix_parameters(fit, penalty, damping, rejected, max_count, False)
            if not indices:
                break
            new_fit = _refit(fit, theta, indices, _REFIT_STEPS)
            is_cheaper = new_fit.cost < fit.cost
            if is_cheaper and criterion.compute_length(new_fit) < criterion.compute_length(fit):
                fit, rejected = new_fit, set()
            elif len(indices) > 1:
                max_count = len(indices) // 2
            else:
                rejected.add(indices[0])
    return fit


def prune_to_limit(fit: Fit, criterion: Criterion) -> Fit:
    """Fix the least salient parameters until at most `criterion.max_parameters` remain."""
    rejected: set[int] = set()
    while len(rejected) < _MAX_FORCED_REJECTIONS:
        max_count = (fit.parameter_count - criterion.max_parameters + 1) // 2
        if max_count <= 0:
            break
        penalty = criterion.compute_penalty(fit)
        theta, indices = _fix_parameters(fit, penalty, _FORCED_DAMPING, rejected, max_count, True)
        if not indices:
            break
        new_fit = _refit(fit, theta, indices, _REFIT_STEPS)
        if new_fit.loss < math.inf and new_fit.parameter_count < fit.parameter_count:
            fit, rejected = new_fit, set()
        else:
            rejected.add(indices[0])
    return fit


def _refit(fit: Fit, theta: Floats, newly_fixed: list[int], max_steps: int) -> Fit:
    """Simplify and fit the formula at `theta`. `newly_fixed` indexes `fit.program.free`."""
    program = fit.program
    if not np.isfinite(theta).all():
        return Fit(program, theta)
    fixed = program.fixed.copy()
    fixed[program.free[newly_fixed]] = True
    formula = simplify_formula(program.build_formula(theta, fixed), fit.rows.positive)
    new_fit = fit_formula(formula, fit.rows, max_steps)
    return _normalize_sums(new_fit) if new_fit.loss < math.inf else new_fit


def _normalize_sums(fit: Fit) -> Fit:
    """Divide each nested sum by the coefficient of its largest term, which is then fixed at ±1."""
    program, theta, fixed = fit.program, fit.theta.copy(), fit.program.fixed.copy()
    for expression, terms, parent, factor, _ in reversed(program.nodes):
        if parent is None or expression.activation or not expression.terms:
            continue
        if fixed[terms].sum() + fixed[parent] <= 1:
            magnitudes = np.abs(theta[terms])
            largest = int((np.abs(fit.state.products[terms]).sum(axis=1) * magnitudes).argmax())
            if (scale := magnitudes[largest]) != 1:
                theta[terms] /= scale
                theta[parent] *= scale ** theta[len(program.terms) + factor]
                fixed[terms] = fixed[parent] = False
            fixed[terms.start + largest] = True
    if (theta == fit.theta).all() and (fixed == program.fixed).all():
        return fit
    return fit_formula(program.build_formula(theta, fixed), fit.rows, 0)


def _fix_parameters(
    fit: Fit, penalty: float, damping: float, rejected: set[int], max_count: int, forced: bool
) -> tuple[Floats, list[int]]:
    """Fix up to `max_count` free parameters and adjust the others. Return `theta` and the indices.

    Unless `forced`, a parameter is fixed only if the predicted loss increase is below its saving.
    """
    program, free_count = fit.program, len(fit.program.free)
    if not free_count or not (quadratic := fit.quadratic).is_finite:
        return fit.theta, []
    metric = damping * program.compute_step_metric(fit.state)
    covariance = np.linalg.inv(quadratic.damp_hessian(metric))
    targets, savings = _list_targets(fit, forced)
    savings[:, list(rejected)] = -np.inf
    distances = (targets - fit.theta[program.free]) / (quadratic.scale + 1e-300)
    step, fixed_values = np.zeros(free_count), dict[int, float]()
    dispersion = fit.rows.estimate_dispersion(fit.loss)
    # Far from a round value the quadratic model is inaccurate, so one marginal change is tried.
    threshold = math.inf if forced else penalty * (damping == _PASSES[-1][0])
    # If a constant is collinear with some indicators, an indicator should be removed instead.
    tie_breaks = penalty * np.array([not program.terms[term].factors for term in program.term_of])
    while len(fixed_values) < max_count:
        saliency = (distances - step) ** 2 / (2 * dispersion * np.abs(covariance.diagonal()))
        length_changes = np.fmin(saliency - penalty * savings, np.inf)
        choices, changes = length_changes.argmin(axis=0), length_changes.min(axis=0)
        ranks = np.where(changes < 0, saliency[choices, np.arange(free_count)] + tie_breaks, np.inf)
        i = int((changes if forced or changes.min() > 0 else ranks).argmin())
        # Removing a term also removes its inner parameters, which the quadratic model ignores.
        removes_subtree = not choices[i] and i < program.first_exponent and savings[0, i] > 2
        if not changes[i] < threshold or (removes_subtree and fixed_values):
            break
        column = covariance[i] / covariance[i, i]
        step += column * (distances[choices[i], i] - step[i])
        covariance -= column[:, None] * covariance[i]
        fixed_values[i], threshold = targets[choices[i], i], threshold if forced else 0.0
        if removes_subtree:
            break
        savings[:, i] = -np.inf
    theta = quadratic.apply_step(step)
    theta[program.free[list(fixed_values)]] = list(fixed_values.values())
    return theta, list(fixed_values)


def _list_targets(fit: Fit, forced: bool) -> tuple[Floats, Floats]:
    """Return each free parameter's targets (0, ±1, the nearest round value) and their savings.

    If `forced`, the round value is omitted, since it still counts as a parameter.
    """
    program, columns = fit.program, []
    for index, value in zip(program.free.tolist(), fit.theta[program.free].tolist(), strict=True):
        nearest = round(2 * value) / 2
        if index >= len(program.terms):
            removal_saving = compute_factor_cost(program.factors[index - len(program.terms)][1])
        else:
            removal_saving = compute_term_cost(term := program.terms[index])
            if not term.factors and program.node_of[index].expression.activation == "sin":
                nearest = QUARTER_TURN
        saving = 1 - compute_parameter_cost(Parameter(nearest, fixed=True))
        saving = saving if 0 < abs(nearest) <= _MAX_ROUND_VALUE else -np.inf
        columns.append([(0.0, removal_saving), (math.copysign(1, value), 1.0), (nearest, saving)])
    targets, savings = np.array(columns).T[:, : 2 if forced else 3]
    return targets, savings
