"""The target column: its task, its classes and its values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sonn_tune.data.columns.kinds import infer_column_kind
from sonn_tune.data.columns.labels import encode_levels, factorize_column, find_levels
from sonn_tune.data.columns.numbers import create_non_numeric_error, parse_numbers, read_numbers
from sonn_tune.data.table import Column, format_names
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.schema import DecimalMark, Feature, Task

MAX_CLASS_COUNT = 200

# Integers are classes if they are few and close together, or consecutive and balanced.
_MAX_CLOSE_CLASS_COUNT = 10
_MAX_CONSECUTIVE_CLASS_COUNT = 30
_MIN_MEAN_ROWS_PER_CLASS = 5
# Variance over mean. It is 1 for Poisson counts, and about 0.5 or less for ratings.
_MIN_COUNT_DISPERSION = 0.7
# A value that is expected in fewer rows than this may be absent by chance.
_MIN_EXPECTED_FREQUENCY = 3


@dataclass(frozen=True)
class TargetColumn:
    """The target's task and classes, the `format` of its numbers, and a note on the task."""

    task: Task
    format: Feature
    classes: tuple[str, ...] = ()
    note: str | None = None

    def read_values(self, column: Column, missing_codes: Sequence[str]) -> Floats:
        """Return values or class indices: NaN for a missing cell, and -1 for an unknown class."""
        if self.task == "regression":
            return read_numbers(column, self.format, missing_codes)
        class_indices = encode_levels(column, self.classes, missing_codes)
        if self.format.kind == "number":
            values, word_mask = parse_numbers(column, self.format, missing_codes)
            class_indices[np.isnan(values) & ~word_mask] = np.nan
        return class_indices


def infer_target(
    column: Column, row_indices: Indices, task: str, mark: DecimalMark, missing_codes: Sequence[str]
) -> TargetColumn:
    """Infer the classes, and the `task` if it is `auto`, from the rows `row_indices`."""
    description = f"{column.source}: the target {column.name!r}"
    cell_format = infer_column_kind(column, row_indices, mark, True, missing_codes)
    note = None
    column = column.take(row_indices) if len(row_indices) < len(column.cells) else column
    if task == "regression":
        if (
            cell_format.kind != "number"
            and parse_numbers(column, Feature("", decimal=mark), missing_codes)[1].all()
        ):
            raise InputError(
                f"{description} holds no numbers, but data.task, metric or train.loss asks for "
                "regression. Remove that key, or change data.target."
            )
        cell_format = replace(cell_format, kind="number", decimal=mark, boolean=False)
    elif cell_format.boolean:
        cell_format = Feature(column.name, "category")
    if cell_format.kind == "number":
        values, word_mask = parse_numbers(column, cell_format, missing_codes)
        if word_mask.any() and task in ("auto", "regression"):
            raise create_non_numeric_error(column, int(word_mask.argmax()))
        filled_mask = word_mask | ~np.isnan(values)
        values = values[~np.isnan(values)]
        if task == "auto":
            task, note = _infer_numeric_task(values, column.name)
        if task == "regression":
            if not values.size:
                raise InputError(f"{description} is empty. Fill it, or change data.target.")
            return TargetColumn("regression", cell_format, note=note)
        column = column.take(np.flatnonzero(filled_mask))
    classes = _find_classes(column, missing_codes, description)
    if task == "binary" and len(classes) > 2:
        raise InputError(
            f"{description} has {len(classes)} classes ({format_names(classes, 5)}), but data.task "
            "is binary. Set it to multiclass, or correct the labels."
        )
    return TargetColumn("binary" if len(classes) == 2 else "multiclass", cell_format, classes, note)


def _infer_numeric_task(values: Floats, name: str) -> tuple[str, str | None]:
    """Return the task for the target `values`, and a note unless the choice is obvious."""
    distinct_values, frequencies = np.unique(values, return_counts=True)
    distinct_count = len(distinct_values)
    if distinct_count < 2 or (distinct_count > 2 and (distinct_values % 1).any()):
        return "regression", None
    if distinct_count == 2:
        task, alternative = "binary", "regression"
    elif _is_class_labels(distinct_values, frequencies) and not _is_count_data(values):
        task, alternative = "multiclass", "regression"
    else:
        task, alternative = "regression", "multiclass"
    remedy = f"; data.task={alternative} changes that" if distinct_count <= MAX_CLASS_COUNT else ""
    contents = "two values" if distinct_count == 2 else f"{distinct_count:,} distinct integers"
    return task, f"The target {name!r} holds {contents}, so the task is {task}{remedy}."


def _is_class_labels(distinct_values: Floats, frequencies: Indices) -> bool:
    """Whether sorted integers repeat, and are few and close or consecutive and balanced."""
    class_count, value_range = len(distinct_values), np.ptp(distinct_values)
    is_close = class_count <= _MAX_CLOSE_CLASS_COUNT and value_range <= 2 * _MAX_CLOSE_CLASS_COUNT
    is_consecutive = (
        distinct_values[0] in (0, 1) and value_range < class_count <= _MAX_CONSECUTIVE_CLASS_COUNT
    )
    is_balanced = 4 * frequencies.min() >= frequencies.max()
    is_repeated = frequencies.sum() >= _MIN_MEAN_ROWS_PER_CLASS * class_count
    return bool(is_repeated and (is_close or (is_consecutive and is_balanced)))


def _is_count_data(values: Floats) -> bool:
    """Whether integers start at 0, have the dispersion of counts, and have a decaying tail."""
    if values.min() != 0 or values.var() < _MIN_COUNT_DISPERSION * values.mean():
        return False
    frequencies = np.bincount(values.astype(np.int64))
    # Zeros may be inflated. After the mode of the other values, an increase must be within noise.
    tail = frequencies[1 + frequencies[1:].argmax() :]
    is_decreasing = (np.diff(tail) <= 2 * np.sqrt(tail[1:] + tail[:-1])).all()
    # A rating scale ends at a frequent value, and counts end where the next value is improbable.
    last_frequency, previous_frequency = frequencies[-1], max(int(frequencies[-2]), 1)
    next_frequency = last_frequency**2 / previous_frequency * (1 - 1 / len(frequencies))
    return bool(is_decreasing and min(next_frequency, last_frequency) < _MIN_EXPECTED_FREQUENCY)


def _find_classes(
    column: Column, missing_codes: Sequence[str], description: str
) -> tuple[str, ...]:
    """Return the class labels. `description` begins the error for too few or too many."""
    distinct_texts, _ = factorize_column(column, missing_codes)
    classes = find_levels(distinct_texts[: 10 * MAX_CLASS_COUNT], missing_codes)
    if len(classes) < 2:
        contents = f"only one class, {format_names(classes)}" if classes else "no values"
        raise InputError(
            f"{description} has {contents}. "
            "Add rows of another class (test rows do not count), or change data.target."
        )
    if len(classes) > MAX_CLASS_COUNT or 2 * len(classes) > max(len(column.cells), 4):
        raise InputError(
            f"{description} has {len(distinct_texts):,} distinct values in {len(column.cells):,} "
            f"rows ({format_names(classes, 3)}). The limit is {MAX_CLASS_COUNT} classes, of two "
            "rows each on average. Merge some, or give plain numbers and set data.task to "
            "regression."
        )
    return classes
