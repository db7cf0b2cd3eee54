"""Supervises the workers of a command until its search budget is exhausted."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from optuna.trial import FrozenTrial

from sonn_tune.errors import InputError, SearchError
from sonn_tune.search.executors.local_worker import WorkerLostError
from sonn_tune.search.plan import SearchPlan
from sonn_tune.search.progress import Progress
from sonn_tune.search.storage.faults import StorageError
from sonn_tune.search.storage.heartbeat import Heartbeat
from sonn_tune.search.storage.study_store import StudyStore
from sonn_tune.search.trials import TrialRecord
from sonn_tune.search.worker import run_worker

_POLL_SECONDS = 0.5
# The search aborts after more task failures per worker than this, with no trial finished between.
_MAX_FAILURES_PER_WORKER = 6


class WorkerPool(Protocol):
    """The interface that `ProcessPool` and `DaskCluster` share."""

    @property
    def worker_count(self) -> int: ...
    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]: ...
    def cancel_jobs(self, futures: Collection[Future[Any]]) -> None: ...


@contextmanager
def register_command(store: StudyStore) -> Iterator[Heartbeat]:
    """Maintain this command's heartbeat. On any exit, requeue the trials its workers still run."""
    heartbeat = Heartbeat(store.database, store.id)
    store.register_process(heartbeat)
    try:
        with heartbeat:
            yield heartbeat
    finally:
        # If the database does not respond promptly, the next run requeues the trials.
        store.database.retry_deadline = min(store.database.retry_deadline, time.time() + 0.5)
        with suppress(StorageError):
            store.deregister_processes(lambda process: process.command == heartbeat.id)


def run_search(
    store: StudyStore,
    heartbeat: Heartbeat,
    pool: WorkerPool,
    plan: SearchPlan,
    kill_deadline: float | None,
    report_progress: Callable[[list[FrozenTrial], Progress], None],
) -> None:
    """Run the trials of `plan` on `pool`, replacing workers that fail.

    Trials stop themselves at `plan.deadline`, and are cancelled at `kill_deadline`.
    `report_progress` is called at least every `_POLL_SECONDS`.
    """
    tasks: set[Future[Any]] = set()
    try:
        failure_count, finished_count = 0, 0
        while not plan.is_budget_exhausted(trials := store.get_trials()):
            progress = Progress.from_trials([*map(TrialRecord.from_optuna, trials)])
            report_progress(trials, progress)
            if store.study.is_stopped:
                kill_deadline = time.time()
                break
            if progress.finished_count != finished_count:
                failure_count, finished_count = 0, progress.finished_count
            if (missing_count := min(pool.worker_count, plan.n_trials) - len(tasks)) > 0:
                heartbeat.write_row()
                tasks |= {pool.submit(run_worker, plan) for _ in range(int(missing_count))}
            finished_tasks, tasks = wait(tasks, _POLL_SECONDS, FIRST_COMPLETED)
            for task in finished_tasks:
                failure_count = _update_failure_count(task, failure_count, pool.worker_count)
                if not (task.cancelled() or task.exception()) and task.result():
                    store.study.stop()
        # After `n_trials`, workers are idle or still starting. After the deadline, they are
        # finishing their trials.
        timeout = plan.config.grace_period if kill_deadline is None else kill_deadline - time.time()
        tasks = wait(tasks, max(0, timeout)).not_done
    finally:
        pool.cancel_jobs(tasks)
    store.deregister_processes(
        lambda process: process.command == heartbeat.id and process.id != heartbeat.id,
        "interrupted" if store.study.is_stopped else "timeout",
    )


def _update_failure_count(task: Future[Any], failure_count: int, worker_count: int) -> int:
    """Return `failure_count`, plus 1 if `task` failed. Raise if the failure ends the search."""
    error = RuntimeError("the task was cancelled") if task.cancelled() else task.exception()
    if isinstance(error, InputError | SearchError) and not isinstance(error, WorkerLostError):
        raise error
    if error is not None and failure_count >= _MAX_FAILURES_PER_WORKER * worker_count:
        raise SearchError(f"Workers fail repeatedly without finishing a trial. {error}") from error
    return failure_count + (error is not None)
