"""The specification of a search, which a command sends to its workers."""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from sonn_tune.config.space import Params, SearchSpace
from sonn_tune.config.study import StudyConfig
from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.search.agreement import has_converged
from sonn_tune.search.storage.study_store import BUDGETED_STATES
from sonn_tune.search.storage.url import DatabaseUrl
from sonn_tune.search.trials import TrialRecord
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import Step

# Runs one trial for a problem, a trainer config and an optional deadline, and yields its steps.
Objective = Callable[[Problem, TrainerConfig, float | None], Generator[Step]]


@dataclass(frozen=True)
class SearchPlan:
    """A search in the study `study_name`, run for the command whose heartbeat has `command_id`.

    `n_trials` counts complete and pruned trials. `sampler` and `pruner` override those of `config`.
    Each parameter set in `portfolio` runs once, before the sampler is used.
    """

    config: StudyConfig
    space: SearchSpace
    address: DatabaseUrl
    study_name: str
    command_id: str
    n_trials: float
    deadline: float | None
    objective: Objective
    sampler: BaseSampler | None = None
    pruner: BasePruner | None = None
    portfolio: tuple[Params, ...] = ()

    def is_budget_exhausted(self, trials: list[FrozenTrial]) -> bool:
        """Return whether `deadline` has passed or `n_trials` of `trials` have finished.

        Without `n_trials`, a search for the coefficients of `model.formula` ends once trials agree.
        """
        if (
            self.config.model.formula
            and not self.config.n_trials
            and has_converged([*map(TrialRecord.from_optuna, trials)])
        ):
            return True
        is_past_deadline = self.deadline is not None and time.time() >= self.deadline
        finished_count = sum(trial.state in BUDGETED_STATES for trial in trials)
        return is_past_deadline or finished_count >= self.n_trials
