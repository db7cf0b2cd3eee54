"""Recognize codes that are written as digits, such as postcodes."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from sonn_tune.data.columns.labels import factorize_column
from sonn_tune.data.table import Column
from sonn_tune.model.arrays import Indices

_CODE_NAME = re.compile(r"(?i:code|zip|postal|plz|fips|(^|[\W_])id$)|[a-z]I[dD]$")
# Months, days, weeks, hours and minutes are padded to two digits.
_MIN_CODE_WIDTH = 3
# More evenly spaced values than this are a scale, such as a compass bearing or the day of the year.
_MAX_EVENLY_SPACED_CODE_COUNT = 50
_TIME_OF_DAY = re.compile(r"([01]\d|2[0-4])[0-5][05](00)?")


def find_padded_code(
    column: Column, train_indices: Indices, missing_codes: Sequence[str]
) -> str | None:
    """Return a cell with a leading zero if the training rows of `column` are codes, else None.

    Zero-padded measurements are not codes: their values rarely repeat, or fill a scale.
    """
    if not column.is_text or not _has_leading_zero(column):
        return None
    texts, text_indices = factorize_column(column.take(train_indices), missing_codes)
    cells = texts.to_pylist()
    example = next((cell for cell in cells if len(cell) > 1 and cell[0] == "0"), None)
    if example is None or not all(re.fullmatch(r"[0-9]{1,18}", cell) for cell in cells):
        return None
    counts = np.bincount(text_indices[text_indices >= 0])
    if 3 * (counts == 1).sum() > counts.sum():
        return None
    return example if _CODE_NAME.search(column.name) or not _is_scale(cells) else None


def _has_leading_zero(column: Column) -> bool:
    """Test without regular expressions, which Arrow would compile again for each column."""
    cells = pc.utf8_ltrim_whitespace(column.cells)
    cells = cells.filter(pc.starts_with(cells, "0"))
    is_padded = pc.and_(pc.ascii_is_decimal(cells), pc.not_equal(cells, "0"))
    return bool(pc.any(is_padded).as_py())


def _is_scale(cells: Sequence[str]) -> bool:
    """Whether the distinct `cells` are calendar fields, times of day or a dense scale."""
    if max(map(len, cells)) < _MIN_CODE_WIDTH or all(map(_TIME_OF_DAY.fullmatch, cells)):
        return True
    steps = np.diff(np.unique([int(cell) for cell in cells]))
    return bool(len(steps) >= _MAX_EVENLY_SPACED_CODE_COUNT and np.median(steps) == steps.min())
