"""Validates the output path given with `-o`."""

from pathlib import Path

from sonn_tune.errors import InputError


def check_destination(output: Path, **inputs: Path) -> None:
    """Raise InputError if `output` is a directory, a device or one of `inputs`.

    Each keyword of `inputs` describes its path in the error message.
    """
    try:
        if not output.exists():
            return
        for label, path in inputs.items():
            if path.exists() and output.samefile(path):
                raise InputError(f"-o {output} would overwrite the {label}. Name another file.")
        if not output.is_file():
            raise InputError(f"-o {output} is not a file. Name one, or leave -o out to print.")
    except OSError as error:
        raise InputError(
            f"Cannot use {error.filename}: {error.strerror}. Check the path."
        ) from error
