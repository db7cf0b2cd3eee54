"""A search space: the settings that a study fixes, and those that its trials sample."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Any

from sonn_tune.config.dimension import (
    FAMILIES_KEY,
    FAMILY_OPTION_BY_KEY,
    GROWTH_KEY,
    TRAINER_KEYS,
    Dimension,
    Entries,
    normalize_value,
)
from sonn_tune.config.keys import flatten_keys, resolve_aliases
from sonn_tune.config.load import NON_SPARSE_KEYS, parse_trainer_config
from sonn_tune.config.partial_settings import PartialSettings
from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.config.validation import format_unknown_key, validate_settings
from sonn_tune.errors import InputError

MAX_GRID_SIZE = 10_000

Params = dict[str, Any]
# Returns the value for a key, given its dimension and the settings that are decided so far.
ValueSampler = Callable[[str, Dimension, PartialSettings], Any]


@dataclass(frozen=True)
class SearchSpace:
    """The settings that all trials share, and the `entries` that they sample.

    `entries` is in topological order: each key follows the keys that its conditions name.
    """

    fixed_settings: PartialSettings
    entries: Entries

    @classmethod
    def from_entries(
        cls, entries: Entries, fixed_sections: Mapping[str, Any], defaults: Params | None = None
    ) -> SearchSpace:
        """Build a space without the `entries` that `fixed_sections` sets or deactivates.

        A resumed study passes its stored `defaults`. It skips the check for keys that have no
        effect, since that check may have become stricter after the study was created.
        """
        fixed_settings = PartialSettings(flatten_keys(fixed_sections), defaults or {})
        searched_entries: Entries = {}
        for key in _sort_keys_by_dependency(entries):
            _validate_conditions(key, entries[key])
            simplified = [
                _simplify_conditions(key, dimension, fixed_settings, searched_entries)
                for dimension in entries[key]
            ]
            reachable = tuple(dimension for dimension in simplified if dimension is not None)
            if fixed_settings.has_explicit_value(key) or not reachable:
                continue
            if _is_sparse_growth_overridden(key, first := reachable[0], fixed_settings):
                continue
            if first.is_fixed and not first.when:
                fixed_settings |= {key: first.value}
            else:
                searched_entries[key] = reachable if first.when else (first,)
        space = cls(fixed_settings, searched_entries)
        is_resumed = defaults is not None
        space._validate_entries(
            partial(validate_settings, TrainerConfig) if is_resumed else parse_trainer_config
        )
        return space

    def sample_settings(self, sample_value: ValueSampler) -> tuple[Params, PartialSettings]:
        """Return one trial's sampled parameters and its complete settings.

        `sample_value` is called only for the keys whose conditions hold.
        """
        params, settings = {}, self.fixed_settings
        for key in self.entries:
            if (dimension := self.get_active_dimension(key, settings)) is None:
                continue
            if not dimension.is_fixed:
                params[key] = sample_value(key, dimension, settings)
            settings |= {key: params.get(key, dimension.value)}
        return params, settings

    def get_active_dimension(self, key: str, settings: PartialSettings) -> Dimension | None:
        """Return the first entry of `key` whose conditions hold in `settings`, or None."""
        for dimension in self.entries[key]:
            if all(settings.has_any_value(*condition) for condition in dimension.when.items()):
                return dimension
        return None

    def complete_params(self, params: Params) -> tuple[Params, PartialSettings]:
        """Complete `params` with the trainer's defaults, and move every value into its range."""
        return self.sample_settings(
            lambda key, dimension, settings: dimension.get_closest_value(
                params.get(key, settings.get_value(key))
            )
        )

    def parse_listed_trial(self, entry: Mapping[str, Any]) -> Params:
        """Return the parameters of a `try_first` entry. Raise InputError if outside the space."""
        raw_params = flatten_keys(resolve_aliases(entry, "try_first: "))
        listed_params = {key: normalize_value(key, value) for key, value in raw_params.items()}
        closest_params = self.complete_params(listed_params)[0]
        for key, value in listed_params.items():
            if key not in TRAINER_KEYS:
                raise InputError(f"try_first: {format_unknown_key(key, TRAINER_KEYS)}")
            if key not in closest_params:
                raise InputError(
                    f"try_first: {key} is not searched under these settings. "
                    "Remove it, or give it a range in search_space."
                )
            if closest_params[key] != value:
                raise InputError(
                    f"try_first: {key} is {value!r}, which search_space does not include. "
                    f"Widen search_space, or use {closest_params[key]!r}."
                )
        return {key: closest_params[key] for key in listed_params}

    def enumerate_grid(self) -> list[Params] | None:
        """Return all points, or None if a range is continuous or they exceed `MAX_GRID_SIZE`."""
        values_by_dimension_id = {
            id(dimension): list(_iterate_grid_values(dimension))
            for alternatives in self.entries.values()
            for dimension in alternatives
        }
        if not all(0 < len(values) <= MAX_GRID_SIZE for values in values_by_dimension_id.values()):
            return None
        points: list[tuple[Params, PartialSettings]] = [({}, self.fixed_settings)]
        for key in self.entries:
            previous_points, points = points, []
            for params, settings in previous_points:
                if (dimension := self.get_active_dimension(key, settings)) is None:
                    points.append((params, settings))
                    continue
                for value in values_by_dimension_id[id(dimension)]:
                    new_params = params if dimension.is_fixed else params | {key: value}
                    points.append((new_params, settings | {key: value}))
                if len(points) > MAX_GRID_SIZE:
                    return None
        return [params for params, _ in points]

    def _validate_entries(self, validate: Callable[[Params], TrainerConfig]) -> None:
        """Call `validate` on each entry's extreme values under each searched `model.growth`."""
        validate(self.complete_params({})[1].settings)
        growth_options = [
            {GROWTH_KEY: growth}
            for dimension in self.entries.get(GROWTH_KEY, ())
            for growth in dimension.extreme_values
        ] or [{}]
        for key, alternatives in self.entries.items():
            distributions = {(d.choices, d.log) for d in alternatives if not d.is_fixed}
            if len(distributions) > 1:
                raise InputError(
                    f"search_space.{key}: entries that can apply in one study need the same "
                    "choices and the same log setting."
                )
            for dimension in alternatives:
                enabling_params = {name: values[0] for name, values in dimension.when.items()}
                for growth_params, value in product(growth_options, dimension.extreme_values):
                    params = enabling_params | growth_params | {key: value}
                    try:
                        validate(self.complete_params(params)[1].settings)
                    except InputError as error:
                        raise InputError(f"search_space.{key}: {error}") from None


def _is_sparse_growth_overridden(
    key: str, dimension: Dimension, fixed_settings: PartialSettings
) -> bool:
    """Return whether `dimension` fixes sparse growth although a non-sparse key is set."""
    is_sparse = key == GROWTH_KEY and dimension.is_fixed and dimension.value == "sparse"
    return is_sparse and any(map(fixed_settings.has_explicit_value, NON_SPARSE_KEYS))


def _sort_keys_by_dependency(entries: Entries) -> list[str]:
    """Sort the keys topologically. `model.growth` is first, since other defaults depend on it."""
    dependencies_by_key = {}
    for key, alternatives in entries.items():
        dependencies = [GROWTH_KEY] * (key != GROWTH_KEY) + [FAMILIES_KEY] * (
            key in FAMILY_OPTION_BY_KEY
        )
        dependencies += [name for dimension in alternatives for name in dimension.when]
        dependencies_by_key[key] = [name for name in dependencies if name in entries]
    try:
        return list(TopologicalSorter(dependencies_by_key).static_order())
    except CycleError as error:
        cycle = " and ".join(dict.fromkeys(error.args[1]))
        raise InputError(
            f"search_space: {cycle} depend on one another. Remove one of their when conditions."
        ) from None


def _validate_conditions(key: str, alternatives: tuple[Dimension, ...]) -> None:
    """Reject invalid values in `when`, since a misspelled one would silently disable its entry."""
    for dimension in alternatives:
        for condition_key, values in dimension.when.items():
            for value in values:
                try:
                    PartialSettings({condition_key: value}).config  # noqa: B018
                except InputError as error:
                    raise InputError(f"search_space.{key}.when: {error}") from None


def _simplify_conditions(
    key: str, dimension: Dimension, fixed_settings: PartialSettings, searched_entries: Entries
) -> Dimension | None:
    """Drop the conditions of `dimension` that `fixed_settings` satisfies in every trial.

    Return None if `fixed_settings` violates one, so that the entry never applies.
    """
    conditions = dict(dimension.when)
    if key in FAMILY_OPTION_BY_KEY:
        family_name = FAMILY_OPTION_BY_KEY[key][0]
        required_families = conditions.get(FAMILIES_KEY, [family_name])
        conditions[FAMILIES_KEY] = [f"{names}+{family_name}" for names in required_families]
    remaining_conditions = {}
    for condition_key, values in conditions.items():
        has_variable_default = GROWTH_KEY in searched_entries or (
            condition_key in FAMILY_OPTION_BY_KEY and FAMILIES_KEY in searched_entries
        )
        if condition_key in searched_entries or (
            has_variable_default and not fixed_settings.has_explicit_value(condition_key)
        ):
            remaining_conditions[condition_key] = values
        elif not fixed_settings.has_any_value(condition_key, values):
            return None
    return dimension.model_copy(update={"when": remaining_conditions})


def _iterate_grid_values(dimension: Dimension) -> Iterator[Any]:
    """Yield up to `MAX_GRID_SIZE + 1` values of `dimension`, or none for a continuous range."""
    low, high = dimension.low, dimension.high
    if low is None or high is None:
        yield from dimension.extreme_values
    elif step := dimension.step or isinstance(low, int) or low == high:
        step_count = min(round((high - low) / step), MAX_GRID_SIZE)
        yield from (dimension.get_closest_value(low + k * step) for k in range(step_count + 1))
