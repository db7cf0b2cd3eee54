"""The entries of a search space: their schema, parsing and serialization."""

import re
from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import Field, FiniteFloat, PositiveFloat, model_validator

from sonn_tune.config.keys import MONOTONE_KEY, iterate_fields, resolve_aliases
from sonn_tune.config.section import Section
from sonn_tune.config.trainer import FAMILY_OPTIONS, FamilySettings, TrainerConfig
from sonn_tune.config.validation import format_unknown_key, validate_settings
from sonn_tune.errors import InputError

FAMILIES_KEY = "model.ref_functions"
GROWTH_KEY = "model.growth"
FORMULA_KEYS = ("model.formula", "model.initial_values", "model.bounds")
FAMILY_OPTION_BY_KEY = {
    f"{FAMILIES_KEY}.{family}.{option}": (family, option)
    for family, options in FAMILY_OPTIONS.items()
    for option in options
}
_FIELD_BY_KEY = dict(iterate_fields(TrainerConfig)) | {
    key: FamilySettings.model_fields[option] for key, (_, option) in FAMILY_OPTION_BY_KEY.items()
}
TRAINER_KEYS = list(_FIELD_BY_KEY)
# A study sets these itself, or they must be equal in all of its trials.
_UNSEARCHABLE_KEYS = (
    "model.type",
    "model.num_classes",
    "train.device",
    MONOTONE_KEY,
    *FORMULA_KEYS,
)


class Dimension(Section):
    """A range, a list of choices or a fixed value for one key, with optional conditions."""

    low: int | FiniteFloat | None = None
    """The inclusive lower bound. The range of an integer key contains only integers."""
    high: int | FiniteFloat | None = None
    """The inclusive upper bound."""
    log: bool = False
    """Whether to sample on a logarithmic scale."""
    step: int | PositiveFloat | None = None
    """Restricts the range to `low`, `low + step`, ..., `high`."""
    choices: tuple[Any, ...] | None = Field(None, min_length=1, max_length=1000)
    """The values to sample from, instead of a range."""
    value: Any = None
    """A fixed value. The study's `model` and `train` sections override it."""
    when: dict[str, Any] = Field(default_factory=dict)
    """Conditions: the entry applies only if each key has the given value, or one of a list."""

    @property
    def is_fixed(self) -> bool:
        return self.choices is None and self.low is None

    @property
    def extreme_values(self) -> tuple[Any, ...]:
        """The fixed value, the choices or the two bounds. If these are valid, every value is."""
        return (self.value,) if self.is_fixed else self.choices or (self.low, self.high)

    def get_closest_value(self, value: Any) -> Any:
        """Return `value` if it can be sampled, else the nearest in range or the first choice."""
        if self.choices is not None:
            return next((choice for choice in self.choices if choice == value), self.choices[0])
        assert self.low is not None and self.high is not None
        if not isinstance(value, int | float):
            # None means no limit, and strings such as `auto` stand for small values.
            value = self.high if value is None else self.low
        value = min(max(value, self.low), self.high)
        if self.step:
            value = round(self.low + round((value - self.low) / self.step) * self.step, 12)
        return type(self.low)(value)

    @model_validator(mode="after")
    def _validate_field_combination(self) -> Self:
        field_names = self.model_fields_set - {"when"}
        if field_names == {"value"} or (field_names == {"choices"} and self.choices):
            return self
        if self.low is None or self.high is None or field_names & {"value", "choices"}:
            raise ValueError("give either low and high, or choices, or a value")
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high}); swap them")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError(f"log needs low above 0 (it is {self.low}) and no step")
        if self.step is not None:
            step_count = (self.high - self.low) / self.step if self.step > 0 else None
            if step_count is None or abs(step_count - round(step_count)) > 1e-9:
                raise ValueError(
                    f"step ({self.step}) must be a positive divisor of high - low "
                    f"({self.high} - {self.low})"
                )
        return self


# Each key's alternatives. The first whose `when` holds applies.
Entries = dict[str, tuple[Dimension, ...]]


def read_entries(search_space: Any) -> Entries:
    """Parse `search_space`, a mapping from each trainer key to one entry or a list of entries."""
    if not isinstance(search_space, Mapping):
        raise InputError("search_space should map trainer keys to ranges, such as {low:, high:}.")
    entries: Entries = {}
    for key, raw_value in resolve_aliases(search_space, "search_space: ").items():
        if key not in TRAINER_KEYS:
            raise InputError(f"search_space: {format_unknown_key(str(key), TRAINER_KEYS)}")
        if key in _UNSEARCHABLE_KEYS:
            raise InputError(f"search_space: {key} cannot be searched. Remove it.")
        raw_entries = _ensure_list(raw_value)
        if not all(isinstance(entry, Mapping) for entry in raw_entries):
            raise InputError(
                f"search_space.{key} is {raw_value!r:.60}, but should be {{low: a, high: b}}, "
                "{choices: [a, b]} or {value: a}."
            )
        dimensions = (
            validate_settings(Dimension, entry, f"search_space.{key}.") for entry in raw_entries
        )
        entries[key] = tuple(_normalize_dimension(key, dimension) for dimension in dimensions)
    return entries


def write_entries(entries: Entries) -> dict[str, Any]:
    """Serialize `entries` as plain data. This is the inverse of `read_entries`."""
    serialized = {
        key: [dimension.model_dump(mode="json", exclude_unset=True) for dimension in alternatives]
        for key, alternatives in entries.items()
    }
    return {key: items[0] if len(items) == 1 else items for key, items in serialized.items()}


def normalize_value(key: str, value: Any) -> Any:
    """Return `value` as Optuna stores it: family names joined by +, and "1e-3" as a float."""
    if key == FAMILIES_KEY and isinstance(value, list | tuple):
        return "+".join(value) if all(isinstance(name, str) for name in value) else value
    if isinstance(value, str) and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+", value):
        return float(value)
    return value


def _ensure_list(value: Any) -> list[Any]:
    """Return the items of a non-empty list or tuple. Wrap any other `value` in a list."""
    return list(value) if isinstance(value, list | tuple) and value else [value]


def _normalize_dimension(key: str, dimension: Dimension) -> Dimension:
    """Return `dimension` with values of the type of `key`, and each condition as a list."""
    conditions, location = {}, f"search_space.{key}.when: "
    for condition_key, values in resolve_aliases(dimension.when, location).items():
        if condition_key not in TRAINER_KEYS:
            raise InputError(location + format_unknown_key(condition_key, TRAINER_KEYS))
        conditions[condition_key] = [
            normalize_value(condition_key, value) for value in _ensure_list(values)
        ]
    if dimension.is_fixed:
        updates = {"value": normalize_value(key, dimension.value)}
    elif dimension.choices:
        updates = {"choices": _normalize_choices(key, dimension.choices)}
    else:
        updates = _normalize_range(key, dimension)
    return dimension.model_copy(update=updates | ({"when": conditions} if conditions else {}))


def _normalize_choices(key: str, raw_choices: tuple[Any, ...]) -> tuple[Any, ...]:
    """Normalize `raw_choices`. Raise InputError unless they are distinct scalars."""
    choices = tuple(normalize_value(key, choice) for choice in raw_choices)
    if not all(isinstance(choice, bool | int | float | str | None) for choice in choices):
        raise InputError(
            f"search_space.{key}: choices should be scalars. Write families as "
            f"chebyshev+bump, and search their options as {FAMILIES_KEY}.chebyshev.degree."
        )
    if len(set(choices)) < len(choices):
        raise InputError(
            f"search_space.{key}: the choices {list(choices)} repeat a value "
            "(1 counts as true, and 0 as false). Remove one."
        )
    return choices


def _normalize_range(key: str, dimension: Dimension) -> dict[str, Any]:
    """Return `low`, `high` and `step` as floats if `key` accepts floats, else as integers."""
    number_type = float if _has_type(_FIELD_BY_KEY[key].annotation, float) else int
    range_fields = dimension.model_dump(include={"low", "high", "step"}, exclude_none=True)
    for name, value in range_fields.items():
        if number_type(value) != value:
            raise InputError(f"search_space.{key}.{name} is {value}, but should be an integer.")
    return {name: number_type(value) for name, value in range_fields.items()}


def _has_type(annotation: Any, expected_type: type) -> bool:
    """Return whether `annotation` is `expected_type` or contains it as a type argument."""
    return annotation is expected_type or any(
        _has_type(argument, expected_type) for argument in get_args(annotation)
    )
