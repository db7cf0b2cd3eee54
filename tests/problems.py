"""Problems, trials and final models without Optuna, for the tests of training and of `final`."""

import pandas as pd

from sonn_tune.config.data import DataSettings
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.data.prepare import prepare_dataset
from sonn_tune.final.build import build_final_models
from sonn_tune.final.executor import Executor
from sonn_tune.model.metrics import get_default_metric
from sonn_tune.training.jobs import run_trial
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult

SMALL_SETTINGS = {
    "model": {"nbest_neurons": 4},
    "train": {"max_layer_count": 3, "end_to_end_steps": 4},
}


def make_problem(x, y, task="regression", **fields):
    data = DataSettings(target="y", task=task, test=0)
    dataset = prepare_dataset(data, 0, pd.DataFrame(x).assign(y=y), strict=False)
    return Problem(dataset.schema, dataset.rows, get_default_metric(task), **fields)


def start_trial(problem, settings, deadline=None):
    return run_trial(problem, parse_trainer_config(settings), deadline)


def run_trials(problem, *settings):
    """Run one trial for each of `settings`, and return the results, best first."""
    final_steps = [list(start_trial(problem, trial_settings))[-1] for trial_settings in settings]
    trials = [
        TrialResult(index, step.value, parse_trainer_config(settings[index]), step.networks, 0.0)
        for index, step in enumerate(final_steps)
    ]
    return sorted(trials, key=lambda trial: trial.value)


def make_executor(problem, deadline=None, workers=2):
    def map_jobs(job, jobs):
        return [job(problem, *arguments) for arguments in jobs]

    return Executor(map_jobs, workers, deadline)


def make_final_models(problem, trials, deadline=None, workers=2):
    return build_final_models(problem, trials, make_executor(problem, deadline, workers))
