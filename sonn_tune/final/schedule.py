"""Converts the weights of a plan into deadlines, and measures the duration of each stage."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

type StageWeights = Sequence[tuple[str, float]]


class Schedule:
    """Divides the time until `deadline` among the `pending` stages, in proportion to their weights.

    Time that a stage leaves unused, or takes in excess, is spread over the later stages.
    `durations` has the seconds that each stage took.
    """

    def __init__(self, stages: StageWeights, deadline: float | None) -> None:
        self.pending, self.deadline = stages, deadline
        self.durations: dict[str, float] = {}

    @contextmanager
    def run_stage(self, name: str) -> Iterator[float | None]:
        """Start the next stage called `name`, skipping any before it, and yield its deadline."""
        index = [pending_name for pending_name, _ in self.pending].index(name)
        weights = [weight for _, weight in self.pending[index:]]
        self.pending, start_time = self.pending[index + 1 :], time.time()
        try:
            yield interpolate_deadline(self.deadline, weights[0] / sum(weights))
        finally:
            self.durations[name] = self.durations.get(name, 0.0) + time.time() - start_time


def interpolate_deadline(deadline: float | None, fraction: float) -> float | None:
    """Return the time at which `fraction` of the time from now until `deadline` has passed."""
    return None if deadline is None else time.time() + fraction * (deadline - time.time())


def get_job_deadlines(
    deadline: float | None, job_count: int, worker_count: int
) -> list[float | None]:
    """Return a deadline for each job, such that jobs that wait for a worker get equal time."""
    round_count = math.ceil(job_count / worker_count)
    fractions = ((1 + index // worker_count) / round_count for index in range(job_count))
    return [interpolate_deadline(deadline, fraction) for fraction in fractions]


def get_remaining_seconds(deadline: float | None) -> float:
    """Return the seconds until `deadline`: negative if it has passed, infinite if it is None."""
    return math.inf if deadline is None else deadline - time.time()


def is_expired(deadline: float | None) -> bool:
    return get_remaining_seconds(deadline) < 0
