"""Starts the workers of in-process studies from a fork server, to avoid repeating their imports.

They are real processes that run the real loop.
"""

import multiprocessing
import os
import signal
from multiprocessing import forkserver
from unittest.mock import patch

import psutil

from sonn_tune.search.executors import local_worker, worker_process
from sonn_tune.study.tune import PRELOAD_MODULES

_CONTEXT = multiprocessing.get_context("forkserver")
_COMMAND_MODULES = ("sonn_tune.cli.app", "sonn_tune.study.run", "tests.forked_commands")
_CONTEXT.set_forkserver_preload([*PRELOAD_MODULES, *_COMMAND_MODULES, "tests.sleeping", __name__])


class _PopenAdapter(psutil.Process):
    """Adapts a `multiprocessing.Process` to the part of `psutil.Popen` that `LocalWorker` uses."""

    def __init__(self, child):
        super().__init__(child.pid)
        self._child = child

    def wait(self):
        self._child.join()

    @property
    def returncode(self):
        return self._child.exitcode


def start_workers(worker_count, preload):
    """A replacement for `local_worker.start_workers`."""
    return [_start_worker(preload) for _ in range(worker_count)]


def start_process(function, *arguments):
    """Start `function(*arguments)` in a process from the fork server, and return the process."""
    with patch.dict(os.environ, local_worker.SINGLE_THREAD_ENVIRONMENT):
        forkserver.ensure_running()
    process = _CONTEXT.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def _start_worker(preload):
    request_reader, request_writer = _CONTEXT.Pipe(duplex=False)
    reply_reader, reply_writer = _CONTEXT.Pipe(duplex=False)
    arguments = (request_reader, reply_writer, preload, dict(os.environ))
    with request_reader, request_writer, reply_reader, reply_writer:
        child = start_process(_run_worker, *arguments)
        request_pipe = os.fdopen(os.dup(request_writer.fileno()), "wb")
        reply_pipe = os.fdopen(os.dup(reply_reader.fileno()), "rb")
    return local_worker.LocalWorker(_PopenAdapter(child), request_pipe, reply_pipe)


def _run_worker(request_reader, reply_writer, preload, environment):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(environment)
    os.dup2(request_reader.fileno(), 0)
    os.dup2(reply_writer.fileno(), 1)
    worker_process.main(preload, [])
