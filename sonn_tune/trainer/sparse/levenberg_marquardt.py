"""Fits a formula's free parameters by Levenberg-Marquardt, reweighting the rows at each step."""

import math
from functools import cached_property
from itertools import starmap

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import Formula, count_parameters
from sonn_tune.trainer.sparse.formula import compute_formula_cost, compute_wave_cost
from sonn_tune.trainer.sparse.program import Mask, Program
from sonn_tune.trainer.sparse.rows import Rows

_MIN_GAIN = 0.1  # nats per step
_INITIAL_DAMPING, _MAX_ATTEMPTS = 0.03, 5
MAX_MAGNITUDE = 1e40  # Of a parameter or a product in scaled units, so that no guard clips it.
_MAX_EXPONENT = 20  # Above it, the printed digits would not reproduce the formula.


class Fit:
    """A program at the parameter vector `theta`, and its loss."""

    def __init__(self, program: Program, theta: Floats) -> None:
        self.program, self.theta, self.rows = program, theta, program.rows
        self.state = program.forward(theta)
        is_bounded = (
            np.abs(theta[len(program.terms) :]).max(initial=0) <= _MAX_EXPONENT
            and np.abs(theta).max(initial=0) < MAX_MAGNITUDE
        )
        self.loss = self.rows.compute_loss(self.state.scores) if is_bounded else math.inf

    @cached_property
    def formula(self) -> Formula:
        return self.program.build_formula(self.theta)

    @cached_property
    def table_formula(self) -> Formula:
        """`formula` in the table's units."""
        return self.rows.to_table_units(self.formula)

    @cached_property
    def parameter_count(self) -> int:
        """The count in the table's units, where a scaled coefficient of 1 may be a parameter."""
        return count_parameters(self.table_formula)

    @cached_property
    def cost(self) -> float:
        return compute_formula_cost(self.formula) + self.wave_cost

    @cached_property
    def wave_cost(self) -> float:
        pairs = zip(self.program.nodes, self.state.arguments, strict=True)
        waves = [(n.expression, angle) for n, angle in pairs if n.expression.activation == "sin"]
        return sum(starmap(compute_wave_cost, waves))

    @property
    def signal_ratio(self) -> float:
        """The loss of the best constant divided by this loss."""
        return self.rows.null_loss * len(self.rows) / self.loss

    @cached_property
    def quadratic(self) -> Quadratic:
        return Quadratic(self)


class Quadratic:
    """The Gauss-Newton model of the loss around a fit.

    A step is in units of `scale`, in which `hessian` has a unit diagonal. `jacobian` and `residual`
    are multiplied by `root_weight`.
    """

    def __init__(self, fit: Fit) -> None:
        self._program, self._theta, self._loss = fit.program, fit.theta, fit.loss
        program, outputs, scores = fit.program, fit.program.output_of, fit.state.scores
        self.root_weight, self.residual = fit.rows.linearize_loss(scores)
        self.by_argument, self.by_coefficient = program.backward(fit.state, self.root_weight)
        self.jacobian = jacobian = program.compute_jacobian(fit.state, self.by_coefficient)
        hessian = jacobian @ jacobian.T
        if len(scores) > 1:
            # A softmax couples two outputs by the negated product of their probabilities.
            probabilities = (
                fit.rows.loss.predict_mean(scores) * np.sqrt(fit.rows.weight) / self.root_weight
            )
            coupled = jacobian * probabilities[outputs]
            hessian = np.where(outputs == outputs[:, None], hessian, -coupled @ coupled.T)
        self.is_finite = math.isfinite(hessian.trace())
        self.scale = scale = np.sqrt(hessian.diagonal()) / (hessian.diagonal() + 1e-290)
        self.hessian = hessian * scale * scale[:, None]
        self.gradient = self.pull_back(self.residual)

    def pull_back(self, change: Floats) -> Floats:
        """Multiply each parameter's derivative by the weighted `change` of its output."""
        products = self.jacobian @ change.T
        return products[np.arange(len(products)), self._program.output_of] * self.scale

    def damp_hessian(self, metric: Floats | float = 0.0) -> Floats:
        """Return the Hessian, damped so that a step of size 1 in `metric` costs the whole loss."""
        damped = self.hessian + metric * (2 * self._loss * self.scale) * self.scale[:, None]
        diagonal = damped.reshape(-1)[:: len(damped) + 1]
        diagonal += 1e-11 * diagonal + 1e-11
        return damped

    def compute_basis(self, mask: Mask) -> Floats:
        """Return orthonormal rows that span the Jacobian rows in `mask`, all of one output."""
        cholesky = np.linalg.cholesky(self.damp_hessian()[mask][:, mask])
        return np.linalg.inv(cholesky) * self.scale[mask] @ self.jacobian[mask]

    def apply_step(self, step: Floats) -> Floats:
        """Return `theta` after `step`, corrected so that new exponents do not rescale a term."""
        program, theta, split = self._program, self._theta.copy(), self._program.first_exponent
        theta[program.free] += step * self.scale
        if split < len(step):
            terms = program.free[:split]
            coupling = self.hessian[:split, split:] * (terms[:, None] == program.term_of[split:])
            shift = coupling @ step[split:] * self.scale[:split]
            log_gain = np.divide(shift, self._theta[terms], out=np.zeros(split), where=shift != 0)
            theta[terms] = (theta[terms] + shift) * np.exp(-log_gain)
        return theta


def _take_step(fit: Fit, metric: Floats) -> Fit:
    """Take one damped step, with geodesic acceleration if it gains less than predicted."""
    quadratic = fit.quadratic
    try:
        inverse = np.linalg.inv(quadratic.damp_hessian(metric))
    except np.linalg.LinAlgError:  # The damping has overflowed.
        return fit
    step = inverse @ quadratic.gradient
    new_fit = Fit(fit.program, quadratic.apply_step(step))
    if new_fit.loss == math.inf or fit.loss - new_fit.loss > step @ quadratic.gradient / 4:
        return new_fit
    change = quadratic.root_weight * (new_fit.state.scores - fit.state.scores)
    error = quadratic.pull_back(change) - quadratic.hessian @ step
    accelerated = Fit(fit.program, quadratic.apply_step(step - inverse @ error))
    return accelerated if accelerated.loss < new_fit.loss else new_fit


def fit_formula(formula: Formula, rows: Rows, max_steps: int) -> Fit:
    """Fit the free parameters of `formula`. With `max_steps=0`, only evaluate it."""
    program = Program(formula, rows)
    fit, damping = Fit(program, program.initial_theta), _INITIAL_DAMPING
    for step_index in range(max_steps if len(program.free) and fit.loss < math.inf else 0):
        quadratic = fit.quadratic
        if step_index % 4 == 0:
            metric = program.compute_step_metric(fit.state)
        for _ in range(_MAX_ATTEMPTS if quadratic.is_finite else 0):
            if (new_fit := _take_step(fit, damping * metric)).loss < fit.loss:
                break
            damping = 20 * damping + _INITIAL_DAMPING / 10
        else:
            break
        gain = rows.loss_to_nats(fit.loss) - rows.loss_to_nats(new_fit.loss)
        fit, damping = new_fit, damping / 5
        if gain < _MIN_GAIN:
            break
    return fit
