"""Reads and writes YAML 1.2 as plain data, within size limits. Parsing never executes code."""

import io
import json
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from sonn_tune.config.keys import MONOTONE_KEY
from sonn_tune.errors import InputError

MAX_BYTE_COUNT = 256 * 1024
MAX_VALUE_COUNT = 100_000
MAX_DEPTH = 32

_STRING_TAG = "tag:yaml.org,2002:str"
_NULL_TAG = "tag:yaml.org,2002:null"


def read_yaml(path: Path, text_keys: Collection[str] = ()) -> Any:
    """Read the file at `path`, and parse it with `parse_yaml`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTE_COUNT + 1)
    except OSError as error:
        raise InputError(f"Cannot read the file: {error.strerror}. Check its path.") from None
    if len(content) > MAX_BYTE_COUNT:
        raise InputError(f"The file is over {MAX_BYTE_COUNT // 1024} KB, the limit for settings.")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise InputError("The file is not UTF-8 text. Save it as YAML in UTF-8.") from None
    return parse_yaml(text, text_keys)


def parse_yaml(text: str, text_keys: Collection[str] = (), root_key: str = "") -> Any:
    """Parse `text`, the value of the dotted `root_key`. Return None for an empty document.

    Scalars under `text_keys` stay strings, since a column may be named 007 or true.
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        with warnings.catch_warnings(action="ignore"):
            root = yaml.compose(text)
            if root is None:
                return None
            _validate_and_tag_nodes(root, root_key, text_keys)
            return yaml.constructor.construct_document(root)
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:
        raise (error if isinstance(error, InputError) else _convert_error(error, text)) from None


def dumps(value: Any) -> str:
    """Serialize `value` as YAML, preserving the order of mapping keys."""
    yaml = YAML(typ="safe", pure=True)
    yaml.width = 100
    yaml.representer.sort_base_mapping_type_on_output = False
    with io.StringIO() as stream:
        yaml.dump(value, stream)
        return stream.getvalue()


def _validate_and_tag_nodes(root: Node, root_key: str, text_keys: Collection[str]) -> None:
    """Enforce the size limits, and tag the scalars under `text_keys` as strings.

    The traversal follows aliases, so it measures the expanded document before that is constructed.
    """
    stack, value_count = [(root, root_key, 0)], 0
    while stack:
        node, key, depth = stack.pop()
        value_count += 1 if isinstance(node, ScalarNode) else len(node.value)
        if value_count > MAX_VALUE_COUNT or depth > MAX_DEPTH:
            raise InputError(
                f"The YAML expands past the limit of {MAX_VALUE_COUNT:,} values in {MAX_DEPTH} "
                "levels. Remove the aliases that repeat or contain one another."
            )
        if isinstance(node, MappingNode):
            for key_node, value_node in node.value:
                if not isinstance(key_node, ScalarNode):
                    line_number = key_node.start_mark.line + 1
                    raise InputError(f"The key on line {line_number} is not a scalar.")
                if key == MONOTONE_KEY:
                    key_node.tag = _STRING_TAG
                stack.append((value_node, f"{key}.{key_node.value}".lstrip("."), depth + 1))
        elif isinstance(node, SequenceNode):
            stack += [(item_node, key, depth + 1) for item_node in node.value]
        elif key in text_keys and node.tag != _NULL_TAG:
            node.tag = _STRING_TAG


def _convert_error(error: Exception, text: str) -> InputError:
    """Describe the parser's `error` without quoting the source line, which may hold a password."""
    mark = getattr(error, "problem_mark", None)
    problem = str(getattr(error, "problem", None) or getattr(error, "reason", "an invalid value"))
    remedy = "Check the indentation, the brackets, the quotes and the space after each colon."
    if isinstance(error, DuplicateKeyError):
        problem, remedy = problem.split(" with value")[0], "Remove one of them."
    elif "\t" in text or "\xa0" in text:
        remedy = "Use plain spaces in place of tabs and no-break spaces."
    elif "escape" in problem or "hexdecimal" in problem:
        remedy = "Put a path with backslashes in single quotes."
    location = f" on line {mark.line + 1}" if mark else ""
    return InputError(f"The YAML is not valid{location}: {problem}. {remedy}")
