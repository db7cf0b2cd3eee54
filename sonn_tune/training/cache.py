"""Results that the trials of one worker share."""

from collections.abc import Callable, Hashable
from typing import Any, cast


class TrialCache:
    """Small values by key. They must not depend on which trial computes them."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[type[TrialCache], tuple[()]]:
        """Pickle as an empty cache, since a `Problem` is sent to other processes."""
        return TrialCache, ()

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value of `key`, calling `compute` if there is none."""
        if key not in self._values:
            self._values[key] = compute()
        return cast(T, self._values[key])
