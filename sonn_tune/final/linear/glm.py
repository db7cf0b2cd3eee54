"""Fits a generalized linear model of numeric and categorical features."""

from collections.abc import Iterable

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.model.network import Head, Network
from sonn_tune.model.schema import Schema
from sonn_tune.trainer.lbfgs import minimize_lbfgs
from sonn_tune.trainer.objective import Objective
from sonn_tune.trainer.samples import Examples

_MAX_STEP_COUNT, _TOLERANCE = 60, 1e-6  # Of L-BFGS, which starts from the previous solution.


class GeneralizedLinearModel:
    """A ridge GLM of as many of `features`, in order, as `max_parameters` allows.

    Numeric features are standardized and rotated to their principal axes, and categories are
    one-hot. In those coordinates the Hessian is nearly diagonal, so L-BFGS needs few steps.
    """

    def __init__(
        self,
        schema: Schema,
        rows: Examples,
        features: Iterable[int],
        objective: Objective,
        max_parameters: int | None,
    ) -> None:
        self._task, self._objective = schema.task, objective
        self._y = np.ascontiguousarray((rows.y.T - objective.mean) / objective.scale)
        self._weight = (
            np.ones(len(rows)) if rows.weight is None else rows.weight / rows.weight.mean()
        )
        numeric_features, self._lookups = _select_terms(
            schema, rows.x, features, len(self._y), max_parameters
        )
        x = rows.x[:, numeric_features]
        self._means = np.nanmean(x, axis=0)
        pairs = zip(numeric_features, self._means.tolist(), strict=True)
        self._curves = [Curve(feature, fill=mean) for feature, mean in pairs]
        standardized = np.nan_to_num(x - self._means)
        standard_deviations = standardized.std(axis=0)
        standardized /= standard_deviations
        axes = _compute_principal_axes(standardized)
        self._axes = axes / standard_deviations[:, None]
        self._design = np.hstack([np.ones((len(rows), 1)), standardized @ axes])
        # The index of each cell among the levels of all lookups. `_level_count` stands for none.
        level_counts = [len(lookup.levels) for lookup in self._lookups]
        *offsets, self._level_count = np.cumsum([0, *level_counts]).tolist()
        self._level_indices = np.empty((len(offsets), len(rows)), np.intp)
        for indices, lookup, offset in zip(
            self._level_indices, self._lookups, offsets, strict=True
        ):
            positions = lookup.find_level_indices(rows.x[:, lookup.feature])
            is_known = positions < len(lookup.levels)
            indices[:] = np.where(is_known, offset + positions, self._level_count)
        self._squared_norms = np.append(
            self._weight @ self._design**2, self._sum_by_level(self._weight[None])
        )[:, None]
        self._solution = np.zeros((len(self._squared_norms), len(self._y)))
        self._solution[0] = objective.loss.fit_constant(self._y, self._weight)

    def fit(self, penalty: float) -> Network:
        """Fit under the ridge `penalty`, starting from the solution of the previous call."""
        loss, y, weight = self._objective.loss, self._y, self._weight
        curvature = (
            float(loss.compute_curvature(self._predict_scores(self._solution), y) @ weight) / y.size
        )
        ridge = np.full_like(self._squared_norms, penalty * loss.estimate_dispersion(1.0))
        ridge[0] = 0
        scales = (curvature * self._squared_norms + ridge + 1e-12) ** -0.5

        def compute_loss_and_gradient(scaled: Floats) -> tuple[float, Floats]:
            coefficients = scaled.reshape(-1, len(y)) * scales
            scores = self._predict_scores(coefficients)
            score_gradient = loss.compute_gradient(scores, y) * weight
            parts = [score_gradient @ self._design, self._sum_by_level(score_gradient)]
            gradient = np.hstack(parts).T + ridge * coefficients
            value = (
                loss.compute_row_losses(scores, y) @ weight + (ridge * coefficients**2).sum() / 2
            )
            return value, (gradient * scales).ravel()

        start = (self._solution / scales).ravel()
        optimum = minimize_lbfgs(compute_loss_and_gradient, start, _MAX_STEP_COUNT, _TOLERANCE)
        self._solution = optimum.reshape(-1, len(y)) * scales
        bias, slopes, effects = np.split(self._solution, [1, self._design.shape[1]])
        return self._build_network(bias[0], self._axes @ slopes, effects)

    def _predict_scores(self, coefficients: Floats) -> Floats:
        """Return (outputs, rows), the layout that the losses are fastest on."""
        dense_count = self._design.shape[1]
        scores = coefficients[:dense_count].T @ self._design.T
        for output_scores, effects in zip(scores, coefficients[dense_count:].T, strict=True):
            output_scores += np.append(effects, 0).take(self._level_indices).sum(axis=0)
        return scores

    def _sum_by_level(self, values: Floats) -> Floats:
        """Return (outputs, levels): the sum of `values`, (outputs, rows), at each level."""
        indices, bin_count = self._level_indices.ravel(), self._level_count + 1
        tiled_values = (np.tile(row, len(self._level_indices)) for row in values)
        return np.array([np.bincount(indices, tiled, bin_count)[:-1] for tiled in tiled_values])

    def _build_network(self, bias: Floats, slopes: Floats, effects: Floats) -> Network:
        """Return a network in the table's units, with one parameter per level and output."""
        objective, identity = self._objective, np.eye(len(bias))
        scale = objective.scale if objective.link == "identity" else 1.0
        shift = objective.mean if objective.link == "identity" else np.log(objective.scale)
        inputs: list[Input] = [*self._curves]
        for lookup in self._lookups:
            level_effects, effects = np.split(effects, [len(lookup.levels)])
            inputs += [Lookup(lookup.feature, lookup.levels, scale * v) for v in level_effects.T]
        weights = np.vstack([scale * slopes, *(identity for _ in self._lookups)])
        head = Head(np.arange(len(inputs)), weights, scale * (bias - self._means @ slopes) + shift)
        return Network(self._task, tuple(inputs), (), head, objective.link)


def _compute_principal_axes(x: Floats) -> Floats:
    """Return (features, axes) for the centered `x`, with at most one axis for each row."""
    if len(x) >= x.shape[1]:
        return np.linalg.eigh(x.T @ x)[1]
    row_basis = np.linalg.qr(x.T)[0]
    projected = x @ row_basis
    return row_basis @ np.linalg.eigh(projected.T @ projected)[1]


def _select_terms(
    schema: Schema,
    x: Floats,
    features: Iterable[int],
    output_count: int,
    max_parameters: int | None,
) -> tuple[list[int], list[Lookup]]:
    """Return the non-constant numeric features and the lookups that fit in `max_parameters`."""
    is_varying = np.fmin.reduce(x) < np.fmax.reduce(x)
    numeric_features, lookups = [], []
    remaining_count = max_parameters // output_count - 1 if max_parameters else np.inf
    for feature in features:
        if schema.features[feature].kind == "category":
            levels = np.unique(x[~np.isnan(x[:, feature]), feature]).astype(np.int64)
            if 0 < len(levels) <= remaining_count:
                lookups.append(Lookup(feature, levels, np.ones(len(levels))))
                remaining_count -= len(levels)
        elif is_varying[feature] and remaining_count >= 1:
            numeric_features.append(feature)
            remaining_count -= 1
    return numeric_features, lookups
