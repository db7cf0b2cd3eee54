"""Parse cells as numbers, in spreadsheet formats and with either decimal mark."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sonn_tune.data.columns.labels import Mask, read_nullable_text
from sonn_tune.data.table import INVALID_CELL_REMEDY, Column, quote_text
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats
from sonn_tune.model.durations import parse_duration
from sonn_tune.model.schema import BOOLEANS, MISSING_NUMBER_TEXTS, DecimalMark, Feature

# Training sums the squares of values, which must not overflow.
MAX_MAGNITUDE = 1e100
# The prefix of a value outside an instrument's range, as in <0.05.
DETECTION_LIMIT_PATTERN = r"^(?:[<>]=?|[≤≥]) ?"

_GROUP_SEPARATORS = " '’\xa0\u202f"
_MANTISSA_PATTERNS = {
    ".": rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[,{_GROUP_SEPARATORS}]\d{{3}})+"
    r"|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?|\.\d+)",
    ",": rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[.{_GROUP_SEPARATORS}]\d{{3}})+)(?:,\d*)?|,\d+)",
}
# An unsigned number, by decimal mark.
NUMBER_PATTERNS = {
    mark: rf"{mantissa}(?:e[-+]?\d+)?" for mark, mantissa in _MANTISSA_PATTERNS.items()
}

_TRIAL_CAST_SIZE = 500
_LIMIT_SEARCH_ROW_COUNT = 5_000
# Up to this many distinct cells such as 1A and 2A are labels, not numbers with a unit.
_MAX_SUFFIXED_LABEL_COUNT = 10
_FLOAT_CAST_OPTIONS = pc.CastOptions(pa.float64())


def read_numbers(column: Column, feature: Feature, missing_codes: Sequence[str]) -> Floats:
    """Read training values, or NaN. A non-numeric cell is an error unless `feature.boolean`."""
    values, word_mask = parse_numbers(column, feature, missing_codes)
    if word_mask.any() and not feature.boolean:
        raise create_non_numeric_error(column, int(word_mask.argmax()))
    if (overflow_mask := np.abs(values) > MAX_MAGNITUDE).any():
        raise column.create_cell_error(
            int(overflow_mask.argmax()),
            f"is past the limit of {MAX_MAGNITUDE:g}. Rescale it. {INVALID_CELL_REMEDY}",
        )
    return values


def create_non_numeric_error(column: Column, row_index: int) -> InputError:
    return column.create_cell_error(
        row_index,
        "is not a number, though the column is numeric. Correct the cell or delete its row. "
        + INVALID_CELL_REMEDY,
    )


def parse_numbers(
    column: Column, feature: Feature, missing_codes: Sequence[str]
) -> tuple[Floats, Mask]:
    """Return the values of `column` or NaN, and a mask of cells neither numeric nor missing."""
    word_mask = np.zeros(len(column.cells), dtype=bool)
    values = cast_plain_numbers(column, feature.decimal)
    if values is None:
        text = read_nullable_text(column, missing_codes)
        values = _cast_text(text, feature.decimal)
        if values is None:
            values, word_mask = _parse_formatted_numbers(text, feature)
    if (infinite_mask := np.isinf(values)).any():
        raise column.create_cell_error(
            int(infinite_mask.argmax()), "is infinite. Replace it with a number, or empty the cell."
        )
    float_type = np.float32 if column.cells.type == pa.float32() else float
    for code in missing_codes:
        with suppress(ValueError):
            values = np.where(values == float_type(code.replace(",", ".")), np.nan, values)
    return values, word_mask


def cast_plain_numbers(column: Column, mark: DecimalMark) -> Floats | None:
    """Cast `column` to floats, with caching. Return None unless all cells are unformatted numbers.

    This fast path avoids the regular expressions, which Arrow would compile again for each column.
    """
    if mark not in column.cast_cache:
        column.cast_cache[mark] = _cast_column(column, mark)
    return column.cast_cache[mark]


def find_unit(text: pa.ChunkedArray, mark: DecimalMark) -> str:
    """Return the unit that follows the number in most cells, as in `12 kg`, or an empty string."""
    pattern = rf"^[-+]?{NUMBER_PATTERNS[mark]} ?(?P<unit>[\p{{L}}°℃][^\s\d]{{0,9}}[23]?)$"
    units = pc.struct_field(pc.extract_regex(text, pattern), "unit").drop_null()
    if 2 * len(units) <= len(text) or len(units.unique()) > 1:
        return ""
    is_label = len(text.unique()) <= _MAX_SUFFIXED_LABEL_COUNT and not match_cells(text, " ").any()
    return "" if is_label else units[0].as_py()


def describe_detection_limits(column: Column, mark: DecimalMark) -> str | None:
    """Return a note on how cells such as <0.05 are read, or None if the first rows have none."""
    if not column.is_text or cast_plain_numbers(column, mark) is not None:
        return None
    text = column.cells[:_LIMIT_SEARCH_ROW_COUNT]
    limit_mask = match_cells(pc.utf8_ltrim_whitespace(text), DETECTION_LIMIT_PATTERN)
    if not limit_mask.any():
        return None
    example = quote_text(text[int(limit_mask.argmax())].as_py())
    return (
        f"{column.name!r} has detection limits such as {example}: <x is read as 0.5x, and >x "
        "as 1.5x."
    )


def match_cells(text: pa.Array | pa.ChunkedArray, pattern: str) -> Mask:
    """Return a mask of the cells that contain `pattern`, ignoring case. Nulls do not match."""
    matches = pc.match_substring_regex(text, pattern, ignore_case=True)
    return matches.fill_null(False).to_numpy(zero_copy_only=False)


def _cast_column(column: Column, mark: DecimalMark) -> Floats | None:
    if column.is_text:
        return _cast_text(column.cells, mark)
    data_type = column.cells.type
    if pa.types.is_duration(data_type):
        return column.cells.to_numpy() / np.timedelta64(1, "s")
    if pa.types.is_decimal(data_type):
        # Arrow's direct cast does not round to the nearest float.
        return column.cells.cast(pa.string()).cast(pa.float64()).to_numpy()
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        return column.cells.to_numpy().astype(np.float64, copy=False)
    if pa.types.is_boolean(data_type):
        return column.cells.cast(pa.float64()).to_numpy()
    return None


def _cast_text(text: pa.ChunkedArray, mark: DecimalMark) -> Floats | None:
    if mark == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        # A failing cast is slow, so a short prefix is tried first.
        if len(text) > _TRIAL_CAST_SIZE:
            text[:_TRIAL_CAST_SIZE].cast(pa.float64())
        return pc.call_function("cast", [text], _FLOAT_CAST_OPTIONS).to_numpy()
    except pa.ArrowInvalid:
        return None


def _parse_formatted_numbers(cells: pa.ChunkedArray, feature: Feature) -> tuple[Floats, Mask]:
    """Parse each distinct cell once. The result is that of `parse_numbers`."""
    encoded = pc.dictionary_encode(cells).combine_chunks()
    text = _normalize_text(encoded.dictionary, feature.unit)
    missing_mask = pc.is_in(text, pa.array(MISSING_NUMBER_TEXTS)).to_numpy(zero_copy_only=False)
    values, valid_mask = _parse_normalized_text(text, feature.decimal)
    if feature.duration:
        seconds = np.array(list(map(parse_duration, encoded.dictionary.to_pylist())), np.float64)
        values = np.where(valid_mask, values, seconds)
        valid_mask = ~np.isnan(values)
    text_indices = encoded.indices.fill_null(-1).to_numpy()
    word_mask = np.append(~valid_mask & ~missing_mask, False)
    return np.append(values, np.nan)[text_indices], word_mask[text_indices]


def _normalize_text(text: pa.Array, unit: str) -> pa.Array:
    """Remove the suffix `unit`, and convert `text` to trimmed, lowercase NFKC."""
    if unit:
        without_unit = pc.utf8_slice_codeunits(text, 0, -len(unit))
        text = pc.if_else(pc.ends_with(text, unit), without_unit, text)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    return pc.utf8_lower(pc.utf8_trim_whitespace(text))


def _parse_normalized_text(text: pa.Array, mark: DecimalMark) -> tuple[Floats, Mask]:
    """Parse booleans, currencies, percentages and limits. Also return a mask of valid cells."""
    boolean_digits = pa.array(BOOLEANS.values()).take(pc.index_in(text, pa.array(BOOLEANS.keys())))
    text = pc.replace_substring_regex(pc.coalesce(boolean_digits, text), r" ?[$€£¥₹] ?", "")
    limit_signs = match_cells(text, "^[>≥]").astype(int) - match_cells(text, "^[<≤]")
    text = pc.replace_substring_regex(text, DETECTION_LIMIT_PATTERN, "")
    number = rf"{NUMBER_PATTERNS[mark]}(?: ?%)?"
    valid_mask = match_cells(text, rf"^(?:[-+]?(?:{number}|inf|infinity)|\({number}\)|{number}-)$")
    signs = np.where(match_cells(text, r"^\(|-$"), -1, 1)
    divisors = signs * np.where(match_cells(text, "%"), 100, 1)
    group_separator = "," if mark == "." else "."
    text = pc.replace_substring_regex(text, rf"[{group_separator} '’%()]|-$", "")
    text = pc.if_else(valid_mask, pc.replace_substring(text, ",", "."), None)
    values = text.cast(pa.float64()).to_numpy(zero_copy_only=False) / divisors
    values += np.where(limit_signs, limit_signs * np.abs(np.nan_to_num(values)) / 2, 0)
    return values, valid_mask
