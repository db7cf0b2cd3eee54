"""A summary of a study's progress."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from sonn_tune.search.trials import TrialRecord, rank_trials


@dataclass(frozen=True)
class Progress:
    """The trial count per state, and the value and number of the best trial if there is one."""

    complete: int = 0
    pruned: int = 0
    failed: int = 0
    cut_short: int = 0
    running: int = 0
    waiting: int = 0
    best_value: float | None = None
    best_trial: int | None = None

    @property
    def finished_count(self) -> int:
        """The number of trials that count toward `n_trials`."""
        return self.complete + self.pruned

    @classmethod
    def from_trials(cls, trials: Sequence[TrialRecord]) -> Self:
        count_by_state = Counter(trial.state for trial in trials)
        best = next(iter(rank_trials(trials)), None)
        best_fields = {"best_value": best.value, "best_trial": best.number} if best else {}
        return cls(**count_by_state, **best_fields)  # type: ignore[arg-type]
