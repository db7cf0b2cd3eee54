"""`sonn-tune refit`: a finished study's best settings, fitted to another table without a search."""

import time
from collections import deque
from dataclasses import replace

from sonn_tune.config.study_file import Study
from sonn_tune.errors import DivergedError, InputError
from sonn_tune.final.executor import Executor
from sonn_tune.final.models import FinalModels
from sonn_tune.model.file import read_model
from sonn_tune.search.executors.local import ProcessPool
from sonn_tune.search.fingerprint import DATA_VERSION
from sonn_tune.search.plan import Objective
from sonn_tune.search.storage import best_trials
from sonn_tune.study import hooks, tune
from sonn_tune.study.existing_study import open_study
from sonn_tune.study.inputs import Inputs
from sonn_tune.study.time_budget import TimeBudget
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult

# A refit may override only the keys that say how to read the table and where to run.
OVERRIDABLE_KEY_PREFIXES = ("data.", "timeout", "workers", "storage", "name", "train.device")
_MAX_TRIAL_COUNT = 4  # Enough settings for an ensemble.


def refit_best_trials(
    study: Study, timeout: float | None, start_time: float
) -> tuple[Inputs, FinalModels]:
    """Rerun the best trials on the table that `study` now names, and build final models.

    Nothing is stored. `timeout` counts from `start_time`, a value of `time.time()`.
    """
    config = study.config
    worker_count = tune.resolve_worker_count(config)
    with ProcessPool(worker_count, tune.PRELOAD_MODULES, config.grace_period) as pool:
        with open_study(study) as store:
            fingerprint, task = store.load_fingerprint(), store.study.user_attrs.get("task")
            stored_results = best_trials.load_results(
                store.artifacts, store.get_trial_records(), config.train.device
            )
        if not fingerprint or not stored_results:
            raise InputError(f"No trial of {config.name} is complete yet. Run the study first.")
        # The new table may have a different number of classes.
        task = "regression" if task == "regression" else "multiclass"
        settings = fingerprint.settings | {"data.task": task, "folds": "auto"}
        fingerprint = replace(fingerprint, settings=settings, data_version=DATA_VERSION)
        data = config.data.model_copy(update={"task": task})
        study = replace(study, config=config.model_copy(update={"data": data}))
        inputs = Inputs.read(study, stored=fingerprint)
        _check_columns(inputs)
        pool.shared_argument = inputs.problem
        budget = TimeBudget(start_time, timeout)
        calls = [
            (hooks.HOOKS.run_trial, trial, budget.compute_search_deadlines()[0])
            for trial in stored_results[:_MAX_TRIAL_COUNT]
        ]
        results = sorted(filter(None, pool.map(_rerun_trial, calls)), key=lambda trial: trial.value)
        if not results:
            raise InputError(
                "None of the study's best settings gave a network for this table"
                + (" in time. Give a longer timeout." if timeout else ". Run a new study on it.")
            )
        executor = Executor(pool.map, pool.worker_count, budget.final_stage_deadline)
        return inputs, hooks.HOOKS.build_final_models(inputs.problem, results, executor, None)


def _check_columns(inputs: Inputs) -> None:
    """Raise InputError if the table lacks a column of the study's model, or has a new feature."""
    if not (model_path := inputs.study.output_directory / "model.json").exists():
        return
    old_schema, new_schema = read_model(model_path).schema, inputs.dataset.schema
    for column in (feature.column for feature in old_schema.features):
        if column not in (*new_schema.columns, *inputs.study.config.data.drop):
            raise InputError(
                f"The table has no column {column!r}, which the study's model was trained on. "
                "Add it, or run a new study."
            )
    for column in (feature.column for feature in new_schema.features):
        if old_schema.columns and column not in old_schema.columns:
            raise InputError(
                f"The study's table had no column {column!r}. Add it to data.drop, or run a new "
                "study that can use it."
            )


def _rerun_trial(
    problem: Problem, objective: Objective, trial: TrialResult, deadline: float | None
) -> TrialResult | None:
    """Train the config of `trial` on `problem`. Return None past `deadline` or on divergence."""
    start_time = time.time()
    if deadline and start_time > deadline:
        return None
    try:
        (last_step,) = deque(objective(problem, trial.config, deadline), maxlen=1)
    except DivergedError:
        return None
    seconds = time.time() - start_time
    return replace(trial, value=last_step.value, networks=last_step.networks, seconds=seconds)
