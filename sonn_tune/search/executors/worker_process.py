"""The main loop of a local worker process, which runs the jobs that its parent sends."""

import gc
import os
import pickle
import queue
import select
import signal
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import IO, Any, NamedTuple

# Unlike pickle, it serializes what a script or a notebook defines, such as a sampler or a metric.
import cloudpickle

from sonn_tune.background import run_in_background

_HANGUP_POLL_SECONDS = 0.1


class _Pipes(NamedTuple):
    """The file descriptors from which a worker reads requests and to which it writes replies."""

    request_fd: int
    reply_fd: int


def send_message(pipe: IO[bytes], message: Any) -> None:
    """Write `message`, pickled twice so that the reader can buffer it without importing modules."""
    pickle.dump(cloudpickle.dumps(message), pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def main(preload: Sequence[str], fork_fds: Sequence[tuple[int, int]]) -> None:
    """Import `preload`, fork once per pair of `fork_fds`, and serve requests in every process.

    A worker's first reply is its process id if it is a fork, and otherwise None. Its first request
    is the shared first argument of all jobs.
    """
    original_pid, pipes = os.getpid(), _Pipes(os.dup(0), os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if fork_fds:
        # A fork of a multi-threaded process can deadlock, so the reader thread cannot start yet.
        with _exit_on_hangup(pipes.request_fd):
            _import_modules(preload)
        pipes = _fork_workers(pipes, [_Pipes(*fds) for fds in fork_fds])
        requests = _start_request_reader(pipes.request_fd)
    else:
        requests = _start_request_reader(pipes.request_fd)
        _import_modules(preload)
    with suppress(BrokenPipeError):
        reply_pipe = os.fdopen(pipes.reply_fd, "wb")
        send_message(reply_pipe, None if os.getpid() == original_pid else os.getpid())
        _serve_requests(requests, reply_pipe)
    os._exit(0)


def _import_modules(module_names: Sequence[str]) -> None:
    # Imports create almost no garbage, yet collecting it takes a quarter of their time.
    gc.disable()
    for module_name in module_names:
        import_module(module_name)
    gc.freeze()
    gc.enable()


@contextmanager
def _exit_on_hangup(request_fd: int) -> Iterator[None]:
    """Within the block, exit if the parent's end of `request_fd` closes. Uses no thread."""
    poller = select.poll()
    poller.register(request_fd, select.POLLHUP)
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: poller.poll(0) and os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, _HANGUP_POLL_SECONDS, _HANGUP_POLL_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def _fork_workers(original_pipes: _Pipes, fork_pipes: Sequence[_Pipes]) -> _Pipes:
    """Fork once per item of `fork_pipes`. Each process returns its pipes and closes the others."""
    own_pipes = next((pipes for pipes in fork_pipes if os.fork() == 0), original_pipes)
    for fd in {fd for pipes in (original_pipes, *fork_pipes) for fd in pipes} - {*own_pipes}:
        os.close(fd)
    if own_pipes == original_pipes:
        run_in_background(lambda: [os.wait() for _ in fork_pipes])  # Reap the forks when they exit.
    return own_pipes


def _serve_requests(requests: queue.SimpleQueue[bytes], reply_pipe: IO[bytes]) -> None:
    """Run each requested job, and reply with `(return value, exception)`."""
    shared_argument = pickle.loads(requests.get())
    while True:
        job, arguments = pickle.loads(requests.get())
        try:
            reply: Any = job(shared_argument, *arguments), None
        except Exception as error:
            error.add_note(f"In the worker:\n{traceback.format_exc()}")
            reply = None, error
        send_message(reply_pipe, reply)


def _start_request_reader(request_fd: int) -> queue.SimpleQueue[bytes]:
    """Start a thread that queues the requests from `request_fd`, and exits the process at EOF.

    The pipe closes however the parent terminates, so no worker outlives its parent.
    """
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read_requests() -> None:
        try:
            request_pipe = os.fdopen(request_fd, "rb", closefd=False)
            while True:
                requests.put(pickle.load(request_pipe))
        finally:
            os._exit(0)

    run_in_background(read_requests)
    return requests
