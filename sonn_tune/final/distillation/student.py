"""Grows, prunes and fine-tunes one network on the scores of a teacher."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.data.dataset import Rows
from sonn_tune.final.distillation.dataset import DistillationSet
from sonn_tune.final.distillation.pruning import Pruner
from sonn_tune.final.distillation.records import StudentJobConfig
from sonn_tune.final.plan import (
    MAIN_STUDENT_PHASES,
    SMALL_STUDENT_GROWTH_PHASE,
    SMALL_STUDENT_SIZE_PHASES,
)
from sonn_tune.final.schedule import Schedule
from sonn_tune.model.losses import CrossEntropy
from sonn_tune.model.network import Network
from sonn_tune.trainer.growth import grow_network
from sonn_tune.trainer.residual.initialization import RANDOMLY_INITIALIZED_FAMILIES
from sonn_tune.trainer.residual.layer import ResidualGrowth
from sonn_tune.trainer.samples import Examples
from sonn_tune.training.fit import build_context_for_network, refit_network
from sonn_tune.training.problem import Problem
from sonn_tune.training.trainer_inputs import build_examples, resolve_config

# A teacher's scores have no noise, so a student needs little regularization and may grow deep.
_TRAIN_SETTINGS = {
    "ridge_alpha": 0.05,
    "input_noise": 0.0,
    "joint_lr": 0.04,
    "refine_steps": 4,
    "marquardt_limit": 600,
    "max_layer_count": 48,
    "criterion_minimum_width": 3,
    "stop_train_epsilon_condition": 0.0,
    "stop_train_min_delta": 0.0,
}
# Narrow layers let growth stop near the best size, but would hardly enlarge a large network.
_MIN_LAYER_WIDTH, _MAX_LAYER_WIDTH, _LAYER_WIDTH_FRACTION = 14, 256, 0.25
_TEMPERATURE = 3.0  # Without softening, nearly all of a teacher's probabilities are 0 or 1.
_OVERGROWTH_FACTOR = 2.5  # A small student is pruned from one this many times its size.
_GROWTH_SIZE_EXPONENT, _PRUNING_SIZE_EXPONENT = 0.025, 0.045  # See `Pruner.compute_cost`.


class _GrownLayer(NamedTuple):
    cost: float
    layer_index: int
    relative_loss: float
    network: Network


class StudentTrainer:
    """Trains students. Each method returns networks whose scores are in the teacher's units."""

    def __init__(self, problem: Problem, job: StudentJobConfig) -> None:
        self._problem, self._job, self._plan = problem, job, job.plan
        self._temperature = _TEMPERATURE if problem.schema.classes else 1.0
        self._config = _get_student_config(problem, job.config)
        train_rows, self._validation_rows = job.rows.split_validation()
        self._train = self._create_examples(train_rows)
        self._dev = self._create_examples(self._validation_rows)

    def train_main_student(self, deadline: float | None) -> Network:
        """Return the student with the lowest cost, which trades loss against size."""
        schedule, factor = Schedule(MAIN_STUDENT_PHASES, deadline), self._plan.size_penalty_factor
        # The member may already have all the layers that the study allows.
        initial = None if "train.max_layer_count" in self._problem.fixed_keys else self._job.member
        with schedule.run_stage("growth") as growth_deadline:
            grown = self._grow_layers(
                initial, factor * _GROWTH_SIZE_EXPONENT, math.inf, growth_deadline
            )
        with schedule.run_stage("pruning") as pruning_deadline:
            network = self._create_pruner(grown.relative_loss).prune_by_cost(
                grown.network, factor * _PRUNING_SIZE_EXPONENT, pruning_deadline
            )
        return self._fine_tune(network, grown.relative_loss, schedule).rescale_scores(
            self._temperature
        )

    def train_small_students(self, limits: Sequence[int], deadline: float | None) -> list[Network]:
        """Grow a new network, and prune it to each of the parameter `limits` as time allows."""
        phases = [SMALL_STUDENT_GROWTH_PHASE, *SMALL_STUDENT_SIZE_PHASES * len(limits)]
        schedule, students = Schedule(phases, deadline), []
        with schedule.run_stage("growth") as growth_deadline:
            max_parameters = _OVERGROWTH_FACTOR * max(limits)
            grown = self._grow_layers(None, _GROWTH_SIZE_EXPONENT, max_parameters, growth_deadline)
        network, pruner = grown.network, self._create_pruner(grown.relative_loss)
        bound_count = self._problem.build_model([network]).parameters - network.parameters
        for limit in sorted(limits, reverse=True):
            with schedule.run_stage("pruning") as target_time:
                network = pruner.prune_to_size(
                    network,
                    limit - bound_count,
                    self._plan.min_pruned_fraction,
                    target_time,
                    deadline,
                )
            if network.parameters + bound_count <= limit:
                network = self._fine_tune(network, grown.relative_loss, schedule)
                students.append(network.rescale_scores(self._temperature))
        return students

    def _grow_layers(
        self,
        initial: Network | None,
        size_exponent: float,
        max_neuron_parameters: float,
        deadline: float | None,
    ) -> _GrownLayer:
        """Add layers to `initial` while the cost decreases, and return the one of lowest cost."""
        neuron_count = initial.neurons if initial else 0
        config = _get_student_config(self._problem, self._job.config, neuron_count)
        context = build_context_for_network(
            self._job.member, config, self._train, self._dev, deadline
        )
        initial = initial and context.from_target_units(
            initial.rescale_scores(1 / self._temperature)
        )
        layers: list[_GrownLayer] = []
        for layer in grow_network(context, ResidualGrowth(context, initial)):
            cost = self._create_pruner(layer.dev_error).compute_cost(layer.model, size_exponent)
            layers.append(_GrownLayer(cost, len(layers), layer.dev_error, layer.model))
            has_stalled = (
                len(layers) - min(layers).layer_index > config.train.criterion_minimum_width
            )
            is_full = (
                sum(block.parameter_matrix.size for block in layer.model.blocks)
                > max_neuron_parameters
            )
            if (
                layer.stopped
                or has_stalled
                or is_full
                or len(layers) == self._plan.student_layer_count
            ):
                break
        return min(layers)

    def _fine_tune(self, network: Network, relative_loss: float, schedule: Schedule) -> Network:
        with schedule.run_stage("fine_tuning") as deadline:
            step_count = self._plan.fine_tuning_step_count
            return refit_network(
                self._config, network, self._train, relative_loss, deadline, step_count
            )

    def _create_pruner(self, relative_loss: float) -> Pruner:
        teacher_loss = self._job.teacher_loss
        return Pruner(
            self._config, self._train, relative_loss, teacher_loss, self._compute_excess_loss
        )

    def _create_examples(self, rows: DistillationSet) -> Examples:
        if self._problem.schema.classes:
            probabilities = CrossEntropy().predict_mean(rows.scores.T / self._temperature).T
            return Examples(rows.x, probabilities, rows.weight)
        y = rows.scores[:, 0].clip(0 if self._config.model.link == "log" else -math.inf)
        return build_examples(self._problem, self._config, Rows(rows.x, y, rows.weight))

    def _compute_excess_loss(self, network: Network) -> float:
        model = self._problem.build_model([network.rescale_scores(self._temperature)])
        return self._validation_rows.compute_excess_loss(model)


def _get_student_config(
    problem: Problem, member_config: TrainerConfig, neuron_count: int = 0
) -> TrainerConfig:
    """Adapt `member_config` to a student of `neuron_count` neurons, except for the fixed keys."""
    width = min(round(_LAYER_WIDTH_FRACTION * neuron_count), _MAX_LAYER_WIDTH)
    overrides: dict[str, dict[str, Any]] = {
        "model": {"nbest_neurons": max(_MIN_LAYER_WIDTH, len(problem.schema.classes), width)},
        "train": _TRAIN_SETTINGS,
    }
    # Noise may have made a trial prefer one of the default families, but a student gains from both.
    has_default_families = all(
        family.name in RANDOMLY_INITIALIZED_FAMILIES for family in member_config.model.ref_functions
    )
    has_fixed_families = any(key.startswith("model.ref_functions") for key in problem.fixed_keys)
    if has_default_families and not has_fixed_families:
        overrides["model"]["ref_functions"] = TrainerConfig().model.ref_functions
    allowed_overrides = {
        section: {
            key: v for key, v in values.items() if f"{section}.{key}" not in problem.fixed_keys
        }
        for section, values in overrides.items()
    }
    config = resolve_config(problem, member_config, 3, 0).replace_values(**allowed_overrides)
    # A student estimates the teacher's prediction, whichever loss the teacher was trained for.
    deviance = "poisson" if config.train.loss == "poisson" else "tweedie"
    loss = deviance if config.model.link == "log" else "squared"
    train = {"loss": loss, "penalty": "fixed", "stop_source": "dev", "end_to_end_steps": 0}
    return config.replace_values(train=train)
