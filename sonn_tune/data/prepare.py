"""Turn a table into a dataset. Test rows are split off before the features are inferred."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from sonn_tune.config.data import DataSettings
from sonn_tune.data.cleaning import clean_training_rows, find_suspect_test_rows
from sonn_tune.data.columns.features import FeatureColumns
from sonn_tune.data.columns.labels import UNSEEN_LEVEL, encode_levels, factorize_column, find_levels
from sonn_tune.data.dataset import Dataset, Rows
from sonn_tune.data.duplicates import find_duplicate_groups
from sonn_tune.data.encode import detect_formats, encode_table
from sonn_tune.data.formula_columns import adapt_settings, parse_formula, select_complete_rows
from sonn_tune.data.leaks import format_leak_notes
from sonn_tune.data.legacy import remove_all_outliers
from sonn_tune.data.missing_cells import set_imputation, set_typical_value
from sonn_tune.data.order import find_sorted_segments, is_time_series
from sonn_tune.data.readers.footer import drop_footer
from sonn_tune.data.readers.options import ReadOptions
from sonn_tune.data.readers.sources import read_table
from sonn_tune.data.roles import LabelledTable, read_roles
from sonn_tune.data.selection import select_features
from sonn_tune.data.splits import Split, split_holdout
from sonn_tune.data.table import Table, convert_to_table
from sonn_tune.data.target import TargetColumn, infer_target
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.schema import Schema

_MIN_ROW_COUNT = 4
# `data.test: auto` holds out this fraction, if that gives enough rows for a meaningful score and
# leaves enough rows, groups or times for the folds and their dev splits.
_AUTO_TEST_FRACTION, _MIN_AUTO_TEST_TABLE_ROW_COUNT = 0.2, 50
_MIN_AUTO_TRAIN_ROW_COUNT, _MIN_AUTO_TRAIN_UNIT_COUNT = 10, 3

_CHUNK_ROW_COUNT = 4096


def prepare_dataset(
    settings: DataSettings,
    seed: int,
    frame: pd.DataFrame | None = None,
    strict: bool = True,
    legacy: bool = False,
    formula: str | None = None,
) -> Dataset:
    """Build a dataset from `frame` or, if that is None, from the file `settings.path`.

    Unless `strict`, uninformative columns are kept and tiny tables accepted, as an estimator
    requires. `legacy` reproduces the training rows of a study that an earlier release started.
    `formula` is the text of `model.formula`.
    """
    cells = _load_table(settings, settings.path, frame, strict, legacy)
    template = None if formula is None else parse_formula(formula, cells, settings)
    settings = adapt_settings(settings, template) if template else settings
    if settings.task == "auto" and settings.target in settings.categories:
        settings = settings.model_copy(update={"task": "multiclass"})
    table = read_roles(cells, settings)
    table, features, train_indices, test_indices = _split_and_select_features(
        table, settings, seed, strict, legacy, template.columns if template else ()
    )
    if settings.outliers == "remove":
        clean_rows = remove_all_outliers if legacy else clean_training_rows
        features, train_indices = clean_rows(table, features, train_indices)
    if template:
        train_indices = select_complete_rows(template, table, features, train_indices)
    target = _infer_target(table, train_indices, settings, strict)
    labels = replace(table.rows, y=target.read_values(table.roles["target"], settings.missing))
    schema = _build_schema(table, features, train_indices, target, settings, impute=not legacy)
    test_table, test = table, None
    if settings.test_path:
        test_table, test = _load_test_file(settings, schema, target, table)
        test_indices = np.arange(len(test))
    elif len(test_indices):
        test = replace(labels.take(test_indices), x=_build_matrix(schema, features, test_indices))
    is_suspect = None
    if test and settings.outliers == "remove":
        is_suspect = find_suspect_test_rows(
            test_table, test_indices, test, table, features, train_indices
        )
    notes = table.notes if test_table is table else table.notes + test_table.notes
    # The table's text is larger than its numbers, and Arrow would retain the freed memory.
    del cells, table, test_table
    pa.default_memory_pool().release_unused()
    rows = replace(labels.take(train_indices), x=_build_matrix(schema, features, train_indices))
    leak_notes = () if template else format_leak_notes(schema, rows)
    return Dataset(schema, rows, test, (*notes, *leak_notes), is_suspect)


def _load_table(
    settings: DataSettings,
    path: str | None,
    frame: pd.DataFrame | None = None,
    strict: bool = True,
    legacy: bool = False,
) -> Table:
    if frame is not None:
        table = convert_to_table(frame)
        return next(drop_footer(iter([table]))) if strict else table
    if path is None:
        raise InputError("data.path is missing. Name the table's file.")
    options = ReadOptions(
        settings.sheet, encoding=settings.encoding, header=settings.header, skip_units=not legacy
    )
    return read_table(path, [settings.target], options)


def _split_and_select_features(
    table: LabelledTable,
    settings: DataSettings,
    seed: int,
    strict: bool,
    legacy: bool,
    formula_columns: Collection[str],
) -> tuple[LabelledTable, FeatureColumns, Indices, Indices]:
    """Return the table, its features, and the indices of its training and test rows.

    If the rows turn out to depend on one another, they get times or groups and are split again.
    """
    train_indices, test_indices = _split_test_rows(
        table, settings, seed, _MIN_ROW_COUNT if strict else 1
    )
    features, notes = select_features(
        table, train_indices, settings, strict, legacy, formula_columns
    )
    if dependent_rows := _detect_row_dependence(table, features, settings, legacy):
        table = replace(table, rows=dependent_rows)
        return _split_and_select_features(table, settings, seed, strict, legacy, formula_columns)
    if skipped_count := len(table.rows) - len(train_indices) - len(test_indices):
        notes.append(
            f"Skipped {skipped_count:,} rows from the test period whose group started before it."
        )
    table.notes.extend(notes)
    return table, features, train_indices, test_indices


def _detect_row_dependence(
    table: LabelledTable, features: FeatureColumns, settings: DataSettings, legacy: bool
) -> Rows | None:
    """Return the rows with a `time` for a time series or a `group` for duplicates, else None."""
    rows = table.rows
    # Duplicates of a row share its group and its time, which already keep them together.
    if rows.group is not None or rows.time is not None:
        return None
    if _is_in_time_order(table, features, settings, legacy):
        table.notes.append(
            "The rows appear to be in time order, so every split scores on later rows. "
            "Set data.order=none to split at random."
        )
        return replace(rows, time=np.arange(float(len(rows))))
    if settings.duplicates == "independent":
        return None
    groups = find_duplicate_groups([values for _, values in features], rows.y)
    if groups is None:
        return None
    table.notes.append(
        f"{len(rows) - len(np.unique(groups)):,} of the {len(rows):,} rows are duplicates, and "
        "stay on the same side of every split as their originals. "
        "Set data.duplicates=independent to split them like other rows."
    )
    return replace(rows, group=groups, has_duplicate_groups=True)


def _is_in_time_order(
    table: LabelledTable, features: FeatureColumns, settings: DataSettings, legacy: bool
) -> bool:
    if settings.order != "auto":
        return settings.order == "time"
    # Tables of classes are often sorted by them, and forward folds would then miss whole classes.
    if table.target.task != "regression":
        return False
    columns = [values for feature, values in features if feature.kind == "number"]
    if not is_time_series(columns, table.rows.y):
        return False
    # A table that is sorted by a date is in time order, so a date is no sort category.
    sort_keys = [values for feature, values in features if feature.kind != "date"]
    return legacy or is_time_series(columns, table.rows.y, find_sorted_segments(sort_keys))


def _split_test_rows(
    table: LabelledTable, settings: DataSettings, seed: int, min_row_count: int
) -> Split:
    train_indices, test_indices = np.arange(len(table.rows)), np.arange(0)
    rows, task, rng = table.rows, table.target.task, np.random.default_rng(seed)
    if settings.test == "auto" and len(rows) >= _MIN_AUTO_TEST_TABLE_ROW_COUNT:
        split = split_holdout(rows, task, _AUTO_TEST_FRACTION, rng)
        if _can_be_cross_validated(rows.take(split[0])):
            train_indices, test_indices = split
    elif len(rows) >= min_row_count and isinstance(settings.test, float) and settings.test:
        train_indices, test_indices = split_holdout(rows, task, settings.test, rng)
    if len(train_indices) < min_row_count:
        remedy = "Add rows, or lower data.test" if len(test_indices) else "Add rows with a target"
        raise InputError(
            f"{table.table.source} has too few rows: {len(train_indices)} for training, and a "
            f"study needs {min_row_count}. {remedy}."
        )
    return train_indices, test_indices


def _can_be_cross_validated(rows: Rows) -> bool:
    unit_counts = (len(np.unique(units)) for units in (rows.group, rows.time) if units is not None)
    has_enough_units = all(count >= _MIN_AUTO_TRAIN_UNIT_COUNT for count in unit_counts)
    return has_enough_units and len(rows) >= _MIN_AUTO_TRAIN_ROW_COUNT


def _infer_target(
    table: LabelledTable, train_indices: Indices, settings: DataSettings, strict: bool
) -> TargetColumn:
    """Infer the target from the training rows. `table.target` only decided on stratification."""
    column, y = table.roles["target"], table.rows.y[train_indices]
    decimal_mark = table.decimal_marks[column.name]
    target = infer_target(column, train_indices, settings.task, decimal_mark, settings.missing)
    table.notes.extend(filter(None, [target.note]))
    if strict and not np.ptp(y):
        raise InputError(
            f"{column.source}: the target {column.name!r} is constant: always {y[0]:g}. "
            "Set data.target to a column that varies."
        )
    if settings.exposure is not None and target.task != "regression":
        raise InputError(
            f"data.exposure is for regression, but {column.name!r} was read as a {target.task} "
            "target. Remove the key or, for a quantity, set data.task to regression."
        )
    return target


def _build_schema(
    table: LabelledTable,
    features: FeatureColumns,
    train_indices: Indices,
    target: TargetColumn,
    settings: DataSettings,
    impute: bool,
) -> Schema:
    exposure_index = None if settings.exposure is None else len(features) - 1
    schema_features = []
    for index, (feature, values) in enumerate(features):
        train_values = values[train_indices]
        completed_feature = set_typical_value(feature, train_values)
        # A missing exposure has its own meaning: the prediction per unit of exposure.
        if impute and index != exposure_index:
            completed_feature = set_imputation(completed_feature, train_values)
        schema_features.append(completed_feature)
    target_name = table.roles["target"].name
    return Schema(
        tuple(schema_features),
        target_name,
        target.task,
        target.classes,
        settings.missing,
        exposure=exposure_index,
        columns=tuple(name for name in table.table.cells.column_names if name != target_name),
    )


def _build_matrix(schema: Schema, features: FeatureColumns, row_indices: Indices) -> Floats:
    """Return the (rows, features) matrix of `row_indices`, as `encode_table` would encode them."""
    x = np.empty((len(row_indices), len(features)))
    # In chunks, the columns are written while their rows are still in the cache.
    for start in range(0, len(row_indices), _CHUNK_ROW_COUNT):
        chunk = slice(start, start + _CHUNK_ROW_COUNT)
        columns = [
            feature.resolve_missing(values[row_indices[chunk]])[0]
            for feature, (_, values) in zip(schema.features, features, strict=True)
        ]
        x[chunk] = np.stack(columns).T
    return x


def _load_test_file(
    settings: DataSettings, schema: Schema, target: TargetColumn, train_table: LabelledTable
) -> tuple[LabelledTable, Rows]:
    """Read the file `settings.test`, and return its table and its encoded rows."""
    path = str(settings.test)
    if settings.path and Path(path).resolve() == Path(settings.path).resolve():
        raise InputError(
            f"data.test is the training table, {path}. Give another file, or a fraction."
        )
    test_table = read_roles(_load_table(settings, path), settings, target)
    if not len(test_table.rows):
        raise InputError(f"{path} (data.test) has no row with a target. Fill {schema.target!r}.")
    _check_disjoint(train_table, test_table)
    schema = detect_formats(schema, test_table.table, settings.decimal, settings.day_first)
    return test_table, replace(test_table.rows, x=encode_table(schema, test_table.table)[0])


def _check_disjoint(train: LabelledTable, test: LabelledTable) -> None:
    """Raise InputError if `test` shares a group with `train`, or starts before `train` ends."""
    if "group" in train.roles:
        train_groups = find_levels(factorize_column(train.roles["group"], ())[0], ())
        if (is_shared := encode_levels(test.roles["group"], train_groups, ()) > UNSEEN_LEVEL).any():
            raise test.roles["group"].create_cell_error(
                int(is_shared.argmax()),
                "is also a group of the training table. Keep each group in one of the files, or "
                "remove data.group.",
            )
    if train.rows.time is None or test.rows.time is None:
        return
    if (is_early := test.rows.time < train.rows.time.max()).any():
        raise test.roles["time"].create_cell_error(
            int(is_early.argmax()),
            "is earlier than the training table's last row. Test on later rows, or remove "
            "data.time.",
        )
