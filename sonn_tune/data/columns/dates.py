"""Parse dates and times as days since 1970-01-01."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sonn_tune.data.columns.labels import factorize_column
from sonn_tune.data.table import INVALID_CELL_REMEDY, Column
from sonn_tune.model.arrays import Floats
from sonn_tune.model.schema import MISSING_NUMBER_TEXTS, DatePart

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)? ?(?:[ap]m)?"
_DOTTED_CLOCK = r"([01]\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$"
_YEAR_FIRST = r"(?:[12]\d{3}|9999)(?:-\d\d?-\d\d?|/\d\d?/\d\d?|\.\d\d?\.\d\d?|-(?:0[1-9]|1[0-2]))"
_YEAR_LAST = r"(?:\d\d?[-/]\d\d?[-/](?:\d\d)?\d\d|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d)"
_WITH_MONTH_NAME = (
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}\.?[- /]?{_MONTH},?[- /]?(?:\d\d)?\d\d"
    rf"|{_MONTH} {_DAY},? \d{{4}}|{_MONTH}[- ]\d{{4}}|\d{{4}}-{_MONTH}-\d\d?)"
)
_ZONE = r"(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
_DATE = rf"(?i)^(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_WITH_MONTH_NAME})(?:(?:t|,? +){_CLOCK} ?{_ZONE})?$"
_DAY_AND_MONTH = r"^(?P<a>\d\d?)(?P<mark>[-/.]) ?(?P<b>\d\d?)[-/.] ?(?P<year>\d+)"


def is_mostly_dates(text: pa.ChunkedArray) -> bool:
    """Whether most cells of `text`, which has no nulls, are dates or times of day."""
    text = _complete_dates(text)
    fields = _extract_leading_fields(text)
    invalid_mask = (np.minimum(*fields) > 12) | (np.maximum(*fields) > 31)
    date_mask = pc.match_substring_regex(text, _DATE).to_numpy(zero_copy_only=False)
    return 2 * (date_mask.sum() - invalid_mask.sum()) > len(text)


def detect_day_first(column: Column, default: bool | None) -> bool | None:
    """Return whether the day precedes the month in `column`, or `default` if it is ambiguous."""
    if not column.is_text:
        return default
    text = _complete_dates(column.read_text().unique().drop_null())
    first_fields, second_fields = _extract_leading_fields(text)
    if (vote_margin := int((first_fields > 12).sum() - (second_fields > 12).sum())) != 0:
        return vote_margin > 0
    # No convention writes the month first with dots as separators.
    has_dots = pc.any(pc.match_substring_regex(text, r"^\d\d?\. ?\d\d?\.")).as_py()
    return True if has_dots and default is None else default


def read_days(column: Column, day_first: bool | None, missing_codes: Sequence[str]) -> Floats:
    """Read `column` as days since 1970, or NaN. A time without a date is on 1970-01-01."""
    if pa.types.is_timestamp(column.cells.type):
        return _convert_to_days(pd.to_datetime(column.cells.to_numpy()))
    distinct_texts, text_indices = factorize_column(column, missing_codes)
    text = _complete_dates(distinct_texts)
    if day_first is None and np.not_equal(*_extract_leading_fields(text)).any():
        year_last = pc.match_substring_regex(text, _DAY_AND_MONTH).to_numpy(zero_copy_only=False)
        raise column.create_cell_error(
            int(np.append(year_last, False)[text_indices].argmax()),
            "is ambiguous: no date in the column shows whether the day or the month comes first. "
            "Set data.day_first to true or false (for predict, --day-first or --month-first).",
        )
    days = _parse_days(text, bool(day_first))
    is_missing = pc.is_in(pc.utf8_lower(distinct_texts), pa.array(MISSING_NUMBER_TEXTS))
    is_invalid = np.isnan(days) & ~is_missing.to_numpy(zero_copy_only=False)
    if (invalid_mask := np.append(is_invalid, False)[text_indices]).any():
        raise column.create_cell_error(
            int(invalid_mask.argmax()),
            "is not a date in the column's format. Write it as 2024-01-31, or empty the cell. "
            + INVALID_CELL_REMEDY,
        )
    return np.append(days, np.nan)[text_indices]


def extract_date_part(days: Floats, part: DatePart) -> Floats:
    """Return the `part` of each of `days`, in the units that `Feature` defines."""
    if part == "days":
        return days
    if part == "hour":
        # Rounding to the millisecond gives one time of day the same value on every date.
        return np.round(days % 1 * 86_400, 3) / 3_600
    whole_days = np.floor(days)
    if part == "weekday":
        return (whole_days + 3) % 7
    months = np.nan_to_num(whole_days).astype("datetime64[D]").astype("datetime64[M]")
    return np.where(np.isnan(days), np.nan, months.astype(np.int64) % 12 + 1)


def _complete_dates(text: pa.Array) -> pa.Array:
    """Expand 01/2024 and times to dates. 18.00.00 is a time if some cell cannot be a date."""
    text = pc.replace_substring_regex(text, r"^(0[1-9]|1[0-2])/((?:19|20)\d\d)$", r"\2-\1")
    time_only_pattern = r"^(?:00\.\d\d|\d\d\.(?:00|1[3-9]|[2-5]\d))\.\d\d$"
    prefix = "(^| )" if pc.any(pc.match_substring_regex(text, time_only_pattern)).as_py() else "( )"
    text = pc.replace_substring_regex(text, prefix + _DOTTED_CLOCK, r"\1\2:\3:\4")
    return pc.replace_substring_regex(text, rf"(?i)^({_CLOCK})$", r"1970-01-01 \1")


def _extract_leading_fields(text: pa.Array) -> tuple[Floats, Floats]:
    """Return the first and the second number of each date that ends with its year."""
    matches = pc.extract_regex(text, _DAY_AND_MONTH).drop_null()
    first, second = (np.asarray(pc.struct_field(matches, key).cast(pa.float64())) for key in "ab")
    return first, second


def _parse_days(text: pa.Array, day_first: bool) -> Floats:
    """Parse `text` as days since 1970, with NaN for any cell that is not a date."""
    text = pc.if_else(pc.match_substring_regex(text, _DATE), text, None)
    for year_pattern, century in ((r"[0-6]\d", "20"), (r"[7-9]\d", "19"), (r"\d{4}", "")):
        pattern = rf"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?({year_pattern})\b,?"
        month_and_day = r"\2-\1" if day_first else r"\1-\2"
        text = pc.replace_substring_regex(text, pattern, rf"{century}\3-{month_and_day}")
        if century:
            pattern = rf"(?i)^((?:[a-z]+,? )?{_DAY}\.?[- /]?{_MONTH}),?[- /]?({year_pattern})\b"
            text = pc.replace_substring_regex(text, pattern, rf"\1 {century}\2")
    cells = text.to_pandas()
    days = _convert_to_days(pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True))
    retry_mask = np.isnan(days) & cells.str.contains(r"(?i)[a-z]{2}|:\d\d,", na=False).to_numpy()
    # The mixed-format parser would silently swap the day and the month of 2024-31-01.
    retry_mask &= ~cells.str.contains(r"^\d{4}\D(?:1[3-9]|[2-9]\d)", na=False).to_numpy()
    # That parser is slow. Dates and times are parsed separately, since each repeats far more often.
    fields = pc.extract_regex(
        text.filter(retry_mask), r"(?i)^(?P<date>.*?)(?:(?:t|,? +)(?P<time>\d+:.*))?$"
    )
    times = pc.binary_join_element_wise("1970-01-01", fields.field("time"), " ")
    time_offsets = _parse_mixed_formats(times) - pd.Timestamp(0, tz="UTC")
    days[retry_mask] = _convert_to_days(_parse_mixed_formats(fields.field("date")) + time_offsets)
    return days


def _parse_mixed_formats(text: pa.Array) -> pd.DatetimeIndex:
    text_indices, distinct_texts = pd.factorize(text.to_pandas())
    timestamps = pd.to_datetime(pd.Index(distinct_texts), format="mixed", errors="coerce", utc=True)
    return timestamps.take(text_indices)


def _convert_to_days(timestamps: pd.Series | pd.DatetimeIndex) -> Floats:
    time_since_epoch = timestamps.to_numpy("datetime64[us]") - np.datetime64(0, "us")
    return time_since_epoch / np.timedelta64(1, "D")
