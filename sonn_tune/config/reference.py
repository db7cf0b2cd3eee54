"""Writes docs/study-file.md from the schema: `python -m sonn_tune.config.reference FILE`."""

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from sonn_tune.config import yaml_text
from sonn_tune.config.dimension import Dimension
from sonn_tune.config.keys import KEY_ALIASES, flatten_keys, iterate_fields
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.config.partial_settings import serialize_config
from sonn_tune.config.study import StudyConfig
from sonn_tune.config.trainer import FAMILY_OPTIONS, FamilySettings
from sonn_tune.files import write_text

_INTRODUCTION = f"""# The study file

<!-- Generated from the schema by: python -m sonn_tune.config.reference docs/study-file.md -->

A study is a YAML file. Only `data.path` and `data.target` are required:

```yaml
data:
  path: concrete.csv
  target: strength
timeout: 120
model:
  max_parameters: 200
```

Any key can be overridden after the file, as in `sonn-tune concrete.yaml n_trials=50 pruner=none`.
Paths in the file are relative to the file, and paths on the command line to the working directory.
A key under `model` or `train` is fixed: it is not searched. [search.md](search.md) explains search
spaces and pruning, and [clusters.md](clusters.md) storage and resuming.

The file is YAML 1.2, so `1e-4` is a number. The limits are
{yaml_text.MAX_BYTE_COUNT // 1024} KB and, after YAML aliases are expanded,
{yaml_text.MAX_VALUE_COUNT:,} values.
"""
_ALIASES_INTRODUCTION = """## Aliases

An alias is accepted wherever its key is: in a study file (at the top level or under `train`), in
`search_space`, `when` and `try_first`, on the command line, in `tune` and `grow`, and in an
estimator's `settings`. Trials and results use the full key. Two names for one key in the same file,
command line or mapping are an error. An override replaces the file's value under either name.
"""
_OPERATOR_BY_BOUND = {
    "minimum": "≥",
    "exclusiveMinimum": ">",
    "maximum": "≤",
    "exclusiveMaximum": "<",
}
_LABEL_BY_TYPE = {"array": "list", "object": "mapping", "boolean": "true, false"}


def render_reference() -> str:
    """Return the Markdown of docs/study-file.md."""
    study_fields = dict(iterate_fields(StudyConfig))
    fields_by_section = {
        name: {
            key: study_fields.pop(key) for key in list(study_fields) if key.startswith(f"{name}.")
        }
        for name in ("data", "model", "train")
    }
    option_fields = {
        name: field for name, field in iterate_fields(FamilySettings) if name != "name"
    }
    family_options = [
        f"`{name}` has {', '.join(options)}" for name, options in FAMILY_OPTIONS.items() if options
    ]
    growth_defaults = _format_growth_defaults()
    return "\n".join(
        [
            _INTRODUCTION,
            _render_section("Study", study_fields, {"name": "the file's stem"}),
            _render_section("`data`", fields_by_section["data"], {}),
            _render_section("`model`", fields_by_section["model"], growth_defaults),
            _render_section("`train`", fields_by_section["train"], growth_defaults),
            _render_aliases(),
            _render_section("Options of a family", option_fields, {}),
            "; ".join(family_options) + ".\n",
            _render_section(
                "An entry of `search_space`", dict(iterate_fields(Dimension)), {"when": "`{}`"}
            ),
        ]
    )


def _render_section(
    title: str, field_by_key: Mapping[str, FieldInfo], default_labels: Mapping[str, str]
) -> str:
    """Render one table row per key. `default_labels` replaces the Default cell of its keys."""
    lines = [f"## {title}", "", "| Key | Values | Default | Meaning |", "|---|---|---|---|"]
    for key, field in field_by_key.items():
        default = "required" if field.is_required() else _format_literals([field.default])
        values = _format_allowed_values(TypeAdapter(field.rebuild_annotation()).json_schema())
        description = " ".join((field.description or "").split())
        lines.append(f"| `{key}` | {values} | {default_labels.get(key, default)} | {description} |")
    return "\n".join(lines) + "\n"


def _render_aliases() -> str:
    rows = "".join(f"| `{alias}` | `{key}` |\n" for alias, key in KEY_ALIASES.items())
    return f"{_ALIASES_INTRODUCTION}\n| Alias | Key |\n|---|---|\n{rows}"


def _format_growth_defaults() -> dict[str, str]:
    """Return the Default cell of each key whose default differs under classic growth."""
    residual, classic = (
        flatten_keys(serialize_config(parse_trainer_config({"model": {"growth": growth}})))
        for growth in ("residual", "classic")
    )
    return {
        key: f"{_format_literals([residual[key]])}; classic: {_format_literals([classic[key]])}"
        for key in residual
        if residual[key] != classic[key] and key != "model.growth"
    }


def _format_allowed_values(json_schema: dict[str, Any]) -> str:
    """Describe the values that `json_schema` accepts, such as "integer ≥ 1, null"."""
    if "anyOf" in json_schema:
        return ", ".join(map(_format_allowed_values, json_schema["anyOf"]))
    if "enum" in json_schema or "const" in json_schema:
        return _format_literals(json_schema.get("enum") or [json_schema["const"]])
    if isinstance(value_schema := json_schema.get("additionalProperties"), dict):
        return f"{_format_allowed_values(value_schema)}, by name"
    type_name = json_schema.get("type", "any")
    bounds = [
        f"{operator} {json_schema[bound]:.10g}"
        for bound, operator in _OPERATOR_BY_BOUND.items()
        if bound in json_schema
    ]
    return f"{_LABEL_BY_TYPE.get(type_name, type_name)} {' and '.join(bounds)}".strip()


def _format_literals(values: Iterable[Any]) -> str:
    """Format `values` as comma-separated code spans in YAML syntax."""
    literals = (json.dumps(value, default=str).replace('"', "") for value in values)
    return ", ".join(f"`{literal.replace('Infinity', '.inf')}`" for literal in literals)


if __name__ == "__main__":
    write_text(Path(sys.argv[1]), render_reference())
