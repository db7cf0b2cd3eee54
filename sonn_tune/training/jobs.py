"""The trial entry point of workers. It imports torch lazily, so the main process can import it."""

from collections.abc import Generator

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import Step
from sonn_tune.training.template import iter_template_steps


def run_trial(problem: Problem, config: TrainerConfig, deadline: float | None) -> Generator[Step]:
    """Return the generator of the trial's steps."""
    if config.model.formula:
        return iter_template_steps(problem, config)
    from sonn_tune.training import trial

    return trial.iter_trial_steps(problem, config, deadline)
