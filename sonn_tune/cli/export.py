"""`sonn-tune export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sonn_tune.cli.destination import check_destination
from sonn_tune.errors import InputError
from sonn_tune.export import Format, render_model
from sonn_tune.files import replace_atomically

_FORMATS_BY_SUFFIX: dict[str, Format] = {
    ".py": "python",
    ".txt": "text",
    ".tex": "latex",
    ".xlsx": "xlsx",
    ".sql": "sql",
    ".c": "c",
    ".onnx": "onnx",
}


def export(
    model: Annotated[Path, typer.Argument(help="A model.json, ensemble.json or compact.json.")],
    format: Annotated[
        Format | None,
        typer.Option("--format", "-f", help="Default: by the output's suffix, or else text."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The file to write. Default: standard output."),
    ] = None,
    table: Annotated[
        str | None, typer.Option(help="For SQL: the table to read. Default: input.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="For SQL: a column to copy to the output.")
    ] = None,
) -> None:
    """Export a model as a formula, a workbook or code."""
    from sonn_tune.model.file import read_model

    loaded_model = read_model(model)
    format = format or (_infer_format(output) if output else "text")
    if output is None and format in ("xlsx", "onnx"):
        raise InputError(
            f"{format} cannot be printed. Name a file with -o, such as model.{format}."
        )
    options = {name: value for name, value in {"table": table, "keep": keep}.items() if value}
    if options and format != "sql":
        raise InputError(f"--{next(iter(options))} is for SQL. Leave it out, or add --format sql.")
    if output is not None:
        check_destination(output, model=model)
    rendered = render_model(loaded_model, format, **options)
    content = rendered.encode() if isinstance(rendered, str) else rendered
    if output is None:
        _write_to_stdout(content)
        return
    with replace_atomically(output) as temporary_path:
        temporary_path.write_bytes(content)
    print(f"Wrote {output}.")


def _write_to_stdout(content: bytes) -> None:
    try:
        # An unbuffered sys.stdout could write only part of `content` without an error.
        with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
            stream.write(content)
    except BrokenPipeError as error:
        raise InputError("The pipe closed before the export ended. Use -o for a file.") from error


def _infer_format(output: Path) -> Format:
    if output.suffix.lower() not in _FORMATS_BY_SUFFIX:
        raise InputError(
            f"Cannot infer a format from the suffix of {output}. "
            f"End the name in one of {', '.join(_FORMATS_BY_SUFFIX)}, or pass --format."
        )
    return _FORMATS_BY_SUFFIX[output.suffix.lower()]
