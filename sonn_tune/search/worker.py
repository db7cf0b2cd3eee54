"""The trial loop that every worker runs, in a local process or as a Dask task."""

import math
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from typing import Any

from optuna import Trial
from optuna.exceptions import UpdateFinishedTrialError
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from sonn_tune.config.dimension import Dimension
from sonn_tune.config.partial_settings import PartialSettings
from sonn_tune.config.space import Params
from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.errors import (
    OUT_OF_MEMORY_MESSAGE,
    DivergedError,
    InputError,
    SearchError,
    is_out_of_memory,
)
from sonn_tune.search import sampling
from sonn_tune.search.key_effects.pairing import propose_paired_trial
from sonn_tune.search.plan import SearchPlan
from sonn_tune.search.replay import Replay, compute_layer_digest, find_replay, serialize_growth
from sonn_tune.search.storage import best_trials
from sonn_tune.search.storage.buffering import SYNC_SECONDS
from sonn_tune.search.storage.database import Database
from sonn_tune.search.storage.faults import StorageError
from sonn_tune.search.storage.heartbeat import Heartbeat
from sonn_tune.search.storage.study_store import BUDGETED_STATES, StudyStore, silence_optuna
from sonn_tune.search.trials import (
    GROWTH_ATTRIBUTE,
    VALUE_AT_TIMEOUT,
    TrialRecord,
    get_categorical_params,
    get_growth,
    rank_trials,
)
from sonn_tune.training.folds import has_single_row_rmse
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import Step, TrialResult

# Consecutive trial failures that abort the run. The initial limit applies until a trial completes.
_MAX_FAILURE_COUNT, _MAX_INITIAL_FAILURE_COUNT = 30, 8
# The default, portfolio and paired trials may converge slowly, so are not pruned up to this step.
_WARMUP_STEP_COUNT = 3
# MySQL limits an attribute to 64 KB.
_MAX_ATTRIBUTE_LENGTH, _MAX_STORED_LAYER_COUNT = 2000, 360


def run_worker(problem: Problem, plan: SearchPlan) -> bool:
    """Run trials until the budget of `plan` is exhausted or its command exits.

    Returns whether a sampler or pruner called `study.stop()`.
    """
    with (
        silence_optuna(),
        closing(
            Database(plan.address, plan.config.grace_period, is_main_process=False)
        ) as database,
    ):
        store = StudyStore(database, plan.study_name)
        with Heartbeat(database, store.id, plan.command_id) as heartbeat:
            store.register_process(heartbeat)
            _TrialRunner(problem, plan, store, heartbeat).run_trials()
        return store.study.is_stopped


class _TrialRunner:
    """The state of one worker. `trials` dates from `read_time`, its latest claim or rung."""

    def __init__(
        self, problem: Problem, plan: SearchPlan, store: StudyStore, heartbeat: Heartbeat
    ) -> None:
        self.problem, self.plan, self.store, self.heartbeat = problem, plan, store, heartbeat
        self.config, self.study = plan.config, store.study
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        self.study.pruner = plan.pruner or sampling.create_pruner(self.config.pruner, plan.space)
        self.grid = plan.space.enumerate_grid()
        # Whether each step is a layer of the networks that a complete trial returns.
        self.reports_layers = problem.resource == "layers" and not problem.confirm_folds
        self.trials: list[FrozenTrial] = []
        self.read_time = 0.0
        self.sampler_history: Sequence[FrozenTrial] = []
        self.should_continue = True

    def run_trials(self) -> None:
        failure_count = 0
        while self.should_continue and not self.study.is_stopped:
            if (trial := self.store.run_locked(self._claim_trial)) is None:
                if self.should_continue:
                    time.sleep(0.05)  # Other workers run the last trials, which may be requeued.
                continue
            self.store.storage.start_buffering(self.store.get_trial_id(trial.number))
            try:
                self._run_trial(trial)
                failure_count = 0
            except UpdateFinishedTrialError:
                continue  # This worker's heartbeat expired, and its trial has been requeued.
            except StorageError:
                raise
            except Exception as error:
                failure_count += 1
                self._fail_trial(trial, error, failure_count)
            finally:
                self.store.storage.stop_buffering()

    def _claim_trial(self) -> Trial | None:
        """Start the next trial. Return None if the budget allows none or the command has exited.

        Call it under the study's lock: counting and asking atomically makes `n_trials` exact.
        """
        self.trials, other_processes = self.store.recover_trials(self._is_own_process)
        self.read_time = time.monotonic()
        has_command = any(process.id == self.plan.command_id for process in other_processes)
        self.should_continue = has_command and not self.plan.is_budget_exhausted(self.trials)
        claimed_states = (*BUDGETED_STATES, TrialState.RUNNING)
        claimed_count = sum(trial.state in claimed_states for trial in self.trials)
        if not self.should_continue or claimed_count >= self.plan.n_trials:
            return None
        self._enqueue_predefined_trial()
        user_sampler = self.plan.sampler
        trial = self._ask_user_sampler(user_sampler) if user_sampler else self._ask_named_sampler()
        self.heartbeat.assign_trial(trial.number)
        return trial

    def _is_own_process(self, process: Any) -> bool:
        return bool(process.id == self.heartbeat.id)

    def _enqueue_predefined_trial(self) -> None:
        """Enqueue a paired or portfolio trial: one at a time, so that none is left WAITING."""
        if any(trial.state == TrialState.WAITING for trial in self.trials):
            return
        entry = None
        if self.config.sampler.name == "tpe" and not self.plan.sampler:
            entry = propose_paired_trial(self.plan.space, self.trials)
        portfolio_count = sum("portfolio" in trial.user_attrs for trial in self.trials)
        if entry is None and portfolio_count < len(self.plan.portfolio):
            entry = self.plan.portfolio[portfolio_count], {"portfolio": portfolio_count + 1}
        if entry:
            self.study.enqueue_trial(*entry)
            self.trials = self.store.get_trials()

    def _ask_named_sampler(self) -> Trial:
        """Start a trial with a new instance of the sampler that `sampler.name` selects."""
        settings = self.config.sampler
        waiting_numbers = (t.number for t in self.trials if t.state == TrialState.WAITING)
        trial_number = next(waiting_numbers, len(self.trials))
        self.study.sampler = sampling.create_sampler(settings, self.config.seed, trial_number)
        self.sampler_history = sampling.build_history(settings.name, self.plan.space, self.trials)
        with self.store.storage.override_history(self.sampler_history):
            trial = self.study.ask()
            if settings.name == "qmc":
                trial.relative_params  # noqa: B018  (takes the next Sobol point under the lock)
        return trial

    def _ask_user_sampler(self, sampler: BaseSampler) -> Trial:
        """Start a trial with `sampler`. All but the first worker reseed it, to avoid duplicates."""
        has_started_trial = any(trial.state != TrialState.WAITING for trial in self.trials)
        if has_started_trial and self.study.sampler is not sampler:
            sampler.reseed_rng()
        self.study.sampler = sampler
        return self.study.ask()

    def _run_trial(self, trial: Trial) -> None:
        """Report the steps of `trial` until it is complete or pruned, replaying the known ones."""
        trainer_config, last_step_number = self._sample_settings(trial).config, 0
        if replay := self._find_replay(trainer_config):
            source = {"replay_of": replay.source_number}
            for step in replay.steps:
                if self._report_step(trial, step):
                    self._set_attributes(trial, step.attributes | source | {"stopped": "pruned"})
                    return self._tell_state(trial, TrialState.PRUNED)
                last_step_number = step.number
            if final_step := replay.final_step:
                self._set_attributes(trial, final_step.attributes | source)
                return self._tell_state(trial, TrialState.COMPLETE, final_step.value)
        start_time = time.perf_counter()
        steps = self.plan.objective(self.problem, trainer_config, self.plan.deadline)
        with closing(steps):
            for step in steps:
                if step.networks:
                    seconds = time.perf_counter() - start_time
                    result = TrialResult(
                        trial.number, step.value, trainer_config, step.networks, seconds
                    )
                    return self._complete_trial(trial, step, result)
                if step.number > last_step_number and self._report_step(trial, step):
                    self._save_step(trial, step, trainer_config, stopped="pruned")
                    return self._tell_state(trial, TrialState.PRUNED)
        raise RuntimeError(f"the objective of trial {trial.number} returned no network")

    def _find_replay(self, trainer_config: TrainerConfig) -> Replay | None:
        """Return the steps that finished trials with the same layers determine, if any."""
        if not self.reports_layers:
            return None
        digest = compute_layer_digest(trainer_config)
        sources = [
            TrialRecord.from_optuna(other)
            for other in self.trials
            if other.state in BUDGETED_STATES and get_growth(other).get("digest") == digest
        ]
        return find_replay(trainer_config, sources, has_single_row_rmse(self.problem))

    def _report_step(self, trial: Trial, step: Step) -> bool:
        """Report `step`, and return whether `trial` is pruned there."""
        trial.report(step.value, step.number)
        # `_should_prune` also records the value at a rung, so it runs during warmup too.
        is_rejected = step.prunable and self._should_prune(trial, step)
        return is_rejected and step.number > _get_warmup_step_count(trial)

    def _sample_settings(self, trial: Trial) -> PartialSettings:
        """Sample and store the parameters of `trial`. In a finite space, avoid tried points."""
        storage = self.store.storage
        with nullcontext() if self.plan.sampler else storage.override_history(self.sampler_history):
            params, settings = self.plan.space.sample_settings(
                lambda key, dimension, _: sampling.suggest_value(trial, key, dimension)
            )
        grid, was_enqueued = self.grid, trial.number < len(self.trials)
        if grid is None or was_enqueued or self.plan.sampler:
            storage.flush()  # If this worker dies, the retry needs the parameters.
            return settings

        def save_untried_params() -> PartialSettings:
            other_trials = [
                other for other in self.store.get_trials() if other.number != trial.number
            ]
            untried_params = sampling.select_untried_params(params, grid, other_trials)
            return self._save_params(trial, untried_params)

        return self.store.run_locked(save_untried_params)

    def _save_params(self, trial: Trial, params: Params) -> PartialSettings:
        """Replace the parameters of `trial` with `params`, and return the resulting settings."""
        trial_id = self.store.get_trial_id(trial.number)

        def save_value(key: str, dimension: Dimension, _: PartialSettings) -> Any:
            distribution = sampling.create_distribution(dimension)
            internal_value = distribution.to_internal_repr(params[key])
            self.store.storage.set_trial_param(trial_id, key, internal_value, distribution)
            return params[key]

        self.store.storage.discard_params()
        settings = self.plan.space.sample_settings(save_value)[1]
        self.store.storage.flush()
        return settings

    def _should_prune(self, trial: Trial, step: Step) -> bool:
        settings, is_custom = self.config.pruner, self.plan.pruner is not None
        decides_at_rungs = settings.name != "median" and not is_custom
        if decides_at_rungs and step.number not in settings.get_rungs(step.number):
            return False
        if time.monotonic() - self.read_time >= SYNC_SECONDS:
            self.trials, self.read_time = self.store.get_trials(), time.monotonic()
        comparable_trials = [t for t in self.trials if is_custom or _can_prune(t, trial)]
        history = sampling.break_ties(comparable_trials, trial.number, step, self.config.seed)
        with self.store.storage.override_history(history):
            return trial.should_prune()

    def _complete_trial(self, trial: Trial, step: Step, result: TrialResult) -> None:
        """Save the networks of `result` and complete `trial`, or requeue it after a timeout."""
        if not math.isfinite(result.value):
            raise DivergedError(f"the trial's value is {result.value}")
        self._save_step(trial, step, result.config)
        frozen_trial = self.store.storage.get_trial(self.store.get_trial_id(trial.number))
        choices = get_categorical_params(frozen_trial)
        record = TrialRecord(trial.number, "complete", result.value, categorical_params=choices)
        save_networks = partial(best_trials.save_result, self.store.artifacts, result, record)
        if step.attributes.get("stopped") != "timeout":
            save_networks([TrialRecord.from_optuna(other) for other in self.trials])
            return self._tell_state(trial, TrialState.COMPLETE, result.value)
        # The value of a timed-out trial understates its parameters, but may still be the best.
        other_records = self.store.get_trial_records()
        if is_best := all(result.value < other.value for other in rank_trials(other_records)):
            save_networks(other_records)
        if is_best and self.config.n_trials is None:
            return self._tell_state(trial, TrialState.COMPLETE, result.value)
        self._set_attributes(trial, {VALUE_AT_TIMEOUT: result.value} if is_best else {})
        self.store.storage.flush()
        return self.store.deregister_processes(self._is_own_process, "timeout")

    def _save_step(self, trial: Trial, step: Step, config: TrainerConfig, **overrides: str) -> None:
        """Store the attributes of the last `step` of `trial`, and its layers if they are usable."""
        attributes = step.attributes | overrides
        dev_errors = attributes.pop("dev_errors", [])[:_MAX_ATTRIBUTE_LENGTH]
        growth: dict[str, Any] = {"dev_errors": [float(f"{error:.5g}") for error in dev_errors]}
        layer_count = sum(len(fold.layers) for fold in step.folds)
        if (
            0 < layer_count <= _MAX_STORED_LAYER_COUNT
            and (step.networks or self.reports_layers)
            and step.attributes.get("stopped") != "timeout"
        ):
            growth |= serialize_growth(config, step.folds)
        trial_id = self.store.get_trial_id(trial.number)
        self.store.storage.set_trial_system_attr(trial_id, GROWTH_ATTRIBUTE, growth)
        self._set_attributes(trial, attributes)

    def _set_attributes(self, trial: Trial, attributes: dict[str, Any]) -> None:
        for key, value in attributes.items():
            trial.set_user_attr(key, value)

    def _tell_state(self, trial: Trial, state: TrialState, value: float | None = None) -> None:
        self.study.tell(trial, value, state, skip_if_finished=True)

    def _fail_trial(self, trial: Trial, error: Exception, failure_count: int) -> None:
        """Record `error` on `trial`. Raise if `failure_count` has reached its limit."""
        error = InputError(OUT_OF_MEMORY_MESSAGE) if is_out_of_memory(error) else error
        is_expected = isinstance(error, DivergedError | InputError)
        cause = str(error) if is_expected else "".join(traceback.format_exception(error, limit=-3))
        with suppress(UpdateFinishedTrialError):
            reason = "diverged" if isinstance(error, DivergedError) else "error"
            self._set_attributes(
                trial, {"stopped": reason, "error": cause[-_MAX_ATTRIBUTE_LENGTH:]}
            )
            self._tell_state(trial, TrialState.FAIL)
        has_complete = any(other.state == TrialState.COMPLETE for other in self.trials)
        if failure_count >= (_MAX_FAILURE_COUNT if has_complete else _MAX_INITIAL_FAILURE_COUNT):
            message = f"{failure_count} consecutive trials failed. Last error: {cause.rstrip('.')}"
            if is_expected:
                raise InputError(f"{message}. Change the fixed keys or the search space.")
            raise SearchError(message)


def _get_warmup_step_count(trial: Trial) -> int:
    is_predefined = trial.number == 0 or trial.user_attrs.keys() & {"portfolio", "paired_with"}
    return _WARMUP_STEP_COUNT if is_predefined and not _uses_evidence(trial) else 0


def _can_prune(other: FrozenTrial, trial: Trial) -> bool:
    """Return whether the pruner compares `trial` with `other`."""
    # A paired trial is nearly a copy of a good one, so that result would be counted twice.
    if "paired_with" in other.user_attrs:
        return False
    # Under the evidence penalty, a layer runs many times more optimizer steps.
    return _uses_evidence(trial) or not _uses_evidence(other)


def _uses_evidence(trial: Trial | FrozenTrial) -> bool:
    return trial.params.get("train.penalty") == "evidence"
