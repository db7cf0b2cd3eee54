"""Opens and inspects a stored study, which may still be running."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from sonn_tune.config.study_file import Study
from sonn_tune.errors import InputError
from sonn_tune.search.fingerprint import Fingerprint
from sonn_tune.search.progress import Progress
from sonn_tune.search.storage import heartbeat
from sonn_tune.search.storage.artifacts import Artifacts
from sonn_tune.search.storage.database import Database
from sonn_tune.search.storage.study_store import (
    StudyNotFoundError,
    StudyStore,
    create_not_found_error,
    find_study_names,
)
from sonn_tune.search.storage.url import DatabaseUrl
from sonn_tune.study.output_directory import read_owner


@dataclass(frozen=True)
class StudyIdentity:
    """A study's name in its database. `id` and `fingerprint` are None until they are stored."""

    name: str
    id: str | None = None
    fingerprint: Fingerprint | None = None


@dataclass(frozen=True)
class StudyStatus:
    """A study's progress. A lost trial is in the running state, but has no live worker."""

    storage: str
    value_label: str
    progress: Progress
    worker_counts_by_host: dict[str, int]
    lost_trial_count: int


@contextmanager
def open_study(study: Study, retry_deadline: float | None = None) -> Iterator[StudyStore]:
    """Yield the store of `study`, or raise StudyNotFoundError.

    Failed database calls are retried until `retry_deadline` at the latest. A study that was renamed
    in the dashboard is identified by the id in its output directory.
    """
    name, owner = study.config.name, read_owner(study.output_directory)
    address = DatabaseUrl.from_storage(study.config.storage, study.output_directory)
    if address.sqlite_path and not address.sqlite_path.exists():
        raise create_not_found_error(name, address)
    grace_period = study.config.grace_period
    with closing(
        Database(address, grace_period, is_main_process=True, retry_deadline=retry_deadline)
    ) as database:
        heartbeat.check_single_host(database)
        stored_names = find_study_names(database, owner["id"]) if owner.get("name") == name else []
        yield StudyStore(database, name if name in stored_names else [*stored_names, name][0])


def load_identity(study: Study, retry_deadline: float | None = None) -> StudyIdentity:
    """Return the stored identity of `study`, or only its name if it has not been created."""
    with suppress(StudyNotFoundError), open_study(study, retry_deadline) as store:
        return StudyIdentity(store.name, store.id, store.load_fingerprint())
    return StudyIdentity(study.config.name)


def copy_missing_networks(study: Study, store: StudyStore) -> None:
    """Copy the artifacts that `optuna.copy_study` omits from the output directory's study.db.

    Raise InputError if `store` has complete trials and still no artifacts.
    """
    if (
        store.artifacts.list_names() - {"final"}
        or not Progress.from_trials(store.get_trial_records()).complete
    ):
        return
    if (path := study.output_directory / "study.db").exists():
        source = DatabaseUrl.from_sqlite_path(path)
        with closing(Database(source, study.config.grace_period, is_main_process=True)) as database:
            store.artifacts.copy_from(Artifacts(database, store.id))
    if not store.artifacts.list_names():
        raise InputError(
            f"{store.database.address} has the trials of {store.name}, but not their networks. "
            f"Put the SQLite file that the study was copied from at {path}, or copy the table "
            "sonn_tune_blobs_1 too."
        )


def get_value_label(study: Study, metric_label: str) -> str:
    """Return what the value of a trial measures, such as "validation RMSE"."""
    return "training RMSE" if study.config.model.formula else f"validation {metric_label}"


def load_status(study: Study) -> StudyStatus:
    """Read the trial counts and the live workers of `study` from its database."""
    with open_study(study) as store:
        initial_count = len(store.get_trials())
        live_processes, _ = heartbeat.partition_processes(store.database, store.id)
        claimed_numbers = {process.trial for process in live_processes}
        trials = store.get_trial_records()
        # A trial that started after the heartbeats were read has no heartbeat, but is not lost.
        running_numbers = {t.number for t in trials[:initial_count] if t.state == "running"}
        return StudyStatus(
            str(store.database.address),
            get_value_label(study, store.study.user_attrs.get("metric", "value")),
            Progress.from_trials(trials),
            Counter(process.host for process in live_processes if process.id != process.command),
            len(running_numbers - claimed_numbers),
        )
