"""The output directory: which study owns it, its lock, and atomic writes to it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from sonn_tune.config import yaml_text
from sonn_tune.config.study_file import Study
from sonn_tune.errors import InputError
from sonn_tune.files import create_write_error, write_files_atomically, write_text
from sonn_tune.final.models import SIZE_LIMITS

RESULT_FILE_NAMES = (
    "model.json",
    "ensemble.json",
    "compact.json",
    *(f"sizes/{limit}.json" for limit in SIZE_LIMITS),
    "formula.md",
    "trials.csv",
    "test_predictions.csv",
    "report.html",
    "result.json",
)
# A copy of the database's final models, so that restoring an older database cannot revert them.
ARCHIVE_FILE_NAME = ".models.zip"
_OWNER_FILE_NAME = ".study.json"
_STUDY_FILE_HEADER = (
    "# Written by sonn-tune: the study as it was last run. Run this file to continue it.\n"
)


def read_owner(directory: Path) -> dict[str, Any]:
    """Return the name, id and storage of the study that owns `directory`, or {} if none does."""
    try:
        return json.loads((directory / _OWNER_FILE_NAME).read_bytes())
    except OSError, ValueError:
        return {}


def check_ownership(study: Study, study_id: str | None, storage: str) -> None:
    """Raise InputError if `study` would overwrite another study's results or the user's files.

    `study_id` is None if the database `storage` does not have the study yet.
    """
    directory, data = study.output_directory, study.config.data
    owner = read_owner(directory)
    if owner and owner["id"] != study_id:
        relative_storage = _get_relative_storage(storage, directory)
        if (owner["name"], owner["storage"]) != (study.config.name, relative_storage):
            raise InputError(
                f"{directory} holds the results of another study: {owner['name']} in "
                f"{owner['storage']}. Choose another directory with output=..."
            )
        if (directory / "model.json").exists():
            raise InputError(
                f"{directory} holds the models of the study {owner['name']}, which is no longer in "
                f"{storage}, and a new study would overwrite them. Restore the database, delete "
                "the directory to start again, or choose another with output=..."
            )
    input_paths = {Path(str(path)).resolve() for path in (data.path, data.test_path)}
    is_study_directory = owner or (directory / "study.db").exists()
    for path in (directory / name for name in RESULT_FILE_NAMES):
        if path.exists() and (not is_study_directory or path.resolve() in input_paths):
            raise InputError(
                f"{path} is not a result of this study, and would be overwritten. "
                "Move it, or choose another directory with output=..."
            )


def claim_directory(study: Study, study_id: str, storage: str) -> None:
    """Record `study` as the owner of its output directory, after `check_ownership`."""
    directory = study.output_directory
    owner = {"version": 1, "name": study.config.name, "id": study_id}
    owner["storage"] = _get_relative_storage(storage, directory)
    with lock_directory(directory):
        check_ownership(study, study_id, storage)
        if read_owner(directory).get("id") != study_id:
            (directory / ARCHIVE_FILE_NAME).unlink(missing_ok=True)
        if read_owner(directory) != owner:
            write_text(directory / _OWNER_FILE_NAME, json.dumps(owner))


def write_study_file(study: Study) -> None:
    """Write study.yaml, unless the user wrote that file or `study` was loaded from it."""
    path, header = study.output_directory / "study.yaml", _STUDY_FILE_HEADER
    with lock_directory(study.output_directory):
        is_generated = not path.exists() or path.read_bytes().startswith(header.strip().encode())
        is_source = study.file_path is not None and study.file_path.resolve() == path.resolve()
        if is_generated and not is_source:
            write_text(path, header + yaml_text.dumps(study.get_portable_settings()))


def write_result_files(directory: Path, contents: Mapping[str, str | bytes]) -> None:
    """Write `contents`, by file name, and delete the partial files of a killed command.

    The caller holds the lock of `directory`.
    """
    for path in (directory / name for name in contents):
        path.parent.mkdir(exist_ok=True)
        for partial_path in path.parent.glob(f".{path.name}.*.part"):
            partial_path.unlink()
    write_files_atomically({directory / name: content for name, content in contents.items()})


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its file lock. An OSError in the block becomes an InputError."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / ".lock"):
            yield
    except OSError as error:
        raise create_write_error(error.filename or directory, error) from None


def _get_relative_storage(storage: str, directory: Path) -> str:
    """Return `storage` relative to `directory` if it is a path inside it, or else unchanged."""
    with suppress(ValueError):
        return str(Path(storage).relative_to(directory))
    return storage
