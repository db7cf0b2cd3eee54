"""Trainer settings that are assembled one dotted key at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

from sonn_tune.config.dimension import FAMILIES_KEY, FAMILY_OPTION_BY_KEY, GROWTH_KEY
from sonn_tune.config.keys import merge_dotted_keys
from sonn_tune.config.trainer import FamilySettings, TrainerConfig
from sonn_tune.config.validation import validate_settings


@dataclass(frozen=True)
class PartialSettings:
    """`values` by dotted key, on top of `defaults` that replace the trainer's own defaults.

    An option of a neuron family applies only while that family is in `model.ref_functions`.
    """

    values: dict[str, Any]
    defaults: dict[str, Any] = field(default_factory=dict)

    def __or__(self, overrides: Mapping[str, Any]) -> PartialSettings:
        return replace(self, values={**self.values, **overrides})

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The nested `model` and `train` sections, with only the keys that have been set."""
        all_values = self.defaults | self.values
        values = {
            key: value for key, value in all_values.items() if key not in FAMILY_OPTION_BY_KEY
        }
        options = {
            FAMILY_OPTION_BY_KEY[key]: value
            for key, value in all_values.items()
            if key in FAMILY_OPTION_BY_KEY
        }

        def merge_options(family_name: str, inline_options: dict[str, Any]) -> dict[str, Any]:
            dotted_options = {
                option: value for (name, option), value in options.items() if name == family_name
            }
            if self._has_family_list:
                return dotted_options | inline_options
            return inline_options | dotted_options

        if options or isinstance(values.get(FAMILIES_KEY), str):
            values[FAMILIES_KEY] = [
                {name: merge_options(name, inline_options)}
                for name, inline_options in self._get_families()
            ]
        return merge_dotted_keys({"model": {}, "train": {}}, values)

    @cached_property
    def config(self) -> TrainerConfig:
        return validate_settings(TrainerConfig, self.settings)

    def get_value(self, key: str) -> Any:
        """Return the effective value of `key`, or None for an option of an unused family."""
        families = self.config.model.ref_functions
        if key == FAMILIES_KEY:
            return "+".join(family.name for family in families)
        if key in FAMILY_OPTION_BY_KEY:
            name, option = FAMILY_OPTION_BY_KEY[key]
            return next((getattr(f, option) for f in families if f.name == name), None)
        return reduce(getattr, key.split("."), self.config)

    def has_any_value(self, key: str, values: list[Any]) -> bool:
        """Return whether the effective value of `key` is in `values`.

        For `model.ref_functions`, a value matches if all the families that it names are in use.
        """
        if key == FAMILIES_KEY:
            names_in_use = set(parse_family_names(self.get_value(key)))
            return any(set(parse_family_names(value)) <= names_in_use for value in values)
        return self.get_value(key) in values

    def has_explicit_value(self, key: str) -> bool:
        """Return whether `values` sets `key`, directly or as an inline option of its family."""
        if key in FAMILY_OPTION_BY_KEY and self._has_family_list:
            name, option = FAMILY_OPTION_BY_KEY[key]
            inline_options = [options for family, options in self._get_families() if family == name]
            if inline_options and all(option in options for options in inline_options):
                return True
        return key in self.values

    @property
    def _has_family_list(self) -> bool:
        """Whether `values` gives `model.ref_functions` as a list, not as names joined by +."""
        return not isinstance(self.values.get(FAMILIES_KEY, ""), str)

    def _get_families(self) -> list[tuple[str, dict[str, Any]]]:
        """Return each family in use with its inline options, or default ones if only named."""
        relevant_keys = (GROWTH_KEY, FAMILIES_KEY) if self._has_family_list else (GROWTH_KEY,)
        values = {
            key: self.defaults[key] for key in (GROWTH_KEY, FAMILIES_KEY) if key in self.defaults
        }
        values |= {key: self.values[key] for key in relevant_keys if key in self.values}
        families = validate_settings(
            TrainerConfig, merge_dotted_keys({}, values)
        ).model.ref_functions
        entries = [(str(family.name), _get_explicit_options(family)) for family in families]
        if isinstance(joined_names := self.values.get(FAMILIES_KEY), str):
            return [
                (name, dict(entries).get(name, {})) for name in parse_family_names(joined_names)
            ]
        return entries


def serialize_config(config: TrainerConfig) -> dict[str, Any]:
    """Return `model` and `train` with their defaults, as JSON data that parses back to `config`."""
    sections = config.model_dump(include={"model", "train"})
    sections["model"]["ref_functions"] = [
        {family.name: _get_explicit_options(family)} for family in config.model.ref_functions
    ]
    # JSON has no infinity. Every key that may be infinite defaults to it, so it can be omitted.
    sections["train"] = {
        key: value for key, value in sections["train"].items() if value != float("inf")
    }
    return sections


def parse_family_names(joined_names: Any) -> list[str]:
    """Split `joined_names`, such as "bump+linear", into family names."""
    return [name.strip() for name in str(joined_names).split("+")]


def _get_explicit_options(family: FamilySettings) -> dict[str, Any]:
    return family.model_dump(exclude_unset=True, exclude={"name"})
