"""Converts pydantic's errors into messages that name the key, the value and the remedy."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import reduce
from typing import Any

from pydantic import BaseModel, ValidationError

from sonn_tune.config.keys import KEY_ALIASES, find_closest_key, flatten_keys, iterate_fields
from sonn_tune.config.passwords import mask_passwords
from sonn_tune.config.torchsonn import UNSUPPORTED_KEYS
from sonn_tune.errors import InputError

_MAX_MESSAGE_COUNT = 12
_MAX_VALUE_LENGTH = 60


def validate_settings[Schema: BaseModel](
    schema: type[Schema], settings: Any, prefix: str = ""
) -> Schema:
    """Validate `settings` against `schema`, or raise InputError with one line per invalid key.

    `prefix` is the dotted path of `settings` in its file, such as "search_space.".
    """
    try:
        instance = schema.model_validate(settings)
    except ValidationError as error:
        raise InputError("\n".join(_format_errors(schema, settings, error, prefix))) from None
    for key, value in flatten_keys(settings if isinstance(settings, Mapping) else {}).items():
        # pydantic coerces true to the number 1.
        if isinstance(value, bool) and type(_get_parsed_value(instance, key)) in (int, float):
            raise InputError(f"{prefix}{key} is {value}, but should be a number.")
    return instance


def format_unknown_key(key: str, known_keys: list[str]) -> str:
    """Return the error message for `key`, with the closest of `known_keys` as a suggestion."""
    if key in UNSUPPORTED_KEYS:
        return f"{key} is a TorchSONN key that is not supported. Remove it."
    aliases = [alias for alias, full_key in KEY_ALIASES.items() if full_key in known_keys]
    return f"{key} is not a known key. Did you mean {find_closest_key(key, known_keys + aliases)}?"


def _get_parsed_value(instance: Any, key: str) -> Any:
    """Return the attribute of `instance` at the dotted `key`, or None if there is none."""
    return reduce(lambda section, name: getattr(section, name, None), key.split("."), instance)


def _format_errors(
    schema: type[BaseModel], settings: Any, validation_error: ValidationError, prefix: str
) -> list[str]:
    """Return one message per invalid key. Unsupported TorchSONN keys share the first message."""
    leaf_keys = [prefix + key for key, _ in iterate_fields(schema)]
    known_keys = leaf_keys + sorted({key.rpartition(".")[0] for key in leaf_keys} - {""})
    errors_by_key: dict[str, list[Any]] = {}
    for error in validation_error.errors():
        if error["type"] == "too_short" and error["input"]:
            continue  # The list is too short only because of invalid items, which are reported.
        errors_by_key.setdefault(prefix + _get_error_key(settings, error), []).append(error)
    unsupported_keys = [
        key for key in errors_by_key if key in UNSUPPORTED_KEYS and key not in known_keys
    ]
    messages = [
        _format_key_errors(key, errors, known_keys)
        for key, errors in errors_by_key.items()
        if key not in unsupported_keys
    ]
    if unsupported_keys:
        key_list = ", ".join(unsupported_keys)
        messages.insert(0, f"These TorchSONN keys are not supported; remove them: {key_list}.")
    return messages[:_MAX_MESSAGE_COUNT]


def _get_error_key(settings: Any, error: Any) -> str:
    """Return the path of `error` in `settings`, without pydantic's labels for union members."""
    key, node = "", settings
    for segment in error["loc"]:
        if isinstance(node, Mapping) and (segment in node or error["type"] == "missing"):
            key, node = f"{key}.{segment}", node.get(segment) or {}
        elif isinstance(node, list | tuple) and isinstance(segment, int):
            key, node = f"{key}[{segment}]", node[segment]
        elif isinstance(node, Mapping) and len(node) == 1 and key.endswith("]"):
            # A family is written `name: {options}`, and pydantic's path omits the name.
            ((name, node),) = node.items()
            key += f".{name}.{segment}" if isinstance(node, Mapping) and segment in node else ""
    return key.lstrip(".")


def _format_key_errors(key: str, errors: list[Any], known_keys: list[str]) -> str:
    """Return one message for the `errors` of `key`. A union has one error per member."""
    first_error = errors[0]
    if first_error["type"] in ("extra_forbidden", "invalid_key"):
        return format_unknown_key(key, known_keys)
    if first_error["type"] == "missing":
        return f"{key.rstrip('.')} is required."
    if first_error["type"] == "value_error":
        reason = str(first_error["ctx"]["error"]).rstrip(".")
        return f"{key.rstrip('.')}: {reason}." if key else f"{reason[0].upper()}{reason[1:]}."
    constraints = ", or ".join(dict.fromkeys(map(_format_constraint, errors)))
    value = first_error["input"]
    value_text = mask_passwords(repr(value))
    if len(value_text) > _MAX_VALUE_LENGTH:
        value_text = f"{value_text[:_MAX_VALUE_LENGTH]}..."
    suggestion = _suggest_literal(value, errors)
    return f"{key or 'The study'} is {value_text}, but {constraints}.{suggestion}"


def _format_constraint(error: Any) -> str:
    """Return the violated constraint as a clause, such as "should be a valid number"."""
    if error["type"] in ("model_type", "dict_type"):
        return "should be a mapping of keys to values"
    if error["type"] in ("tuple_type", "list_type"):
        return "should be a list, such as [a, b]"
    message = error["msg"].split(", unable")[0]
    return message[message.find("should") :] if "should" in message else message.lower()


def _suggest_literal(value: Any, errors: list[Any]) -> str:
    """Return a sentence naming the allowed literal closest to `value`, or "" if none is close."""
    expected = "".join(e["ctx"]["expected"] for e in errors if e["type"] == "literal_error")
    matches = get_close_matches(str(value).lower(), expected.split("'")[1::2], n=1)
    return f" Did you mean {matches[0]}?" if matches else ""
