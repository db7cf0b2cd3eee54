"""A study in its database: its metadata, its processes, and the recovery of their trials."""

import json
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any, cast

import optuna
from optuna.exceptions import ExperimentalWarning, UpdateFinishedTrialError
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from sonn_tune.config.space import Params
from sonn_tune.errors import InputError
from sonn_tune.search.fingerprint import Fingerprint
from sonn_tune.search.resuming import parse_stored_fingerprint
from sonn_tune.search.storage import heartbeat
from sonn_tune.search.storage.artifacts import Artifacts
from sonn_tune.search.storage.buffering import BufferingStorage
from sonn_tune.search.storage.database import Database
from sonn_tune.search.trials import TrialRecord, get_params

METADATA_VERSION = 3
# A parameter set is not requeued after its worker has died this many times.
MAX_CRASH_COUNT = 3
# The states that count toward `n_trials`.
BUDGETED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)
_METADATA_KEY, _BACKUP_NAMESPACE = "sonn_tune", "metadata"
# Optuna has no state for a trial that is cut short, so the dashboard shows it as failed.
_CUT_SHORT_EXPLANATIONS = {
    "timeout": "Not an error: the search reached its time limit during this trial.",
    "interrupted": "Not an error: the study was stopped during this trial.",
    "lost": "Its worker process exited or stopped sending heartbeats during this trial.",
}


class StoppableStudy(optuna.Study):
    """A study that a callback or a sampler can stop, which Optuna allows only in `optimize`."""

    is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True


class StudyStore:
    """The existing study `name` in `database`. Its `metadata` has a version, id and fingerprint.

    `id` is a UUID that survives renames and moves, whereas `optuna_study_id` is a row id.
    """

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        self.storage = BufferingStorage(database)
        try:
            self.study = StoppableStudy(name, cast(BaseStorage, self.storage))
        except KeyError:
            raise create_not_found_error(name, database.address) from None
        self.optuna_study_id = self.storage.get_study_id_from_name(name)
        self.metadata = self._read_metadata()
        if "version" not in self.metadata:
            # Another command may be creating the study. It writes the metadata before any trial.
            if not self.get_trials():
                raise create_not_found_error(name, database.address)
            self.metadata = self._read_metadata()
        if "version" not in self.metadata:
            raise InputError(
                f"The study {name} in {database.address} was not created by sonn-tune. "
                "Choose another name."
            )
        if self.metadata["version"] > METADATA_VERSION:
            raise InputError(
                f"The study {name} in {database.address} was created by a newer sonn-tune. "
                "Upgrade sonn-tune."
            )
        self.id: str = self.metadata["id"]
        self.artifacts = Artifacts(database, self.id)

    @classmethod
    def create_or_load(
        cls, database: Database, name: str, fingerprint: Fingerprint, user_attrs: dict[str, Any]
    ) -> StudyStore:
        """Create the study, or load it and check that it is compatible with `fingerprint`.

        `user_attrs` describe the study in the dashboard, and must include `metric`.
        """

        def initialize_study() -> StudyStore:
            storage = database.rdb_storage
            study = optuna.create_study(storage=storage, study_name=name, load_if_exists=True)
            study_id = storage.get_study_id_from_name(name)
            system_attrs = storage.get_study_system_attrs(study_id)
            if not _load_metadata(database, system_attrs, study.user_attrs) and not study.trials:
                metadata: Any = {
                    "version": METADATA_VERSION,
                    "id": uuid.uuid4().hex,
                    "fingerprint": None,
                }
                storage.set_study_system_attr(study_id, _METADATA_KEY, metadata)
            store = cls(database, name)
            store._update_fingerprint(fingerprint, user_attrs)
            # A copy in the same database as its original needs its own id and artifacts.
            if name in find_study_names(database, store.id)[1:]:
                original_artifacts, store.id = store.artifacts, uuid.uuid4().hex
                store.artifacts = Artifacts(database, store.id)
                store.artifacts.copy_from(original_artifacts)
            store.save_metadata()
            return store

        with silence_optuna():
            return database.run_locked(name, initialize_study)

    def _read_metadata(self) -> dict[str, Any]:
        system_attrs = self.storage.get_study_system_attrs(self.optuna_study_id)
        return _load_metadata(self.database, system_attrs, self.study.user_attrs)

    def save_metadata(self) -> None:
        """Store the metadata, and a backup for the dashboard's Rename, which discards it.

        Rename copies user attributes, but the dashboard displays them, so one holds only the id.
        """
        self.metadata["id"] = self.id
        self.storage.set_study_system_attr(self.optuna_study_id, _METADATA_KEY, self.metadata)
        Artifacts(self.database, _BACKUP_NAMESPACE).put(self.id, json.dumps(self.metadata).encode())
        self.study.set_user_attr(_METADATA_KEY, self.id)

    def get_trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def get_trial_records(self) -> list[TrialRecord]:
        return [TrialRecord.from_optuna(trial) for trial in self.get_trials()]

    def load_fingerprint(self) -> Fingerprint | None:
        """Return the stored fingerprint, or None if the study has no trials yet."""
        if not (self.metadata["fingerprint"] and self.get_trials()):
            return None
        return parse_stored_fingerprint(self.metadata, self.study.user_attrs["task"])

    def get_trial_id(self, trial_number: int) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(
            self.optuna_study_id, trial_number
        )

    def run_locked[T](self, operation: Callable[[], T]) -> T:
        """Run `operation`, which must be safe to retry, under this study's lock."""
        return self.database.run_locked(self.name, operation)

    def reject_changes(self, changes: Sequence[str]) -> None:
        """Raise an InputError that lists the incompatible `changes`, if there are any."""
        if changes:
            change_list = "".join(f"\n  - {change}" for change in changes)
            raise InputError(
                f"The study {self.name} in {self.database.address} has changed, so its trials "
                f"cannot be compared with new ones:{change_list}\nRevert the changes, or start a "
                "new study with another name (name=...) and output directory. Nothing was deleted."
            )

    def register_process(self, process_heartbeat: heartbeat.Heartbeat) -> None:
        """Insert the row of `process_heartbeat`, unless another host uses the SQLite file."""

        def insert_row() -> None:
            heartbeat.check_single_host(self.database)
            process_heartbeat.write_row()

        self.get_trials()  # Fill the cache outside the lock, since the first read is slow.
        self.run_locked(insert_row)

    def enqueue_initial_trials(
        self, default_params: Params | None, try_first: list[tuple[Params, Params]]
    ) -> None:
        """Enqueue `default_params` in a new study, and each `try_first` entry once per study.

        An item of `try_first` pairs the entry as the user wrote it with its full parameter set.
        """

        def enqueue_trials() -> None:
            trials = self.get_trials()
            enqueued_entries = [trial.user_attrs.get("try_first") for trial in trials]
            is_listed = any(params == default_params for _, params in try_first)
            if not trials and default_params is not None and not is_listed:
                self.study.enqueue_trial(default_params)
            for entry, params in try_first:
                if entry not in enqueued_entries:
                    self.study.enqueue_trial(params, {"try_first": entry})
                    enqueued_entries.append(entry)

        self.run_locked(enqueue_trials)

    def recover_trials(
        self, is_released: Callable[[Any], bool], reason: str = "lost"
    ) -> tuple[list[FrozenTrial], list[Any]]:
        """Requeue the running trials of dead processes, and of those that satisfy `is_released`.

        Call it under the study's lock. `reason` becomes the `stopped` attribute of a released
        process's trial. Returns all trials, and the rows of the remaining live processes.
        """
        live_rows, dead_rows = heartbeat.partition_processes(self.database, self.id)
        remaining_rows = [row for row in live_rows if not is_released(row)]
        released_numbers = {row.trial for row in live_rows + dead_rows if is_released(row)}
        owned_numbers, trials = {row.trial for row in remaining_rows}, self.get_trials()
        orphaned_trials = [
            trial
            for trial in trials
            if trial.state == TrialState.RUNNING and trial.number not in owned_numbers
        ]
        for trial in orphaned_trials:
            self._requeue_trial(
                trial, reason if trial.number in released_numbers else "lost", trials
            )
        heartbeat.delete_processes(self.database, dead_rows)
        return self.get_trials() if orphaned_trials else trials, remaining_rows

    def deregister_processes(
        self, is_released: Callable[[Any], bool], reason: str = "interrupted"
    ) -> None:
        """Delete the process rows that satisfy `is_released`, and requeue their running trials."""

        def delete_rows() -> None:
            self.recover_trials(is_released, reason)
            live_rows, _ = heartbeat.partition_processes(self.database, self.id)
            heartbeat.delete_processes(self.database, [*filter(is_released, live_rows)])

        self.run_locked(delete_rows)

    def _requeue_trial(
        self, trial: FrozenTrial, reason: str, trials: Sequence[FrozenTrial]
    ) -> None:
        """Enqueue a retry of `trial` before failing it, so that a crash in between loses nothing.

        The retry inherits no rung attributes, so the pruner evaluates it at every rung again.
        """
        crash_count = trial.user_attrs.get("losses", 0) + (reason == "lost")
        params = get_params(trial)
        has_params = bool(params) or "fixed_params" in trial.system_attrs
        has_retry = any(other.user_attrs.get("retry_of") == trial.number for other in trials)
        if has_params and crash_count < MAX_CRASH_COUNT and not has_retry:
            self.study.enqueue_trial(params, {"retry_of": trial.number, "losses": crash_count})
        with suppress(UpdateFinishedTrialError):
            trial_id = self.get_trial_id(trial.number)
            self.storage.set_trial_user_attr(trial_id, "stopped", reason)
            self.storage.set_trial_user_attr(trial_id, "reason", _CUT_SHORT_EXPLANATIONS[reason])
            self.storage.set_trial_state_values(trial_id, TrialState.FAIL)

    def _update_fingerprint(self, fingerprint: Fingerprint, user_attrs: dict[str, Any]) -> None:
        """Adopt `fingerprint`. A study that has trials adopts only its widened search space."""
        if previous := self.load_fingerprint():
            self.reject_changes(previous.list_changes(fingerprint))
            if previous.space == fingerprint.space:
                return
            fingerprint = replace(previous, entries=fingerprint.entries, space=fingerprint.space)
        self.study.set_metric_names([user_attrs["metric"]])
        for key, value in user_attrs.items():
            self.study.set_user_attr(key, value)
        self.metadata |= {"version": METADATA_VERSION, "fingerprint": asdict(fingerprint)}


def find_study_names(database: Database, study_id: str) -> list[str]:
    """Return the names of the studies whose id is `study_id`: the original, then its copies."""
    return [
        study.study_name
        for study in database.run_with_retry(database.rdb_storage.get_all_studies)
        if _load_metadata(database, study.system_attrs, study.user_attrs).get("id") == study_id
    ]


def _load_metadata(
    database: Database, system_attrs: dict[str, Any], user_attrs: dict[str, Any]
) -> dict[str, Any]:
    """Return a study's metadata or its backup. It is empty for a study of another program."""
    if metadata := system_attrs.get(_METADATA_KEY):
        return metadata
    reference = user_attrs.get(_METADATA_KEY, "{}")
    if reference.startswith("{"):  # Earlier releases stored the backup in the attribute itself.
        return json.loads(reference)
    return json.loads(Artifacts(database, _BACKUP_NAMESPACE).get(reference) or "{}")


class StudyNotFoundError(InputError):
    """The database has no study with the requested name."""


def create_not_found_error(study_name: str, address: object) -> StudyNotFoundError:
    return StudyNotFoundError(
        f"There is no study named {study_name} in {address}. Run the study first."
    )


@contextmanager
def silence_optuna() -> Iterator[None]:
    """Suppress Optuna's logging within the block only, since the caller may use Optuna too."""
    previous_verbosity = optuna.logging.get_verbosity()
    warnings.filterwarnings("ignore", category=ExperimentalWarning, module="sonn_tune")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(previous_verbosity)
