"""Search directions for a batch of quadratic losses. Vectors are (candidates, terms, 1)."""

from collections.abc import Callable

import torch
from torch import Tensor

from sonn_tune.config.trainer import OptimizerSettings
from sonn_tune.trainer.lbfgs import InverseHessian

# Maps the weights and half the loss gradient to the step that is subtracted at `lr` = 1.
Direction = Callable[[Tensor, Tensor], Tensor]


def build_direction(settings: OptimizerSettings, gram: Tensor, rounding: float) -> Direction:
    """Return the search direction of the optimizer in `settings`, for the Hessians `gram`."""
    if settings.name == "newton":
        inverse_hessian = solve_normal_equations(
            gram, torch.eye(gram.shape[1]).to(gram).expand_as(gram), rounding
        )
        return lambda _, gradient: inverse_hessian.bmm(gradient)
    if settings.name == "lbfgs":
        return _build_lbfgs_direction(gram, settings.optimizer_params.history_size)
    return Adam() if settings.name == "adam" else lambda _, gradient: 2 * gradient


def solve_normal_equations(gram: Tensor, right_side: Tensor, rounding: float = 1e-11) -> Tensor:
    """Solve `gram @ w = right_side`, with damping for constant or duplicate terms."""
    damped = gram.clone()
    damped.diagonal(dim1=-2, dim2=-1).mul_(1 + rounding).add_(1e-100)
    factor, pivots, _ = torch.linalg.lu_factor_ex(damped)
    solution = torch.linalg.lu_solve(factor, pivots, right_side)
    # One step of iterative refinement removes the damping bias in well-conditioned directions.
    return solution + torch.linalg.lu_solve(factor, pivots, right_side - gram @ solution)


def _build_lbfgs_direction(gram: Tensor, history_size: int) -> Direction:
    # The first step cannot overshoot: no eigenvalue exceeds the trace.
    scale = 1 / gram.diagonal(dim1=1, dim2=2).sum(1)
    inverse_hessian, previous_weights = InverseHessian(scale, gram.shape[1], history_size), None

    def compute_direction(weights: Tensor, gradient: Tensor) -> Tensor:
        nonlocal previous_weights
        if previous_weights is not None:
            torch.bmm(
                gram,
                torch.sub(weights, previous_weights, out=inverse_hessian.step),
                out=inverse_hessian.gradient_change,
            )
            inverse_hessian.update()
        previous_weights = weights
        return inverse_hessian.multiply_gradient(gradient)

    return compute_direction


class Adam:
    def __init__(self) -> None:
        self._first_moment = self._second_moment = torch.zeros(())
        self._step_count = 0

    def __call__(self, _: Tensor, gradient: Tensor) -> Tensor:
        self._step_count += 1
        self._first_moment = 0.9 * self._first_moment + 0.1 * gradient
        self._second_moment = 0.999 * self._second_moment + 0.001 * gradient.square()
        denominator = (self._second_moment / (1 - 0.999**self._step_count)).sqrt_().add_(1e-8)
        return self._first_moment / (1 - 0.9**self._step_count) / denominator
