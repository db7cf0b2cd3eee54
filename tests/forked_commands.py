"""Runs `sonn-tune` commands in processes from the fork server, to avoid repeating their imports.

They are real processes, each in its own session, that run the real `main`.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import psutil

from sonn_tune import cli
from sonn_tune.search.executors import local, local_worker, worker_process
from tests import sleeping


class ForkedCommand:
    """A running command, with the part of `subprocess.Popen` that the tests use.

    With `is_sleeping`, its trials only sleep. Its workers are forks of the command, unless
    `has_regular_workers`. With `merges_output`, its standard error goes to its standard output.
    """

    def __init__(
        self, arguments, cwd, is_sleeping=False, has_regular_workers=False, merges_output=False
    ):
        from tests import forked_workers  # The fork server is not available on all platforms.

        self._directory = tempfile.TemporaryDirectory()
        self._paths = [Path(self._directory.name, name) for name in ("stdout", "stderr")]
        for path in self._paths:
            path.touch()
        paths = self._paths[:1] * 2 if merges_output else self._paths
        options = is_sleeping, has_regular_workers
        self._process = forked_workers.start_process(
            _run_command, [*map(str, arguments)], cwd, dict(os.environ), paths, *options
        )
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def communicate(self, timeout=None):
        """Wait for the command to exit, and return its standard output and standard error."""
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("sonn-tune", timeout)
        return tuple(path.read_text("utf-8") for path in self._paths)

    def kill(self):
        self._process.kill()

    def terminate(self):
        self._process.terminate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Kill the command, wait for it to exit, and delete its output."""
        self.kill()
        self._process.join()
        self._directory.cleanup()


def run_command(*arguments, cwd=None):
    """Run `sonn-tune` with `arguments` to its end, and return a `subprocess.CompletedProcess`."""
    if sys.platform != "linux":
        command = [sys.executable, "-m", "sonn_tune", *arguments]
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=150)
    with ForkedCommand(arguments, cwd or Path.cwd()) as process:
        outputs = process.communicate(timeout=150)
        return subprocess.CompletedProcess(arguments, process.returncode, *outputs)


def _run_command(arguments, cwd, environment, output_paths, is_sleeping, has_regular_workers):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for fd, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), fd)
    sys.argv = ["sonn-tune", *arguments]
    with sleeping.patch_training() if is_sleeping else ExitStack() as stack:
        if not has_regular_workers:
            stack.enter_context(patch.object(local, "start_workers", _fork_workers))
        cli.main()


class _ForkedWorker(psutil.Process):
    """The part of `psutil.Popen` that `LocalWorker` uses."""

    returncode = None

    def wait(self):
        self.returncode = super().wait()


def _fork_workers(worker_count, preload):
    return [_fork_worker(preload) for _ in range(worker_count)]


def _fork_worker(preload):
    (request_read_fd, request_write_fd), (reply_read_fd, reply_write_fd) = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(request_read_fd, 0)
        os.dup2(reply_write_fd, 1)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        try:
            worker_process.main(preload, [])
        finally:
            os._exit(1)
    os.close(request_read_fd)
    os.close(reply_write_fd)
    pipes = os.fdopen(request_write_fd, "wb"), os.fdopen(reply_read_fd, "rb")
    return local_worker.LocalWorker(_ForkedWorker(pid), *pipes)
