"""Estimates how much validation rows underrate the loss of a formula that they helped to select."""

import math

import numpy as np

from sonn_tune.final.formulas.records import FormulaResult
from sonn_tune.final.small_tables import has_few_rows
from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.network import scores_to_predictions

# Nats per unit of complexity. It is a high estimate, so that a formula replaces a network only if
# it is no worse on new rows.
_NATS_PER_COMPLEXITY = 2.5
_FEW_ROWS_NATS_PER_COMPLEXITY = 1.0
# The best of many irrelevant features gains the logarithm of their number by chance, and loses as
# much on new rows. The constant above covers this many features.
_REFERENCE_FEATURE_COUNT = 12


def estimate_excess_loss(validation: ValidationSet, result: FormulaResult, scores: Floats) -> float:
    """Return the squared error or log loss that the formula is expected to add to `scores`."""
    if len(validation.splits) == 1:  # The search did not see the holdout.
        return 0.0
    nats_per_row = _estimate_optimism(validation, result, scores)
    if validation.problem.schema.task != "regression":
        return nats_per_row
    return validation.compute_default_loss(scores) * math.expm1(2 * nats_per_row)


def _estimate_optimism(validation: ValidationSet, result: FormulaResult, scores: Floats) -> float:
    """Return the optimism in nats per row, with the small-sample correction of AICc.

    A feature that is constant within each group has one independent value per group. For the other
    features, the rows of a group count as independent as far as their residuals are.
    """
    rows, complexity = validation.problem.rows, result.complexity
    extra_nats = 2 * max(0.0, math.log(rows.x.shape[1] / _REFERENCE_FEATURE_COUNT))

    def get_optimism(sample_size: float) -> float:
        # The correction of AICc diverges on few rows, where no network competes with formulas.
        if has_few_rows(validation.problem):
            return (
                (_FEW_ROWS_NATS_PER_COMPLEXITY + extra_nats) * complexity / max(sample_size - 2, 1)
            )
        denominator = max(sample_size - 2 * complexity, complexity, 1)
        return (_NATS_PER_COMPLEXITY + extra_nats) * complexity / denominator

    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    row_count = _compute_kish_size(weight)
    if rows.group is None:
        return get_optimism(row_count)
    _, first_indices, groups = np.unique(rows.group, return_index=True, return_inverse=True)
    group_count = _compute_kish_size(np.bincount(groups, weight))
    x = rows.x[:, sorted({source.feature for source in result.network.inputs})]
    first_x = x[first_indices[groups]]
    is_group_level = ((x == first_x) | np.isnan(x)).all(axis=0)
    group_fraction = float(is_group_level.mean()) if is_group_level.size else 0.0
    design_effect = _compute_design_effect(validation, scores, groups[validation.indices])
    effective_count = min(max(row_count / design_effect, group_count), row_count)
    group_optimism, row_optimism = get_optimism(group_count), get_optimism(effective_count)
    return group_fraction * group_optimism + (1 - group_fraction) * row_optimism


def _compute_kish_size(weight: Floats) -> float:
    """Return Kish's effective sample size."""
    return float(weight.sum() ** 2 / (weight @ weight))


def _compute_design_effect(validation: ValidationSet, scores: Floats, groups: Indices) -> float:
    """Return the cluster-robust variance of the mean residual over its variance if independent."""
    schema, y = validation.problem.schema, validation.rows.y
    predicted = scores_to_predictions(schema.task, scores)
    if schema.classes:
        residuals = (y[:, None] == np.arange(len(schema.classes))) - predicted
    else:
        residuals = (y - predicted)[:, None]
    weighted = residuals.T * validation.weight
    group_variance = sum((np.bincount(groups, column) ** 2).sum() for column in weighted)
    return max(float(group_variance / ((weighted**2).sum() or 1.0)), 1.0)
