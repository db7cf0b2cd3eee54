"""Reads the columns that `model.formula` names as the formula uses them."""

import numpy as np

from sonn_tune.config.data import DataSettings
from sonn_tune.data.columns.features import FeatureColumns
from sonn_tune.data.roles import ROLES, LabelledTable
from sonn_tune.data.table import Table, format_names, normalize_name
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Indices
from sonn_tune.model.parser import parse_template, quote_name
from sonn_tune.model.template import Template

# A formula is fitted to every row, unless the study sets these keys.
_DEFAULT_SETTINGS = {"test": 0.0, "order": "none", "outliers": "keep", "task": "regression"}


def parse_formula(text: str, table: Table, settings: DataSettings) -> Template:
    """Parse `text` with the columns of `table`. Raise InputError if it does not suit them."""
    template = parse_template(text, table.cells.column_names)
    keys = {f"data.{role}": [getattr(settings, role)] for role in ROLES if role != "time"}
    excluded_names = set[str]()
    for key, names in (keys | {"data.drop": list(settings.drop)}).items():
        for column in table.find_columns(filter(None, names), key).values():
            excluded_names.add(column.name)
            if column.name in template.columns:
                raise InputError(
                    f"model.formula reads the column {column.name!r}, which is {key}. "
                    "If it is meant as a coefficient, give it another name."
                )
    feature_names = [name for name in table.cells.column_names if name not in excluded_names]
    if template.target in feature_names:
        raise InputError(
            f"model.formula is for {template.target!r}, but data.target is {settings.target!r}. "
            "Change one of them."
        )
    if not template.coefficient_names:
        raise InputError(
            "model.formula has no coefficient to fit: every name in it is a column. "
            "Add one, as in a*x."
        )
    if not template.columns:
        raise InputError(
            f"model.formula reads no column: {format_names(template.coefficient_names)} would be "
            f"coefficients. The columns are {format_names(feature_names)}. Match their case, and "
            "put a name with spaces in quotes."
        )
    return template


def adapt_settings(settings: DataSettings, template: Template) -> DataSettings:
    """Return `settings` with the defaults of a formula, and with its categories."""
    if settings.task not in ("auto", "regression") or settings.exposure is not None:
        key = "data.task" if settings.exposure is None else "data.exposure"
        raise InputError(
            f"model.formula is fitted by least squares, which does not suit {key}. Remove that key."
        )
    overrides: dict[str, object] = {
        key: value
        for key, value in _DEFAULT_SETTINGS.items()
        if key not in settings.model_fields_set or getattr(settings, key) == "auto"
    }
    categories = filter(None, (variable.category_column for variable in template.variables))
    return settings.model_copy(
        update=overrides | {"categories": (*settings.categories, *categories)}
    )


def select_complete_rows(
    template: Template, table: LabelledTable, features: FeatureColumns, train_indices: Indices
) -> Indices:
    """Return the `train_indices` that have every cell of `template`, and add notes to `table`."""
    numeric_names = {name for name, is_coefficient, _ in template.variables if not is_coefficient}
    is_complete = np.ones(len(train_indices), bool)
    names_by_key = {normalize_name(name): name for name in template.coefficient_names}
    for feature, values in features:
        if feature.column in numeric_names and feature.kind != "number":
            remedy = f"For a coefficient per category, write a[{quote_name(feature.column)}]."
            remedy = remedy if feature.kind == "category" else "Give it as a number."
            raise InputError(
                f"model.formula calculates with {feature.column!r}, which was read as a "
                f"{feature.kind}. {remedy}"
            )
        if feature.column in template.columns:
            is_complete &= ~np.isnan(feature.resolve_missing(values[train_indices])[0])
        elif name := names_by_key.pop(normalize_name(feature.column), None):
            table.notes.append(
                f"In model.formula, {name!r} is a coefficient. For the column, write "
                f"{feature.column!r}."
            )
    if not is_complete.any():
        raise InputError(
            f"No row has all of {format_names(template.columns)}, which model.formula reads. "
            "Fill those columns."
        )
    if count := int((~is_complete).sum()):
        rows = f"{count:,} row{'s' * (count > 1)}"
        table.notes.append(f"Skipped {rows} without a cell that model.formula reads.")
    return train_indices[is_complete]
