"""Infer whether a column contains numbers, dates or categories."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sonn_tune.data.columns.dates import detect_day_first, is_mostly_dates
from sonn_tune.data.columns.labels import Mask, read_nullable_text
from sonn_tune.data.columns.numbers import (
    DETECTION_LIMIT_PATTERN,
    cast_plain_numbers,
    find_unit,
    parse_numbers,
)
from sonn_tune.data.table import Column
from sonn_tune.model.arrays import Indices
from sonn_tune.model.durations import parse_duration
from sonn_tune.model.schema import BOOLEANS, MISSING_NUMBER_TEXTS, DecimalMark, Feature

_SAMPLE_SIZE = 2_000
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):[\d:.,]+")
# Up to this fraction of non-numeric cells are errors in a numeric column, not categories.
_MAX_INVALID_FRACTION = 0.05
# More distinct numbers than this are measurements, even beside many cells of a few distinct words.
_MAX_NUMERIC_LEVEL_COUNT, _MAX_DISTINCT_WORD_COUNT = 20, 3
# Up to this many durations, or values beside one such as >4, are the options of a questionnaire.
_MAX_OPTION_COUNT = 5


def infer_column_kind(
    column: Column,
    row_indices: Indices,
    mark: DecimalMark,
    day_first: bool | None,
    missing_codes: Sequence[str],
) -> Feature:
    """Infer the kind and format of `column` from `row_indices`, without levels or a date part."""
    data_type = column.cells.type
    if pa.types.is_timestamp(data_type):
        return Feature(column.name, "date")
    if pa.types.is_dictionary(data_type):
        return Feature(column.name, "category")
    numeric_feature = Feature(
        column.name,
        decimal=mark,
        boolean=pa.types.is_boolean(data_type),
        duration=pa.types.is_duration(data_type),
    )
    if cast_plain_numbers(column, mark) is not None:
        return numeric_feature
    text = _sample_cells(column, row_indices, missing_codes)
    if cast_plain_numbers(replace(column, cells=text), mark) is not None:
        return numeric_feature
    text = text.filter(pc.invert(pc.is_in(pc.utf8_lower(text), pa.array(MISSING_NUMBER_TEXTS))))
    boolean_mask = pc.is_in(pc.utf8_lower(text), pa.array(BOOLEANS.keys())).to_numpy()
    if len(text) and boolean_mask.all():
        return replace(numeric_feature, boolean=True)
    unit = find_unit(text, mark)
    if not unit and _is_mostly_durations(text):
        return replace(numeric_feature, duration=True)
    if is_mostly_dates(text):
        day_first = detect_day_first(column, None) if day_first is None else day_first
        return Feature(column.name, "date", day_first=day_first)
    numeric_feature = replace(numeric_feature, unit=unit)
    word_mask = _find_words(replace(column, cells=text), numeric_feature)
    if len(text) and _is_mostly_numbers(text, word_mask | boolean_mask):
        return numeric_feature
    return Feature(column.name, "category")


def infer_number_format(column: Column, mark: DecimalMark, missing_codes: Sequence[str]) -> Feature:
    """Infer the format of a `column` that must be numeric."""
    feature = infer_column_kind(column, np.arange(len(column.cells)), mark, True, missing_codes)
    return Feature(column.name, decimal=mark, unit=feature.unit, duration=feature.duration)


def _sample_cells(
    column: Column, row_indices: Indices, missing_codes: Sequence[str]
) -> pa.ChunkedArray:
    """Return up to `_SAMPLE_SIZE` non-missing cells, evenly spaced unless the column is sparse."""
    step = -(-len(row_indices) // _SAMPLE_SIZE) or 1
    text = read_nullable_text(column.take(row_indices[::step]), missing_codes).drop_null()
    if step > 1 and len(text) < _SAMPLE_SIZE // 10:
        text = read_nullable_text(column.take(row_indices), missing_codes).drop_null()
        return text[:_SAMPLE_SIZE]
    return text


def _find_words(sample: Column, feature: Feature) -> Mask:
    """Return a mask of the cells in `sample` that do not count as numbers."""
    text = sample.cells
    # `parse_numbers` would raise for an infinity, which may be a label here.
    infinite_mask = pc.match_substring_regex(text, "(?i)^[-+]?inf").to_numpy()
    finite_sample = replace(sample, cells=pc.if_else(infinite_mask, "x", text))
    _, word_mask = parse_numbers(finite_sample, feature, ())
    limit_mask = pc.match_substring_regex(text, DETECTION_LIMIT_PATTERN).to_numpy()
    if len(text.filter(~word_mask & ~limit_mask).unique()) <= _MAX_OPTION_COUNT:
        return word_mask | limit_mask
    return word_mask


def _is_mostly_durations(text: pa.ChunkedArray) -> bool:
    """Whether most distinct cells are durations, and not all of those could be times of day."""
    cells = text.unique().to_pylist()
    durations = [cell for cell in cells if parse_duration(cell) is not None]
    if 2 * len(durations) <= len(cells) or all(map(_TIME_OF_DAY.fullmatch, durations)):
        return False
    return len(durations) > _MAX_OPTION_COUNT or any(":" in cell for cell in durations)


def _is_mostly_numbers(text: pa.ChunkedArray, word_mask: Mask) -> bool:
    if word_mask.sum() <= max(_MAX_INVALID_FRACTION * len(text), 1):
        return not word_mask.all()
    numbers = text.filter(~word_mask).unique()
    if len(numbers) <= _MAX_NUMERIC_LEVEL_COUNT:
        return False
    # Codes such as ticket numbers mix with words too, but they have no decimals.
    fractional_count = pc.sum(pc.match_substring_regex(numbers, r"\d[.,]\d")).as_py()
    if 2 * fractional_count > len(numbers) and word_mask.mean() < 0.5:
        return True
    return len(text.filter(word_mask).unique()) <= _MAX_DISTINCT_WORD_COUNT
