"""Duplicate rows stay on one side of a split, unless they repeat by chance."""

import numpy as np
import pandas as pd
import pytest

from sonn_tune.data.splits import split_folds
from tests.tables import assert_same_rows, prepare_from_source


def make_oversampled_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(330, 3)).round(2), columns=list("abc"))
    frame["y"] = ["fine"] * 300 + ["fault"] * 30
    frame = pd.concat([frame, *[frame[300:]] * 9]).sample(frac=1, random_state=0)
    return frame.assign(id=range(600))


def find_shared_rows(first, second):
    return set(map(tuple, first)) & set(map(tuple, second))


def test_duplicates_stay_on_one_side_of_stratified_splits():
    dataset = prepare_from_source(make_oversampled_frame())
    rows = dataset.rows
    assert "270 of the 600 rows are duplicates" in dataset.notes[0]
    assert not find_shared_rows(rows.x, dataset.test.x)
    for train_indices, validation_indices in split_folds(
        rows, "binary", 4, np.random.default_rng(0)
    ):
        assert not find_shared_rows(rows.x[train_indices], rows.x[validation_indices])
        assert rows.y[validation_indices].mean() == pytest.approx(0.5, abs=0.04)


def test_independent_setting_splits_duplicates():
    dataset = prepare_from_source(make_oversampled_frame(), duplicates="independent")
    assert dataset.rows.group is None
    assert find_shared_rows(dataset.rows.x, dataset.test.x)


def test_duplicates_are_detected_in_a_table_concatenated_with_itself():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.integers(4, size=90), "b": rng.integers(4, size=90)})
    frame["y"] = frame["a"] + rng.normal(size=90)
    dataset = prepare_from_source(pd.concat([frame, frame]))
    assert not set(dataset.rows.y) & set(dataset.test.y)


@pytest.mark.parametrize("noise", [0, 1])
def test_chance_repeats_in_discrete_columns_are_not_duplicates(noise):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(4, size=(500, 3)), columns=list("abc"))
    frame["y"] = frame.sum(axis=1) + noise * rng.normal(size=500) > 4
    assert prepare_from_source(frame).rows.group is None


def test_very_frequent_row_is_not_a_duplicate():
    frame = make_oversampled_frame().drop(columns="id").drop_duplicates()
    assert prepare_from_source(pd.concat([frame, *[frame[:1]] * 150])).rows.group is None


@pytest.mark.parametrize("role", ["group", "time"])
def test_duplicates_do_not_affect_group_and_time_splits(role):
    frame = make_oversampled_frame().assign(site=lambda f: (f["a"] * 10).round())
    settings = {role: "site"}
    assert_same_rows(
        prepare_from_source(frame, **settings).rows,
        prepare_from_source(frame, duplicates="independent", **settings).rows,
    )
