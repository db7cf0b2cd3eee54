"""Apply `data.outliers: remove`. It changes what is learned, and never which rows are scored."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from sonn_tune.data.columns.features import FeatureColumns
from sonn_tune.data.columns.labels import Mask
from sonn_tune.data.dataset import Rows
from sonn_tune.data.missing_cells import find_missing_codes
from sonn_tune.data.outliers import find_entry_errors
from sonn_tune.data.roles import LabelledTable
from sonn_tune.data.table import Column, quote_text
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.schema import Feature

_MAX_LISTED_CELL_COUNT = 5
_DISABLE_HINT = "Set data.outliers=keep to learn from such values."
_ENTRY_ERROR_NOTE = (
    "{name!r} has isolated outliers that look like data entry errors: {cells}. Those training rows "
    f"are skipped. {_DISABLE_HINT}"
)
_SUSPECT_TEST_CELL_NOTE = (
    "In the test rows, {name!r} has values that look like missing-value codes or errors: {cells}. "
    "They are scored, and may dominate the test score. Correct them, or list the codes in "
    "data.missing."
)


def clean_training_rows(
    table: LabelledTable, features: FeatureColumns, train_indices: Indices
) -> tuple[FeatureColumns, Indices]:
    """Return `features` with their `missing_codes`, and the `train_indices` to learn from.

    A row is skipped if its target is a missing-value code, or if it has a data entry error. Each
    decision is appended to `table.notes`.
    """
    is_regression = table.target.task == "regression"
    if is_regression and (codes := find_missing_codes(table.rows.y[train_indices])):
        is_code = np.isin(table.rows.y[train_indices], codes)
        table.notes.append(
            "The target has missing-value codes: "
            f"{_format_cells(table.roles['target'], train_indices[is_code])}. "
            f"Those training rows are skipped. {_DISABLE_HINT}"
        )
        train_indices = train_indices[~is_code]
    features = [
        (_set_missing_codes(table, feature, values, train_indices), values)
        for feature, values in features
    ]
    y = table.rows.y[train_indices]
    errors: dict[str, Mask] = {}
    if is_regression:
        time = None if table.rows.time is None else table.rows.time[train_indices]
        train_features = ((feature, values[train_indices]) for feature, values in features)
        columns = _iterate_related_columns(train_features, time)
        errors[table.roles["target"].name] = find_entry_errors(y, columns)
    for feature, values in features:
        if is_measurement(table, feature):
            known_values = feature.resolve_missing(values[train_indices])[0]
            errors[feature.column] = find_entry_errors(known_values, [(y, not is_regression)])
    has_error = _note_flagged_cells(table, train_indices, errors, _ENTRY_ERROR_NOTE)
    return features, train_indices[~has_error]


def find_suspect_test_rows(
    table: LabelledTable,
    test_indices: Indices,
    test: Rows,
    train_table: LabelledTable,
    features: FeatureColumns,
    train_indices: Indices,
) -> Mask:
    """Return a mask of the `test` rows with an undeclared missing-value code or a wrong target.

    Such rows are scored like any others and can dominate the score, so their cells are listed in
    `table.notes`. `test_indices` are the positions of the `test` rows in `table`.
    """

    def iterate_columns() -> Iterator[tuple[Feature, Floats]]:
        for (feature, values), test_values in zip(features, test.x.T, strict=True):
            train_values = feature.resolve_missing(values[train_indices])[0]
            yield feature, np.concatenate([train_values, test_values])

    test_slice = slice(len(train_indices), None)
    suspect_cells: dict[str, Mask] = {}
    if table.target.task == "regression":
        y = np.concatenate([train_table.rows.y[train_indices], table.rows.y[test_indices]])
        is_code = np.isin(y, find_missing_codes(y))
        time = None
        if train_table.rows.time is not None and test.time is not None:
            time = np.concatenate([train_table.rows.time[train_indices], test.time])
        columns = _iterate_related_columns(iterate_columns(), time)
        is_error = find_entry_errors(np.where(is_code, np.nan, y), columns)
        suspect_cells[table.roles["target"].name] = (is_code | is_error)[test_slice]
    for feature, values in iterate_columns():
        if _can_have_codes(train_table, feature):
            suspect_cells[feature.column] = np.isin(values[test_slice], find_missing_codes(values))
    return _note_flagged_cells(table, test_indices, suspect_cells, _SUSPECT_TEST_CELL_NOTE)


def _note_flagged_cells(
    table: LabelledTable, row_indices: Indices, masks: dict[str, Mask], template: str
) -> Mask:
    """Add a note to `table` for each column with flagged cells, and return the union of `masks`.

    `masks` are by column name, with one element for each of `row_indices`.
    """
    is_flagged = np.zeros(len(row_indices), dtype=bool)
    for name, mask in masks.items():
        if mask.any():
            cells = _format_cells(_find_column(table, name), row_indices[mask])
            table.notes.append(template.format(name=name, cells=cells))
            is_flagged |= mask
    return is_flagged


def is_measurement(table: LabelledTable, feature: Feature) -> bool:
    """Whether `feature` is a number or a date whose column has no role, such as `data.time`."""
    is_continuous = feature.kind == "number" or feature.part == "days"
    return is_continuous and all(feature.column != column.name for column in table.roles.values())


def _can_have_codes(table: LabelledTable, feature: Feature) -> bool:
    return feature.kind == "number" and not feature.duration and is_measurement(table, feature)


def _set_missing_codes(
    table: LabelledTable, feature: Feature, values: Floats, train_indices: Indices
) -> Feature:
    if not _can_have_codes(table, feature):
        return feature
    train_values = values[train_indices]
    if codes := find_missing_codes(train_values):
        code_indices = train_indices[np.isin(train_values, codes)]
        table.notes.append(
            f"{feature.column!r} has missing-value codes: "
            f"{_format_cells(_find_column(table, feature.column), code_indices)}. The model reads "
            f"them as missing, in training and in prediction. {_DISABLE_HINT}"
        )
    return replace(feature, missing_codes=codes)


def _iterate_related_columns(
    features: Iterable[tuple[Feature, Floats]], time: Floats | None
) -> Iterator[tuple[Floats, bool]]:
    """Yield each column that could explain a target, and whether it is categorical."""
    for feature, values in features:
        yield values, feature.kind == "category"
    if time is not None:
        yield time, False


def _find_column(table: LabelledTable, name: str) -> Column:
    return table.table.find_columns([name], "the model was trained with it")[name]


def _format_cells(column: Column, row_indices: Indices) -> str:
    """List the first few cells of `column` at `row_indices`, with their row numbers."""
    cells = column.take(row_indices[:_MAX_LISTED_CELL_COUNT])
    pairs = zip(cells.read_text().to_pylist(), cells.row_numbers, strict=True)
    text = ", ".join(f"{quote_text(cell)} in row {line}" for cell, line in pairs)
    omitted_count = len(row_indices) - _MAX_LISTED_CELL_COUNT
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text
