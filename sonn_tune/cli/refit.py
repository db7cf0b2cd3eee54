"""`sonn-tune refit`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from sonn_tune.cli.destination import check_destination
from sonn_tune.cli.study import OverridesArgument
from sonn_tune.errors import InputError
from sonn_tune.files import write_text


def refit_study(
    study: Annotated[
        str, typer.Argument(metavar="STUDY", help="A study's output directory or study file.")
    ],
    table: Annotated[str, typer.Argument(help="The new table, with the study's target column.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    overrides: OverridesArgument = None,
) -> None:
    """Fit a finished study's best settings to all rows of another table, without a search."""
    start_time = time.time() - time.process_time()
    from sonn_tune.cli.printouts import format_refit_result
    from sonn_tune.config.study_file import load_study, parse_overrides
    from sonn_tune.model.file import dumps
    from sonn_tune.study.output_directory import RESULT_FILE_NAMES
    from sonn_tune.study.refit import OVERRIDABLE_KEY_PREFIXES, refit_best_trials

    settings = parse_overrides(overrides or [])
    if rejected_keys := [key for key in settings if not key.startswith(OVERRIDABLE_KEY_PREFIXES)]:
        raise InputError(
            f"refit keeps the study's settings, so {rejected_keys[0]} cannot be set. Omit it."
        )
    loaded_study = load_study(study, settings | {"data.path": table, "data.test": 0})
    study_files = {
        f"study's {name}": loaded_study.output_directory / name
        for name in (*RESULT_FILE_NAMES, "study.db", "study.yaml")
    }
    check_destination(output, table=Path(table), **study_files)
    if output.suffix.lower() != ".json" or not output.absolute().parent.is_dir():
        raise InputError(f"-o {output} should be a .json file in a directory that exists.")
    inputs, final_models = refit_best_trials(
        loaded_study, loaded_study.config.timeout if "timeout" in settings else None, start_time
    )
    write_text(output, dumps(final_models.model))
    print(format_refit_result(inputs, final_models, output))
