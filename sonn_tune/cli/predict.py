"""The command `sonn-tune predict`."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sonn_tune.cli.destination import check_destination
from sonn_tune.errors import InputError
from sonn_tune.files import replace_atomically

_NON_CSV_SUFFIXES = (
    *(".xlsx", ".xls", ".ods", ".parquet", ".feather", ".tsv", ".json", ".db", ".yaml", ".yml"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip"),
)


def predict(
    model: Annotated[Path, typer.Argument(help="A model.json, ensemble.json or compact.json.")],
    table: Annotated[
        str, typer.Argument(help="A text, ARFF, xlsx, Parquet or Feather file, or -.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The CSV file to write. Default: standard output."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy a column, such as an id. May be repeated."),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="COVERAGE", help="Add lower and upper: 0.8, 0.9, 0.95 or 0.99."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each column's effect on the prediction.")
    ] = False,
    sheet: Annotated[str | None, typer.Option(help="A workbook's sheet.")] = None,
    decimal: Annotated[
        Literal[".", ","] | None, typer.Option(help="The decimal mark, if it is ambiguous.")
    ] = None,
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", help="The order in dates, if it is ambiguous."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The text encoding, if not UTF-8, UTF-16 or Windows-1252.")
    ] = None,
    header: Annotated[
        bool, typer.Option(" /--no-header", show_default=False, help="Number the columns from 1.")
    ] = True,
) -> None:
    """Predict each row of a table."""
    from sonn_tune.data.output import write_csv
    from sonn_tune.data.readers.options import ReadOptions
    from sonn_tune.predictor import OUTSIDE_RANGE_COLUMN, load

    table = "/dev/stdin" if table == "-" else table
    if output is not None:
        check_destination(output, table=Path(table), model=model)
        if output.suffix.lower() in _NON_CSV_SUFFIXES:
            raise InputError(f"-o {output}: predictions are written as CSV. End the name in .csv.")
    options = ReadOptions(sheet, decimal, day_first, encoding, header)
    row_counts: Counter[str] = Counter()
    chunks = load(model).predict_chunks(table, keep or (), interval, explain, options)
    chunks = _count_rows(chunks, OUTSIDE_RANGE_COLUMN, row_counts)
    if output is None:
        try:
            with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
                write_csv(chunks, stream)
        except BrokenPipeError:
            pass  # The consumer, such as `head`, closed the pipe after reading enough.
        except OSError as error:
            raise InputError(
                f"Cannot write to standard output: {error.strerror}. Free some space."
            ) from error
        return
    with replace_atomically(output) as temporary_path, temporary_path.open("wb") as stream:
        write_csv(chunks, stream)
    row_count, flagged_count = row_counts["total"], row_counts["flagged"]
    print(f"Wrote {row_count:,} prediction{'s' * (row_count != 1)} to {output}.")
    if flagged_count:
        print(
            f"{flagged_count:,} had a value outside the training range, or a missing one: "
            f"see {OUTSIDE_RANGE_COLUMN}."
        )


def _count_rows(chunks: Iterable[Any], flag_column: str, row_counts: Counter[str]) -> Iterator[Any]:
    """Yield `chunks`, adding their total and flagged rows to `row_counts`."""
    for chunk in chunks:
        row_counts.update(total=len(chunk), flagged=int(chunk[flag_column].to_numpy().sum()))
        yield chunk
