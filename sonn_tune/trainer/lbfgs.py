"""L-BFGS, for a batch of fits and for a single convex function.

The implementations of SciPy and torch each take a second or more to import, which is too slow for a
short study.
"""

from collections.abc import Callable
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.arrays import Floats

_HISTORY_SIZE = 10
# Backtracking line search: halve the step until the Armijo condition holds.
_ARMIJO_FACTOR = 0.1
_MAX_BACKTRACK_COUNT = 30


class InverseHessian:
    """A batch of L-BFGS inverse Hessians, initially `scale * I`. Vectors are (fits, terms, 1).

    With steps S, gradient changes Y, R the upper triangle of S Y' and D its diagonal, the matrix is
    (I - A' Y) scale (I - Y' A) + A' D A, where R A = S. A new pair is a rank-one update of A and
    replaces the oldest pair, so the operation count is independent of `history_size`.
    """

    def __init__(self, scale: Tensor, term_count: int, history_size: int) -> None:
        self._scale, fit_count = scale[:, None, None], len(scale)
        self._min_curvature, self._infinity = scale.new_tensor([1e-24, torch.inf])
        self._a, self._y = scale.new_zeros(2, fit_count, history_size, term_count)
        self._d = scale.new_zeros(fit_count, history_size, 1)
        self.step, self.gradient_change = scale.new_empty(2, fit_count, term_count, 1)
        # Creating a view costs as much as one of these small products, so the views are cached.
        self._a_transposed, self._y_transposed, self._step_row, self._gradient_change_row = (
            matrix.mT for matrix in (self._a, self._y, self.step, self.gradient_change)
        )
        rows = (matrix.split(1, 1) for matrix in (self._a, self._y, self._d))
        self._history_slots = cycle(zip(*rows, strict=True))

    def multiply_gradient(self, gradient: Tensor) -> Tensor:
        projection = self._a.bmm(gradient)
        direction = torch.baddbmm(gradient, self._y_transposed, projection, alpha=-1).mul_(
            self._scale
        )
        return direction.baddbmm_(
            self._a_transposed, projection.mul_(self._d).baddbmm_(self._y, direction, alpha=-1)
        )

    def update(self) -> None:
        """Add the pair that the caller has written to `step` and `gradient_change`."""
        curvature = self._step_row.bmm(self.gradient_change)
        squared_norm = self._gradient_change_row.bmm(self.gradient_change)
        is_valid = curvature > self._min_curvature
        self._scale = torch.where(is_valid, curvature / squared_norm, self._scale)
        scaled_step = self._step_row / torch.where(is_valid, curvature, self._infinity)
        self._a.addcmul_(self._a.bmm(self.gradient_change), scaled_step, value=-1)
        a_slot, y_slot, d_slot = next(self._history_slots)
        a_slot.copy_(scaled_step)
        y_slot.copy_(self._gradient_change_row)
        d_slot.copy_(curvature)


def minimize_lbfgs(
    function: Callable[[Floats], tuple[float, Floats]],
    x: Floats,
    max_step_count: int,
    tolerance: float,
) -> Floats:
    """Minimize a convex `function`, which returns its value and gradient, starting at `x`.

    Stop after `max_step_count` iterations, or when the relative decrease is at most `tolerance`.
    """
    inverse_hessian = InverseHessian(torch.ones(1, dtype=torch.float64), len(x), _HISTORY_SIZE)
    step = inverse_hessian.step.numpy().ravel()
    gradient_change = inverse_hessian.gradient_change.numpy().ravel()
    value, gradient = function(x)
    for _ in range(max_step_count):
        step[:] = (
            -inverse_hessian.multiply_gradient(torch.from_numpy(gradient).view(1, -1, 1))
            .numpy()
            .ravel()
        )
        for _ in range(_MAX_BACKTRACK_COUNT):
            with np.errstate(over="ignore", invalid="ignore"):
                next_value, next_gradient = function(x + step)
            if next_value <= value + _ARMIJO_FACTOR * (step @ gradient):
                break
            step /= 2
        else:
            return x
        if value - next_value <= tolerance * abs(value):
            return x + step
        gradient_change[:] = next_gradient - gradient
        inverse_hessian.update()
        x, value, gradient = x + step, next_value, next_gradient
    return x
