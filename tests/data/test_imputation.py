"""A blank in a column that had few or none in training stands for the column's median."""

import numpy as np
import pandas as pd
import pytest

from sonn_tune import SONNRegressor
from sonn_tune.data.encode import encode_table
from sonn_tune.data.table import convert_to_table
from tests.tables import build_mixed_frame, prepare_from_source


def make_skewed_frame(row_count=1000):
    rng = np.random.default_rng(0)
    months_late = rng.poisson(1.5, row_count) * (rng.random(row_count) < 0.2) * 1.0
    months_late[-4:] = 8
    b = rng.normal(size=row_count)
    y = 1 + 1.2 * months_late + 0.3 * b + rng.normal(0, 0.1, row_count)
    return pd.DataFrame({"months_late": months_late, "b": b, "y": y})


def test_blank_in_complete_number_or_date_column_is_imputed_and_flagged():
    frame = build_mixed_frame().dropna()
    schema = prepare_from_source(frame, test=0).schema
    frame.loc[0, ["when", "size", "price"]] = None
    x, is_flagged = encode_table(schema, convert_to_table(frame))
    for index, feature in enumerate(schema.features):
        assert feature.impute == (feature.kind != "category")
        if feature.column in ("when", "size", "price"):
            assert x[0, index] == feature.typical and is_flagged[0, index]
    assert not is_flagged[1:].any()


@pytest.mark.parametrize(("blank_count", "expected_nan_count"), [(2, 0), (9, 0), (10, 10)])
def test_training_blanks_are_imputed_only_if_rare(blank_count, expected_nan_count):
    frame = make_skewed_frame()
    frame.loc[: blank_count - 1, "months_late"] = np.nan
    assert np.isnan(prepare_from_source(frame, test=0).rows.x).sum() == expected_nan_count


def test_exposure_is_not_imputed():
    schema = prepare_from_source(make_skewed_frame().assign(years=2.0), exposure="years").schema
    assert not schema.features[schema.exposure].impute


@pytest.mark.parametrize(("cell", "cell_count"), [(np.nan, 0), (np.nan, 2), (9999, 4), (np.nan, 9)])
def test_blank_in_skewed_column_predicts_like_a_typical_value(cell, cell_count):
    frame = make_skewed_frame()
    frame.loc[: cell_count - 1, "months_late"] = cell
    estimator = SONNRegressor().fit(frame[["months_late", "b"]], frame["y"])
    (prediction,) = estimator.predict(pd.DataFrame({"months_late": [np.nan], "b": [0.0]}))
    # The median gives 1 and the mean 1.4. The middle of the range would give 5.8.
    assert 0.7 < prediction < 2
