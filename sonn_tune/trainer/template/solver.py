"""Variable projection with Levenberg-Marquardt steps, for a batch of starts at once.

The coefficients that enter linearly are solved for after every step of the others (Golub and
Pereyra 1973; the step is Kaufman's).
"""

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.trainer.template.problem import TemplateProblem

_RIDGE = 1e-13  # On a unit diagonal. It keeps a singular system solvable.
_INITIAL_DAMPING, _MAX_DAMPING = 0.1, 1e6
_MIN_RELATIVE_GAIN = 1e-10
_MAX_BATCH_CELLS = 200_000  # Of a Jacobian, so that it stays in the cache.
_MAX_ACTIVE_SET_ROUNDS, _MAX_POLISH_STEPS = 4, 5


def solve_linear_coefficients(problem: TemplateProblem, values: Floats) -> tuple[Floats, Floats]:
    """Return `values`, (batch, entries), with the best linear entries, and the losses."""
    results = [_project_batch(problem, batch) for batch in _split_batch(problem, values)]
    values, losses = map(np.concatenate, zip(*results, strict=True))
    return values, losses


@np.errstate(all="ignore")
def refine_starts(
    problem: TemplateProblem, values: Floats, max_steps: int
) -> tuple[Floats, Floats]:
    """Take up to `max_steps` steps from each of `values`. Return the new values and losses."""
    values, losses = solve_linear_coefficients(problem, values)
    damping = np.full(len(values), _INITIAL_DAMPING)
    active = np.flatnonzero(np.isfinite(losses) & ~problem.is_linear.all())
    for _ in range(max_steps):
        if not active.size:
            break
        batches = _split_batch(problem, active)
        steps = np.concatenate([_compute_steps(problem, values[i], damping[i]) for i in batches])
        new_values = np.clip(values[active] + steps, problem.lower, problem.upper)
        new_values, new_losses = solve_linear_coefficients(problem, new_values)
        gains = 1 - new_losses / losses[active]
        is_better = gains > 0
        values[active[is_better]] = new_values[is_better]
        losses[active[is_better]] = new_losses[is_better]
        damping[active] *= np.where(is_better, 0.2, 8.0)
        active = active[(np.abs(gains) > _MIN_RELATIVE_GAIN) & (damping[active] < _MAX_DAMPING)]
    return values, losses


@np.errstate(all="ignore")
def polish_values(problem: TemplateProblem, values: Floats) -> Floats:
    """Finish with Gauss-Newton steps by SVD, since normal equations lose half of the digits."""
    loss = problem.compute_loss(values)
    for _ in range(_MAX_POLISH_STEPS if np.isfinite(loss) else 0):
        predictions, jacobian = problem.evaluate(values[None])
        is_free = (problem.lower < values) & (values < problem.upper)
        design = np.nan_to_num(jacobian[0, is_free] * problem.root_weights, posinf=0, neginf=0)
        scales = np.abs(design).max(axis=1) + 1e-300
        residuals, step = (problem.y - predictions[0]) * problem.root_weights, np.zeros(len(values))
        step[is_free] = np.linalg.lstsq(design.T / scales, residuals)[0] / scales
        new_values = (values + step).clip(problem.lower, problem.upper)
        if not (new_loss := problem.compute_loss(new_values)) < loss:
            break
        values, loss = new_values, new_loss
    return values


def _split_batch(problem: TemplateProblem, batch: np.ndarray) -> list[np.ndarray]:
    size = max(1, _MAX_BATCH_CELLS // (len(problem.y) * max(1, len(problem.names))))
    return [batch[start : start + size] for start in range(0, len(batch), size)]


@np.errstate(all="ignore")
def _project_batch(problem: TemplateProblem, values: Floats) -> tuple[Floats, Floats]:
    is_linear = problem.is_linear
    values = np.where(is_linear, 0.0, values)
    offsets, basis = problem.evaluate(values, is_linear)
    residuals = (problem.y - offsets) * problem.root_weights
    if is_linear.any():
        basis *= problem.root_weights
        gram, gradient, norms = _build_normal_equations(basis, residuals)
        lower, upper = problem.lower[is_linear] * norms, problem.upper[is_linear] * norms
        solution = _solve_within_bounds(gram, gradient, lower, upper) / norms
        values[:, is_linear] = solution.clip(problem.lower[is_linear], problem.upper[is_linear])
        residuals = residuals - (solution[:, None] @ basis)[:, 0]
    return values, np.nan_to_num(np.vecdot(residuals, residuals), nan=np.inf, posinf=np.inf)


def _compute_steps(problem: TemplateProblem, values: Floats, damping: Floats) -> Floats:
    predictions, jacobian = problem.evaluate(values)
    jacobian[~np.isfinite(jacobian)] = 0.0  # As where a logistic curve's exponential overflows.
    jacobian *= problem.root_weights
    residuals = (problem.y - predictions) * problem.root_weights
    gram, gradient, norms = _build_normal_equations(jacobian, residuals)
    gram += damping[:, None, None] * np.diag(~problem.is_linear)
    lower, upper = (problem.lower - values) * norms, (problem.upper - values) * norms
    return _solve_within_bounds(gram, gradient, lower, upper) / norms


def _build_normal_equations(design: Floats, residuals: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the Gram matrix and the right side for columns of unit norm, and the norms."""
    gram, gradient = design @ design.mT, np.matvec(design, residuals)
    norms = np.sqrt(np.diagonal(gram, axis1=1, axis2=2))
    norms = np.where(norms > 1e-150, norms, 1.0)
    gram /= norms[:, :, None] * norms[:, None, :]
    gram[~np.isfinite(gram).all(axis=(1, 2))] = 0.0
    return gram + _RIDGE * np.eye(gram.shape[1]), gradient / norms, norms


def _solve_within_bounds(gram: Floats, gradient: Floats, lower: Floats, upper: Floats) -> Floats:
    """Solve `gram @ x = gradient`, holding each entry that leaves its bounds at that bound."""
    is_held = np.zeros(gradient.shape, bool)
    for _ in range(_MAX_ACTIVE_SET_ROUNDS):
        solution = np.linalg.solve(gram, gradient[..., None])[..., 0]
        is_outside = ((solution < lower) | (solution > upper)) & ~is_held
        solution = solution.clip(lower, upper)
        if not is_outside.any():
            break
        is_held |= is_outside
        gram = np.where(is_held[:, :, None], np.eye(gram.shape[1]), gram)
        gradient = np.where(is_held, solution, gradient)
    return solution
