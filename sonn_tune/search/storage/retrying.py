"""The storage proxy that Optuna's study uses."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from sonn_tune.search.storage.database import Database


class RetryingStorage:
    """Forwards every call to Optuna's cached storage, and retries it through an outage.

    A sampler reads the history once per conditional key; `override_history` avoids those queries.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._history: Sequence[FrozenTrial] | None = None

    def __getattr__(self, method_name: str) -> Any:
        database = self._database
        return lambda *args, **kwargs: database.run_with_retry(
            lambda: getattr(database.cached_storage, method_name)(*args, **kwargs)
        )

    @contextmanager
    def override_history(self, trials: Sequence[FrozenTrial]) -> Iterator[None]:
        """Within the block, `get_all_trials` returns `trials`."""
        self._history = trials
        try:
            yield
        finally:
            self._history = None

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        if self._history is None:
            return self.__getattr__("get_all_trials")(study_id, deepcopy, states)
        return [trial for trial in self._history if states is None or trial.state in states]
