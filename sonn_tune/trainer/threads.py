"""Single-threaded fits in the caller's process: the operations are too small to parallelize."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

# Cached, since library discovery takes longer than a small fit.
_get_controller = cache(ThreadpoolController)


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit BLAS and torch to one thread, and restore their thread counts on exit."""
    thread_count = torch.get_num_threads()
    with _get_controller().limit(limits=1, user_api="blas"):
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
