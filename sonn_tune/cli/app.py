"""Registers the commands, and maps errors and signals to exit statuses."""

import errno
import gc
import os
import re
import signal
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from sonn_tune.cli.export import export
from sonn_tune.cli.predict import predict
from sonn_tune.cli.refit import refit_study
from sonn_tune.cli.study import run_study_command, serve_dashboard, show_status, write_report
from sonn_tune.errors import OUT_OF_MEMORY_MESSAGE, InputError, SearchError, is_out_of_memory
from sonn_tune.files import create_write_error

_COMMANDS: dict[str, Callable[..., None]] = {
    "run": run_study_command,
    "predict": predict,
    "export": export,
    "refit": refit_study,
    "status": show_status,
    "report": write_report,
    "dashboard": serve_dashboard,
}

# Terminates a command that hangs after a signal. Its workers then exit, and the next run cleans up.
_FORCED_EXIT_TIMER = threading.Timer(1.9, os._exit, [130])
_FORCED_EXIT_TIMER.daemon = True


class _SingleOptionCommand(TyperCommand):
    """Rejects a repeated single-valued option. Click would silently use the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parsed_options: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option, use_count in Counter(parsed_options).items():
            if use_count > 1 and not option.multiple:
                raise InputError(f"{option.opts[0]} is given {use_count} times. Give it once.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Tune a self-organizing neural network on a table, and get a model that is a formula.\n\n"
    "\b\n"
    "sonn-tune TABLE --target COLUMN [KEY=VALUE ...]\n"
    "sonn-tune STUDY.yaml [KEY=VALUE ...]",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,
    # Typer's tracebacks can show local variables, such as a database URL.
    pretty_exceptions_enable=False,
)
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=_SingleOptionCommand)(_command)


@app.callback(invoke_without_command=True)
def _print_version(
    version: bool = typer.Option(False, "--version", help="Show the version."),
) -> None:
    if version:
        from importlib import metadata

        print(f"sonn-tune {metadata.version('sonn-tune')}")


def main() -> None:
    """Run a command. Exit with 0, 2 for invalid input, 130 if interrupted, or 1 otherwise."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _handle_interrupt)
    # sys.stdout is None if the process was started with it closed.
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    # A column name may not be representable in the terminal's encoding.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if not sys.warnoptions:
        warnings.simplefilter("ignore")  # Warnings are for developers, who can pass -W.
    try:
        try:
            app(_insert_default_command(sys.argv[1:]), prog_name="sonn-tune")
        finally:
            with suppress(BrokenPipeError):
                sys.stdout.flush()
    except Exception as error:
        # An interrupt during a library's import can surface as a different exception.
        if _FORCED_EXIT_TIMER.is_alive():
            sys.exit(130)
        sys.exit(_report_error(error))
    finally:
        gc.freeze()  # Collecting the libraries' objects at exit would take about 0.3 s.


def _insert_default_command(arguments: list[str]) -> list[str]:
    """Prepend `run` unless `arguments` begin with a command or a top-level option.

    Raise InputError if they begin with a plain word that is neither a command nor a path.
    """
    if not arguments or arguments[0] in (*_COMMANDS, "-h", "--help", "--version"):
        return arguments
    first_argument = arguments[0]
    if re.fullmatch(r"\w[\w-]*", first_argument) and not Path(first_argument).exists():
        similar_commands = get_close_matches(first_argument.lower(), _COMMANDS, 1)
        suggestion = f" Did you mean {similar_commands[0]}?" if similar_commands else ""
        raise InputError(
            f"Unknown command {first_argument!r}, and no file or directory has that name."
            f"{suggestion} The commands are {', '.join(_COMMANDS)}."
        )
    return ["run", *arguments]


def _report_error(error: Exception) -> int:
    """Print an expected `error` and return its exit status. Re-raise any other error."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        error = create_write_error(error.filename or "the output", error)
        # Otherwise Python would fail again when it flushes the buffer at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    elif not isinstance(error, InputError | SearchError):
        if not is_out_of_memory(error):
            raise error
        error = SearchError(f"{OUT_OF_MEMORY_MESSAGE}.")
    print(f"Error: {error}", file=sys.stderr)
    return 2 if isinstance(error, InputError) else 1


def _handle_interrupt(*_: object) -> None:
    """Raise KeyboardInterrupt once. Ignore repeated signals, which would abort the cleanup."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    _FORCED_EXIT_TIMER.start()
    raise KeyboardInterrupt
