"""Weights the residuals of a discovered formula by the noise model that its fit assumed."""

import numpy as np
from numpy.typing import NDArray

from sonn_tune.data.dataset import Rows
from sonn_tune.final.coefficients.linearization import Linearization
from sonn_tune.model.arrays import Floats
from sonn_tune.model.network import scores_to_predictions
from sonn_tune.trainer.objective import get_variance_power
from sonn_tune.trainer.sparse.noise import compute_noise_weights
from sonn_tune.training.automatic import resolve_loss_and_link
from sonn_tune.training.problem import Problem


def linearize_classifier(
    problem: Problem, rows: Rows, scores: Floats, jacobian: Floats
) -> Linearization:
    """Return the Fisher information of logits, (outputs, rows), as a least-squares problem.

    `jacobian` has the shape (coefficients, outputs, rows).
    """
    probabilities = scores_to_predictions(problem.schema.task, scores.T).T.clip(1e-12)
    if problem.schema.task == "binary":
        jacobian = np.concatenate([np.zeros_like(jacobian), jacobian], axis=1)
    weights = 1.0 if rows.weight is None else rows.weight / rows.weight.mean()
    roots = np.sqrt(probabilities * weights)
    centered = jacobian - (jacobian * probabilities).sum(axis=1, keepdims=True)
    residuals = ((rows.y == np.arange(len(probabilities))[:, None]) / probabilities - 1) * roots
    return Linearization((centered * roots).reshape(len(jacobian), -1), residuals.ravel(), True)


def linearize_regressor(
    problem: Problem, rows: Rows, predictions: Floats, jacobian: Floats, is_free: NDArray[np.bool_]
) -> Linearization:
    """Weight `jacobian`, (coefficients, rows), and the residuals as `train.loss` does."""
    config = resolve_loss_and_link(
        problem, problem.config.replace_values(model={"growth": "sparse"})
    )
    weights = np.ones(len(rows)) if rows.weight is None else rows.weight
    residuals, loss = rows.y - predictions, config.train.loss

    def apply_weights(weights: Floats) -> Linearization:
        return Linearization(jacobian * np.sqrt(weights), residuals * np.sqrt(weights))

    if loss in ("absolute", "quantile"):
        weights = weights / rows.y**2 if problem.metric == "mape" else weights
        quantile = config.train.quantile if loss == "quantile" else 0.5
        weighted = apply_weights(weights)
        return Linearization(
            weighted.jacobian, _compute_pseudo_residuals(weighted.residuals, quantile)
        )
    if power := get_variance_power(config):
        return apply_weights(weights / np.abs(predictions).clip(1e-150) ** power)
    plain = apply_weights(weights)
    if problem.has_sigma:
        return Linearization(plain.jacobian, plain.residuals, has_known_variance=True)
    # The search weights the rows for relative noise where that has the higher likelihood.
    relative = apply_weights(compute_noise_weights(rows.y, predictions, weights))
    # The fit converged under the weights at which a further step gains less.
    return min(plain, relative, key=lambda system: system.estimate_errors(is_free).gain)


def _compute_pseudo_residuals(residuals: Floats, quantile: float) -> Floats:
    """Return the influence of each row on a quantile, with Siddiqui's estimate of the sparsity."""
    bandwidth = min(len(residuals) ** (-1 / 3), quantile, 1 - quantile)
    low, high = np.quantile(residuals, [quantile - bandwidth, quantile + bandwidth])
    return (quantile - (residuals < 0)) * (high - low) / (2 * bandwidth)
