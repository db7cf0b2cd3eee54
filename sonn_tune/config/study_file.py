"""Loads a study from a file, a mapping or command-line arguments."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sonn_tune.config import yaml_text
from sonn_tune.config.data import BUNDLED_PREFIX
from sonn_tune.config.dimension import (
    FAMILIES_KEY,
    GROWTH_KEY,
    Entries,
    read_entries,
    write_entries,
)
from sonn_tune.config.keys import (
    MONOTONE_KEY,
    find_closest_key,
    flatten_keys,
    merge_dotted_keys,
    resolve_aliases,
)
from sonn_tune.config.load import NON_SPARSE_KEYS
from sonn_tune.config.partial_settings import parse_family_names
from sonn_tune.config.passwords import has_literal_password, mask_passwords
from sonn_tune.config.space import MAX_GRID_SIZE, Params, SearchSpace
from sonn_tune.config.study import STORAGE_VARIABLE, StudyConfig
from sonn_tune.config.validation import validate_settings
from sonn_tune.errors import InputError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the presets inside the package, and a checkout has them beside it.
PRESET_DIRECTORY = next(
    directory
    for parent in (_PACKAGE_DIRECTORY, _PACKAGE_DIRECTORY.parent)
    if (directory := parent / "search_spaces").is_dir()
)

# Up to this `model.max_parameters`, sparse growth gives better models than residual growth.
_MAX_FORMULA_PARAMETER_COUNT = 60
_YAML_SUFFIXES = (".yaml", ".yml")
_ARCHIVE_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_TABLE_SUFFIXES = (".csv", ".tsv", ".dat", ".xlsx", ".xls", ".ods", ".parquet", ".feather")
_SQLITE_URL_PATTERN = re.compile(r"(sqlite(?:\+\w+)?:///)(?!file:|:memory:|\$)([^?]+)(.*)")
_PATH_KEYS = ("data.path", "data.test", "output", "search_space")
_COLUMN_KEYS = tuple(
    f"data.{name}"
    for name in ("target", "drop", "group", "time", "weight", "sigma", "exposure", "categories")
)
# The values of these keys are strings, even if YAML would parse them as numbers or booleans.
_TEXT_KEYS = ("name", "output", "storage", "dask", "data.path", "model.formula", *_COLUMN_KEYS)
# Under `model.formula`, trials differ only in their random starts.
_RESTART_SPACE = {"train.seed": {"low": 0, "high": 1_000_000_000}}


@dataclass(frozen=True)
class Study:
    """A study's validated `config` and search space `entries`.

    It also keeps the user's own settings, with overrides applied and paths made absolute. For a
    resumed study, `defaults` holds the stored trainer defaults that differ from the current ones.
    """

    config: StudyConfig
    user_settings: dict[str, Any] = field(repr=False)
    entries: Entries
    file_path: Path | None = None
    defaults: dict[str, Any] | None = None

    @property
    def output_directory(self) -> Path:
        """The absolute output directory: the `output` key, or `runs/<name>`."""
        directory_name = re.sub(r'[<>:"/\\|?*\x00-\x1f]|^\.', "_", self.config.name)
        return Path(self.config.output or Path("runs", directory_name)).absolute()

    @property
    def preset(self) -> str | None:
        """The name of the preset, or None if `search_space` is a file or a mapping."""
        space = self.config.search_space
        return space if isinstance(space, str) and _is_preset_name(space) else None

    def validate_search_space(self) -> SearchSpace:
        """Validate everything that does not depend on the table, and return the search space."""
        with _prefix_errors(self.file_path and self.file_path.name):
            config, space = self.config, self.build_search_space()
            self.get_listed_trials(space)
            min_steps = space.complete_params({"train.end_to_end_steps": 0})[
                1
            ].config.train.end_to_end_steps
            if config.pruner.resource == "steps" and not min_steps:
                raise InputError(
                    "pruner.resource is steps, but train.end_to_end_steps can be 0, which leaves "
                    "no steps to report. Set train.end_to_end_steps=20 or pruner.resource=layers."
                )
            if config.sampler.name == "grid" and space.enumerate_grid() is None:
                raise InputError(
                    "sampler.name is grid, but search_space has a continuous range or more than "
                    f"{MAX_GRID_SIZE:,} points. Give ranges a step, or narrow them."
                )
        return space

    def build_search_space(self, model_type: str | None = None) -> SearchSpace:
        """Build the search space, with `model.type` fixed at `model_type` unless that is None."""
        fixed_sections = {name: self.user_settings.get(name) or {} for name in ("model", "train")}
        task_settings = {"model.type": model_type} if model_type else {}
        return SearchSpace.from_entries(
            self.entries, merge_dotted_keys(fixed_sections, task_settings), self.defaults
        )

    def get_listed_trials(self, space: SearchSpace) -> list[Params]:
        """Return the parameters of each `try_first` entry, validated against `space`."""
        return [space.parse_listed_trial(entry) for entry in self.config.try_first]

    def get_portable_settings(self) -> dict[str, Any]:
        """Return settings without passwords that depend on no working directory or preset."""
        settings = (
            {"name": self.config.name} | self.user_settings | {"output": str(self.output_directory)}
        )
        if has_literal_password(self.config.storage or ""):
            settings["storage"] = f"${{{STORAGE_VARIABLE}}}"
        settings.pop("search_space", None)
        return settings | {"search_space": write_entries(self.entries)}


def load_study(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    in_memory: bool = False,
) -> Study:
    """Load and validate a study's settings.

    Args:
        source: A study file, an output directory, a mapping of settings or, if `overrides` has
            `data.target`, the path of a table.
        overrides: Values by dotted key that replace those of `source`.
        in_memory: Whether the caller supplies the table, so that `data.path` is optional.
    """
    overrides, study_path = _resolve_paths(resolve_aliases(overrides or {}), Path.cwd()), None
    if not isinstance(source, Mapping) and (Path(source) / "study.yaml").is_file():
        overrides = {"output": os.path.abspath(source)} | overrides  # noqa: PTH100
        source = Path(source, "study.yaml")
    if isinstance(source, Mapping):
        settings = _normalize_settings(source, Path.cwd())
    elif "data.target" in overrides and Path(source).suffix.lower() not in _YAML_SUFFIXES:
        settings = _normalize_settings({"data.path": source}, Path.cwd())
    else:
        study_path = Path(source).expanduser().absolute()
    with _prefix_errors(None if study_path is None else source):
        if study_path is not None:
            settings = _normalize_settings(_read_study_file(study_path), study_path.parent)
        settings = _normalize_families(merge_dotted_keys(settings, overrides))
        if not settings.get("name"):
            settings["name"] = study_path.stem if study_path else _get_table_stem(settings)
        config = validate_settings(StudyConfig, {"data": {}} | settings)
        if config.data.path is None and not in_memory:
            raise InputError("data.path is required. Set it to the table's file.")
        if config.model.formula is not None:
            config = config.model_copy(update={"search_space": _RESTART_SPACE})
        elif _is_formula_study(settings, config):
            config = config.model_copy(update={"search_space": "compact"})
        study = Study(config, settings, _load_entries(config.search_space), study_path)
        # Principal components mix the columns, so they cannot be monotone in one.
        if study.preset and config.model.monotone:
            study.entries.pop("model.components", None)
        return study


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` arguments, whose values are YAML, into values by dotted key."""
    overrides = {}
    for argument in arguments:
        key, separator, text = (token.strip() for token in argument.partition("="))
        if not separator or not re.fullmatch(rf"[\w.-]+|{MONOTONE_KEY}\..+", key):
            raise InputError(
                mask_passwords(f"{argument!r} should be KEY=VALUE, such as timeout=30.")
            )
        if key.startswith((f"{FAMILIES_KEY}.", "search_space.")):
            parent_key = FAMILIES_KEY if key.startswith("model") else "search_space"
            raise InputError(f"{key} cannot be set alone. Give the whole of {parent_key}.")
        if key == "data.target" and key in overrides:
            raise InputError("data.target is given twice, but a study has one target. Remove one.")
        with _prefix_errors(key):
            is_verbatim = key in _TEXT_KEYS and text not in ("", "null") and text[0] != "["
            overrides[key] = text if is_verbatim else yaml_text.parse_yaml(text, _TEXT_KEYS, key)
    return overrides


@contextmanager
def _prefix_errors(location: Any) -> Iterator[None]:
    """Re-raise InputError with passwords masked and, unless it is None, `location` as a prefix."""
    try:
        yield
    except InputError as error:
        raise InputError(
            mask_passwords(f"{location}: {error}" if location else str(error))
        ) from None


def _read_study_file(path: Path) -> Mapping[str, Any]:
    remedy = "If it is a table, add --target COLUMN."
    if path.suffix.lower() in _TABLE_SUFFIXES + _ARCHIVE_SUFFIXES or path.name.startswith(
        BUNDLED_PREFIX
    ):
        raise InputError(f"This is not a study file. {remedy}")
    if path.is_dir():
        raise InputError(
            "This directory has no study.yaml. Give a study's output directory or its study file."
        )
    settings = yaml_text.read_yaml(path, _TEXT_KEYS)
    if not isinstance(settings, Mapping):
        raise InputError(f"A study file needs at least data.path and data.target. {remedy}")
    return settings


def _normalize_settings(settings: Mapping[str, Any], base_directory: Path) -> dict[str, Any]:
    """Resolve aliases, nest dotted keys, and resolve paths against `base_directory`.

    Null values are dropped, so an empty section takes its defaults.
    """
    settings = resolve_aliases(settings)
    nested = merge_dotted_keys(
        {}, {key: value for key, value in settings.items() if value is not None}
    )
    if isinstance(nested.get("data"), Mapping):
        nested = merge_dotted_keys(
            nested, _resolve_paths(flatten_keys(nested["data"], "data."), base_directory)
        )
    return _resolve_paths(nested, base_directory)


def _normalize_families(settings: dict[str, Any]) -> dict[str, Any]:
    """Convert `model.ref_functions` to a list if it is names joined by + or a single mapping."""
    model = settings.get("model")
    families = model.get("ref_functions") if isinstance(model, Mapping) else None
    if isinstance(families, str):
        return merge_dotted_keys(settings, {FAMILIES_KEY: parse_family_names(families)})
    if isinstance(families, Mapping):
        family_list = [{name: options} for name, options in families.items()]
        return merge_dotted_keys(settings, {FAMILIES_KEY: family_list})
    return settings


def _resolve_paths(values: Mapping[str, Any], base_directory: Path) -> dict[str, Any]:
    """Resolve the relative paths in `values` against `base_directory`.

    A `data.test` such as "20%" or "0,2" is not a path, and is converted to a fraction.
    """

    def resolve_value(key: str, value: Any) -> Any:
        if not isinstance(value, str | os.PathLike) or not (value := os.fspath(value)):
            return value
        if key == "storage" and (match := _SQLITE_URL_PATTERN.fullmatch(value)):
            return f"{match[1]}{base_directory / match[2]}{match[3]}"
        if key == "data.test" and (match := re.fullmatch(r"(\d*[.,]?\d+)\s*(%?)", value)):
            return float(match[1].replace(",", ".")) / (100 if match[2] else 1)
        is_builtin = (
            value.startswith(BUNDLED_PREFIX)
            or (key == "search_space" and _is_preset_name(value))
            or (key, value) == ("data.test", "auto")
        )
        if key in _PATH_KEYS and not is_builtin:
            return os.path.normpath(base_directory / os.path.expanduser(value))  # noqa: PTH111
        return value

    return {key: resolve_value(key, value) for key, value in values.items()}


def _is_formula_study(settings: Mapping[str, Any], config: StudyConfig) -> bool:
    """Return whether `search_space` is unset, and growth is sparse or the parameter limit small."""
    excluding_keys = {"try_first", GROWTH_KEY, *NON_SPARSE_KEYS} & {
        *settings,
        *flatten_keys(settings),
    }
    has_small_limit = (config.model.max_parameters or math.inf) <= _MAX_FORMULA_PARAMETER_COUNT
    is_sparse = config.model.growth == "sparse" or (has_small_limit and not excluding_keys)
    return "search_space" not in settings and is_sparse


def _is_preset_name(name: str) -> bool:
    """Return whether `name` has the form of a preset's name rather than of a path."""
    return re.fullmatch(r"[\w-]+", name) is not None


def _get_table_stem(settings: Mapping[str, Any]) -> str:
    """Return the file name of `data.path` without its suffixes, or "study" if there is none."""
    path = Path(
        str(flatten_keys(settings).get("data.path") or "study").removeprefix(BUNDLED_PREFIX)
    )
    return Path(path.stem if path.suffix in _ARCHIVE_SUFFIXES else path).stem or "study"


def _load_entries(search_space: str | Mapping[str, Any]) -> Entries:
    """Parse `search_space`: a mapping, the name of a preset or the path of a YAML file."""
    if isinstance(search_space, Mapping):
        return read_entries(search_space)
    preset_names = sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))
    is_preset = search_space in preset_names
    if _is_preset_name(search_space) and not is_preset:
        raise InputError(
            f"search_space is {search_space!r}, but the presets are {', '.join(preset_names)}. "
            f"Did you mean {find_closest_key(search_space, preset_names)}? "
            "For a file, give its name with .yaml."
        )
    with _prefix_errors(f"search_space {search_space}"):
        path = PRESET_DIRECTORY / f"{search_space}.yaml" if is_preset else Path(search_space)
        return read_entries(yaml_text.read_yaml(path))
