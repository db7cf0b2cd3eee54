"""Runs a function in the background, so that its caller can wait for it with a timeout."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def run_in_background[T](function: Callable[[], T]) -> Future[T]:
    """Call `function` on a daemon thread. An executor's thread would block interpreter exit."""
    future: Future[T] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future
