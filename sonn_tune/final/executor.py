"""The workers and the time that are available to the final stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class MapJobs(Protocol):
    def __call__[T](self, job: Callable[..., T], calls: Sequence[Sequence[Any]], /) -> list[T]:
        """Call `job(problem, *arguments)` in a worker for each item of `calls`."""


@dataclass(frozen=True)
class Executor:
    """With `use_all_time`, the plan fills the time until `deadline`; otherwise that is a limit."""

    map: MapJobs
    worker_count: int
    deadline: float | None = None
    use_all_time: bool = False
