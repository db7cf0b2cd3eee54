"""Keeps the best of a study's final models: those in its database, on disk and newly built."""

from dataclasses import dataclass

from sonn_tune.final.models import FinalModels
from sonn_tune.search.storage.faults import StorageError
from sonn_tune.search.storage.final_models import BuildRecord, StoredModels
from sonn_tune.search.storage.study_store import StudyStore
from sonn_tune.study.inputs import Inputs
from sonn_tune.study.output_directory import ARCHIVE_FILE_NAME

_ARTIFACT_NAME = "final"
_EARLIER_RUN_NOTE = (
    "The models are those of an earlier run, since the latest are not expected to be better."
)
_REFITTED_NOTE = (
    "The models were refitted with the test rows after they were scored; data.learn_latest=false "
    "turns that off."
)
_OUTDATED_NOTE = (
    "The model files were fitted with test rows that may differ from the present ones. Run the "
    "study again to update them."
)


@dataclass(frozen=True)
class NewModels:
    final: FinalModels
    record: BuildRecord


def load_stored_models(inputs: Inputs, store: StudyStore) -> StoredModels | None:
    """Return the best models of earlier runs, or None if there are none."""
    return _select_best(inputs, [_read_local_archive(inputs), store.artifacts.get(_ARTIFACT_NAME)])


def store_best_models(
    inputs: Inputs, store: StudyStore, new: NewModels | None
) -> tuple[FinalModels, bytes]:
    """Store the best models in the database, and return them and their archive.

    The caller holds the lock of the output directory. If the database has failed, the archive in
    that directory serves the next run.
    """
    new_archive = StoredModels.from_models(new.final, new.record).archive if new else b""
    local_archive = _read_local_archive(inputs)

    def update_database() -> StoredModels | None:
        database_archive = store.artifacts.get(_ARTIFACT_NAME)
        best = _select_best(inputs, [local_archive, database_archive, new_archive])
        if best and best.archive != database_archive:
            store.artifacts.put(_ARTIFACT_NAME, best.archive)
        return best

    try:
        best = store.run_locked(update_database)
    except StorageError:
        if (best := _select_best(inputs, [local_archive, new_archive])) is None:
            raise
    assert best
    if new and best.archive == new_archive:
        final = new.final
    else:
        final = best.load_models(inputs.problem)
        final = final.add_note(_EARLIER_RUN_NOTE) if new else final
    if final.scored:
        is_current = best.record.refit_rows_digest == inputs.refit_rows_digest
        final = final.add_note(_REFITTED_NOTE if is_current else _OUTDATED_NOTE)
    return final, best.archive


def _read_local_archive(inputs: Inputs) -> bytes:
    path = inputs.study.output_directory / ARCHIVE_FILE_NAME
    return path.read_bytes() if path.exists() else b""


def _select_best(inputs: Inputs, archives: list[bytes]) -> StoredModels | None:
    """Return the best of the non-empty `archives`; of equals, the last.

    Final models precede interim ones, and those that have seen the present test rows precede
    others. The expected loss decides among the rest.
    """
    stored = [StoredModels.from_archive(archive) for archive in archives if archive]
    if inputs.refit_rows is None:
        stored = [each.undo_refit(inputs.problem) for each in stored]

    def get_priority(models: StoredModels) -> tuple[bool, bool]:
        record = models.record
        return record.seconds != 0, record.refit_rows_digest == inputs.refit_rows_digest

    best = None
    for models in sorted(stored, key=get_priority):
        has_priority = best is not None and get_priority(models) > get_priority(best)
        if best is None or has_priority or models.is_at_least_as_good(best, inputs.problem):
            best = models
    return best
