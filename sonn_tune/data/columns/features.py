"""Derive the features of a column, or the reason why it is excluded."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sonn_tune.data.columns.dates import extract_date_part, read_days
from sonn_tune.data.columns.labels import factorize_column, find_levels, read_category
from sonn_tune.data.columns.numbers import read_numbers
from sonn_tune.data.table import Column
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.schema import DatePart, Feature

MAX_LEVEL_COUNT = 10_000

# Each feature with its values in all rows.
FeatureColumns = list[tuple[Feature, Floats]]

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)($|[\W_])|^(index|row|no|nr|#)\.?$)|[a-z]I[dD]$"
)
_COUNTER_NAME = re.compile(
    r"(?i)(id|no|nr|num|number|index|idx|key|row|record|sample|case|obs|serial|instant|#)\.?$"
)
# A column of one value and blanks is an indicator if each fills at least this fraction of the rows.
_MIN_INDICATOR_FRACTION = 0.05
# A cyclic date part is a feature if the column spans at least this many days.
_MIN_SPAN_DAYS: dict[DatePart, int] = {"month": 366, "weekday": 14, "hour": 2}


def make_features(
    column: Column, template: Feature, train_indices: Indices, missing_codes: Sequence[str]
) -> FeatureColumns:
    """Make the features of `column` from `template`, which gives its kind and format.

    Only the rows `train_indices` determine the levels and the date parts.
    """
    if template.kind == "number":
        return [(template, read_numbers(column, template, missing_codes))]
    if template.kind == "date":
        days = read_days(column, template.day_first, missing_codes)
        parts = _select_date_parts(days[train_indices])
        return [(replace(template, part=part), extract_date_part(days, part)) for part in parts]
    distinct_texts, _ = factorize_column(column.take(train_indices), missing_codes)
    feature = replace(template, levels=find_levels(distinct_texts, missing_codes))
    return [(feature, read_category(column, feature, missing_codes)[0])]


def make_informative_features(
    column: Column,
    template: Feature,
    train_indices: Indices,
    missing_codes: Sequence[str],
    is_required: bool,
) -> FeatureColumns | str:
    """Return `make_features`, or the reason why `column` is excluded.

    If `is_required`, a column is not excluded for being an identifier.
    """
    if template.kind == "category" and (
        reason := _find_category_defect(column, train_indices, missing_codes, is_required)
    ):
        return reason
    features = make_features(column, template, train_indices, missing_codes)
    values = features[0][1][train_indices]
    values = values[~np.isnan(values)]
    if not values.size:
        return "empty"
    if values.min() == values.max():
        filled_fraction = len(values) / len(train_indices)
        is_indicator = _MIN_INDICATOR_FRACTION <= filled_fraction <= 1 - _MIN_INDICATOR_FRACTION
        if template.kind == "date" or not is_indicator:
            return "constant"
        return make_features(column, Feature(column.name, "category"), train_indices, missing_codes)
    if template.kind == "number" and not is_required and _is_identifier(column.name, values):
        return "identifier"
    return features


def compute_typical_value(feature: Feature, values: Floats) -> float | None:
    """Return the most frequent level, or the upper median. Return None if all `values` are NaN."""
    values = np.sort(values[~np.isnan(values)])
    if not values.size:
        return None
    if feature.kind == "category":
        return float(np.bincount(values.astype(np.int64)).argmax())
    return float(values[len(values) // 2])


def _find_category_defect(
    column: Column, train_indices: Indices, missing_codes: Sequence[str], is_required: bool
) -> str | None:
    """Return why `column` is unusable as a category, or None if it is usable."""
    text_indices = factorize_column(column, missing_codes)[1][train_indices]
    counts = np.bincount(text_indices[text_indices >= 0])
    # The fraction of singletons estimates the probability of an unseen value (Good-Turing).
    if not is_required and 2 * (counts == 1).sum() > counts.sum():
        return "identifier or free text"
    if np.count_nonzero(counts) > MAX_LEVEL_COUNT:
        return f"over {MAX_LEVEL_COUNT:,} categories"
    return None


def _is_identifier(name: str, values: Floats) -> bool:
    """Whether both `name` and `values` suggest one: measurements can be distinct integers too."""
    has_identifier_name = _IDENTIFIER_NAME.search(name)
    if not (has_identifier_name or _COUNTER_NAME.search(name)) or (values % 1).any():
        return False
    distinct_count = len(np.unique(values))
    if has_identifier_name:
        return distinct_count > 0.9 * len(values)
    return distinct_count == len(values) and np.median(np.diff(np.sort(values))) == 1


def _select_date_parts(days: Floats) -> list[DatePart]:
    """Select the date itself, and each cyclic part that varies and repeats within `days`."""
    days = days[~np.isnan(days)]
    if not days.size:
        return ["days"]
    if days.min() >= 0 and days.max() < 1:
        return ["hour"]
    repeating_parts = (part for part, span in _MIN_SPAN_DAYS.items() if np.ptp(days) >= span)
    return ["days", *(part for part in repeating_parts if np.ptp(extract_date_part(days, part)))]
