"""Read the columns with a role: the target, and a row's weight, group, time and exposure."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from sonn_tune.config.data import DataSettings
from sonn_tune.data.columns.dates import read_days
from sonn_tune.data.columns.decimal_marks import detect_decimal_marks
from sonn_tune.data.columns.kinds import infer_column_kind, infer_number_format
from sonn_tune.data.columns.labels import (
    Mask,
    encode_levels,
    factorize_column,
    find_levels,
    read_nullable_text,
)
from sonn_tune.data.columns.numbers import read_numbers
from sonn_tune.data.dataset import Rows
from sonn_tune.data.table import Column, Table, normalize_name
from sonn_tune.data.target import TargetColumn, infer_target
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.schema import DecimalMark

ROLES = ("target", "weight", "sigma", "group", "time", "exposure")

# The roles whose values must not be negative, with their wording in notes.
_NON_NEGATIVE_ROLES = {
    "weight": "a weight",
    "sigma": "a standard deviation",
    "exposure": "an exposure",
}


@dataclass(frozen=True)
class LabelledTable:
    """The usable rows of a table.

    `rows` has no features yet. `roles` maps each role to its column, and `decimal_marks` maps
    each column name to its decimal mark.
    """

    table: Table
    rows: Rows
    target: TargetColumn
    roles: dict[str, Column]
    decimal_marks: dict[str, DecimalMark]
    notes: list[str]


def read_roles(
    table: Table, settings: DataSettings, target: TargetColumn | None = None
) -> LabelledTable:
    """Read the columns that have a role, and skip unusable rows. Infer `target` if it is None."""
    roles = _find_role_columns(table, settings)
    if not len(table):
        raise InputError(f"{table.source} has a header and no rows. Save it again with its rows.")
    notes = list(table.notes)
    marks = _detect_marks(table, settings)
    target_column = roles["target"]
    target_mark = marks[target_column.name]
    if target is None:
        all_indices = np.arange(len(table))
        target = infer_target(
            target_column, all_indices, settings.task, target_mark, settings.missing
        )
    else:
        target = replace(target, format=replace(target.format, decimal=target_mark))
    values_by_role = {
        role: _read_non_negative(roles[role], role, marks, settings)
        for role in _NON_NEGATIVE_ROLES
        if role in roles
    }
    sigma = values_by_role.get("sigma")
    rows = Rows(
        np.empty((len(table), 0)),
        target.read_values(target_column, settings.missing),
        values_by_role.get("weight") if sigma is None else np.where(sigma, sigma, np.nan) ** -2,
        _read_groups(roles["group"]) if "group" in roles else None,
        _read_times(roles["time"], marks, settings) if "time" in roles else None,
        line=table.row_numbers,
    )
    usable_mask = np.ones(len(table), dtype=bool)
    for reason, unusable_mask in _find_unusable_rows(rows, values_by_role).items():
        if row_count := int((usable_mask & unusable_mask).sum()):
            plural = "s" * (row_count > 1)
            notes.append(f"Skipped {row_count:,} row{plural} of {table.file_name} {reason}.")
        usable_mask &= ~unusable_mask
    table, rows = table.filter_rows(usable_mask), rows.take(np.flatnonzero(usable_mask))
    return LabelledTable(table, rows, target, _find_role_columns(table, settings), marks, notes)


def _find_role_columns(table: Table, settings: DataSettings) -> dict[str, Column]:
    if settings.weight is not None and settings.sigma is not None:
        raise InputError(
            "data.sigma sets the weights, so data.weight cannot be set too. Remove one."
        )
    roles = {}
    for role in ROLES:
        if (name := getattr(settings, role)) is not None:
            roles[role] = table.find_columns([name], f"data.{role}")[name]
            if role != "target" and roles[role].name == roles["target"].name:
                raise InputError(f"data.{role} is the target, {name!r}. Name another column.")
    return roles


def _detect_marks(table: Table, settings: DataSettings) -> dict[str, DecimalMark]:
    """Return the decimal mark of each column. Dropped and categorical columns are not examined."""
    marks: dict[str, DecimalMark] = dict.fromkeys(table.cells.column_names, settings.decimal or ".")
    if settings.decimal:
        return marks
    ignored_keys = set(map(normalize_name, (*settings.drop, *settings.categories)))
    columns = {c.name: c for c in table.columns if normalize_name(c.name) not in ignored_keys}
    return marks | detect_decimal_marks(columns, table.decimal)


def _find_unusable_rows(rows: Rows, values_by_role: dict[str, Floats]) -> dict[str, Mask]:
    """Return a row mask for each reason to skip a row."""
    masks = {"without a target": np.isnan(rows.y)}
    if rows.time is not None:
        masks["without a time"] = np.isnan(rows.time)
    for role, values in values_by_role.items():
        masks[f"with {_NON_NEGATIVE_ROLES[role]} of 0"] = values == 0
        masks[f"without {_NON_NEGATIVE_ROLES[role]}"] = np.isnan(values)
    return masks


def _read_non_negative(
    column: Column, role: str, marks: dict[str, DecimalMark], settings: DataSettings
) -> Floats:
    number_format = infer_number_format(column, marks[column.name], settings.missing)
    values = read_numbers(column, number_format, settings.missing)
    if (negative_mask := values < 0).any():
        row_index = int(negative_mask.argmax())
        raise column.create_cell_error(row_index, f"is negative. data.{role} must be 0 or more.")
    return values


def _read_groups(column: Column) -> Indices:
    """Return each row's group index. Rows without a group may be related, so they form one."""
    levels = find_levels(factorize_column(column, ())[0], ())
    return np.nan_to_num(encode_levels(column, levels, ()), nan=len(levels)).astype(np.int64)


def _read_times(column: Column, marks: dict[str, DecimalMark], settings: DataSettings) -> Floats:
    all_indices, missing_codes = np.arange(len(column.cells)), settings.missing
    cell_format = infer_column_kind(
        column, all_indices, marks[column.name], settings.day_first, missing_codes
    )
    if cell_format.kind == "category":
        raise column.create_cell_error(
            pc.index(read_nullable_text(column, missing_codes).is_valid(), True).as_py(),
            "is neither a date nor a number, so data.time cannot order the rows by it. "
            "Write dates as 2024-01-31.",
        )
    if cell_format.kind == "date":
        return read_days(column, cell_format.day_first, missing_codes)
    return read_numbers(column, cell_format, missing_codes)
