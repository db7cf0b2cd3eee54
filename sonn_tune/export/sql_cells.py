"""SQL that parses table cells into feature values.

SQLite casts any text to a number and PostgreSQL aborts on invalid text, so text is validated before
each cast. They share no regular expressions; validation uses LTRIM, RTRIM and REPLACE instead.
"""

import re
import sys
from collections.abc import Iterator
from string import digits

from sonn_tune.export.dates import build_date_part
from sonn_tune.export.expression import make_variable
from sonn_tune.export.spellings import (
    list_missing_codes,
    list_missing_texts,
    map_exact_labels,
    map_label_variants,
)
from sonn_tune.export.sql_arithmetic import MIN_MAGNITUDE, format_sum
from sonn_tune.export.sql_syntax import (
    cast_to_double,
    format_case,
    format_membership,
    quote_identifier,
    quote_literal,
    restrict_to_postgresql,
)
from sonn_tune.model.schema import BOOLEANS, Feature, Schema, normalize_label

Steps = Iterator[tuple[str, str]]  # Each is a column's name and its expression.

_DIGITS = quote_literal(digits)
# Longer text could overflow PostgreSQL's NUMERIC.
_MAX_NUMBER_LENGTH, _MAX_EXPONENT_DIGITS = 1000, 4
# Valid ends of a timestamp, with every digit replaced by 0.
_OFFSET_SHAPES = [sign + shape for sign in "+-" for shape in ("00", "0000", "00:00", "00:00:00")]
_ZONE_SHAPES = [
    gap + zone for gap in ("", " ") for zone in ("", "z", "utc", "gmt", *_OFFSET_SHAPES)
]


def format_cell_text(feature: Feature) -> str:
    """Format the trimmed text of the feature's column in the table `t`."""
    # SQLite reads an unknown quoted name as a string, unless the name is qualified.
    cell = f"t.{quote_identifier(feature.column)}"
    if feature.kind == "date":
        # PostgreSQL's cast to text follows DateStyle. Its JSON is always ISO 8601, with any offset.
        cell = f"{restrict_to_postgresql('TO_JSON')}({cell}) {restrict_to_postgresql("#>> '{}'")}"
    text = f"TRIM(CAST({cell} AS TEXT))"
    return text if feature.kind == "category" else f"LOWER({text})"


def parse_feature(schema: Schema, index: int, text: str) -> Steps:
    """Yield the steps from the column `text` to the value of the feature at `index`.

    The value is `c{index}`, which is NULL for a missing cell. `flagged{index}` is true if the cell
    is invalid, is an unseen category or was imputed. The parts of one date repeat their shared
    steps under the same names.
    """
    feature, parsed = schema.features[index], f"parsed{index}"
    if feature.kind == "category":
        yield parsed, _parse_category(schema, feature, text)
        yield f"c{index}", f"NULLIF({parsed}, -1)"
        yield f"flagged{index}", f"{parsed} IS NULL"
        return
    if feature.part:
        yield from _parse_date(text)
        yield parsed, format_sum(build_date_part(feature.part, make_variable(f"{text}_days")))
    else:
        yield parsed, _parse_number(text)
    value = parsed
    if codes := list_missing_codes(schema, feature):
        value = format_case([(f"{parsed} IN ({', '.join(map(repr, codes))})", "NULL")], parsed)
    if feature.imputed_value is None:
        is_missing = format_membership(f"COALESCE({text}, '')", list_missing_texts(schema))
        yield f"c{index}", value
        yield f"flagged{index}", f"{parsed} IS NULL AND NOT {is_missing}"
    else:
        yield f"c{index}", f"COALESCE({value}, {feature.imputed_value!r})"
        yield f"flagged{index}", f"{value} IS NULL"


def _parse_number(text: str) -> str:
    """Format the value of a boolean or a plain decimal number, or NULL for other `text`."""
    unsigned = f"LTRIM({text}, '+-')"
    exponent = f"LTRIM({text}, '+-.{digits}')"
    mantissa = f"SUBSTR({unsigned}, 1, LENGTH({unsigned}) - LENGTH({exponent}))"
    exponent_digit_count = f"LENGTH(LTRIM({exponent}, 'e+-'))"
    is_valid = (
        f"LENGTH({text}) <= {_MAX_NUMBER_LENGTH} AND LENGTH({text}) - LENGTH({unsigned}) <= 1"
        f" AND {mantissa} NOT IN ('', '.') AND {_format_decimal_test(mantissa)}"
        f" AND ({exponent} = '' OR RTRIM({exponent}, {_DIGITS}) IN ('e', 'e+', 'e-')"
        f" AND {exponent_digit_count} BETWEEN 1 AND {_MAX_EXPONENT_DIGITS})"
    )
    # PostgreSQL aborts a cast to a double that would overflow or underflow.
    exact, max_double = f"CAST({text} AS NUMERIC)", sys.float_info.max
    range_branches = [
        (f"{exact} BETWEEN {-MIN_MAGNITUDE} AND {MIN_MAGNITUDE}", "0"),
        (f"{exact} BETWEEN {-max_double} AND {max_double}", cast_to_double(text)),
    ]
    booleans = ((quote_literal(word), value) for word, value in BOOLEANS.items())
    return format_case(
        [(is_valid, format_case(range_branches, "NULL"))], format_case(booleans, "NULL", text)
    )


def _format_decimal_test(text: str) -> str:
    """Format the condition that `text` has only digits and at most one point."""
    return f"LTRIM(RTRIM({text}, {_DIGITS}), {_DIGITS}) IN ('', '.')"


def _parse_category(schema: Schema, feature: Feature, text: str) -> str:
    """Format the level's index: -1 for a missing cell, and NULL for an unseen category."""
    exact_indices = map_exact_labels(schema, feature)
    code_indices = {normalize_label(code): exact_indices[code] for code in schema.missing}
    normalized_indices = map_label_variants(feature) | code_indices
    index = _format_lookup(normalized_indices, f"LOWER({text})", "NULL")
    decimal_indices = {
        match[1] + match[2].lstrip("0"): level_index
        for key, level_index in normalized_indices.items()
        if (match := re.fullmatch(r"(-?)(\d+(?:\.\d+)?)", key)) and key == normalize_label(key)
    }
    if decimal_indices:
        index = _format_lookup(decimal_indices, _normalize_decimal(text), index)
    return _format_lookup(exact_indices, f"COALESCE({text}, '')", index)


def _format_lookup(indices: dict[str, int], key: str, default: str) -> str:
    return format_case(((quote_literal(label), i) for label, i in indices.items()), default, key)


def _normalize_decimal(text: str) -> str:
    """Format a decimal without leading and trailing zeros (02.50 is 2.5); NULL for other text."""
    sign = f"CASE WHEN SUBSTR({text}, 1, 1) = '-' THEN '-' ELSE '' END"
    unsigned = f"REPLACE(SUBSTR({text}, 1 + LENGTH({sign})), ',', '.')"
    is_valid = f"LTRIM({unsigned}, {_DIGITS}) <> {unsigned} AND {_format_decimal_test(unsigned)}"
    is_integer = f"LTRIM({unsigned}, {_DIGITS}) = ''"
    trimmed = format_case([(is_integer, unsigned)], f"RTRIM(RTRIM({unsigned}, '0'), '.')")
    return format_case([(is_valid, f"{sign} || LTRIM({trimmed}, '0')")], "NULL")


def _parse_date(text: str) -> Steps:
    """Yield the steps to `{text}_days`: UTC days since 1970, or NULL unless `text` is ISO 8601."""
    padded, shape, zone_length, timestamp, seconds, offset = (
        f"{text}_{name}"
        for name in ("padded", "shape", "zone_length", "timestamp", "seconds", "offset")
    )
    paddings = [
        (f"SUBSTR({text}, 3, 1) = ':'", f"'1970-01-01 ' || {text}"),
        (f"LENGTH({text}) = 7", f"{text} || '-01 00:00'"),
        (f"LENGTH({text}) = 10", f"{text} || ' 00:00'"),
    ]
    yield padded, format_case(paddings, text)
    yield shape, "REPLACE(" * 9 + padded + "".join(f", '{digit}', '0')" for digit in digits[1:])
    # After the minutes come the optional seconds, then the optional zone.
    zone_shape = f"LTRIM(SUBSTR({shape}, 17), ':.0')"
    yield zone_length, f"LENGTH({zone_shape})"
    seconds_length = f"LENGTH(SUBSTR({padded}, 17)) - {zone_length}"
    seconds_shape = f"SUBSTR({shape}, 17, {seconds_length})"
    is_valid = (
        f"SUBSTR({shape}, 1, 16) IN ('0000-00-00 00:00', '0000-00-00t00:00')"
        f" AND ({seconds_shape} IN ('', ':00') OR SUBSTR({seconds_shape}, 1, 5) = ':00.0'"
        f" AND RTRIM({seconds_shape}, '0') = ':00.')"
        f" AND {format_membership(zone_shape, _ZONE_SHAPES)}"
    )
    yield timestamp, format_case([(is_valid, padded)], "NULL")
    seconds_text = f"SUBSTR(SUBSTR({timestamp}, 17, {seconds_length}), 2, 12)"
    yield seconds, cast_to_double(f"'0' || {seconds_text}")
    zone = f"SUBSTR({timestamp}, 17 + {seconds_length})"
    yield offset, f"REPLACE(LTRIM({zone}, ' zutcgm'), ':', '') || '0000000'"  # +HHMMSS
    yield f"{text}_days", _count_days(timestamp, seconds, offset)


def _count_days(timestamp: str, seconds: str, offset: str) -> str:
    """Format the UTC days since 1970-01-01, or NULL if a field is out of its range."""
    year = _extract_integer(timestamp, 1, 4)
    month, day, hour, minute = (_extract_integer(timestamp, start) for start in (6, 9, 12, 15))
    offset_hours, offset_minutes, offset_seconds = (_extract_integer(offset, i) for i in (2, 4, 6))
    is_leap_year = f"MOD({year}, 4) = 0 AND (MOD({year}, 100) <> 0 OR MOD({year}, 400) = 0)"
    short_months = [(f"{month} = 2 AND {is_leap_year}", 29), (f"{month} = 2", 28)]
    month_length = format_case([*short_months, (f"{month} IN (4, 6, 9, 11)", 30)], "31")
    is_valid = (
        f"{year} > 0 AND {month} BETWEEN 1 AND 12 AND {day} BETWEEN 1 AND {month_length}"
        f" AND {hour} < 24 AND {minute} < 60 AND {seconds} < 60"
        f" AND {offset_hours} < 24 AND {offset_minutes} < 60 AND {offset_seconds} < 60"
    )
    # Integer division throughout. Years start in March, so that a leap day is the last of its year.
    year, month = f"({year} - (14 - {month})/12)", f"({month} + 12*((14 - {month})/12) - 3)"
    whole_days = (
        f"365*{year} + {year}/4 - {year}/100 + {year}/400 + (153*{month} + 2)/5 + {day} - 719469"
    )
    offset_sign = f"CASE WHEN SUBSTR({offset}, 1, 1) = '-' THEN -1 ELSE 1 END"
    total_seconds = (
        f"86400*{cast_to_double(whole_days)} + 3600*{hour} + 60*{minute} + {seconds}"
        f" - {offset_sign}*(3600*{offset_hours} + 60*{offset_minutes} + {offset_seconds})"
    )
    return format_case([(is_valid, f"({total_seconds})/86400")], "NULL")


def _extract_integer(text: str, start: int, length: int = 2) -> str:
    return f"CAST(SUBSTR({text}, {start}, {length}) AS INTEGER)"
