"""Resume a stored study with the defaults and the preset that it started with."""

from dataclasses import replace
from typing import Any

from sonn_tune.config.dimension import GROWTH_KEY, TRAINER_KEYS, read_entries
from sonn_tune.config.keys import merge_dotted_keys
from sonn_tune.config.partial_settings import PartialSettings
from sonn_tune.config.study import StudyConfig
from sonn_tune.config.study_file import Study
from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.config.validation import validate_settings
from sonn_tune.search.fingerprint import (
    Fingerprint,
    collect_study_settings,
    collect_trainer_settings,
    list_user_keys,
)

# Keys that a release added, each with the value that reproduces the earlier behaviour.
# A key whose default reproduces it needs no entry.
ADDED_KEYS: dict[str, Any] = {
    "model.link": "identity",
    "train.loss": "squared",
    "model.max_features": 5000,
    "data.duplicates": "independent",
    "data.outliers": "keep",
    "data.order": "none",
}

_ANY_PRESET = "*"


def restore_stored_defaults(study: Study, stored: Fingerprint) -> Study:
    """Return `study` with the `stored` value of each key that the user set neither then nor now."""
    if study.config.data.target != stored.settings["data.target"]:
        return study  # This is a different study, which the fingerprint check rejects.
    stored_defaults = {
        key: value for key, value in stored.settings.items() if key not in stored.given
    }
    user_keys = list_user_keys(study)
    overrides = {
        key: stored_defaults[key]
        for key, value in collect_study_settings(study.config).items()
        if key not in user_keys and stored_defaults.get(key, value) != value
    }
    user_settings = study.config.model_dump(exclude_unset=True)
    config = validate_settings(StudyConfig, merge_dotted_keys(user_settings, overrides))
    current_defaults = _get_trainer_defaults(stored.settings[GROWTH_KEY])
    defaults = {
        key: value
        for key, value in stored_defaults.items()
        if key in TRAINER_KEYS and (key == GROWTH_KEY or value != current_defaults.get(key))
    }
    is_same_preset = study.preset and stored.preset in (study.preset, _ANY_PRESET)
    entries = read_entries(stored.entries) if is_same_preset else study.entries
    return replace(study, config=config, entries=entries, defaults=defaults)


def parse_stored_fingerprint(record: dict[str, Any], task: str) -> Fingerprint:
    """Parse the fingerprint in a study's `record`, of any store version."""
    fields = record["fingerprint"]
    stored = _migrate_version_1(fields, task) if record["version"] == 1 else Fingerprint(**fields)
    if record["version"] < 3:
        stored = replace(stored, data_version=1)
    settings = ADDED_KEYS | stored.settings
    # Only the target is required, and a stored study has one.
    config = StudyConfig.model_validate({"name": "-", "data": {"target": ""}})
    defaults = collect_study_settings(config) | _get_trainer_defaults(
        settings.get(GROWTH_KEY, "residual")
    )
    return replace(stored, settings=defaults | settings)


def parse_stored_config(settings: dict[str, Any]) -> TrainerConfig:
    """Parse a stored trial's `model` and `train` sections, from any release."""
    added_settings = merge_dotted_keys(
        {}, {key: value for key, value in ADDED_KEYS.items() if key in TRAINER_KEYS}
    )
    sections = {name: added_settings.get(name, {}) | values for name, values in settings.items()}
    return validate_settings(TrainerConfig, sections)


def _get_trainer_defaults(growth: str) -> dict[str, Any]:
    return collect_trainer_settings(PartialSettings({GROWTH_KEY: growth}))


def _migrate_version_1(old: dict[str, Any], task: str) -> Fingerprint:
    """Convert version 1, which stored neither the user's keys nor what `auto` resolved to."""
    row_count, settings = old["rows"]["count"], old["reading"] | old["scoring"] | old["fixed"]
    settings |= {"seed": old["seed"], "data.task": task}
    settings["pruner.name"] = "hyperband" if old["hyperband"] else "successive_halving"
    if settings["folds"] == "auto":
        settings["folds"] = 4 if row_count < 2500 else 1
    user_keys = ["seed", *(key for key in old["reading"] if key not in ("data.task", "data.test"))]
    digest, space = old["rows"]["digest"], old["space"]
    return Fingerprint(
        row_count, digest, settings, user_keys, _ANY_PRESET, space, space, centred=False
    )
