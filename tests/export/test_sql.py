"""The SQL export, run on SQLite and PostgreSQL, agrees with `predict`."""

import datetime
import math
import random
import re
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import psycopg
import pytest

from sonn_tune.errors import InputError
from sonn_tune.export import render_model
from sonn_tune.model.blocks import Block
from sonn_tune.model.families import Family
from sonn_tune.model.inputs import Curve, Lookup
from sonn_tune.model.schema import BOOLEANS, MISSING_NUMBER_TEXTS, Feature
from sonn_tune.predictor import Predictor
from tests.export.cases import (
    TYPED_CASE_NAMES,
    Case,
    build_case,
    build_neuron,
    build_regressor,
    get_case,
)
from tests.random_models import build_random_model, build_schema

SQL_TYPES = {bool: "BOOLEAN", str: "TEXT", datetime.datetime: "TIMESTAMP"}
FILL = -12_345.5
DATE_PARTS = ("days", "month", "weekday", "hour")
PLAIN_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,4})?"
ISO_TIME = (
    r"[0-9]{2}:[0-5][0-9](:[0-5][0-9](\.[0-9]+)?)?"
    r" ?(z|utc|gmt|[-+][0-9]{2}([0-5][0-9]|(:[0-5][0-9]){1,2})?)?"
)


@pytest.fixture(scope="module")
def postgresql_url(servers):
    return servers("postgresql").create_database()


@pytest.fixture
def postgresql(postgresql_url):
    with psycopg.connect(postgresql_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield connection


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.getfixturevalue(request.param)


def quote_sql_text(text, mark):
    return mark + str(text).replace(mark, 2 * mark) + mark


def format_literal(cell):
    if cell is None:
        return "NULL"
    return str(cell) if isinstance(cell, int | float) else quote_sql_text(cell, "'")


def run_query(database, rows, query, table="input", column_type=None):
    """Store `rows` in `table`, and return the result of `query` as a DataFrame."""
    columns = []
    for name in rows[0]:
        cell_type = type(next((row[name] for row in rows if row[name] is not None), 0.0))
        sql_type = column_type or SQL_TYPES.get(cell_type, "DOUBLE PRECISION")
        columns.append(f"{quote_sql_text(name, '"')} {sql_type}")
    values = ", ".join(f"({', '.join(map(format_literal, row.values()))})" for row in rows)
    database.execute(f'DROP TABLE IF EXISTS "{table}"')
    database.execute(f'CREATE TABLE "{table}" ({", ".join(columns)})')
    database.execute(f'INSERT INTO "{table}" VALUES {values}')
    cursor = database.execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])


def assert_matches_predict(database, case, column_type=None):
    actual = run_query(
        database, case.rows, render_model(case.model, "sql"), column_type=column_type
    )
    expected = Predictor(case.model).predict_table(pd.DataFrame(case.rows, dtype=object))
    assert list(actual) == list(expected)
    case.assert_predictions(actual["prediction"], actual.iloc[:, 1:-1].to_numpy(float))
    assert actual["outside_range"].tolist() == expected["outside_range"].tolist()


def build_identity_model(feature):
    """Build a model that predicts the value of `feature`, or `FILL` for a missing cell."""
    return replace(build_regressor([feature], [Curve(0, fill=FILL)], [], {0: 1.0}), ranges=None)


def parse_cells(database, feature, cells):
    """Return the value that the query reads from each of `cells`, and each row's flag."""
    query = render_model(build_identity_model(feature), "sql", keep=["id"])
    rows = [{"id": index, feature.column: cell} for index, cell in enumerate(cells)]
    result = run_query(database, rows, query).sort_values("id")
    return result["prediction"].tolist(), result["outside_range"].tolist()


def mutate_texts(texts, alphabet, count):
    """Return `texts` and `count` copies with up to three random edits each."""
    rng, mutants = random.Random(0), []
    for text in rng.choices(texts, k=count):
        for _ in range(rng.randint(1, 3)):
            start = rng.randint(0, len(text))
            insertion = rng.choice(alphabet) * (rng.random() < 0.8)
            text = text[:start] + insertion + text[start + rng.randint(0, 1) :]
        mutants.append(text)
    return list(dict.fromkeys([*texts, *mutants]))


def parse_plain_number(text):
    """The reference parser for numbers. Return None for invalid text."""
    text = BOOLEANS.get(text, text)
    is_valid = re.fullmatch(PLAIN_NUMBER, text) and math.isfinite(float(text))
    return float(text) if is_valid else None


def parse_iso_date(text):
    """The reference parser for dates. Return days since 1970, or None for invalid text."""
    text = f"1970-01-01 {text}" if re.fullmatch(ISO_TIME, text) else text
    text += "-01" * (len(text) == 7)
    if not re.fullmatch(rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}([ t](?!24){ISO_TIME})?", text):
        return None
    try:
        text = re.sub(" ?(z|utc|gmt)$| (?=[-+])", "", text)
        timestamp = datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
    epoch = datetime.datetime(1970, 1, 1, tzinfo=timestamp.tzinfo and datetime.UTC)
    return (timestamp - epoch) / datetime.timedelta(days=1)


def assert_parses_like(database, feature, texts, parse_text, tolerance):
    values, flags = parse_cells(database, feature, texts)
    assert 100 < sum(flags) < len(flags) - 100
    for text, value, flag in zip(texts, values, flags, strict=True):
        normalized = text.strip(" ").lower()
        expected = parse_text(normalized)
        is_invalid = expected is None and normalized not in ("", "?", *MISSING_NUMBER_TEXTS)
        assert flag == is_invalid, text
        expected = FILL if expected is None else expected
        assert value == pytest.approx(expected, rel=1e-14, abs=tolerance), text


@pytest.mark.parametrize("name", TYPED_CASE_NAMES)
def test_query_matches_predict(name, database):
    assert_matches_predict(database, get_case(name))


def test_invalid_number_text_is_missing_and_flagged(database):
    texts = ["0.5-", "1-2", "---", "1e", "e5", "+-1", "1.2.3", "1e5.5", "1e+-5", "0x10", "1_000"]
    texts += ["1e999", "1e-999", "1e99999", "9" * 400, "9" * 2000, "-9223372036854775808", "inf"]
    texts += ["-12.50", "+.5", "7.", "1.5E-3", " 42 ", "6e+10", "true", "No", "NA", "", "٣", "１"]
    texts = mutate_texts(texts, "0123456789+-.eE ,x\t", 3000)
    assert_parses_like(database, Feature("c"), texts, parse_plain_number, tolerance=1e-130)


def test_invalid_date_text_is_missing_and_flagged(database):
    texts = ["2023-8-3", "2023-02-29", "2024-02-29", "1900-02-29", "2000-02-29", "2023-04-31"]
    texts += ["2023-08", "18:30", "07:15:09.5", "2023-12-31T23:59:59.999Z", "2023-08-03 18:00 UTC"]
    texts += ["2023-08-03 18:00:00+02", "2023-08-03T00:30-0530", "1901-01-01 00:00:00+05:21:10"]
    texts += ["2023-08-03 24:00", "0000-01-01", "03/08/2023", "19572", "today", "NA"]
    texts = mutate_texts(texts, "001122334569+-.:TZ /", 5000)
    feature = Feature("c", "date", part="days")
    assert_parses_like(database, feature, texts, parse_iso_date, tolerance=2e-11)


@pytest.mark.parametrize("part", DATE_PARTS)
def test_utc_offsets_match_predict(database, part):
    texts = ["2023-08-31 23:30:00-05:00", "2023-09-01T00:15+0530", "2023-08-03 18:00:01.25 +02"]
    model = build_identity_model(Feature("c", "date", part=part))
    assert_matches_predict(database, Case(model, [{"c": text} for text in texts]))


@pytest.mark.parametrize("date_style", ["ISO, MDY", "SQL, DMY", "Postgres, MDY", "German"])
@pytest.mark.parametrize("time_zone", ["UTC", "America/St_Johns", "Asia/Kolkata"])
def test_session_settings_do_not_change_dates(postgresql, time_zone, date_style):
    postgresql.execute(f"SET TIME ZONE '{time_zone}'; SET DateStyle = '{date_style}'")
    # In 1901, both zones had an offset with seconds.
    timestamps = ["2023-08-31 23:30:00.5", "1901-02-03 00:10:00"]
    columns = {
        "TIMESTAMPTZ": [f"{timestamp}+00:00" for timestamp in timestamps],
        "TIMESTAMP": timestamps,
        "DATE": ["2023-08-03", "2024-02-29"],
        "TIME": ["18:30:00", "00:00:01"],
    }
    model = build_identity_model(Feature("c", "date", part="days"))
    for column_type, cells in columns.items():
        rows = [{"c": cell} for cell in [*cells, None]]
        assert_matches_predict(postgresql, Case(model, rows), column_type)


@pytest.mark.parametrize(
    ("column_type", "cells"),
    [
        ("NUMERIC(5,2)", [2.5, 10, 0, -0.5, 1, 100, -200, 25, 0.25, None]),
        ("TEXT", ["2.50", "02.5", "2,5", "10.", "010.00", "-00.50", "0.0", "-200.00", "1", "100"]),
        ("TEXT", [".5", "--0.5", "-.5", "+2.5", "2.5.0", "25e-1", "1.0.", "a0", "00"]),
    ],
)
def test_numeric_categories_match_at_any_scale(database, column_type, cells):
    feature = Feature("c", "category", ("2.5", "10", "0", "-0.5", "a"))
    model = build_regressor([feature], [Lookup(0, np.arange(5), np.arange(2.0, 7))], [], {0: 1.0})
    model = replace(model, schema=replace(model.schema, missing=("-200",)))
    assert_matches_predict(database, Case(model, [{"c": cell} for cell in cells]), column_type)


def test_missing_codes_match_at_any_scale(database):
    model = build_identity_model(Feature("c", missing_codes=(99.9,)))
    model = replace(model, schema=replace(model.schema, missing=("-200",)))
    rows = [{"c": cell} for cell in (-200, 99.9, 99.91)]
    assert_matches_predict(database, Case(model, rows), "NUMERIC(6,3)")


@pytest.mark.parametrize(
    "family",
    [Family("legendre", 2, 4, 8), Family("chebyshev", 2, 12), Family("product", 5), Family("bump")],
    ids=lambda family: family.name,
)
def test_tiny_values_do_not_underflow(database, family):
    reads = np.array([[2, 3, 2, 3, 2][: family.dim]])
    weights = np.random.default_rng(0).normal(size=(1, family.weight_count))
    blocks = [
        build_neuron("bump", [0], [0.0, 1.0]),
        build_neuron("product", [0, 1]),
        Block(1, family, reads, weights, "tanh"),
        build_neuron("linear", [4], [0.0, 1e-40]),
    ]
    model = build_regressor("ab", [Curve(0), Curve(1)], blocks, {2: 1.0, 4: 0.5, 5: 1e-40})
    values = [*np.arange(0.0, 30.0, 0.5).tolist(), *np.logspace(-320, 0, 65).tolist()]
    assert_matches_predict(database, Case(model, [{"a": v, "b": v} for v in values]))


def test_small_units_keep_their_precision(database):
    model = build_regressor(
        "ab", [Curve(0), Curve(1)], [build_neuron("product", [0, *[1] * 7])], {2: 1e34}
    )
    rows = [{"a": 6.6e-34, "b": b} for b in (1.1, 2.3)]
    assert_matches_predict(database, Case(model, rows))


def test_postgresql_does_not_jit_compile_the_query(postgresql):
    case = build_case(
        build_random_model(build_schema("regression"), ["chebyshev", "bump"], width=48)
    )
    assert case.model.parameters > 2000
    query = render_model(case.model, "sql")
    run_query(postgresql, case.rows, query)
    postgresql.execute("INSERT INTO input SELECT input.* FROM input, generate_series(1, 10000)")
    postgresql.execute("ANALYZE input")
    [[[explanation]]] = postgresql.execute(f"EXPLAIN (FORMAT JSON) {query}")
    [[jit_threshold]] = postgresql.execute("SHOW jit_above_cost")
    assert explanation["Plan"]["Total Cost"] < float(jit_threshold)


def test_table_and_keep_options_select_the_source_and_columns(database):
    cells = {"7": "41", "8": "NA", "9": "41 years", "10": " 41.0 "}
    rows = [{"id": key, "age": age, "net pay": 30.0, "sex": " f"} for key, age in cells.items()]
    query = render_model(get_case("linear").model, "sql", table="new rows", keep=["id"])
    result = run_query(database, rows, query, "new rows")
    assert result["id"].tolist() == list(cells)
    assert result["prediction"].tolist() == pytest.approx([7 + 0.25 * 41 - 1.5 * 30 + 2] * 4)
    assert result["outside_range"].tolist() == [False, False, True, False]


def test_query_requires_only_used_columns(database):
    query = render_model(build_regressor("ab", [Curve(1)], [], {0: 2.0}), "sql")
    assert run_query(database, [{"b": 30.0}], query)["prediction"].tolist() == [60.0]
    with pytest.raises((sqlite3.OperationalError, psycopg.errors.UndefinedColumn), match=r"t\.b"):
        run_query(database, [{"a": 30.0}], query)


def test_render_rejects_a_model_with_too_many_columns():
    schema = build_schema("regression", [Feature(f"c{i}") for i in range(1700)])
    with pytest.raises(InputError, match="1,664 columns"):
        render_model(build_random_model(schema, layers=0), "sql")
