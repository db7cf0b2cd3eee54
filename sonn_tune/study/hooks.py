"""The training functions that a study calls, which tests can replace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sonn_tune.data.dataset import Rows
from sonn_tune.final.build import build_final_models
from sonn_tune.final.executor import Executor
from sonn_tune.final.models import FinalModels
from sonn_tune.search.plan import Objective
from sonn_tune.training.jobs import run_trial
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult


@dataclass(frozen=True)
class TrainerHooks:
    """The trial and the final stage. Tests of the search substitute functions that only sleep."""

    run_trial: Objective
    build_final_models: Callable[
        [Problem, Sequence[TrialResult], Executor, Rows | None], FinalModels
    ]


HOOKS = TrainerHooks(run_trial, build_final_models)
