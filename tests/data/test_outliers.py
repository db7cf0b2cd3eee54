"""Missing-value codes, data entry errors, and rare values that are real."""

import numpy as np
import pandas as pd
import pytest

from sonn_tune.data.encode import encode_data
from sonn_tune.data.missing_cells import find_missing_codes
from sonn_tune.data.outliers import find_outliers
from tests.tables import prepare_from_source


def make_compact_frame(row_count=400, seed=0):
    a, b = np.random.default_rng(seed).uniform(-1, 1, (2, row_count))
    return pd.DataFrame({"a": a, "b": b, "y": 40 + 2 * a + 3 * b**2})


def get_test_index(frame):
    return frame.index[frame["y"].isin(prepare_from_source(frame).test.y)]


@pytest.mark.parametrize("value", [9999, -999, 1e30, 424, 4.24, -123456])
def test_target_code_or_entry_error_is_skipped_in_training(value):
    frame = make_compact_frame()
    frame.loc[[8, 300], "y"] = value
    dataset = prepare_from_source(frame, test=0)
    assert dataset.rows.y.tolist() == frame["y"].drop([8, 300]).tolist()
    assert "in row 8, " in dataset.notes[0] and "in row 300." in dataset.notes[0]
    assert len(prepare_from_source(frame, test=0, outliers="keep").rows) == 400


def test_row_with_feature_entry_error_is_skipped_in_training():
    frame = make_compact_frame()
    frame.loc[8, "a"] = 57.1
    dataset = prepare_from_source(frame, test=0)
    assert dataset.rows.y.tolist() == frame["y"].drop(8).tolist()
    assert dataset.schema.features[0].missing_codes == ()
    assert "'57.1' in row 8" in dataset.notes[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("storm_count", [1, 2, 3, 20])
@pytest.mark.parametrize("labels", [(0, 1), ("calm", "storm")])
def test_rare_events_with_a_cause_are_learned_and_scored(seed, storm_count, labels):
    frame = make_compact_frame(4000, seed)
    is_storm = frame.index < storm_count
    frame["storm"] = np.where(is_storm, labels[1], labels[0])
    frame.loc[is_storm, "y"] *= 10
    dataset = prepare_from_source(frame)
    assert (len(dataset.rows), len(dataset.test)) == (3200, 800)
    assert not any("leak" in note for note in dataset.notes)


def test_recurring_events_without_a_cause_are_learned():
    frame = make_compact_frame()
    frame.loc[:4, "y"] *= 10
    assert len(prepare_from_source(frame, test=0).rows) == 400


@pytest.mark.parametrize("jump_row_count", [2, 8, 82])
def test_jump_in_time_series_is_learned_and_scored(jump_row_count):
    frame = make_compact_frame()
    frame.loc[400 - jump_row_count :, "y"] += 500
    dataset = prepare_from_source(frame, order="time")
    assert (len(dataset.rows), len(dataset.test)) == (320, 80)
    assert len(dataset.learnable_test_rows) == 80


@pytest.mark.parametrize("dose", [100, 1000, 250.5])
@pytest.mark.parametrize("dose_count", [1, 3, 10])
def test_rare_real_feature_value_is_retained(dose, dose_count):
    doses, b = np.random.default_rng(0).uniform(0, 10, (2, 1000))
    doses[:dose_count] = dose
    dataset = prepare_from_source(
        pd.DataFrame({"dose": doses, "b": b, "y": 0.2 * doses + b}), test=0
    )
    assert dataset.rows.x[:, 0].tolist() == doses.tolist()
    assert dataset.notes == ()


@pytest.mark.parametrize(
    "codes",
    [(9999,), (-999,), (99999,), (-9999, 1e6), (999.9,), (98, 99), (-32768,), (1e30,), (-999.25,)],
)
@pytest.mark.parametrize("repeat_count", [1, 300])
def test_sentinels_far_from_other_values_are_codes(codes, repeat_count):
    values = np.concatenate([np.linspace(1, 10, 500), [np.nan], np.repeat(codes, repeat_count)])
    assert find_missing_codes(values) == codes


@pytest.mark.parametrize(
    ("max_value", "value", "expected"),
    [
        (80, 99, ()),
        (5000, 9999, ()),
        (10, 100, ()),
        (10, 1234, ()),
        (100_000, 1e6, ()),
        (100_000, -999, (-999,)),
    ],
)
def test_code_requires_sentinel_value_and_gap(max_value, value, expected):
    assert find_missing_codes(np.append(np.linspace(0, max_value, 500), value)) == expected


@pytest.mark.parametrize("code_count", [8, 100])
def test_code_is_encoded_like_a_blank_in_training_test_and_prediction(code_count, tmp_path):
    frame = make_compact_frame()
    frame.loc[: code_count - 1, "a"] = 9999
    dataset = prepare_from_source(frame)
    assert dataset.schema.features[0].missing_codes == (9999,)
    expected = encode_data(dataset.schema, frame.replace(9999, np.nan))
    np.testing.assert_array_equal(encode_data(dataset.schema, frame), expected)
    for rows in (dataset.rows, dataset.test):
        np.testing.assert_array_equal(rows.x, expected[rows.line])
    frame.to_csv(tmp_path / "test.csv", index=False)
    test_rows = prepare_from_source(frame, test=tmp_path / "test.csv").test
    np.testing.assert_array_equal(
        test_rows.x, encode_data(prepare_from_source(frame, test=0).schema, frame)
    )
    assert prepare_from_source(frame, outliers="keep").schema.features[0].missing_codes == ()


@pytest.mark.parametrize(("column", "value"), [("y", 9999), ("y", 424), ("a", 1e6), ("a", -999)])
def test_test_row_with_a_wild_value_is_scored_and_reported(column, value, tmp_path):
    frame = make_compact_frame()
    test_index = get_test_index(frame)
    frame.loc[test_index[0], column] = value
    frame.loc[test_index].to_csv(tmp_path / "test.csv", index=False)
    from_file = prepare_from_source(make_compact_frame(seed=1), test=tmp_path / "test.csv")
    for dataset, line in ((prepare_from_source(frame), test_index[0]), (from_file, 2)):
        np.testing.assert_allclose(dataset.test.y, frame["y"][test_index])
        np.testing.assert_allclose(dataset.test.x, frame.loc[test_index, ["a", "b"]])
        assert f"in row {line}. They are scored" in dataset.notes[0]
        assert dataset.schema.features[0].missing_codes == ()
        np.testing.assert_array_equal(dataset.learnable_test_rows.y, dataset.test.y[1:])


@pytest.mark.parametrize("row_count", [300, 5_000])
def test_heavy_tails_and_sparse_columns_have_no_outliers(row_count):
    rng = np.random.default_rng(0)
    for _ in range(20):
        claims = rng.lognormal(7, 1.5, row_count) * (rng.random(row_count) < 0.07)
        for values in (rng.lognormal(0, 1, row_count), rng.lognormal(0, 2, row_count), claims):
            assert not find_outliers(values).any()
