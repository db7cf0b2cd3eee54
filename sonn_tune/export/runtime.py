"""Helper functions of the Python export, which embeds the source of those that it calls.

They parse one cell as `sonn_tune.data` parses a column. They use only the standard library, and
must run on Python 3.9.
"""

import bisect
import datetime
import math
import re
import unicodedata

from sonn_tune.model.durations import parse_duration
from sonn_tune.model.schema import BOOLEANS, MISSING_NUMBER_TEXTS, MISSING_TEXTS, normalize_label

MISSING_CODES: tuple[str, ...] = ()  # The export substitutes the normalized `schema.missing`.


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def interpolate(value: "float | None", xs: tuple, ys: tuple, fill: float) -> float:
    """Interpolate linearly, with constant extrapolation. Return `fill` if `value` is None."""
    if value is None:
        return fill
    i = bisect.bisect(xs, value)
    if i in (0, len(xs)):
        return ys[-1 if i else 0]
    return ys[i - 1] + (ys[i] - ys[i - 1]) * (value - xs[i - 1]) / (xs[i] - xs[i - 1])


def resolve_missing(
    value: "float | None", codes: tuple = (), typical: "float | None" = None
) -> "float | None":
    """Return `typical` if `value` is None or is in `codes`, and otherwise `value`."""
    return typical if value is None or value in codes else value


def read_text(row: dict, column: str) -> "str | None":
    """Return the cell as text, or None if it is missing. `column` may differ in case or spacing."""
    key = normalize_label(column.lstrip("# "))
    matching_names = (name for name in row if normalize_label(str(name).lstrip("\ufeff# ")) == key)
    name = column if column in row else next(matching_names, None)
    if name is None:
        raise KeyError(f"The row has no column {column!r}. Pass None for a missing cell.")
    text = "" if row[name] is None else str(row[name]).strip().strip("\0\ufeff")
    is_missing = text in MISSING_TEXTS or (MISSING_CODES and normalize_label(text) in MISSING_CODES)
    return None if is_missing else text


def read_category(row: dict, column: str, levels: tuple) -> "str | None":
    """Return the entry of `levels` that matches the cell, or None if none does."""
    text = read_text(row, column)
    if text is None or text in levels:
        return text or ("None" if "None" in levels else None)
    return next(
        (level for level in levels if normalize_label(level) == normalize_label(text)), None
    )


def read_number(
    row: dict,
    column: str,
    decimal: str = ".",
    unit: str = "",
    boolean: bool = False,
    duration: bool = False,
) -> "float | None":
    """Parse the cell in the training table's number format. Return None if it is missing."""
    text = read_text(row, column)
    if text is None or text.lower() in MISSING_NUMBER_TEXTS:
        return None
    if duration and (seconds := parse_duration(text)) is not None:
        return seconds
    numeral = unicodedata.normalize("NFKC", text.removesuffix(unit)).strip().lower()
    numeral = re.sub(r" ?[$€£¥₹] ?", "", BOOLEANS.get(numeral, numeral)).replace("−", "-")
    censoring_sign = numeral.startswith((">", "≥")) - numeral.startswith(("<", "≤"))
    numeral = re.sub(r"^([<>]=?|[≤≥]) ?", "", numeral)
    numeral = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", numeral)
    # After training on decimal commas, 1.234 is 1234, unless a cell of the row has a decimal point.
    point_pattern = r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))"
    prefers_comma = (
        decimal == ","
        and isinstance(row.get(column, ""), str)
        and not any(re.fullmatch(point_pattern, c) for c in row.values() if isinstance(c, str))
    )
    for decimal_mark, group_mark in (",.", ".,") if prefers_comma else (".,", ",."):
        point, separator = f"[{decimal_mark}]", f"[{group_mark} '’]"
        integer = rf"(?:\d*|[1-9]\d{{0,2}}(?:{separator}\d{{2,3}})*{separator}\d{{3}})"
        pattern = rf"[-+]?(?={point}?\d){integer}(?:{point}\d*)?(?:e[-+]?\d+)? ?%?"
        if re.fullmatch(pattern, numeral):
            value = float(re.sub(f"{separator}|%", "", numeral).replace(",", "."))
            value /= 100 if numeral.endswith("%") else 1
            value += censoring_sign * abs(value) / 2
            return (
                None if MISSING_CODES and normalize_label(repr(value)) in MISSING_CODES else value
            )
    if boolean:
        return None
    raise ValueError(f"{text!r} in the column {column!r} is not a number.")


def read_date(
    row: dict, column: str, part: str, day_first: "bool | None" = None, time_only: bool = False
) -> "float | None":
    """Return `part` of the cell in UTC, or None if the cell is missing.

    `part` is "days" since 1970, "month", "weekday" (0 is Monday) or "hour". With `time_only`,
    18.30.00 is a time and not a date.
    """
    text = read_text(row, column)
    if text is None or text.lower() in MISSING_NUMBER_TEXTS:
        return None
    time_prefix = r"(^| )" if time_only else r"( )"
    normalized = re.sub(time_prefix + r"(\d\d)\.(\d\d)\.(\d\d)$", r"\1\2:\3:\4", text.lower())
    try:
        timestamp = parse_timestamp(normalized, day_first)
    except ValueError as error:
        raise ValueError(
            f"{text!r} in the column {column!r} is an invalid or ambiguous date. "
            "Write it as 2024-01-31."
        ) from error
    days = (timestamp - datetime.datetime(1970, 1, 1)).total_seconds() / 86400
    hour = round(days % 1 * 86400, 3) / 3600
    parts = {"days": days, "month": timestamp.month, "weekday": timestamp.weekday(), "hour": hour}
    return parts[part]


def parse_timestamp(text: str, day_first: "bool | None") -> datetime.datetime:
    """Parse lower-case `text` with a date, a time or both, and convert it to UTC."""
    zone_pattern = r"(?:z|utc|gmt|([-+])(\d\d):?(\d\d)?)?"
    match = re.search(rf"(\d\d?):(\d\d)(?::([\d.,]+))? ?([ap]m)? ?{zone_pattern}$", text)
    if not match:
        return parse_date(text, day_first)
    hour, minute, second, meridiem, sign, zone_hours, zone_minutes = match.groups("0")
    offset_minutes = (60 * int(zone_hours) + int(zone_minutes)) * (-1 if sign == "-" else 1)
    return parse_date(text[: match.start()] or "1970-01-01", day_first) + datetime.timedelta(
        hours=int(hour) if meridiem == "0" else int(hour) % 12 + 12 * (meridiem == "pm"),
        minutes=int(minute) - offset_minutes,
        seconds=float(second.replace(",", ".")),
    )


def parse_date(text: str, day_first: "bool | None") -> datetime.datetime:
    """Parse lower-case `text` without a time. Raise ValueError if it is invalid or ambiguous."""
    month_names = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
    fields = [int(digits) for digits in re.findall(r"\d+", text)]
    if month_match := re.search(month_names, text):
        fields.insert(1, month_names.index(month_match[0]) // 4 + 1)
    if re.match(r"\D*\d{4}\b", text):
        year, month, day = fields if len(fields) == 3 else [*fields, 1]
        return datetime.datetime(year, month, day)
    day, month, year = fields if len(fields) == 3 or len(text) != 7 else [1, *fields]
    if month_match or len(fields) < 3 or max(day, month) > 12:
        day_first = bool(month_match) or month <= 12
    elif day_first is None and "." not in text and day != month:
        raise ValueError("the order of day and month is ambiguous")
    if day_first is False:
        day, month = month, day
    return datetime.datetime(year + (2000 if year < 70 else 1900) * (year < 100), month, day)


def compute_softmax(logits: list) -> list:
    max_logit = max(logits)
    weights = [math.exp(logit - max_logit) for logit in logits]
    return [weight / sum(weights) for weight in weights]
