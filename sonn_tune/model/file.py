"""The model file: versioned JSON that is validated when read, and never executed."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from sonn_tune.errors import InputError
from sonn_tune.model.checks import check_model, check_network
from sonn_tune.model.migration import recover_formula, upgrade_version_1
from sonn_tune.model.model import Model
from sonn_tune.model.network import Network

FORMAT = "sonn-tune model"
VERSION = 3
MAX_BYTES = 256 << 20

_MAX_LINE_LENGTH = 100
_encode_line = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
_REMEDY = "Use a model.json as a study wrote it; `sonn-tune report` writes it again."


def dumps(model: Model) -> str:
    return (
        _format_json(_add_header(_get_adapter(Model).dump_python((model,), mode="json")[0])) + "\n"
    )


def read_model(path: Path | str) -> Model:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is over {MAX_BYTES >> 20} MB, so it is not a model. {_REMEDY}"
            )
        return loads(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {_REMEDY}") from error


def loads(data: bytes, name: str) -> Model:
    content, version = _parse_document(data, name)
    try:
        (model,) = _get_adapter(Model).validate_python([content])
        model = replace(model, networks=tuple(map(_restore_empty_shapes, model.networks)))
        check_model(model)
    except ValueError as error:
        raise InputError(f"{name} is damaged: {_describe_error(error)}. {_REMEDY}") from error
    return replace(model, networks=_upgrade_networks(model.networks, version))


def dump_networks(networks: tuple[Network, ...]) -> bytes:
    content = {"networks": _get_adapter(Network).dump_python(tuple(networks), mode="json")}
    return json.dumps(_add_header(content), separators=(",", ":")).encode()


def load_networks(data: bytes) -> tuple[Network, ...]:
    content, version = _parse_document(data, "A trial's stored network")
    try:
        networks = tuple(
            map(
                _restore_empty_shapes,
                _get_adapter(Network).validate_python(content.get("networks")),
            )
        )
        for network in networks:
            check_network(network)
    except ValueError as error:
        raise InputError(
            f"A trial's stored network is damaged: {_describe_error(error)}. "
            "Restore the study's database from a copy, or start a study with another name."
        ) from error
    return _upgrade_networks(networks, version)


@cache
def _get_adapter(item_type: Any) -> TypeAdapter[Any]:
    # Only a container takes a config, which the dataclasses inside it then inherit.
    return TypeAdapter(
        tuple[item_type, ...], config=ConfigDict(extra="forbid", allow_inf_nan=False)
    )


def _add_header(content: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, **content}


def _parse_document(data: bytes, name: str) -> tuple[dict[str, Any], int]:
    """Parse a stored document. Return its content and the version that it was written in."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is damaged or is not JSON: {error}. {_REMEDY}") from error
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise InputError(f"{name} is not a sonn-tune model. {_REMEDY}")
    version = document.pop("version", None)
    if type(version) is not int or version < 1:
        raise InputError(f"{name} is damaged: its version is {version!r}. {_REMEDY}")
    if version > VERSION:
        raise InputError(
            f"{name} has format version {version}, from a newer sonn-tune; this one reads up to "
            f"version {VERSION}. Upgrade sonn-tune."
        )
    if version == 1:
        with suppress(LookupError, TypeError, AttributeError):  # Validation names the damage.
            upgrade_version_1(document)
    return document, version


def _upgrade_networks(networks: tuple[Network, ...], version: int) -> tuple[Network, ...]:
    """A network without blocks is a linear model in every version, so it needs no upgrade."""
    return tuple(recover_formula(n) if version < 3 and n.blocks else n for n in networks)


def _restore_empty_shapes(network: Network) -> Network:
    """Restore the second dimension that an empty array loses in JSON."""
    head = network.head
    if not head.weights.size:
        head = replace(head, weights=head.weights.reshape(0, head.bias.size))
    return replace(network, head=head, blocks=tuple(b for b in network.blocks if b.reads.size))


def _describe_error(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first_error = error.errors()[0]
    return f"{'.'.join(map(str, first_error['loc'][1:]))}: {first_error['msg']}"


def _format_json(value: Any, indent: str = "") -> str:
    """Format `value` as JSON with one line per feature, input and matrix row."""
    if not _is_nested(value) or (
        _is_matrix(value) and len(_encode_line(value)) <= _MAX_LINE_LENGTH
    ):
        return _encode_line(value)
    inner = indent + " "
    if isinstance(value, dict):
        lines = [
            f"{inner}{_encode_line(key)}: {_format_json(item, inner)}"
            for key, item in value.items()
        ]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + _format_json(item, inner) for item in value) + f"\n{indent}]"


def _is_nested(value: Any) -> bool:
    if isinstance(value, dict):
        inner = [item for item in value.values() if isinstance(item, list | dict)]
        return any(isinstance(item, dict) or _is_nested(item) for item in inner)
    return isinstance(value, list) and bool(value) and isinstance(value[0], list | dict)


def _is_matrix(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], list)
