"""Grows a network on a study's rows, and refits it."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.data.splits import order_for_subsampling
from sonn_tune.model.arrays import Indices
from sonn_tune.model.inputs import Curve
from sonn_tune.model.network import Network
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.growth import Layer, grow_network
from sonn_tune.trainer.inputs.components import Components
from sonn_tune.trainer.inputs.curves import get_input_settings
from sonn_tune.trainer.samples import Examples
from sonn_tune.trainer.sparse.layer import refit_sparse_network
from sonn_tune.trainer.threads import limit_to_one_thread
from sonn_tune.training.folds import split_train_dev, take_labels
from sonn_tune.training.problem import Problem
from sonn_tune.training.trainer_inputs import build_examples, build_inputs, resolve_config

_MIN_SUBSAMPLE_ROW_COUNT = 20  # Lower bound for `pruner.resource: rows`.
# A refit has no early stopping. A shallow network indicates data that overfits quickly, so the step
# count scales with the depth.
_BASE_REFIT_STEP_COUNT = 4
_REFIT_STEPS_PER_LAYER = 2
_CLASSIC_REFIT_STEP_COUNT = 1  # Classic joint steps are unpenalized, so more steps overfit.


def grow_layers(
    problem: Problem,
    config: TrainerConfig,
    row_indices: Indices,
    rng: np.random.Generator,
    deadline: float | None,
    train_fraction: float = 1.0,
) -> tuple[Iterator[Layer], Indices]:
    """Start growth on `row_indices`, using `train_fraction` of the train rows.

    Return the iterator of layers and the indices of the dev rows.
    """

    def select_examples(indices: Indices) -> Examples:
        return build_examples(problem, config, problem.rows.take(indices))

    skips_dev, val = _is_self_validating(config), None
    train_indices, dev_indices = (
        (row_indices, row_indices) if skips_dev else split_train_dev(problem, row_indices, rng)
    )
    if config.train.stop_source == "val":
        train_indices, val_indices = split_train_dev(problem, train_indices, rng)
        val = select_examples(val_indices)
    if train_fraction < 1:
        order = order_for_subsampling(take_labels(problem, train_indices), problem.schema.task, rng)
        row_count = max(_MIN_SUBSAMPLE_ROW_COUNT, round(train_fraction * len(train_indices)))
        train_indices = np.sort(train_indices[order[:row_count]])
    train, dev = select_examples(train_indices), None if skips_dev else select_examples(dev_indices)
    row_digest = sha256(train_indices.tobytes()).digest()
    weight_settings = config.train.loss, config.train.tweedie_power
    inputs = problem.cache.get_or_compute(
        ("inputs", row_digest, weight_settings, get_input_settings(config)),
        lambda: build_inputs(problem, config, train),
    )
    return grow_network(
        TrainingContext(config, inputs, train, dev, val, deadline=deadline)
    ), dev_indices


def _is_self_validating(config: TrainerConfig) -> bool:
    """Return whether growth estimates its generalization error from the train rows alone."""
    return config.train.penalty == "evidence" or config.model.growth == "sparse"


def build_context_for_network(
    network: Network,
    config: TrainerConfig,
    train: Examples,
    dev: Examples | None,
    deadline: float | None,
) -> TrainingContext:
    """Build a context with the inputs of `network`, which was grown under `config`."""
    components = Components(network.inputs, network.blocks[0]) if config.model.components else None
    return TrainingContext(
        config, network.inputs, train, dev, deadline=deadline, components=components
    )


def refit_network(
    config: TrainerConfig,
    network: Network,
    rows: Examples,
    error: float,
    deadline: float | None,
    step_count: int | None = None,
) -> Network:
    """Refit `network` on `rows` with annealed joint steps. The relative `error` sets the ridge."""
    minima, maxima = np.fmin.reduce(rows.x), np.fmax.reduce(rows.x)
    inputs = tuple(
        source.extend_range(minima[source.feature], maxima[source.feature])
        if isinstance(source, Curve)
        else source
        for source in network.inputs
    )
    network = replace(network, inputs=inputs)
    context = build_context_for_network(network, config, rows, None, deadline)
    if config.model.growth == "sparse":
        return refit_sparse_network(context, network)
    default_step_count = _BASE_REFIT_STEP_COUNT + _REFIT_STEPS_PER_LAYER * network.depth
    step_count = step_count or (
        _CLASSIC_REFIT_STEP_COUNT if context.is_classic else default_step_count
    )
    evaluation = context.refiner.refine_network(
        context.from_target_units(network),
        step_count,
        context.compute_ridge(error),
        None,
        anneal=True,
    )
    return context.to_target_units(evaluation.build_network())


@limit_to_one_thread()
def fit_network(
    problem: Problem, config: TrainerConfig, seed: int = 0, deadline: float | None = None
) -> Network | None:
    """Grow a network and refit it on all rows. Return None if `deadline` interrupts growth."""
    config = resolve_config(problem, config, 1, seed)
    rng, row_indices = np.random.default_rng(config.train.seed), np.arange(len(problem.rows))
    last_layer = deque(grow_layers(problem, config, row_indices, rng, deadline)[0], maxlen=1)[0]
    if last_layer.stopped == "timeout":
        return None
    if _is_self_validating(config) and config.train.stop_source == "dev":
        return last_layer.model  # It was fitted on all rows.
    return refit_network(
        config,
        last_layer.model,
        build_examples(problem, config, problem.rows),
        last_layer.dev_error,
        deadline,
    )
