"""Starts worker processes, and sends them jobs through pipes."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from sonn_tune.background import run_in_background
from sonn_tune.errors import SearchError
from sonn_tune.search.executors import worker_process

# Ctrl-C sends SIGINT to the whole process group, and only the parent should handle it.
_STARTUP_CODE_TEMPLATE = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    f"from {worker_process.__name__} import main; main({{}}, {{}})"
)
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


class WorkerLostError(SearchError):
    """A worker process exited during a job."""


class LocalWorker:
    """A handle to `spawned_process` or to one of its forks, as the worker's first reply tells."""

    def __init__(
        self, spawned_process: psutil.Popen, request_pipe: IO[bytes], reply_pipe: IO[bytes]
    ) -> None:
        self._spawned_process = spawned_process
        self._request_pipe, self._reply_pipe = request_pipe, reply_pipe
        self.process: psutil.Process = spawned_process
        self.is_busy = self._has_shared_argument = False
        self._handshake = run_in_background(self._receive_handshake)

    @property
    def status(self) -> str | None:
        """The psutil status of the process, or None if it has exited."""
        with suppress(psutil.Error):
            if self.process.is_running() and (status := self.process.status()) != "zombie":
                return status
        return None

    def run_job(
        self, shared_argument: Any, job: Callable[..., Any], arguments: Sequence[Any]
    ) -> Any:
        """Return `job(shared_argument, *arguments)`. Only the first job sends `shared_argument`."""
        try:
            if not self._has_shared_argument:
                worker_process.send_message(self._request_pipe, shared_argument)
                self._has_shared_argument = True
            worker_process.send_message(self._request_pipe, (job, arguments))
            self._handshake.result()
            return_value, error = pickle.loads(pickle.load(self._reply_pipe))
        except EOFError, OSError, ValueError, pickle.UnpicklingError, psutil.Error:
            self.close()
            # The exit status of a fork goes to the worker that forked it.
            is_child = self.process is self._spawned_process
            suffix = f" with status {self._spawned_process.returncode}" if is_child else ""
            raise WorkerLostError(f"A worker exited{suffix}; is there enough memory?") from None
        if error:
            raise error
        return return_value

    def kill(self) -> None:
        with suppress(psutil.Error):
            self.process.kill()

    def close(self) -> None:
        """Kill the process, wait for it to exit, and close its pipes."""
        self.kill()
        while self.status:
            time.sleep(0.001)
        if self.process is self._spawned_process:
            self._spawned_process.wait()
        for pipe in (self._request_pipe, self._reply_pipe):
            with suppress(OSError):
                pipe.close()

    def _receive_handshake(self) -> None:
        if fork_pid := pickle.loads(pickle.load(self._reply_pipe)):
            self.process = psutil.Process(fork_pid)


def start_workers(worker_count: int, preload: Sequence[str]) -> list[LocalWorker]:
    """Start workers that import the modules in `preload`, and return without waiting for them.

    On Linux, one process imports the modules and then forks the others.
    """
    if worker_count > 1 and sys.platform != "linux":
        return [worker for _ in range(worker_count) for worker in start_workers(1, preload)]
    fork_fds: list[tuple[int, int]] = []
    parent_pipes: list[tuple[IO[bytes], IO[bytes]]] = []
    for _ in range(worker_count - 1):
        (request_read_fd, request_write_fd), (reply_read_fd, reply_write_fd) = os.pipe(), os.pipe()
        fork_fds.append((request_read_fd, reply_write_fd))
        parent_pipes.append((os.fdopen(request_write_fd, "wb"), os.fdopen(reply_read_fd, "rb")))
    inherited_fds = [fd for fds in fork_fds for fd in fds]
    python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    process = psutil.Popen(
        [sys.executable, "-P", "-c", _STARTUP_CODE_TEMPLATE.format(list(preload), fork_fds)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=inherited_fds,
        env=os.environ | SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": python_path},
    )
    for fd in inherited_fds:
        os.close(fd)
    worker_pipes = [(process.stdin, process.stdout), *parent_pipes]
    return [LocalWorker(process, *pipes) for pipes in worker_pipes]
