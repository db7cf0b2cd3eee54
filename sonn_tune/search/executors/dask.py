"""Runs trials on the workers of an existing Dask cluster."""

import logging
import time
import warnings
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from sonn_tune.errors import InputError, SearchError


class DaskCluster:
    """A `WorkerPool` that runs `job(shared_argument, *arguments)` on each thread of a cluster."""

    def __init__(self, scheduler_address: str, shared_argument: Any) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                "dask needs the package distributed: pip install 'sonn-tune[dask]'"
            ) from None
        # The client logs a traceback when the scheduler disconnects; `_check_scheduler` reports it.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        try:
            self._client = Client(scheduler_address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"dask is {scheduler_address}, but no scheduler responds there ({error}). "
                "Use the address that `dask scheduler` prints."
            ) from None
        # Dask would deduplicate identical calls if they were pure.
        self._executor = self._client.get_executor(pure=False)
        self._shared_argument = shared_argument
        self._thread_count, self._last_refresh_time = 1, 0.0

    @property
    def worker_count(self) -> int:
        """The cluster's current thread count, or 1: a pending task scales an adaptive cluster."""
        self._check_scheduler()
        if time.monotonic() > self._last_refresh_time + 1:
            with suppress(OSError):  # Includes TimeoutError.
                thread_counts = self._client.nthreads(callback_timeout=1).values()
                self._thread_count = max(1, sum(thread_counts))
            self._last_refresh_time = time.monotonic()
        return self._thread_count

    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        self._check_scheduler()
        # Dask warns that a large table should be scattered, but scattered data is lost with its
        # worker.
        with warnings.catch_warnings(action="ignore"):
            return self._executor.submit(job, self._shared_argument, *arguments)

    def cancel_jobs(self, futures: Collection[Future[Any]]) -> None:
        """Cancel `futures`. A running task exits only after its trial has been requeued."""
        for future in futures if self._client.status == "running" else ():
            future.cancel()

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=1)

    def _check_scheduler(self) -> None:
        if self._client.status != "running":
            raise SearchError(
                "The connection to the Dask scheduler was lost. "
                "Restart the scheduler, and run the same command again."
            )
