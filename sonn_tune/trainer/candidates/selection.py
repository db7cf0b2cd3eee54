"""Selection of a layer's survivors."""

import math

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.arrays import Floats

SHORTLIST_FACTOR = 4  # Candidates per survivor that are evaluated on individual rows.
# Below 1, since joint steps improve a large neuron more than its initial fit suggests.
_BUDGET_COST_EXPONENT = 0.7
_COST_EXPONENT = 0.3  # Without a parameter budget.
_RIDGE = 1.0  # On the head weights of the survivors, in equivalent rows.


def select_by_criterion(criteria: Tensor, max_count: int) -> Tensor:
    """Return the indices of up to `max_count` lowest finite `criteria`, best first."""
    sorted_criteria, order = criteria.sort(stable=True)  # NaN sorts last.
    return order[: sum(map(math.isfinite, sorted_criteria[:max_count].tolist()))]


def select_by_novelty(outputs: Tensor, max_count: int, threshold: float | None) -> list[int]:
    """Select candidates by orthogonal matching pursuit on `outputs`, (candidates, rows).

    With a `threshold`, take the first candidate that retains that fraction of its norm after the
    selected ones are projected out. With None, take the largest residual norm.
    """
    residual = outputs - outputs.mean(1, keepdim=True)
    initial_norm = residual.norm(dim=1)
    selected: list[int] = []
    while len(selected) < max_count:
        residual_norm = residual.norm(dim=1)
        is_novel = residual_norm > initial_norm * max(threshold or 0.0, 1e-7)
        if not is_novel.any():
            break
        selected.append(
            int(
                residual_norm.mul(is_novel).argmax()
                if threshold is None
                else is_novel.int().argmax()
            )
        )
        unit_vector = residual[selected[-1]] / residual_norm[selected[-1]]
        residual = residual - torch.outer(residual @ unit_vector, unit_vector)
    return selected or [0]


def select_by_loss_reduction(
    gram: Floats,
    cross: Floats,
    max_count: int,
    cost: Floats,
    parameter_budget: float,
    must_be_positive: np.ndarray,
) -> tuple[list[int], Floats]:
    """Run forward selection. Return the indices and least-squares weights, (survivors, outputs).

    `gram` has the products of the candidates' outputs with each other, and `cross` those with the
    target. Each step takes the largest loss reduction, discounted by `cost`, which must fit in
    `parameter_budget`. A candidate in `must_be_positive` is eligible only with a positive weight.
    """
    cost_factors = cost ** -(
        _COST_EXPONENT if parameter_budget == math.inf else _BUDGET_COST_EXPONENT
    )
    squared_norms, residual_cross = gram.diagonal().copy(), cross.copy()
    basis = np.zeros((max_count, len(gram)))
    selected: list[int] = []
    for step in range(max_count):
        cost_factors *= cost <= parameter_budget
        gains = (residual_cross**2).sum(axis=1) / (np.maximum(squared_norms, 0.0) + _RIDGE)
        gains = np.fmax(
            gains * cost_factors * (~must_be_positive | (residual_cross[:, 0] > 0)), 0.0
        )
        if not gains[best_index := int(gains.argmax())]:
            break
        selected.append(best_index)
        parameter_budget -= cost[best_index]
        cost_factors[best_index] = 0
        pivot_norm = math.sqrt(max(squared_norms[best_index], 0.0) + _RIDGE)
        basis[step] = (gram[best_index] - basis[:step, best_index] @ basis[:step]) / pivot_norm
        residual_cross -= basis[step, :, None] * (residual_cross[best_index] / pivot_norm)
        squared_norms -= basis[step] ** 2
    selected.sort()
    selected_gram = gram[np.ix_(selected, selected)] + _RIDGE * np.eye(len(selected))
    return selected, np.linalg.solve(selected_gram, cross[selected])
