"""Inference of column kinds, and parsing of cells."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonn_tune import InputError
from sonn_tune.data.columns.decimal_marks import detect_decimal_marks
from sonn_tune.data.encode import encode_data
from sonn_tune.data.table import convert_to_table
from sonn_tune.model.schema import Feature, Schema
from tests.tables import build_mixed_frame, get_feature_names, prepare_column, prepare_from_source

NAN = np.nan
MEASUREMENTS = [f"{value:.2f}" for value in np.linspace(1, 50, 100)]


def parse_cells(cells, **settings):
    return prepare_column(cells, **settings).rows.x[: len(cells), 0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12,345,678", "1,23,456.5"], [1234.5, 12345678, 123456.5]),
        (["1.234,5", "1\xa0234,5", "-0,5"], [1234.5, 1234.5, -0.5]),
        (["(2.5)", "2.5-", "−2.5", "+2.5", "２.5"], [-2.5, -2.5, -2.5, 2.5, 2.5]),
        (["$1,200.50", "-$3", "4.5 €"], [1200.5, -3, 4.5]),
        (["12%", "0.5 %"], [0.12, 0.005]),
        (["12.5 kg", "3kg", "4 kg", "7"], [12.5, 3, 4, 7]),
        (["1E3", "1,5e-2", "2,5"], [1000, 0.015, 2.5]),
        (["1", "2", "-", "#DIV/0!", "None", " "], [1, 2, NAN, NAN, NAN, NAN]),
        (["<0.05", "> 10", *"123456"], [0.025, 15, 1, 2, 3, 4, 5, 6]),
        (["3 days 08:00:01", "0 days 00:00:02"], [288_001, 2]),
        (["2:00:00", "26:15:00", "1 day, 0:00:00"], [7200, 94_500, 86_400]),
        ([1, "2.5", None], [1, 2.5, NAN]),
        (pd.to_timedelta(["2h", "1s", None]), [7200, 1, NAN]),
    ],
)
def test_numbers_are_parsed_in_spreadsheet_formats(cells, expected):
    np.testing.assert_allclose(parse_cells(cells), expected)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8), st.sampled_from(".,"))
def test_grouped_numbers_round_trip_with_either_decimal_mark(numbers, mark):
    mark_translation = str.maketrans(".,", ",." if mark == "," else ".,")
    frame = pd.DataFrame(
        {"a": [f"{number:,.2f}".translate(mark_translation) for number in numbers]}
    )
    actual = encode_data(Schema((Feature("a"),), "y", "regression"), frame)[:, 0]
    assert actual.tolist() == [float(f"{number:.2f}") for number in numbers]


@pytest.mark.parametrize(
    "cells",
    [
        [*MEASUREMENTS, "oops"],
        [*"123" * 5, "oops"],
        [*MEASUREMENTS, *["oops"] * 150],
        [*MEASUREMENTS, "oops", *(f"~{limit}" for limit in range(20))],
        [*MEASUREMENTS * 60, "1", "oops"],
    ],
)
def test_non_numeric_cell_error_lists_remedies(cells):
    row_index = cells.index("oops")
    with pytest.raises(InputError, match=rf"row {row_index}, column 'a': 'oops'.*data\.missing"):
        prepare_column(cells)
    assert prepare_column(cells, categories="a").schema.features[0].kind == "category"


def test_missing_codes_match_numbers_by_value_and_words_by_key():
    actual = parse_cells(["1,5", "-200,0", "-200", "2,5", "oops"], missing=[-200, "oops"])
    np.testing.assert_array_equal(actual, [1.5, NAN, NAN, 2.5, NAN])
    dataset = prepare_column(["red", "Unknown", "blue"], missing="unknown")
    assert dataset.schema.features[0].levels == ("red", "blue")
    assert np.isnan(dataset.rows.x[1, 0])


@pytest.mark.parametrize("cells", [["1.5", "-inf"], [1.5, np.inf], ["1,5", "Infinity"], ["1e999"]])
def test_infinite_values_are_rejected(cells):
    with pytest.raises(InputError, match=r"column 'a'.*infinite"):
        prepare_column(cells)


@pytest.mark.parametrize(
    ("cells", "expected_levels"),
    [
        (["red", "Red ", "RED.", "blue"], ("red", "blue")),
        (["é", "e\u0301", "x"], ("é", "x")),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
        (["2", "3", "4", "5more"], ("2", "3", "4", "5more")),
        (["01", "1", "1.0", "x"], ("01", "1", "x")),
        (["yes", "No", "no", "maybe"], ("yes", "No", "maybe")),
        (["None", "Some", "NA"], ("None", "Some")),
        (["2", "3", "4", ">4"], ("2", "3", "4", ">4")),
        (["+", "-"], ("+", "-")),
        (["1A", "2A"], ("1A", "2A")),
        (["1.2.3", "1.2.4"], ("1.2.3", "1.2.4")),
        (["x", "", ""], ("x",)),
    ],
)
def test_levels_keep_first_spelling_and_order(cells, expected_levels):
    assert prepare_column(cells).schema.features[0].levels == expected_levels


def test_detection_limits_are_noted():
    assert "'<0.05'" in prepare_column([*MEASUREMENTS, "<0.05"]).notes[0]


def test_category_supports_high_cardinality():
    sites = np.random.default_rng(0).integers(1000, size=2000)
    feature = prepare_column([f"site {site}" for site in sites]).schema.features[0]
    assert len(feature.levels) == len(set(sites))


@pytest.mark.parametrize(
    ("name", "cell_format", "population", "expected_kind"),
    [
        ("a", "05d", np.arange(1, 41) ** 3, "category"),
        ("a", "03d", np.arange(1, 21), "category"),
        ("zip", "05d", np.arange(2101, 2200), "category"),
        ("state_code", "02d", np.arange(1, 30), "category"),
        ("month", "02d", np.arange(1, 13), "number"),
        ("hour", "02d", np.arange(24), "number"),
        ("time", "04d", np.arange(24) * 100, "number"),
        ("bearing", "03d", np.arange(360), "number"),
        ("distance", "06d", np.arange(50_000), "number"),
        ("voltage", "06.2f", np.arange(1, 41) ** 3 / 100, "number"),
    ],
)
def test_leading_zeros_mark_codes_but_not_padded_measurements(
    name, cell_format, population, expected_kind
):
    rng = np.random.default_rng(0)
    cells = [format(value, cell_format) for value in rng.choice(population, 600)]
    dataset = prepare_from_source(pd.DataFrame({name: cells, "y": rng.normal(size=600)}))
    assert dataset.schema.features[0].kind == expected_kind
    assert any("leading zeros" in note for note in dataset.notes) == (expected_kind == "category")


def test_pandas_categoricals_are_categories():
    frame = build_mixed_frame().assign(size=lambda f: f["size"].astype("category"))
    frame = frame.assign(band=pd.cut(frame["y"].abs(), 3), count=frame["size"].astype("Int64"))
    kinds = {f.column: f.kind for f in prepare_from_source(frame).schema.features}
    assert (kinds["size"], kinds["band"], kinds["count"]) == ("category", "category", "number")


def test_uninformative_columns_are_excluded_with_notes():
    row_indices = np.arange(60)
    frame = build_mixed_frame().assign(
        customer_id=row_indices * 17 % 61 + 1000,
        RowNumber=row_indices + 1,
        code=[f"A{i}" for i in row_indices],
        remark=[f"The {i}th of many, says the buyer" for i in row_indices],
        plant="North",
        nothing=None,
    )
    dataset = prepare_from_source(frame)
    assert get_feature_names(dataset) == get_feature_names(prepare_from_source(build_mixed_frame()))
    assert dataset.notes == (
        "Left out 'customer_id', 'RowNumber': identifier.",
        "Left out 'code', 'remark': identifier or free text.",
        "Left out 'plant': constant.",
        "Left out 'nothing': empty.",
    )


@pytest.mark.parametrize("name", ["x", "year", "acid", "reynolds_number", "price index", "width"])
def test_distinct_measurements_are_not_identifiers(name):
    row_indices = np.arange(60)
    for cells in (
        row_indices * 0.37,
        row_indices**2 + 100,
        *([row_indices] if name in ("x", "year") else []),
    ):
        assert name in get_feature_names(
            prepare_from_source(build_mixed_frame().assign(**{name: cells}))
        )


def test_date_features_include_only_repeating_cycles():
    dataset = prepare_column(["2024-02-29 18:30", "2021-01-04 06:00", ""])
    assert get_feature_names(dataset)[:4] == ["a (days)", "a (month)", "a (weekday)", "a (hour)"]
    days = (datetime(2024, 2, 29, 18, 30) - datetime(1970, 1, 1)).total_seconds() / 86_400
    np.testing.assert_allclose(dataset.rows.x[0, :4], [days, 2, 3, 18.5])
    assert np.isnan(dataset.rows.x[2, :4]).all()
    assert get_feature_names(prepare_column(["2024-01-01", "2024-01-05"])) == ["a (days)", "other"]


@pytest.mark.parametrize(
    "cells", [["18.00.00", "06.30.00"], ["6:00 PM", "6:30 am"], ["18:00", "6:30"]]
)
def test_time_of_day_is_parsed_as_hour(cells):
    assert get_feature_names(prepare_column(cells))[0] == "a (hour)"
    assert parse_cells(cells).tolist() == [18, 6.5]


def test_month_is_parsed_as_its_first_day():
    for cells in (["02/1970", "03/1970"], ["1970-02", "1970-03"], ["Feb 1970", "March 1970"]):
        assert parse_cells(cells).tolist() == [31, 59]


def test_timestamp_value_is_independent_of_format():
    cells = ["1975-01-15 18:30", "1/15/75 6:30 PM", "15-Jan-75 18:30", "Jan 15, 1975, 20:30 +02:00"]
    assert len(set(parse_cells([*cells, "2000-01-01"])[:-1])) == 1


def test_time_zone_offset_is_converted_to_utc():
    assert parse_cells(["1970-01-03T02:00:00+02:00", "1970-01-04 00:00Z"]).tolist() == [2, 3]


def test_ambiguous_date_order_requires_day_first():
    cells = ["01/02/1970", "01/03/1970"]
    with pytest.raises(InputError, match=r"'01/02/1970' is ambiguous.*data\.day_first"):
        prepare_column(cells)
    assert parse_cells(cells, day_first=True).tolist() == [31, 59]
    assert parse_cells(cells, day_first=False).tolist() == [1, 2]


@pytest.mark.parametrize("invalid_cell", ["soon", "31/02/2024", "01/31/2024", "01/31/2024 6:00 PM"])
def test_invalid_date_is_rejected(invalid_cell):
    with pytest.raises(InputError, match=f"'{invalid_cell}' is not a date"):
        prepare_column(["25/01/2024", "26/01/2024", "27/01/2024", invalid_cell])


@given(
    st.lists(st.sampled_from(["7", "-12", "1.234", "0.125", "12.5", "1.234e2", "1e3"]), min_size=1),
    st.sampled_from(".,"),
)
def test_decimal_mark_fast_path_matches_general_path(cells, mark):
    def detect_marks(texts):
        table = convert_to_table({"a": [text.replace(".", mark) for text in texts]})
        return detect_decimal_marks({"a": table.get_column(0)}, implied_mark)

    implied_mark = "," if mark == "." else "."
    assert detect_marks(cells) == detect_marks([*cells, "n/a"])
