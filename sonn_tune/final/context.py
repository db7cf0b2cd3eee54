"""The inputs that all candidate generators share."""

from collections.abc import Sequence
from dataclasses import dataclass

from sonn_tune.final.executor import Executor
from sonn_tune.final.plan import FinalPlan, make_plan
from sonn_tune.final.schedule import Schedule, get_remaining_seconds
from sonn_tune.final.validation import ValidationSet
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult


@dataclass(frozen=True)
class BuildContext:
    """The `trials` are sorted by value, and each has one network for each fold of `validation`."""

    problem: Problem
    validation: ValidationSet
    trials: Sequence[TrialResult]
    executor: Executor
    plan: FinalPlan
    schedule: Schedule


def create_context(
    problem: Problem, trials: Sequence[TrialResult], executor: Executor, has_refit_rows: bool
) -> BuildContext:
    """Plan the final stage for the distinct `trials` that have a network for each fold."""
    validation = ValidationSet(problem)
    # Trials with the same value differ only in settings that had no effect.
    trials_by_value: dict[float, TrialResult] = {}
    for trial in trials:
        if len(trial.networks) == len(validation.splits):
            trials_by_value.setdefault(trial.value, trial)
    seconds = get_remaining_seconds(executor.deadline) if executor.use_all_time else None
    plan = make_plan(len(trials_by_value), executor.worker_count, seconds, has_refit_rows)
    schedule = Schedule(plan.stages, executor.deadline)
    return BuildContext(problem, validation, [*trials_by_value.values()], executor, plan, schedule)
