"""The budget of the final stage: the fraction of time and the amount of work of each stage."""

from dataclasses import dataclass

from sonn_tune.final.schedule import StageWeights

# Each stage gets its weight over the sum of the weights of the stages that have yet to run.
_FIRST_STAGES = (("linear", 3), ("formulas", 12))
_NETWORK_STAGES = (("ensemble", 24), ("augmentation", 3), ("teachers", 17), ("students", 41))
# These replace the network stages if networks add nothing. Workers share results between rounds.
_FORMULA_STAGES = (("formulas", 43), ("formulas", 42))
_REFIT_STAGES = (("all_rows", 20),)
_MIN_SECONDS_FOR_TWO_ROUNDS = 10  # A round takes up to a second to start and to end.
# The part of a round that no deadline interrupts, as a multiple of the linear stage's duration.
FORMULA_ROUND_OVERHEAD = 3

# Phases within one job of a stage. A weight is repeated for each size that the job produces.
FORMULA_FIRST_SIZE_WEIGHT, FORMULA_SMALLER_SIZES_WEIGHT = 85, 15
MAIN_STUDENT_PHASES = (("growth", 33), ("pruning", 35), ("fine_tuning", 32))
SMALL_STUDENT_GROWTH_PHASE = ("growth", 17)
SMALL_STUDENT_SIZE_PHASES = (("pruning", 19), ("fine_tuning", 23))

_UNLIMITED = 1_000_000  # A count that the deadline reaches first.
# A user who gives the students more seconds than this prefers accuracy to a small model.
_REFERENCE_STUDENT_SECONDS = 16


@dataclass(frozen=True)
class FinalPlan:
    """The work of each stage. A stage ends at its count or at its deadline, whichever is first.

    Attributes:
        stages: The stages and their weights, when networks are needed.
        formula_stages: The stages that follow the first formula search, when they are not.
        formula_job_count: Independent formula searches in each round.
        first_formula_layer_count: Layers of sparse growth in the first round.
        formula_layer_count: Layers of sparse growth in each later round.
        member_count: Networks in the ensemble.
        distillation_row_count: Real and synthetic rows that the teacher labels.
        tree_count: The maximum number of trees of a boosting teacher.
        kernel_row_count: Rows that the kernel teacher fits.
        student_layer_count: Layers that a student may add.
        min_pruned_fraction: The smallest fraction of parameters that one round of pruning removes.
        fine_tuning_step_count: Joint steps of a student after pruning.
        size_penalty_factor: Multiplies the exponent of the parameter count in a student's cost.
    """

    stages: StageWeights
    formula_stages: StageWeights
    formula_job_count: int
    first_formula_layer_count: int
    formula_layer_count: int
    member_count: int
    distillation_row_count: int
    tree_count: int
    kernel_row_count: int
    student_layer_count: int
    min_pruned_fraction: float
    fine_tuning_step_count: int
    size_penalty_factor: float


def make_plan(
    trial_count: int, worker_count: int, seconds: float | None, has_refit_rows: bool
) -> FinalPlan:
    """Plan work that fills `seconds` or, if that is None, that is in proportion to `trial_count`.

    Without `seconds`, the plan depends on neither the clock nor `worker_count`, so a seeded study
    is reproducible.
    """
    last_stages = _REFIT_STAGES if has_refit_rows else ()
    stages = (*_FIRST_STAGES, *_NETWORK_STAGES, *last_stages)
    formula_stages = (*_FORMULA_STAGES, *last_stages)
    if seconds is None:
        return FinalPlan(
            stages,
            formula_stages,
            formula_job_count=1,
            first_formula_layer_count=trial_count // 3,
            formula_layer_count=trial_count,
            member_count=min(3 + trial_count, 8),
            distillation_row_count=min(25_000 * trial_count, 100_000),
            tree_count=min(160 * trial_count, 2000),
            kernel_row_count=round(1700 * trial_count ** (1 / 3)),
            student_layer_count=4 + 2 * trial_count,
            min_pruned_fraction=0.25,
            fine_tuning_step_count=20,
            size_penalty_factor=1.0,
        )
    seconds_per_weight = max(seconds, 0.0) / sum(weight for _, weight in stages)
    if worker_count == 1 or seconds < _MIN_SECONDS_FOR_TWO_ROUNDS:
        formula_stages = (("formulas", sum(weight for _, weight in _FORMULA_STAGES)), *last_stages)
    teacher_seconds = seconds_per_weight * dict(stages)["teachers"]
    student_seconds = seconds_per_weight * dict(stages)["students"]
    return FinalPlan(
        stages,
        formula_stages,
        formula_job_count=worker_count,
        first_formula_layer_count=_UNLIMITED,
        formula_layer_count=_UNLIMITED,
        member_count=32,
        distillation_row_count=min(round(9000 * student_seconds), 300_000),
        tree_count=2000,
        # The cost of a kernel fit is cubic in its rows.
        kernel_row_count=min(round(2100 * teacher_seconds ** (1 / 3)), 8000),
        student_layer_count=_UNLIMITED,
        min_pruned_fraction=0.05,
        fine_tuning_step_count=_UNLIMITED,
        size_penalty_factor=max(1.0, student_seconds / _REFERENCE_STUDENT_SECONDS) ** -0.75,
    )
