"""The commands that take a study. Their imports are deferred to keep `--help` fast."""

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from sonn_tune.errors import InputError

if TYPE_CHECKING:
    from sonn_tune.config.study_file import Study

StudyArgument = Annotated[
    str,
    typer.Argument(
        metavar="STUDY", help="A study file, an output directory or, with --target, a table."
    ),
]
OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE ...]", help="Overrides of study keys, such as timeout=30."),
]
TargetOption = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")]


def run_study_command(
    study: StudyArgument, overrides: OverridesArgument = None, target: TargetOption = None
) -> None:
    """Start, resume or join a study, and write its results. This is the default command."""
    # Interpreter start-up is CPU-bound, so this approximates the process's start time.
    start_time = time.time() - time.process_time()
    from sonn_tune.study.arguments import Arguments
    from sonn_tune.study.tune import run_study

    try:
        result = run_study(
            _load_study_from_arguments(study, overrides, target),
            start_time,
            Arguments(),
            progress=True,
        )
    except KeyboardInterrupt:
        print("Stopped. Run the same command to resume.", file=sys.stderr)
        raise typer.Exit(130) from None
    from sonn_tune.cli.printouts import format_result

    print(format_result(result))


def show_status(
    study: StudyArgument, overrides: OverridesArgument = None, target: TargetOption = None
) -> None:
    """Show a study's trial counts, best validation score and live workers."""
    from sonn_tune.cli.printouts import format_status
    from sonn_tune.study.existing_study import load_status

    loaded_study = _load_study_from_arguments(study, overrides, target, requires_table=False)
    print(
        format_status(
            loaded_study.config.name, loaded_study.config.n_trials, load_status(loaded_study)
        )
    )


def write_report(
    study: StudyArgument, overrides: OverridesArgument = None, target: TargetOption = None
) -> None:
    """Write the results and the report from the finished trials, without running more."""
    from sonn_tune.cli.printouts import format_result
    from sonn_tune.study.interim_report import write_interim_report

    result = write_interim_report(_load_study_from_arguments(study, overrides, target))
    print(format_result(result))


def serve_dashboard(
    study: StudyArgument,
    overrides: OverridesArgument = None,
    target: TargetOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 8080,
) -> None:
    """Serve optuna-dashboard for a study on 127.0.0.1."""
    from sonn_tune.study.existing_study import open_study

    with open_study(
        _load_study_from_arguments(study, overrides, target, requires_table=False)
    ) as store:
        from sonn_tune.search.dashboard import HOST, create_server
        from sonn_tune.search.storage.study_store import silence_optuna

        with silence_optuna(), create_server(store, port) as http_server:
            url = f"http://{HOST}:{port}/dashboard/studies/{store.optuna_study_id}"
            print(f"The dashboard is at {url} (Ctrl-C stops it).", flush=True)
            http_server.serve_forever()


def _load_study_from_arguments(
    study: str, overrides: list[str] | None, target: str | None, requires_table: bool = True
) -> Study:
    from sonn_tune.config.study_file import load_study, parse_overrides

    settings = parse_overrides(overrides or [])
    if target is not None and settings.setdefault("data.target", target) != target:
        raise InputError(
            f"--target is {target!r} and data.target is {settings['data.target']!r}, "
            "but a study has one target. Remove one of them."
        )
    return load_study(study, settings, in_memory=not requires_table)
