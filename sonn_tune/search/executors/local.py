"""A pool of local worker processes, reused from the first trial through the final stage.

`multiprocessing` would re-import the user's script. With it and with loky, one dead process breaks
the whole pool, and loky's workers outlive a killed parent and restart after growing by 300 MB.
"""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

import psutil

from sonn_tune.search.executors.local_worker import LocalWorker, WorkerLostError, start_workers

_MAX_ATTEMPT_COUNT = 3


class ProcessPool:
    """Runs `job(shared_argument, *arguments)`. Set `shared_argument` before the first job.

    Workers import the modules in `preload` at startup. A worker that dies, or stays suspended for
    `grace_period` seconds, is replaced.
    """

    def __init__(self, worker_count: int, preload: Sequence[str], grace_period: float) -> None:
        self.worker_count, self._preload, self._grace_period = worker_count, preload, grace_period
        self.shared_argument: Any = None
        self._workers = start_workers(worker_count, preload)
        self._executor = ThreadPoolExecutor(worker_count)
        self._closed, self._lock = threading.Event(), threading.Lock()
        threading.Thread(target=self._kill_suspended_workers, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._executor.submit(self._run_job, job, arguments)

    def map(self, job: Callable[..., Any], argument_lists: Sequence[Sequence[Any]]) -> list[Any]:
        """Run `job` once per item of `argument_lists`, retrying a call whose worker dies."""

        def run_with_retry(arguments: Sequence[Any]) -> Any:
            for _ in range(_MAX_ATTEMPT_COUNT - 1):
                with suppress(WorkerLostError):
                    return self._run_job(job, arguments)
            return self._run_job(job, arguments)

        return list(self._executor.map(run_with_retry, argument_lists))

    def cancel_jobs(self, futures: Collection[Future[Any]]) -> None:
        """Cancel `futures` and kill every busy worker. `futures` must be all unfinished jobs."""
        for future in futures:
            future.cancel()
        for worker in [worker for worker in self._workers if worker.is_busy]:
            worker.close()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        self._executor.shutdown(wait=False, cancel_futures=True)
        # Kill the forks first, so that the worker that forked them can still reap them.
        for workers in (self._workers[1:], self._workers[:1]):
            for worker in workers:
                worker.kill()
            for worker in workers:
                worker.close()

    def _run_job(self, job: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Run `job` on an idle worker, replacing that worker first if it has exited."""
        with self._lock:
            if self._closed.is_set():
                raise WorkerLostError("The worker pool is closed.")
            # Prefer a live worker, since a replacement must repeat the imports.
            idle_workers = (worker for worker in self._workers if not worker.is_busy)
            worker = min(idle_workers, key=lambda worker: worker.status is None)
            if worker.status is None:
                worker.close()
                self._workers.remove(worker)
                self._workers.append(worker := start_workers(1, self._preload)[0])
            worker.is_busy = True
        try:
            return worker.run_job(self.shared_argument, job, arguments)
        finally:
            worker.is_busy = False

    def _kill_suspended_workers(self) -> None:
        """Poll until the pool closes. A suspended worker may hold SQLite's lock, or block a job."""
        suspension_times: dict[LocalWorker, float] = {}
        while not self._closed.wait(self._grace_period / 5):
            now = time.monotonic()
            suspension_times = {
                worker: suspension_times.get(worker, now)
                for worker in self._workers
                if worker.status == psutil.STATUS_STOPPED
            }
            for worker, suspension_time in suspension_times.items():
                if now - suspension_time >= self._grace_period:
                    worker.kill()
