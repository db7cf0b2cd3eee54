"""Select the columns of a table that become features."""

from collections.abc import Collection

from sonn_tune.config.data import DataSettings
from sonn_tune.data.columns.codes import find_padded_code
from sonn_tune.data.columns.features import FeatureColumns, make_features, make_informative_features
from sonn_tune.data.columns.kinds import infer_column_kind, infer_number_format
from sonn_tune.data.columns.labels import factorize_column
from sonn_tune.data.columns.numbers import describe_detection_limits
from sonn_tune.data.columns.unnamed import find_exclusion_reason, is_unnamed
from sonn_tune.data.roles import LabelledTable
from sonn_tune.data.table import Column, format_names
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Indices
from sonn_tune.model.schema import Feature


def select_features(
    labelled: LabelledTable,
    train_indices: Indices,
    settings: DataSettings,
    strict: bool,
    legacy: bool,
    formula_columns: Collection[str] = (),
) -> tuple[FeatureColumns, list[str]]:
    """Return the features that the rows `train_indices` support, and notes on the columns.

    With `strict`, uninformative columns are left out. With `legacy`, unnamed columns are left out,
    and codes with leading zeros are numbers. The `formula_columns` are never left out.
    """
    table, marks, missing_codes = labelled.table, labelled.decimal_marks, settings.missing
    category_names = {
        c.name for c in table.find_columns(settings.categories, "data.categories").values()
    }
    time_names = {column.name for role, column in labelled.roles.items() if role == "time"}
    columns, notes = _find_candidate_columns(labelled, settings, legacy)
    features: FeatureColumns = []
    excluded_names_by_reason: dict[str, list[str]] = {}
    for column in columns:
        name = column.name
        is_required = name in category_names or name in time_names or name in formula_columns
        template = Feature(name, "category")
        if name not in category_names:
            template = infer_column_kind(
                column, train_indices, marks[name], settings.day_first, missing_codes
            )
        may_be_code = template.kind == "number" and not is_required and not legacy
        if may_be_code and (code := find_padded_code(column, train_indices, missing_codes)):
            template = Feature(name, "category")
            notes.append(
                f"{name!r} holds codes with leading zeros, such as {code!r}, so it is a category. "
                "If it is a quantity, save it without the zeros."
            )
        if not strict or name in formula_columns:
            features += make_features(column, template, train_indices, missing_codes)
            continue
        result = make_informative_features(
            column, template, train_indices, missing_codes, is_required
        )
        if isinstance(result, str):
            excluded_names_by_reason.setdefault(result, []).append(name)
        else:
            features += result
    exclusion_notes = [
        f"Left out {format_names(names)}: {reason}."
        for reason, names in excluded_names_by_reason.items()
    ]
    if not features:
        raise InputError(
            f"{table.source} has no column to predict from. {' '.join([*exclusion_notes, ''])}"
            "Add a column that varies, or shorten data.drop."
        )
    if exposure := labelled.roles.get("exposure"):
        template = infer_number_format(exposure, marks[exposure.name], missing_codes)
        features += make_features(exposure, template, train_indices, missing_codes)
    return features, notes + _collect_limit_notes(labelled, features) + exclusion_notes


def _find_candidate_columns(
    labelled: LabelledTable, settings: DataSettings, legacy: bool
) -> tuple[list[Column], list[str]]:
    """Return the columns that may become features, and notes on the unnamed ones."""
    table = labelled.table
    excluded_names = {column.name for role, column in labelled.roles.items() if role != "time"}
    excluded_names |= {
        column.name for column in table.find_columns(settings.drop, "data.drop").values()
    }
    names, notes = [], []
    for index, column in enumerate(table.columns):
        if column.name in excluded_names:
            continue
        if not is_unnamed(table, column.name):
            names.append(column.name)
        elif not len(factorize_column(column, ())[0]):
            continue
        elif legacy:
            notes.append(f"Left out column {index + 1}: it has no name.")
        elif reason := find_exclusion_reason(table, index, labelled.decimal_marks[column.name]):
            notes.append(f"Left out column {index + 1}: {reason}.")
        else:
            names.append(column.name)
            notes.append(f"Column {index + 1} has no name, so it is called {column.name!r}.")
    return list(table.find_columns(names, "a feature").values()), notes


def _collect_limit_notes(labelled: LabelledTable, features: FeatureColumns) -> list[str]:
    """Return a note for each numeric feature or target that has cells such as <0.05."""
    numeric_names = {feature.column for feature, _ in features if feature.kind == "number"}
    if labelled.target.task == "regression":
        numeric_names.add(labelled.roles["target"].name)
    columns = (column for column in labelled.table.columns if column.name in numeric_names)
    notes = (
        describe_detection_limits(column, labelled.decimal_marks[column.name]) for column in columns
    )
    return list(filter(None, notes))
