"""Read CSV and other delimited text in chunks, with every cell as a string."""

import io
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sonn_tune.data.readers.containers import open_decompressed, write_temporary_file
from sonn_tune.data.readers.header import (
    COMMENT_PATTERN,
    HEAD_ROW_COUNT,
    check_has_header,
    drop_empty_rows,
)
from sonn_tune.data.readers.layout import WHITESPACE, Layout, convert_to_tabs, detect_layout
from sonn_tune.data.readers.options import ReadOptions
from sonn_tune.data.readers.ragged import RaggedRowHandler
from sonn_tune.data.readers.units import format_unit_note
from sonn_tune.data.table import Table, check_column_count
from sonn_tune.errors import InputError

# The minimum size of a chunk, and so the maximum size of a row. Arrow reads about 32 chunks ahead.
BLOCK_BYTES = 1 << 20


def read_delimited_chunks(
    path: Path,
    source: str,
    encoding: str,
    head: str,
    expected_names: Collection[str],
    options: ReadOptions,
) -> Iterator[Table]:
    """Read the file at `path`. `head` is its decoded beginning, which determines the layout."""
    lines = list(islice(io.StringIO(head, newline=""), HEAD_ROW_COUNT))
    layout = detect_layout(lines, expected_names, options)
    names = layout.header.names
    check_column_count(len(names), source)
    if expected_names and not layout.header.match_count:
        if "\0" in head:
            raise UnicodeError("it contains binary data")
        check_has_header(layout.header, expected_names, source)
        # The caller then reports the missing columns, which is clearer than an error in some row.
        yield _create_empty_table(source, names)
        return
    has_spaced_quotes = any(f'{layout.delimiter} "' in line for line in lines)
    read_chunks = _read_whitespace_chunks if layout.separator == WHITESPACE else _read_csv_chunks
    notes = tuple(format_unit_note(source, *unit_row) for unit_row in layout.unit_rows)
    for chunk in read_chunks(path, source, encoding, layout):
        chunk, notes = replace(chunk, notes=notes + chunk.notes), ()
        _check_quotes_closed(chunk, layout.delimiter)
        chunk = _strip_spaced_quotes(chunk) if has_spaced_quotes else chunk
        chunk = _drop_comments(chunk) if layout.has_comments else chunk
        # In a table of one column, a row of "" represents a missing cell.
        yield chunk if len(names) == 1 else drop_empty_rows(chunk)


def _read_whitespace_chunks(
    path: Path, source: str, encoding: str, layout: Layout
) -> Iterator[Table]:
    """Read a tab-separated copy, because Arrow cannot split lines at runs of spaces."""
    with (
        io.TextIOWrapper(open_decompressed(path), encoding) as lines,
        write_temporary_file((convert_to_tabs(line).encode() for line in lines), source) as copy,
    ):
        yield from _read_csv_chunks(copy, source, "utf-8", layout)


def _read_csv_chunks(path: Path, source: str, encoding: str, layout: Layout) -> Iterator[Table]:
    """Yield a table for each block, and then an empty one that carries the notes."""
    names, ragged_rows = layout.header.names, RaggedRowHandler(source, layout)
    unique_names = [str(i) for i in range(len(names))]
    next_row_number = layout.skipped_line_count + 1
    try:
        with open_decompressed(path) as stream:
            for batch in pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=unique_names,
                    skip_rows=layout.skipped_line_count,
                    encoding=encoding,
                    # Wide tables need larger chunks, or the overhead per column dominates.
                    block_size=BLOCK_BYTES * min(1 + len(names) // 64, 8),
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=len(names) == 1,
                    invalid_row_handler=ragged_rows.handle_row,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(unique_names, pa.string())),
            ):
                row_numbers = ragged_rows.assign_row_numbers(next_row_number, len(batch))
                cells = pa.table(batch.columns, names=names)
                chunk = Table(cells, source, row_numbers, "." if layout.separator == "," else None)
                yield ragged_rows.drop_footnotes(chunk)
                next_row_number = row_numbers[-1] + 1 if len(row_numbers) else next_row_number
    except pa.ArrowInvalid as error:
        if ragged_rows.rejected_row:
            raise ragged_rows.create_error(ragged_rows.rejected_row) from error
        if "straddl" in str(error):
            raise InputError(
                f"{source} has a row longer than {BLOCK_BYTES >> 20} MB, or a quote that is never "
                f"closed, after row {next_row_number - 1}. Shorten the row, or close the quote."
            ) from error
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise
    yield replace(_create_empty_table(source, names), notes=ragged_rows.format_notes())


def _drop_comments(chunk: Table) -> Table:
    first_cells = chunk.cells.column(0)
    # A prefix search rules out most chunks several times faster than the regular expression.
    if not pc.any(pc.starts_with(first_cells, "#")).as_py():
        return chunk
    return chunk.filter_rows(~pc.match_substring_regex(first_cells, COMMENT_PATTERN).to_numpy())


def _check_quotes_closed(chunk: Table, delimiter: str) -> None:
    """Reject an unclosed quote in the last column, whose cell absorbs the rest of the file."""
    delimiter_count = chunk.cells.num_columns - 1
    column = chunk.get_column(delimiter_count)
    last_cell = column.cells[-1].as_py() if len(chunk) else ""
    lines = last_cell.splitlines()[1:]
    has_full_rows = all(line.count(delimiter) == delimiter_count for line in lines if line)
    if delimiter_count and lines and has_full_rows:
        raise column.create_cell_error(
            -1, "begins with a quote that is never closed. Close or remove it."
        )


def _strip_spaced_quotes(chunk: Table) -> Table:
    """Remove quotes that follow a space, which Arrow treats as part of the cell."""
    columns = [pc.replace_substring_regex(c, r'^ +"(.*)" *$', r"\1") for c in chunk.cells.columns]
    return replace(chunk, cells=pa.table(columns, names=chunk.cells.column_names))


def _create_empty_table(source: str, names: list[str]) -> Table:
    cells = pa.table([pa.array([], pa.string())] * len(names), names=names)
    return Table(cells, source, np.arange(0))
