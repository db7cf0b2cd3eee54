"""Detect a file's format, and copy pipes and archives to seekable temporary files."""

import lzma
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from sonn_tune.errors import InputError

MAX_COPY_BYTES = 16 << 30

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(?:1AY|\x17rE)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "xz": rb"\xfd7zXZ",
    "zip": rb"PK\x03\x04",
    "parquet": rb"PAR1\x15",
    "feather": rb"ARROW1\0",
    "feather_v1": rb"FEA1\0",
    "workbook": rb"\xd0\xcf\x11\xe0",
}
# The format of a file without a known signature, so that a damaged file is not read as text.
_FORMATS_BY_SUFFIX = dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), "workbook")
_FORMATS_BY_SUFFIX |= {".parquet": "parquet", ".pq": "parquet", ".feather": "feather"}
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}


def detect_file_format(path: Path) -> str:
    """Return a key of `_SIGNATURES` from the suffix or the first bytes of `path`, or `text`."""
    with path.open("rb") as stream:
        prefix = stream.read(8)
    matches = (name for name, signature in _SIGNATURES.items() if re.match(signature, prefix))
    file_format = next(matches, "text")
    # The two versions of Feather share one suffix.
    if file_format != "feather_v1":
        file_format = _FORMATS_BY_SUFFIX.get(path.suffix.lower(), file_format)
    if file_format == "zip":
        with zipfile.ZipFile(path) as archive:
            return "workbook" if _WORKBOOK_MEMBERS & set(archive.namelist()) else file_format
    return file_format


def open_decompressed(path: Path) -> pa.NativeFile:
    """Open `path` as a byte stream, which decompresses gzip, bzip2 and Zstandard."""
    file_format = detect_file_format(path)
    return pa.input_stream(path, file_format if file_format in ("gzip", "bz2", "zstd") else None)


@contextmanager
def unpack_file(path: Path, source: str) -> Iterator[Path]:
    """Yield a file that Arrow can read repeatedly: `path`, or a temporary copy of its contents."""
    if path.is_fifo():
        with (
            path.open("rb") as pipe,
            write_temporary_file(_read_blocks(pipe), source) as copy_path,
            unpack_file(copy_path, source) as unpacked_path,
        ):
            yield unpacked_path
    elif (file_format := detect_file_format(path)) in ("xz", "zip"):
        with (
            lzma.open(path) if file_format == "xz" else _open_only_member(path, source) as stream,
            write_temporary_file(_read_blocks(stream), source) as copy_path,
        ):
            yield copy_path
    else:
        yield path


@contextmanager
def write_temporary_file(blocks: Iterable[bytes], source: str) -> Iterator[Path]:
    """Write `blocks` to a temporary file of at most `MAX_COPY_BYTES`, and yield its path."""
    with tempfile.TemporaryDirectory(prefix="sonn-tune-") as directory:
        path, byte_count = Path(directory, "table"), 0
        with path.open("wb") as stream:
            for block in blocks:
                byte_count += stream.write(block)
                if byte_count > MAX_COPY_BYTES:
                    raise InputError(
                        f"{source} unpacks to over {MAX_COPY_BYTES >> 30} GB. "
                        "Save it as a CSV file."
                    )
        yield path


def _read_blocks(stream: IO[bytes] | lzma.LZMAFile) -> Iterator[bytes]:
    return iter(lambda: stream.read(1 << 20), b"")


def _open_only_member(path: Path, source: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # Directories, and the hidden files that macOS adds, contain no table.
        names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.[^/]*)?$", name)]
        if len(names) != 1:
            raise InputError(
                f"{source} contains {len(names)} files, expected 1. Extract the table from it."
            )
        try:
            return archive.open(names[0])
        except RuntimeError as error:
            raise InputError(f"Cannot unpack {source}: {error}. Extract it first.") from error
