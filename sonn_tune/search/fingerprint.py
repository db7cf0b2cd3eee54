"""The data and settings that must not change for a study's trials to stay comparable."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from sonn_tune.config.dimension import (
    FAMILIES_KEY,
    FAMILY_OPTION_BY_KEY,
    FORMULA_KEYS,
    TRAINER_KEYS,
    write_entries,
)
from sonn_tune.config.keys import MONOTONE_KEY, flatten_keys
from sonn_tune.config.partial_settings import PartialSettings, parse_family_names, serialize_config
from sonn_tune.config.space import SearchSpace
from sonn_tune.config.study import StudyConfig
from sonn_tune.config.study_file import Study
from sonn_tune.model.metrics import MetricFunction, get_metric_name
from sonn_tune.training.problem import Problem

# Neither changes what a trial computes.
_IGNORED_KEYS = ("train.device", "model.num_classes")
# The version of the rules that prepare a table. `data/legacy.py` has those of version 1.
DATA_VERSION = 2


@dataclass(frozen=True)
class Fingerprint:
    """A study's rows, settings and search space, as JSON data. Field names are stored.

    `rows` is the training row count, and `digest` their hash. `settings` are by dotted key,
    defaults included, and `given` lists the keys that the user set. `entries` is the search space
    as written, and `space` the part of it that is searched.
    """

    rows: int
    digest: str
    settings: dict[str, Any]
    given: list[str]
    preset: str | None
    entries: dict[str, Any]
    space: dict[str, list[dict[str, Any]]]
    centred: bool = True
    data_version: int = DATA_VERSION

    @classmethod
    def from_study(
        cls, study: Study, space: SearchSpace, problem: Problem, stored: Fingerprint | None = None
    ) -> Self:
        """Compute the fingerprint, in the format of the `stored` one if the study is resumed."""
        centred = stored is None or stored.centred
        settings = collect_study_settings(study.config) | collect_trainer_settings(
            space.fixed_settings
        )
        searched_entries = {
            key: [dimension.model_dump(exclude_defaults=True) for dimension in alternatives]
            for key, alternatives in space.entries.items()
        }
        fingerprint = cls(
            len(problem.rows),
            _compute_digest(problem, centred),
            settings | {"metric": get_metric_name(problem.metric), "folds": problem.folds},
            list_user_keys(study) + ["metric"] * isinstance(problem.metric, MetricFunction),
            study.preset,
            write_entries(study.entries),
            searched_entries,
            centred,
            stored.data_version if stored else DATA_VERSION,
        )
        return cls(**json.loads(json.dumps(asdict(fingerprint))))

    @property
    def has_legacy_data(self) -> bool:
        """Whether the study's table must be prepared by the rules of an earlier release."""
        return self.data_version < DATA_VERSION

    def list_changes(self, new: Fingerprint) -> list[str]:
        """Describe each change under which new trials cannot be compared with the stored ones."""
        excluded_keys = {*self.space, *new.space, MONOTONE_KEY, *FORMULA_KEYS}
        fixed_keys = [
            key for key in self.settings if key in TRAINER_KEYS and key not in excluded_keys
        ]
        pruner_keys = ["pruner.resource", "pruner.min_resource", "pruner.reduction_factor"]
        pruner_keys += ["pruner.n_rungs"] * (self.settings["pruner.resource"] == "rows")
        if "hyperband" in (self.settings["pruner.name"], new.settings["pruner.name"]):
            pruner_keys.append("pruner.name")
        return [
            *self.list_score_changes(new),
            *self._list_setting_changes(new, pruner_keys + fixed_keys),
            *self._list_space_changes(new),
        ]

    def list_score_changes(self, new: Fingerprint) -> list[str]:
        """Describe each change under which the stored networks and values are invalid."""
        changes = self._list_setting_changes(new, ["seed"])
        if not changes and self.digest != new.digest:
            detail = "other values or columns"
            if self.rows != new.rows:
                detail = f"{self.rows} training rows, now {new.rows}"
            data_keys = [key for key in self.settings if key.startswith("data.")]
            changes = self._list_setting_changes(new, data_keys)
            changes = changes or [f"the data in data.path has changed ({detail})"]
        return changes + self._list_setting_changes(
            new, ["metric", "folds", "confirm_folds", "extra_teachers", MONOTONE_KEY, *FORMULA_KEYS]
        )

    def _list_setting_changes(self, new: Fingerprint, keys: list[str]) -> list[str]:
        pairs = ((key, self.settings[key], new.settings.get(key)) for key in keys)
        return [
            f"{key} was {json.dumps(old_value)} and is now {json.dumps(new_value)}"
            for key, old_value, new_value in pairs
            if old_value != new_value and key in new.settings
        ]

    def _list_space_changes(self, new: Fingerprint) -> Iterator[str]:
        for key in self.space | new.space:
            old_value, new_value = self.space.get(key), new.space.get(key)
            if old_value is None or new_value is None:
                yield f"{key} {'is no longer' if old_value else 'was not'} searched in search_space"
            elif len(old_value) != len(new_value) or not all(
                map(_is_same_or_wider, new_value, old_value, strict=True)
            ):
                old_text, new_text = (
                    json.dumps(entry[0] if len(entry) == 1 else entry)
                    for entry in (old_value, new_value)
                )
                yield f"search_space.{key} was {old_text} and is now {new_text}"


def collect_study_settings(config: StudyConfig) -> dict[str, Any]:
    """Return the settings outside `model` and `train` that trials or stored models depend on."""
    settings = config.model_dump(
        mode="json", include={"seed", "metric", "folds", "confirm_folds", "extra_teachers"}
    )
    for section in ("data", "pruner"):
        values = getattr(config, section).model_dump(mode="json", exclude={"path"})
        settings |= {f"{section}.{name}": value for name, value in values.items()}
    return settings | {"pruner.min_resource": config.pruner.first_rung}


def collect_trainer_settings(partial: PartialSettings) -> dict[str, Any]:
    """Return every trainer key's value. A family's option is a separate key only if it was set."""
    explicit_values = partial.defaults | partial.values
    keys = [
        key
        for key in TRAINER_KEYS
        if key not in _IGNORED_KEYS and (key not in FAMILY_OPTION_BY_KEY or key in explicit_values)
    ]
    families = serialize_config(partial.config)["model"]["ref_functions"]
    return json.loads(
        json.dumps({key: partial.get_value(key) for key in keys} | {FAMILIES_KEY: families})
    )


def list_user_keys(study: Study) -> list[str]:
    """Return the keys that the user set, in the study or as fixed entries of a custom space."""
    keys = [
        key
        for key, value in flatten_keys(study.user_settings).items()
        if value not in ("auto", None)
    ]
    user_entries = {} if study.preset else study.entries
    keys += [
        key for key, entry in user_entries.items() if any(dimension.is_fixed for dimension in entry)
    ]
    # A key whose value is a mapping, such as one by column, was flattened along with the sections.
    parent_keys = [key.rpartition(".")[0] for key in keys]
    return sorted(
        {"pruner.name" if key == "pruner" else key for key in keys}
        | {*parent_keys} & {*TRAINER_KEYS}
    )


def _is_same_or_wider(new_value: dict[str, Any], old_value: dict[str, Any]) -> bool:
    """Whether the dimension `new_value` equals `old_value`, or differs only by a wider range."""
    if "low" in new_value and "low" in old_value:
        low, high = (
            max(new_value["low"], old_value["low"]),
            min(new_value["high"], old_value["high"]),
        )
        new_value = new_value | {"low": low, "high": high}
    return _normalize_family_conditions(new_value) == _normalize_family_conditions(old_value)


def _normalize_family_conditions(entry: dict[str, Any]) -> dict[str, Any]:
    """Return `entry` with each list of families in its `when` condition as a set of names."""
    conditions = entry.get("when", {})
    family_sets = [{*parse_family_names(families)} for families in conditions.get(FAMILIES_KEY, ())]
    return entry | {"when": conditions | {FAMILIES_KEY: family_sets}}


def _compute_digest(problem: Problem, centred: bool) -> str:
    """Hash the rows in single precision, so that machines that round differently still agree.

    If `centred`, the first row is subtracted, which preserves small differences in large values.
    """
    schema, rows = problem.schema, problem.rows
    columns = [[feature.name, feature.levels] for feature in schema.features]
    digest = hashlib.sha256(json.dumps([columns, schema.task, schema.classes]).encode())
    for array in (a for a in (rows.x, rows.y, rows.weight, rows.group, rows.time) if a is not None):
        origin = np.nan_to_num(array[:1].astype("<f4"))
        digest.update(origin.tobytes() * centred)
        for chunk in np.array_split(array, 1 + array.size // 2**16):
            rounded = (chunk - origin.astype(float) if centred else chunk).astype("<f4", order="C")
            digest.update(np.where(np.isnan(rounded), np.float32("nan"), rounded).tobytes())
    return digest.hexdigest()
