"""The cross-entropy criterion of single neurons."""

import torch
from torch import Tensor

from sonn_tune.model.losses import PSEUDOCOUNT
from sonn_tune.model.schema import Task
from sonn_tune.trainer.classic.candidates import Candidates
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.samples import Sample

# The criterion uses evenly spaced subsamples of at most these sizes.
_MAX_TRAIN_ROW_COUNT = 2048
_MAX_DEV_ROW_COUNT = 16_384
_MAX_CELL_COUNT = 1 << 22
# Lower bound on within-class over total variance: perfect separation would give infinite logits.
_MIN_VARIANCE_FRACTION = 1e-3
# Newton's method on the inverse temperature converges from below. The factor bounds both its value
# and its decrease per step.
_INITIAL_INVERSE_TEMPERATURE = 0.2
_MAX_TEMPERATURE_FACTOR = 4.0
_NEWTON_STEP_COUNT = 5


def compute_cross_entropy(context: TrainingContext, candidates: Candidates) -> Tensor:
    """Return the dev cross-entropy of each of the `candidates`."""
    train_indices = context.train.get_spaced_indices(_MAX_TRAIN_ROW_COUNT)
    dev_indices = context.dev.get_spaced_indices(_MAX_DEV_ROW_COUNT)
    cells_per_row = max(len(context.train.y), candidates.family.weight_count)
    batch_size = max(
        1, _MAX_CELL_COUNT // ((len(train_indices) + len(dev_indices)) * cells_per_row)
    )
    train, dev = context.train[train_indices], context.dev[dev_indices]
    losses = []
    for batch in torch.arange(len(candidates.reads)).split(batch_size):
        train_outputs, dev_outputs = (
            candidates.compute_outputs(batch, rows)
            for rows in (train_indices, len(context.train) + dev_indices)
        )
        losses.append(
            _compute_univariate_loss(context.task, train_outputs, train, dev_outputs, dev)
        )
    return torch.cat(losses)


def _compute_univariate_loss(
    task: Task, train_outputs: Tensor, train: Sample, dev_outputs: Tensor, dev: Sample
) -> Tensor:
    """Return the dev loss of a softmax on each neuron's output alone. Outputs are (neurons, rows).

    The logits are those of linear discriminant analysis, with a temperature fitted on `train`.
    """
    y, y_dev = (
        split.y if task == "multiclass" else torch.cat([1 - split.y, split.y])
        for split in (train, dev)
    )
    class_weights = y * train.weight
    class_fractions = (class_weights.sum(1) + PSEUDOCOUNT) / class_weights.sum()
    output_mean = train.compute_mean(train_outputs)[:, None]
    train_outputs, dev_outputs = train_outputs - output_mean, dev_outputs - output_mean
    class_means = train_outputs @ class_weights.T / (class_weights.sum(1) + PSEUDOCOUNT)
    total_variance = train.compute_mean(train_outputs.square())
    within_variance = total_variance - class_means.square() @ class_fractions
    within_variance = within_variance.maximum(_MIN_VARIANCE_FRACTION * total_variance) + 1e-30
    slope = (class_means / within_variance[:, None])[..., None]
    intercept, log_prior = -slope * class_means[..., None] / 2, class_fractions.log()[:, None]

    log_likelihood = intercept + slope * train_outputs[:, None]
    inverse_temperature = torch.full_like(intercept[:, :1], _INITIAL_INVERSE_TEMPERATURE)
    for _ in range(_NEWTON_STEP_COUNT):
        probabilities = (log_prior + inverse_temperature * log_likelihood).softmax(1)
        expected_likelihood = (probabilities * log_likelihood).sum(1)
        gradient = train.compute_mean(expected_likelihood - (y * log_likelihood).sum(1))
        second_moment = (probabilities * log_likelihood.square()).sum(1)
        curvature = train.compute_mean(second_moment - expected_likelihood.square()) + 1e-12
        step = (gradient / curvature)[:, None, None]
        inverse_temperature = (
            (inverse_temperature - step)
            .maximum(inverse_temperature / _MAX_TEMPERATURE_FACTOR)
            .clamp(max=_MAX_TEMPERATURE_FACTOR)
        )
    logits = log_prior + inverse_temperature * (intercept + slope * dev_outputs[:, None])
    return dev.compute_mean(-(y_dev * logits.log_softmax(1)).sum(1))
