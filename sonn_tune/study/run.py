"""One run of a study: read the table, search, build the final models and write the results."""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

from optuna.trial import FrozenTrial

from sonn_tune.config.dimension import GROWTH_KEY
from sonn_tune.config.study_file import Study
from sonn_tune.errors import InputError, SearchError
from sonn_tune.final.executor import Executor
from sonn_tune.model.metrics import get_metric_label
from sonn_tune.search import sampling, supervisor
from sonn_tune.search.executors.dask import DaskCluster
from sonn_tune.search.executors.local import ProcessPool
from sonn_tune.search.plan import SearchPlan
from sonn_tune.search.portfolio import build_default_params, build_portfolio
from sonn_tune.search.progress import Progress
from sonn_tune.search.storage import best_trials
from sonn_tune.search.storage.database import Database
from sonn_tune.search.storage.faults import StorageError
from sonn_tune.search.storage.final_models import BuildRecord
from sonn_tune.search.storage.heartbeat import Heartbeat
from sonn_tune.search.storage.study_store import StudyStore, silence_optuna
from sonn_tune.search.storage.url import DatabaseUrl
from sonn_tune.study import hooks
from sonn_tune.study.arguments import Arguments
from sonn_tune.study.existing_study import copy_missing_networks, get_value_label, load_identity
from sonn_tune.study.inputs import Inputs
from sonn_tune.study.output_directory import (
    check_ownership,
    claim_directory,
    lock_directory,
    write_study_file,
)
from sonn_tune.study.outputs import RunOutcome, start_report_baseline, write_results
from sonn_tune.study.progress_display import ProgressDisplay
from sonn_tune.study.result import Result
from sonn_tune.study.stored_models import NewModels, load_stored_models
from sonn_tune.study.time_budget import TimeBudget
from sonn_tune.training.records import TrialResult


def run_on_pool(
    study: Study,
    arguments: Arguments,
    pool: ProcessPool,
    start_time: float,
    display: ProgressDisplay,
) -> Result:
    """Create or resume `study` with the workers of `pool`. The timeout counts from `start_time`."""
    config = study.config
    address = DatabaseUrl.from_storage(config.storage, study.output_directory)
    deadline = config.effective_timeout and start_time + config.effective_timeout
    _check_sampler_and_device(study)
    identity = load_identity(study, deadline)
    inputs = Inputs.read(study, arguments, identity.fingerprint)
    # Another command may have created this study while the table was read.
    check_ownership(study, identity.id or load_identity(study, deadline).id, str(address))
    pool.shared_argument = inputs.problem
    dataset, metric_label = inputs.dataset, get_metric_label(inputs.problem.metric)
    attributes = {
        "target": dataset.schema.target,
        "task": dataset.schema.task,
        "rows": len(dataset.rows),
        "metric": metric_label,
    }
    budget = TimeBudget(start_time, config.effective_timeout)
    budget = budget.reserve_output_time(dataset, config.report)
    with lock_directory(study.output_directory):
        database = Database(
            address, config.grace_period, is_main_process=True, retry_deadline=deadline
        )
    with silence_optuna(), closing(database):
        store = StudyStore.create_or_load(database, identity.name, inputs.fingerprint, attributes)
        claim_directory(study, store.id, str(address))
        copy_missing_networks(study, store)
        with supervisor.register_command(store) as heartbeat, pool:
            write_study_file(inputs.study)
            display.show_start(get_value_label(study, metric_label), deadline)
            runner = _StudyRunner(inputs, arguments, store, heartbeat, pool, budget, display)
            return runner.run_stages()


@dataclass
class _StudyRunner:
    """The state that one command's search, final stage and output have in common."""

    inputs: Inputs
    arguments: Arguments
    store: StudyStore
    heartbeat: Heartbeat
    pool: ProcessPool
    budget: TimeBudget
    display: ProgressDisplay
    _search_deadline: float | None = None
    # The numbers of the trials that need no further call of the callbacks.
    _notified_numbers: set[int] = field(default_factory=set)

    def run_stages(self) -> Result:
        """Search, build the final models and write the results.

        If the search fails, write the results of any complete trials before raising its error.
        """
        self._notified_numbers = {
            trial.number for trial in self.store.get_trials() if trial.state.is_finished()
        }
        baseline = start_report_baseline(self.inputs, self.budget.baseline_seconds)
        search_error = self._run_search()
        self._invoke_callbacks(self.store.get_trials())
        trials = self.store.get_trial_records()
        self.display.show_final_stage(Progress.from_trials(trials))
        device = self.inputs.study.config.train.device
        trial_results = best_trials.load_results(self.store.artifacts, trials, device)
        if search_error and not trial_results:
            raise search_error
        if trial_results:
            self.budget = self.budget.reserve_scoring_time(
                self.inputs.dataset.test, trial_results[0], self.pool.worker_count
            )
        new_models = self._build_new_models(trial_results)
        self.pool.close()
        deadline = self.budget.final_stage_deadline
        outcome = RunOutcome(trials, trial_results, new_models, baseline, deadline)
        result = write_results(self.inputs, self.store, outcome)
        if search_error:
            search_error.args = (f"{search_error}\nThe results so far are in {result.output}.",)
            raise search_error
        return result

    def _handle_progress(self, trials: list[FrozenTrial], progress: Progress) -> None:
        self.display.show_trials(progress)
        self._invoke_callbacks(trials)

    def _invoke_callbacks(self, trials: list[FrozenTrial]) -> None:
        """Call the user's callbacks once for each newly finished trial in `trials`."""
        for trial in trials:
            if trial.state.is_finished() and trial.number not in self._notified_numbers:
                self._notified_numbers.add(trial.number)
                for callback in self.arguments.callbacks:
                    callback(self.store.study, trial)

    def _run_search(self) -> Exception | None:
        """Run the trials. Return the error that ended the search, or None if it ended normally."""
        study, space, store = self.inputs.study, self.inputs.space, self.store
        config, problem, sampler = study.config, self.inputs.problem, self.arguments.sampler
        listed_trials = [
            (entry, space.complete_params(entry)[0]) for entry in study.get_listed_trials(space)
        ]
        # A finite space is exhausted once every grid point has been tried.
        n_trials = config.n_trials or len(space.enumerate_grid() or ()) or math.inf
        store.enqueue_initial_trials(
            build_default_params(problem, space) if n_trials > len(listed_trials) else None,
            listed_trials,
        )
        hard_deadline = None
        if self.budget.timeout is not None:
            # Wait for a worker to start, so that only the time after start-up is divided.
            self.pool.map(id, [()])
            self._search_deadline, hard_deadline = self.budget.compute_search_deadlines(
                is_sparse=space.fixed_settings.get_value(GROWTH_KEY) == "sparse",
                is_user_formula=config.model.formula is not None,
            )
        uses_portfolio = study.preset == "default" and config.sampler.name == "tpe" and not sampler
        plan = SearchPlan(
            config,
            space,
            store.database.address,
            store.name,
            self.heartbeat.id,
            n_trials,
            self._search_deadline,
            hooks.HOOKS.run_trial,
            sampler,
            self.arguments.pruner,
            build_portfolio(problem, space) if uses_portfolio else (),
        )
        with ExitStack() as stack:
            workers: supervisor.WorkerPool = self.pool
            if config.dask:
                workers = DaskCluster(config.dask, problem)
                stack.callback(workers.close)
            try:
                supervisor.run_search(
                    store, self.heartbeat, workers, plan, hard_deadline, self._handle_progress
                )
            except StorageError:
                raise
            except (InputError, SearchError) as error:
                return error
        return None

    def _build_new_models(self, trial_results: list[TrialResult]) -> NewModels | None:
        """Build the final models. Return None if the stored ones had the same inputs and time."""
        inputs, deadline, start_time = self.inputs, self.budget.final_stage_deadline, time.time()
        seconds = math.inf if deadline is None else deadline - start_time
        trial_numbers = [trial.number for trial in trial_results]
        record = BuildRecord(trial_numbers, seconds, inputs.refit_rows_digest)
        stored = load_stored_models(inputs, self.store)
        has_had_more_time = stored is not None and stored.record.seconds >= seconds
        if stored and has_had_more_time and replace(stored.record, seconds=seconds) == record:
            return None
        # A timeout that the trials did not reach is only a limit.
        use_all_time = self._search_deadline is not None and start_time >= self._search_deadline
        executor = Executor(self.pool.map, self.pool.worker_count, deadline, use_all_time)
        final_models = hooks.HOOKS.build_final_models(
            inputs.problem, trial_results, executor, inputs.refit_rows
        )
        return NewModels(final_models, record)


def _check_sampler_and_device(study: Study) -> None:
    """Raise InputError if this machine lacks the sampler's packages or `train.device`."""
    sampling.check_sampler_installed(study.config.sampler)
    if study.config.train.device != "cpu":
        from sonn_tune.trainer.device import resolve_device

        resolve_device(study.config.train.device)
