"""Atomic writes of output files."""

import errno
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sonn_tune.errors import InputError

_REMEDY_BY_ERRNO = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], "Free some space."),
    errno.ENOENT: "Its directory does not exist: create it, or choose another path.",
    errno.EACCES: "Close any program that has the file open, or choose a writable directory.",
    errno.EISDIR: "Move the directory of that name.",
}


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and atomically rename it to `path` if the block succeeds."""
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield temporary_path
        _sync_file(temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        raise create_write_error(path, error) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_text(path: Path, text: str) -> None:
    """Atomically replace `path` with `text`, encoded as UTF-8."""
    write_files_atomically({path: text})


def write_files_atomically(content_by_path: Mapping[Path, str | bytes]) -> None:
    """Write several files. No path is replaced until all contents are synced to disk."""
    with ExitStack() as stack:
        # The stack unwinds in reverse, so the paths are replaced in the mapping's order.
        for path, content in reversed([*content_by_path.items()]):
            temporary_path = stack.enter_context(replace_atomically(path))
            temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
            _sync_file(temporary_path)


def create_write_error(path: object, error: OSError) -> InputError:
    """Return an InputError that names `path`, the cause of the failed write, and a remedy."""
    remedy = _REMEDY_BY_ERRNO.get(error.errno or 0, "Choose a writable path.")
    return InputError(f"Cannot write {path}: {error.strerror or error}. {remedy}")


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
