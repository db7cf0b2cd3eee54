"""Read a table from a file of any supported format, whole or in chunks."""

import errno
import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow as pa

from sonn_tune.config.data import BUNDLED_PREFIX
from sonn_tune.data.readers.bundled import read_bundled_table
from sonn_tune.data.readers.containers import detect_file_format, unpack_file
from sonn_tune.data.readers.footer import drop_footer
from sonn_tune.data.readers.options import ReadOptions
from sonn_tune.data.readers.text import read_text_chunks
from sonn_tune.data.readers.workbook import read_workbook
from sonn_tune.data.table import (
    Table,
    concatenate_tables,
    convert_arrow_table,
    number_unnamed_columns,
)
from sonn_tune.errors import InputError

# A study keeps its table in memory. Prediction streams the table, and has no such limits.
MAX_CELL_COUNT = 250_000_000
MAX_TABLE_BYTES = 4 << 30

_CELLS_PER_CHUNK = 1 << 20


def read_table(path: str, expected_names: Collection[str], options: ReadOptions) -> Table:
    """Read the whole file at `path`, without its footer. `expected_names` identify the header."""
    chunks, cell_count, byte_count = [], 0, 0
    for chunk in drop_footer(read_chunks(path, expected_names, options)):
        chunks.append(chunk)
        cell_count += len(chunk) * chunk.cells.num_columns
        byte_count += chunk.cells.get_total_buffer_size()
        if cell_count > MAX_CELL_COUNT or byte_count > MAX_TABLE_BYTES:
            raise InputError(
                f"{path} exceeds the limit of {MAX_CELL_COUNT:,} cells or "
                f"{MAX_TABLE_BYTES >> 30} GB for a study. Use a sample of the rows."
            )
    return concatenate_tables(chunks)


def read_chunks(
    path: str, expected_names: Collection[str], options: ReadOptions
) -> Iterator[Table]:
    """Read the file at `path` in one or more chunks. Any failure is raised as InputError."""
    try:
        yield from map(number_unnamed_columns, _dispatch_reader(path, expected_names, options))
    except InputError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not text in a known encoding ({error}). Save it as UTF-8 CSV, or name its "
            "encoding in data.encoding (for predict, --encoding)."
        ) from error
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise InputError(
                f"No space is left for a temporary copy of {path}. Set TMPDIR to a larger disk."
            ) from error
        raise InputError(
            f"{path} is damaged, or its format does not match its extension ({error}). "
            "Save it again as CSV, TSV, xlsx or Parquet."
        ) from error


def _dispatch_reader(
    source: str, expected_names: Collection[str], options: ReadOptions
) -> Iterator[Table]:
    """Read `source` with the reader of its format."""
    if source.startswith(BUNDLED_PREFIX):
        yield read_bundled_table(source)
        return
    path = Path(source)
    if path.exists() and not (path.is_file() or path.is_fifo()):
        raise InputError(f"{source} is not a file. Name a CSV, TSV, xlsx or Parquet file.")
    with unpack_file(path, source) as unpacked_path:
        file_format = detect_file_format(unpacked_path)
        if file_format == "workbook":
            yield read_workbook(unpacked_path, source, expected_names, options)
        elif file_format in ("parquet", "feather", "feather_v1"):
            yield from _read_columnar_chunks(unpacked_path, source, file_format)
        else:
            yield from read_text_chunks(unpacked_path, source, expected_names, options)


def _read_columnar_chunks(path: Path, source: str, file_format: str) -> Iterator[Table]:
    import pyarrow.feather
    import pyarrow.parquet

    with path.open("rb") as stream:
        if file_format == "parquet":
            reader = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            schema = reader.schema_arrow
            batches = reader.iter_batches(_CELLS_PER_CHUNK // max(len(schema), 1))
        elif file_format == "feather_v1":
            # Version 1 has no record batches, so it is read whole.
            cells = pyarrow.feather.read_table(stream)
            schema, batches = cells.schema, cells.to_batches()
        else:
            reader = pa.ipc.open_file(stream)
            schema, batches = reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        row_number = 1
        for batch in batches:
            yield convert_arrow_table(pa.table(batch), source, row_number)
            row_number += len(batch)
        if row_number == 1:
            yield convert_arrow_table(schema.empty_table(), source, row_number)
