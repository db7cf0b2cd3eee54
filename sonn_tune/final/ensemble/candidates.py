"""Builds the ensemble from the selected trials and the linear baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonn_tune.final.candidate import (
    Component,
    combine_components,
    combine_networks,
    scale_components,
)
from sonn_tune.final.context import BuildContext
from sonn_tune.final.ensemble.members import Member, fit_members
from sonn_tune.final.ensemble.selection import Blend
from sonn_tune.final.linear.candidates import LinearCandidates
from sonn_tune.model.arrays import Floats
from sonn_tune.model.model import Model
from sonn_tune.training.automatic import is_mean_objective
from sonn_tune.training.problem import Problem

_MAX_CALIBRATION_ROW_COUNT = 100_000


@dataclass(frozen=True)
class Ensemble:
    """The weighted sum of `components`, which are the `members` and perhaps the linear baseline.

    `fold_models` are the same blend for each fold, and `scores` are their out-of-fold scores.
    """

    components: Sequence[Component]
    members: Sequence[Member]
    model: Model
    fold_models: Sequence[Model]
    scores: Floats


def build_ensemble(
    context: BuildContext, trial_scores: Sequence[Floats], blend: Blend, linear: LinearCandidates
) -> Ensemble:
    """Train the members. `blend` has a weight for each trial, then one for the linear baseline."""
    problem, (*_, linear_weight) = context.problem, blend.weights
    relative_losses = [context.validation.compute_relative_loss(each) for each in trial_scores]
    members = fit_members(context, blend.weights[:-1], relative_losses)
    components = [member.component for member in members]
    if linear_weight:
        components += scale_components(linear.baseline.components, linear_weight)
    components = calibrate_mean(problem, components)
    networks_by_fold = zip(
        *(trial.networks for trial in context.trials), linear.fold_networks, strict=True
    )
    fold_models = [
        combine_networks(problem, [*zip(networks, blend.weights, strict=True)])
        for networks in networks_by_fold
    ]
    model = combine_components(problem, components)
    return Ensemble(components, members, model, fold_models, blend.scores)


def calibrate_mean(problem: Problem, components: list[Component]) -> list[Component]:
    """Scale the weights so that the mean prediction on the training rows is the mean target.

    This applies to models that are never negative, which a log link or the floor at 0 biases.
    """
    rows, model = problem.rows, combine_components(problem, components)
    if model.bounds[0] != 0 or not is_mean_objective(problem):
        return components
    sample = rows.take(np.arange(0, len(rows), 1 + len(rows) // _MAX_CALIBRATION_ROW_COUNT))
    target_mean = np.average(sample.y, weights=sample.weight)
    predicted_mean = np.average(model.predict(sample.x), weights=sample.weight)
    if not (target_mean and predicted_mean):
        return components
    return scale_components(components, float(target_mean / predicted_mean))
