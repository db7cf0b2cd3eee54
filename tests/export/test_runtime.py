"""The Python export parses a cell as `predict` parses its column."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonn_tune.data.encode import encode_data
from sonn_tune.export import runtime
from sonn_tune.model.schema import Feature
from tests.random_models import build_schema

DATE_PARTS = ("days", "month", "weekday", "hour")
# Keyed by the value of `day_first`.
DATE_FORMATS = {
    None: ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S-05:30"],
    True: ["%d/%m/%Y %H.%M.%S", "%d.%m.%y", "%d-%b-%y", "%a, %d %B %Y %H:%M", "%Y-%m", "%H:%M"],
    False: ["%m/%d/%Y %I:%M %p", "%m/%d/%y", "%B %d, %Y", "%b %Y", "%Y-%b-%d"],
}
few_examples = settings(max_examples=15)


def encode_first_cell(features, *cells):
    return encode_data(build_schema("regression", features), pd.DataFrame({"c": cells}))[0]


@pytest.mark.parametrize(
    ("day_first", "date_format"),
    [(day_first, f) for day_first, formats in DATE_FORMATS.items() for f in formats],
)
@few_examples
@given(timestamp=st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2060, 1, 1)))
def test_read_date_matches_encode(day_first, date_format, timestamp):
    text = timestamp.strftime(date_format)
    features = [Feature("c", "date", part=part, day_first=day_first) for part in DATE_PARTS]
    actual = [runtime.read_date({"c": text}, "c", part, day_first) for part in DATE_PARTS]
    assert actual == pytest.approx(encode_first_cell(features, text), rel=0, abs=1e-6)


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("template", ["{}", "{:,.2f}", "{:e}", "$ {:,.2f}", "{:.1f}%", "{:.1f} m²"])
@few_examples
@given(value=st.floats(-1e7, 1e7, allow_subnormal=False))
def test_read_number_matches_encode(decimal, template, value):
    mark_translation = str.maketrans(".,", ",." if decimal == "," else ".,")
    text, unambiguous_text = (template.format(v).translate(mark_translation) for v in (value, 0.5))
    unit = "m²" * template.endswith("m²")
    feature = Feature("c", decimal=decimal, unit=unit)
    [expected] = encode_first_cell([feature], text, unambiguous_text)
    actual = runtime.read_number({"c": text}, "c", decimal, unit)
    assert actual == pytest.approx(expected, rel=1e-12)


EPOCH_DAY = 19_753  # 2024-01-31
SPELLINGS = [
    (
        Feature("c"),
        1234.5,
        ["1234.5", "1.2345E3", "1,234.5", "1 234.5", "1'234.5", "1.234,5", "+1234,5"],
    ),
    (
        Feature("c"),
        123456.5,
        ["1,23,456.5", "123\u202f456,5", "$123,456.50", "123456.5 €", "₹ 123456.5"],
    ),
    (
        Feature("c"),
        -2.5,
        ["(2.5)", "2.5-", "−2.5", "-２.５", "-$2.5", "($2.5)", "-250%", "(250 %)"],
    ),
    (Feature("c"), 1, ["yes", "TRUE", "1.", "\xa01\0", "<2", "≤ 2", "<=2.0"]),
    (Feature("c", decimal=","), 0.75, [",75", "0.75", "<1,5", ">0,5", "≥0.5"]),
    (Feature("c", unit="kg"), 12, ["12 kg", "12kg", "12", "<24 kg"]),
    (Feature("c", duration=True), 95_400, ["95400", "1 days 02:30:00", "1 day, 2:30:00", "26:30"]),
    (
        Feature("c", duration=True),
        5_400,
        ["1h 30m", "1.5 hours", "90 min", "PT1H30M", "01:30:00,0"],
    ),
    (Feature("c", duration=True), -3_600, ["-1 days +23:00:00", "-1:00", "-PT1H"]),
    (
        Feature("c", "date", part="days"),
        EPOCH_DAY,
        ["2024-01-31", "2024/1/31", "2024.01.31", "2024-Jan-31"],
    ),
    (
        Feature("c", "date", part="days"),
        EPOCH_DAY,
        ["31 Jan 2024", "January 31st, 2024", "31JAN2024"],
    ),
    (
        Feature("c", "date", part="days"),
        EPOCH_DAY,
        ["Wed, 31-Jan-24", "Wednesday, January 31, 2024"],
    ),
    (
        Feature("c", "date", part="days"),
        EPOCH_DAY - 30,
        ["2024-01", "01/2024", "Jan 2024", "jan-2024"],
    ),
    *(
        (Feature("c", "date", part="days", day_first=day_first), value, cells)
        for day_first in (None, True, False)
        for value, cells in [
            (EPOCH_DAY, ["31/01/2024", "1/31/24", "31.01.24", "31. 1. 2024", "01-31-2024"]),
            (EPOCH_DAY + 1, ["02/2024", "1 Feb. 2024"]),
        ]
    ),
    (
        Feature("c", "date", part="days"),
        EPOCH_DAY + 0.75,
        ["2024-01-31T18:00Z", "31.01.2024 18.00.00"],
    ),
    (
        Feature("c", "date", part="days"),
        EPOCH_DAY + 0.75,
        ["1/31/2024, 6:00 PM", "2024-01-31 18:00 UTC"],
    ),
    (
        Feature("c", "date", part="days"),
        EPOCH_DAY + 0.75,
        ["2024-01-31 20:00:00,0+02", "2024-01-31 12:30-0530"],
    ),
    (Feature("c", "date", part="hour"), 18.5, ["18:30", "6:30 PM", "6:30:00pm", "18.30.00"]),
    (Feature("c", "category", ("Red", "01", "None")), 0, ["Red", " red", "RED."]),
    (Feature("c", "category", ("Red", "01", "None")), 1, ["01", "1", "1.0"]),
    (Feature("c", "category", ("Red", "01", "None")), 2, ["None", "", "NA"]),
]


@pytest.mark.parametrize(
    ("feature", "expected", "cells"), SPELLINGS, ids=[cells[0] for *_, cells in SPELLINGS]
)
def test_runtime_and_encode_parse_every_spelling(feature, expected, cells):
    for text in cells:
        row = {"c": text}
        if feature.levels:
            actual = feature.levels.index(runtime.read_category(row, "c", feature.levels))
        elif feature.part:
            time_only = feature.part == "hour"
            actual = runtime.read_date(row, "c", feature.part, feature.day_first, time_only)
        else:
            actual = runtime.read_number(
                row, "c", feature.decimal, feature.unit, duration=feature.duration
            )
        [encoded] = encode_first_cell([feature], text)
        assert (encoded, actual) == pytest.approx((expected, expected), rel=1e-12), text


@pytest.mark.parametrize("cell", [None, np.nan, pd.NA, pd.NaT, " ", "NA", "#DIV/0!"])
def test_missing_cell_is_none(cell):
    assert runtime.read_number({"c": cell}, "c") is None
    assert runtime.read_date({"c": cell}, "c", "days") is None


def test_point_groups_thousands_only_in_text_rows_without_a_decimal_point():
    assert runtime.read_number({"c": 1.234, "d": "2,5"}, "c", decimal=",") == 1.234
    assert runtime.read_number({"c": "1.234", "d": "2.5"}, "c", decimal=",") == 1.234
    assert runtime.read_number({"c": "1.234", "d": "25"}, "c", decimal=",") == 1234


def test_column_lookup_ignores_case_spaces_and_byte_order_mark():
    assert runtime.read_number({"\ufeff Fly  ASH ": "3"}, "fly ash") == 3


def test_errors_name_the_column():
    with pytest.raises(KeyError, match="no column 'age'"):
        runtime.read_number({"c": 1}, "age")
    for text in ("twelve", "inf", "1,2,3"):
        with pytest.raises(ValueError, match="column 'c' is not a number"):
            runtime.read_number({"c": text}, "c")
    for text in ("01/02/2024", "soon", "2024-31-01"):
        with pytest.raises(ValueError, match="column 'c' is an invalid or ambiguous date"):
            runtime.read_date({"c": text}, "c", "days")
