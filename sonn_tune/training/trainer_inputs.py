"""Converts a study's problem into the trainer's settings, examples and inputs."""

import numpy as np

from sonn_tune.config.trainer import MODEL_TYPE_BY_TASK, TrainerConfig
from sonn_tune.data.dataset import Rows
from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Input
from sonn_tune.model.monotone import DIRECTIONS
from sonn_tune.trainer.inputs.curves import choose_inputs
from sonn_tune.trainer.objective import get_variance_power
from sonn_tune.trainer.samples import Examples, encode_targets
from sonn_tune.training.automatic import resolve_loss_and_link
from sonn_tune.training.problem import Problem


def resolve_config(problem: Problem, config: TrainerConfig, *seeds: int) -> TrainerConfig:
    """Return `config` with the task and `auto` values resolved, and a seed derived from `seeds`."""
    seed = np.random.SeedSequence([problem.seed, config.train.seed, *seeds]).generate_state(1)[0]
    monotone = {str(feature): DIRECTIONS[sign] for feature, sign in problem.monotone_signs.items()}
    model_overrides = {"type": MODEL_TYPE_BY_TASK[problem.schema.task], "monotone": monotone}
    return resolve_loss_and_link(
        problem, config.replace_values(model=model_overrides, train={"seed": int(seed)})
    )


def build_examples(problem: Problem, config: TrainerConfig, rows: Rows) -> Examples:
    """Convert `rows`. With an exposure, targets become rates, weighted to preserve the loss."""
    schema, y, weight = problem.schema, rows.y, rows.weight
    if problem.metric == "mape" and config.train.loss == "absolute":
        weight = _multiply_weights(weight, 1 / np.abs(y))
    if schema.exposure is not None:
        exposure, power = rows.x[:, schema.exposure], get_variance_power(config)
        y = y / exposure
        weight = _multiply_weights(weight, exposure ** (1 if power is None else 2 - power))
    return Examples(rows.x, encode_targets(schema.task, y, len(schema.classes)), weight)


def build_inputs(problem: Problem, config: TrainerConfig, rows: Examples) -> tuple[Input, ...]:
    """Return the network inputs for `rows`, excluding the exposure."""
    return choose_inputs(mask_exposure(problem, rows), get_categorical_indices(problem), config)


def mask_exposure(problem: Problem, rows: Examples) -> Examples:
    """Return `rows` with a constant exposure column, so that no input reads it."""
    if problem.schema.exposure is None:
        return rows
    x = rows.x.copy()
    x[:, problem.schema.exposure] = 1.0
    return Examples(x, rows.y, rows.weight)


def get_categorical_indices(problem: Problem) -> list[int]:
    """Return the indices of the categorical features."""
    return [i for i, feature in enumerate(problem.schema.features) if feature.kind == "category"]


def _multiply_weights(weight: Floats | None, factor: Floats) -> Floats:
    return factor if weight is None else weight * factor
