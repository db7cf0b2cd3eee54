"""Encode a table as the feature matrix that a trained model reads.

Where a function takes a `used_mask`, it requires only the columns of the features that the mask
selects, and the other features are encoded as NaN. None selects all features.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from sonn_tune.data.columns.dates import detect_day_first, extract_date_part, read_days
from sonn_tune.data.columns.decimal_marks import detect_decimal_marks
from sonn_tune.data.columns.labels import Mask, read_category
from sonn_tune.data.columns.numbers import create_non_numeric_error, parse_numbers
from sonn_tune.data.table import Column, Table, convert_to_table, normalize_name
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats
from sonn_tune.model.schema import DecimalMark, Schema


def encode_data(schema: Schema, data: Any, used_mask: Mask | None = None) -> Floats:
    """Encode in-memory `data` as a (rows, features) matrix."""
    table = convert_prediction_data(schema, data, used_mask)
    return encode_table(detect_formats(schema, table, used_mask=used_mask), table, used_mask)[0]


def convert_prediction_data(schema: Schema, data: Any, used_mask: Mask | None = None) -> Table:
    """Convert in-memory `data`, by position if it or the training data has no column names."""
    table = convert_to_table(data)
    names = table.cells.column_names
    # The default labels of an array or of a list of rows are positions, not names.
    has_labels = not isinstance(data, np.ndarray) and not (
        isinstance(data, list | tuple) and _has_default_labels(names)
    )
    has_required_names = set(_get_required_names(schema, used_mask)) <= set(names)
    is_positional = _has_default_labels(names) or _has_default_labels(schema.columns)
    if has_labels and (has_required_names or not is_positional):
        return table
    for training_names in (schema.columns, schema.feature_columns):
        if len(training_names) == len(names) and getattr(data, "ndim", 2) == 2:
            return replace(table, cells=table.cells.rename_columns(training_names))
    raise InputError(
        f"The data has shape {np.shape(data)}, and the model was trained on "
        f"{len(schema.columns or schema.feature_columns)} columns. Pass those in order, or a "
        "DataFrame with names."
    )


def detect_formats(
    schema: Schema,
    table: Table,
    decimal: DecimalMark | None = None,
    day_first: bool | None = None,
    used_mask: Mask | None = None,
) -> Schema:
    """Return `schema` with the decimal marks and date orders of `table`.

    `decimal` and `day_first` override detection. Where `table` is ambiguous, `schema` decides.
    """
    columns = _find_required_columns(schema, table, used_mask)
    marks = _detect_marks(schema, table, columns, decimal)
    date_orders = {
        f.column: f.day_first for f in schema.features if f.kind == "date" and f.column in columns
    }
    for name, trained_order in date_orders.items():
        date_orders[name] = (
            detect_day_first(columns[name], trained_order) if day_first is None else day_first
        )
    features = (
        replace(f, decimal=marks.get(f.column, "."), day_first=date_orders.get(f.column))
        for f in schema.features
    )
    return replace(schema, features=tuple(features))


def encode_table(
    schema: Schema, table: Table, used_mask: Mask | None = None
) -> tuple[Floats, Mask]:
    """Encode `table` as (rows, features), with a mask of unseen categories and imputed cells."""
    columns = _find_required_columns(schema, table, used_mask)
    x = np.full((len(schema.features), len(table)), np.nan)
    flagged_mask = np.zeros(x.shape, dtype=bool)
    days_by_column: dict[str, Floats] = {}
    for i, feature in enumerate(schema.features):
        if (column := columns.get(feature.column)) is None:
            continue
        if feature.kind == "category":
            x[i], flagged_mask[i] = read_category(column, feature, schema.missing)
        elif feature.part:
            if column.name not in days_by_column:
                days_by_column[column.name] = read_days(column, feature.day_first, schema.missing)
            x[i] = extract_date_part(days_by_column[column.name], feature.part)
        else:
            x[i], flagged_mask[i] = parse_numbers(column, feature, schema.missing)
            if flagged_mask[i].any() and not feature.boolean:
                raise create_non_numeric_error(column, int(flagged_mask[i].argmax()))
        x[i], imputed_mask = feature.resolve_missing(x[i])
        flagged_mask[i] |= imputed_mask
    return x.T, flagged_mask.T


def _detect_marks(
    schema: Schema, table: Table, columns: dict[str, Column], decimal: DecimalMark | None
) -> dict[str, DecimalMark]:
    """Return the decimal mark of each numeric one of `columns`."""
    schema_marks = {f.column: f.decimal for f in schema.features if f.kind == "number"}
    trained_marks = {name: mark for name, mark in schema_marks.items() if name in columns}
    if decimal:
        return dict.fromkeys(trained_marks, decimal)
    # A column that the model does not read can still show the file's decimal mark.
    unused_keys = {normalize_name(name) for name in schema_marks.keys() - trained_marks.keys()}
    numeric_columns = {
        c.name: c for c in table.columns if unused_keys and normalize_name(c.name) in unused_keys
    }
    numeric_columns |= {name: columns[name] for name in trained_marks}
    return detect_decimal_marks(numeric_columns, table.decimal, trained_marks)


def _has_default_labels(names: Sequence[str]) -> bool:
    """Whether `names` are 0, 1, 2 and so on, as pandas labels the columns of an array."""
    return bool(names) and all(name == str(index) for index, name in enumerate(names))


def _get_required_names(schema: Schema, used_mask: Mask | None) -> list[str]:
    features = schema.features if used_mask is None else compress(schema.features, used_mask)
    return list(dict.fromkeys(feature.column for feature in features))


def _find_required_columns(
    schema: Schema, table: Table, used_mask: Mask | None
) -> dict[str, Column]:
    names = _get_required_names(schema, used_mask)
    return table.find_columns(
        names, "the model reads it", reserved_names=set(schema.feature_columns)
    )
