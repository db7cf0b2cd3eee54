"""Dotted keys, such as `train.optimizer.name`, their aliases and the equivalent nested mappings."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sonn_tune.errors import InputError

# Its value maps column names to directions. Column names are not keys, and may contain dots.
MONOTONE_KEY = "model.monotone"
# Short names for the keys of the two stop rules. Each is accepted alone or under `train`.
KEY_ALIASES = {
    "margin": "train.stop_train_epsilon_condition",
    "min_delta": "train.stop_train_min_delta",
    "tolerance": "train.early_stop_tolerance_steps",
    "smoothing": "train.eval_smoothing_factor",
}
# Sections that may be written as their `name` alone, as in `pruner: median`.
_NAMED_SECTIONS = ("sampler", "pruner")


def iterate_fields(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield the dotted key and the field of every leaf of `schema`, recursing into its sections."""
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from iterate_fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def flatten_keys(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `nested` by dotted key. The value of `model.monotone` is one leaf."""
    value_by_key: dict[str, Any] = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, Mapping) and key != MONOTONE_KEY
        value_by_key |= flatten_keys(value, f"{key}.") if is_section else {key: value}
    return value_by_key


def merge_dotted_keys(
    nested: Mapping[str, Any], values: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """Return a copy of `nested` in which each dotted key of `values` is set.

    Sections are set first, so `train.steps` survives a `train` section that follows it.
    `prefix` is the dotted path of `nested` itself.
    """
    if prefix == f"{MONOTONE_KEY}.":
        return {**nested, **values}
    merged = dict(nested)
    section_keys = [k for k, v in values.items() if isinstance(v, Mapping) or k in _NAMED_SECTIONS]
    section_keys.sort(key=lambda key: str(key).count("."))
    for key, value in (dict.fromkeys(section_keys) | dict(values)).items():
        name, dot, subkey = str(key).partition(".")
        section = merged.get(name)
        if isinstance(section, str) and prefix + name in _NAMED_SECTIONS:
            section = {"name": section}
        section = section if isinstance(section, Mapping) else {}
        merged[name] = (
            merge_dotted_keys(section, {subkey: value}, f"{prefix}{name}.") if dot else value
        )
    return merged


def resolve_aliases(settings: Mapping[str, Any], location: str = "") -> dict[str, Any]:
    """Return `settings` with each of `KEY_ALIASES` replaced by its full key.

    Raise InputError if one key is given in two spellings. `location` prefixes that message.
    """
    spelling_by_key: dict[str, str] = {}

    def resolve_key(spelling: Any) -> Any:
        key = KEY_ALIASES.get(str(spelling).removeprefix("train."), spelling)
        if (first_spelling := spelling_by_key.setdefault(key, spelling)) != spelling:
            raise InputError(
                f"{location}{first_spelling} and {spelling} are two names for one key. "
                "Remove one of them."
            )
        return key

    resolved = {resolve_key(key): value for key, value in settings.items()}
    if isinstance(train_section := resolved.get("train"), Mapping):
        resolved["train"] = {
            resolve_key(f"train.{name}").removeprefix("train."): value
            for name, value in train_section.items()
        }
    return resolved


def find_closest_key(key: str, known_keys: Iterable[str]) -> str:
    """Return the likeliest of `known_keys` for a misspelled, truncated or misplaced `key`."""
    section, _, name = key.lower().rpartition(".")
    # Keys of the same section come first, so they win ties.
    candidates = sorted(known_keys, key=lambda candidate: candidate.rpartition(".")[0] != section)
    leaf_names = [candidate.rpartition(".")[2] for candidate in candidates]
    matches = get_close_matches(name, leaf_names, n=1, cutoff=0.75)
    matches = matches or [leaf_name for leaf_name in leaf_names if name in leaf_name]
    if matches:
        return candidates[leaf_names.index(matches[0])]
    return get_close_matches(key.lower(), candidates, n=1, cutoff=0.0)[0]
