"""Target inference, column roles, and independence from the test rows."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from sonn_tune import InputError
from sonn_tune.config.data import DataSettings
from tests.tables import assert_same_rows, build_mixed_frame, get_feature_names, prepare_from_source

RNG = np.random.default_rng(0)


def make_frame(y, **columns):
    return build_mixed_frame(len(y)).assign(y=y, **columns)


@pytest.mark.parametrize(
    ("y", "task"),
    [
        ([0, 1] * 30, "binary"),
        ([3, 5, 6, 8] * 15, "multiclass"),
        (list(range(1, 27)) * 10, "multiclass"),
        (list(range(60)), "regression"),
        ([100, 250, 900] * 20, "regression"),
        (RNG.poisson(8, 500), "regression"),
        (np.repeat([0, 1, 2, 3], [1301, 182, 16, 1]), "regression"),
        (np.repeat(range(8), [27, 54, 54, 36, 18, 7, 3, 1]), "regression"),
        (np.repeat(range(8), [300, 15, 22, 22, 17, 10, 5, 2]), "regression"),
        (np.repeat([0, 1, 2], [700, 200, 100]), "multiclass"),
        (np.repeat(range(5), [18, 56, 80, 40, 2]), "multiclass"),
        (np.repeat(range(8), [143, 77, 2, 2, 35, 20, 5, 2]), "multiclass"),
    ],
)
def test_task_inferred_from_integers_is_reported(y, task):
    dataset = prepare_from_source(make_frame(y))
    assert dataset.schema.task == task
    assert f"the task is {task}" in dataset.notes[0]


def test_explicit_task_overrides_inference():
    frame = make_frame(["01", "02", "30"] * 20)
    assert prepare_from_source(frame, task="multiclass", test=0).schema.classes == (
        "01",
        "02",
        "30",
    )
    assert prepare_from_source(frame, categories="y").schema.task == "multiclass"
    assert prepare_from_source(frame, task="regression", test=0).rows.y[:3].tolist() == [1, 2, 30]


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        ([2.5] * 60, {}, "constant"),
        (["a"] * 60, {}, "only one class, 'a'"),
        ([None] * 60, {}, "empty"),
        ([*RNG.normal(size=59), np.inf], {}, "infinite"),
        ([*np.linspace(0, 1, 59), 1e200], {}, "past the limit"),
        ([*RNG.normal(size=59), "oops"], {}, "'oops' is not a number"),
        (["a", "b"] * 30, {"task": "regression"}, "holds no numbers, but data.task"),
        (["a", "b", "c"] * 20, {"task": "binary"}, "3 classes"),
        ([f"c{i}" for i in range(201)] * 3, {}, "limit is 200 classes"),
        ([1.5, 2.5, 3.5, *[None] * 57], {}, "too few rows: 3"),
        (RNG.normal(size=60), {"drop": "prize"}, "data.drop.*Did you mean 'price'"),
        (RNG.normal(size=60), {"drop": list(build_mixed_frame())}, "no column to predict from"),
        (RNG.normal(size=60), {"weight": "y"}, "data.weight is the target"),
        (RNG.normal(size=60), {"weight": "price"}, "negative"),
        (np.arange(60.0), {"exposure": "price"}, "negative. data.exposure"),
        (["a", "b"] * 30, {"exposure": "size"}, "data.exposure is for regression"),
        (RNG.normal(size=60), {"time": "café"}, "neither a date nor a number"),
    ],
)
def test_invalid_table_raises_input_error(y, settings, message):
    with pytest.raises(InputError, match=message):
        prepare_from_source(make_frame(y), **settings)


@pytest.mark.parametrize("test", [1, -0.1, 20, None, ""])
def test_test_fraction_must_be_below_one(test):
    with pytest.raises(ValidationError, match="a fraction from 0 to below 1"):
        DataSettings(target="y", test=test)


def test_rows_without_a_target_are_skipped_and_counted():
    dataset = prepare_from_source(
        make_frame(["1.5", "?", "-200", "2.5", "3", "-"] * 10), missing=-200, test=0
    )
    assert dataset.rows.y.tolist() == [1.5, 2.5, 3] * 10
    assert "Skipped 30 rows" in dataset.notes[0]


def test_encoding_is_invariant_to_label_names():
    y = RNG.choice(["yes", "no", "none"], 90)
    renamed = make_frame(pd.Series(y).map({"yes": 7, "no": 9, "none": 8}))
    renamed["café"] = renamed["café"].map({"crème": "z", "thé": "a", "noir": "m"})
    first, second = prepare_from_source(make_frame(y)), prepare_from_source(renamed)
    assert sorted(first.schema.classes) == ["no", "none", "yes"]
    assert_same_rows(first.rows, second.rows)
    assert_same_rows(first.test, second.test)


def test_singleton_class_is_retained_for_training():
    dataset = prepare_from_source(make_frame(["a", "b"] * 30 + ["rare"]))
    assert "rare" in dataset.schema.classes
    assert dataset.test.y.min() >= 0


def test_weight_is_not_a_feature_and_zero_weight_rows_are_skipped():
    dataset = prepare_from_source(
        build_mixed_frame().assign(w=[0, 1, 2.5] * 20), weight="W", test=0
    )
    assert "w" not in get_feature_names(dataset)
    assert dataset.rows.weight.tolist() == [1, 2.5] * 20


def test_constant_exposure_is_retained_and_rows_without_exposure_are_skipped():
    dataset = prepare_from_source(
        build_mixed_frame().assign(years=[0, None, 2.5] * 20), exposure="Years", test=0
    )
    assert get_feature_names(dataset)[dataset.schema.exposure] == "years"
    assert dataset.rows.x[:, dataset.schema.exposure].tolist() == [2.5] * 20
    assert [note.split("DataFrame ")[1] for note in dataset.notes] == [
        "with an exposure of 0.",
        "without an exposure.",
    ]


def test_test_split_respects_groups_and_times():
    grouped = prepare_from_source(build_mixed_frame(), group="size")
    assert "size" not in get_feature_names(grouped)
    assert not set(grouped.rows.group) & set(grouped.test.group)
    timed = prepare_from_source(build_mixed_frame(), time="when")
    assert timed.rows.time.max() < timed.test.time.min()


@pytest.mark.parametrize("task", ["regression", "classes"])
def test_target_leakage_is_reported(task):
    y = RNG.normal(size=300) if task == "regression" else RNG.integers(3, size=300)
    frame = make_frame(y, copy=3 - 2 * y + RNG.normal(0, 0.01, 300), fair=y + RNG.normal(size=300))
    if task == "classes":
        frame["word"] = np.array(["u", "v", "w"])[y]
    reported_columns = [
        note.split("'")[1] for note in prepare_from_source(frame).notes if "leak" in note
    ]
    assert reported_columns == (["copy"] if task == "regression" else ["copy", "word"])


def test_schema_and_training_rows_are_independent_of_test_rows():
    frame = make_frame(RNG.integers(40, size=200) * 1.0, row=np.arange(200) + 0.5, same=1)
    frame = frame.assign(code=[f"A{i}" for i in range(200)], digits=RNG.integers(5, size=200))
    before = prepare_from_source(frame)
    is_test_row = frame["row"].isin(before.test.x[:, get_feature_names(before).index("row")])
    frame.loc[is_test_row, ["y", "price", "café", "same", "code"]] = [0.5, 1e9, "new", 2, "A0"]
    frame.loc[is_test_row, "when"] = pd.Timestamp("1999-01-01 12:30")
    after = prepare_from_source(frame)
    assert after.schema == before.schema
    assert tuple(n for n in after.notes if not n.startswith("In the test rows")) == before.notes
    assert_same_rows(after.rows, before.rows)
    assert set(after.test.y) == {0.5}


def test_test_file_is_encoded_with_the_training_schema(tmp_path):
    train, test = make_frame(["a", "b"] * 30), make_frame(["b", "new", None] * 7)
    train.to_csv(tmp_path / "train.csv", index=False)
    test.iloc[:, ::-1].to_csv(tmp_path / "test.csv", index=False, sep=";", decimal=",")
    dataset = prepare_from_source(tmp_path / "train.csv", test=tmp_path / "test.csv")
    assert dataset.schema == prepare_from_source(tmp_path / "train.csv", test=0).schema
    assert (len(dataset.rows), dataset.test.y.tolist()) == (60, [1, -1] * 7)
    prices = dataset.test.x[:, get_feature_names(dataset).index("price")]
    expected_prices = test["price"].fillna(train["price"].quantile(0.5, "higher"))
    np.testing.assert_array_equal(prices, expected_prices[test["y"].notna()])


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"group": "size"}, "also a group"), ({"time": "when"}, "earlier than the training")],
)
def test_test_file_with_overlapping_groups_or_times_is_rejected(tmp_path, settings, message):
    build_mixed_frame(seed=1).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(InputError, match=message):
        prepare_from_source(build_mixed_frame(), test=tmp_path / "test.csv", **settings)


def test_training_file_is_rejected_as_test_file(tmp_path):
    build_mixed_frame().to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="is the training table"):
        prepare_from_source(tmp_path / "t.csv", test=tmp_path / "t.csv")
