"""Splits respect groups, times and class proportions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonn_tune import InputError
from sonn_tune.data.dataset import Rows
from sonn_tune.data.splits import order_for_subsampling, split_folds, split_holdout


def make_rng(seed=0):
    return np.random.default_rng(seed)


def make_rows(y, **fields):
    return Rows(np.empty((len(y), 0)), np.asarray(y, dtype=float), **fields)


@st.composite
def draw_rows(draw):
    rng, row_count = make_rng(draw(st.integers(0, 10_000))), draw(st.integers(20, 120))
    y = rng.geometric(draw(st.sampled_from([0.3, 0.6, 0.9])), row_count) - 1
    group = rng.integers(row_count // 2, size=row_count) if draw(st.booleans()) else None
    time = rng.integers(40, size=row_count) * 1.0 if draw(st.booleans()) else None
    return make_rows(y, group=group, time=time)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(draw_rows(), st.sampled_from(["regression", "multiclass"]), st.integers(2, 6))
def test_splits_respect_groups_times_and_classes(rows, task, fold_count):
    splits = split_folds(rows, task, fold_count, make_rng())
    all_validation_indices = np.concatenate(
        [validation_indices for _, validation_indices in splits]
    )
    assert len(set(all_validation_indices)) == len(all_validation_indices)
    for train_indices, validation_indices in [
        *splits,
        split_holdout(rows, task, 1 / fold_count, make_rng()),
    ]:
        assert (
            len(train_indices)
            and len(validation_indices)
            and not set(train_indices) & set(validation_indices)
        )
        if rows.group is not None:
            assert not set(rows.group[train_indices]) & set(rows.group[validation_indices])
        if rows.time is not None:
            assert rows.time[train_indices].max() < rows.time[validation_indices].min()
        else:
            assert len(train_indices) + len(validation_indices) == len(rows)
            assert task == "regression" or set(rows.y[train_indices]) == set(rows.y)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(draw_rows())
def test_splits_are_invariant_to_class_indices(rows):
    renumbered = replace(rows, y=make_rng().permutation(100)[rows.y.astype(int)] * 1.0)
    for split in (
        lambda some_rows: np.concatenate(split_holdout(some_rows, "multiclass", 0.3, make_rng())),
        lambda some_rows: np.concatenate(
            [
                validation_indices
                for _, validation_indices in split_folds(some_rows, "multiclass", 3, make_rng())
            ]
        ),
        lambda some_rows: order_for_subsampling(some_rows, "multiclass", make_rng()),
    ):
        np.testing.assert_array_equal(split(rows), split(renumbered))


def test_splits_preserve_class_proportions():
    y = np.repeat([0, 1, 2], [700, 250, 50])
    for seed in range(5):
        splits = split_folds(make_rows(y), "multiclass", 5, make_rng(seed))
        assert sorted(
            np.concatenate([validation_indices for _, validation_indices in splits])
        ) == list(range(1000))
        for _, validation_indices in [
            *splits,
            split_holdout(make_rows(y), "multiclass", 0.2, make_rng(seed)),
        ]:
            assert len(validation_indices) == 200
            np.testing.assert_allclose(np.bincount(y[validation_indices]), [140, 50, 10], atol=1)


def test_split_depends_on_seed():
    first, second = (
        split_holdout(make_rows(range(50)), "regression", 0.2, make_rng(seed))[1] for seed in (0, 1)
    )
    assert set(first) != set(second)


def test_subsampling_order_has_stratified_prefixes():
    y = np.repeat([0, 1, 2], [900, 98, 2])
    order = order_for_subsampling(make_rows(y), "multiclass", make_rng())
    assert sorted(order) == list(range(1000))
    assert set(y[order[:3]]) == {0, 1, 2}
    for prefix_length in (20, 100, 500):
        assert abs((y[order[:prefix_length]] == 1).sum() - 0.098 * prefix_length) <= 1.5
    group = make_rng().integers(50, size=1000)
    order = order_for_subsampling(make_rows(y, group=group), "multiclass", make_rng())
    assert np.count_nonzero(np.diff(group[order])) == 49
    order = order_for_subsampling(make_rows(y, time=group * 1.0), "multiclass", make_rng())
    assert (np.diff(group[order]) <= 0).all()


def test_folds_hold_out_each_of_few_uneven_groups_once():
    group = np.repeat([0, 1, 2], [90, 5, 5])
    splits = split_folds(make_rows(range(100), group=group), "regression", 5, make_rng())
    assert sorted(tuple(set(group[validation_indices])) for _, validation_indices in splits) == [
        (0,),
        (1,),
        (2,),
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"group": np.zeros(20, dtype=int)}, "too few groups"),
        ({"time": np.zeros(20)}, "too few distinct values"),
        ({"group": np.arange(20) % 4, "time": np.arange(20) // 4 * 1.0}, "Remove one"),
    ],
)
def test_impossible_split_error_names_its_key(fields, message):
    rows = make_rows(range(20), **fields)
    with pytest.raises(InputError, match=message):
        split_holdout(rows, "regression", 0.2, make_rng())
    with pytest.raises(InputError, match=message):
        split_folds(rows, "regression", 5, make_rng())
