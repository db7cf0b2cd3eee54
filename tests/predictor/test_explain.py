"""Shapley values and the other columns that `--explain` adds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sonn_tune.cli.predict import predict
from sonn_tune.model.blocks import Block
from sonn_tune.model.families import Family
from sonn_tune.model.file import dumps
from sonn_tune.model.inputs import Curve
from sonn_tune.model.model import Model
from sonn_tune.model.network import Head, Network
from sonn_tune.model.schema import Feature, Schema
from sonn_tune.predictor import Predictor
from tests.random_models import build_random_model
from tests.tables import build_mixed_frame, prepare_from_source


@pytest.mark.parametrize("column_names", ["abc", "abcdefg"])
def test_interaction_is_split_equally_and_unused_column_has_no_effect(column_names):
    """The model is ab + 2c, and each column's typical value is 1."""
    schema = Schema(tuple(Feature(name, typical=1.0) for name in column_names), "y", "regression")
    product_block = Block(0, Family("linear_cov"), np.array([[0, 1]]), np.array([[0.0, 0, 0, 1]]))
    head = Head(np.array([2, len(column_names)]), np.array([[2.0], [1.0]]), np.zeros(1))
    network = Network(
        "regression", tuple(map(Curve, range(len(column_names)))), (product_block,), head
    )
    row = dict(zip(column_names, range(3, 10), strict=False))
    result = Predictor(Model(schema, (network,))).predict_table(row, explain=True).iloc[0]
    assert (result["prediction"], result["base_value"]) == (22, 3)
    effects = [result[f"effect_{name}"] for name in column_names]
    assert effects == pytest.approx([5, 6, 8, 0, 0, 0, 0][: len(column_names)])


@pytest.mark.parametrize("y", [np.linspace(0, 1, 60), list("ba") * 30, list("bca") * 20])
@pytest.mark.parametrize("has_typical_values", [True, False])
def test_effects_sum_to_prediction_minus_base_value(tmp_path, y, has_typical_values):
    frame = build_mixed_frame().assign(y=y)
    schema = prepare_from_source(frame).schema
    if not has_typical_values:
        features = tuple(replace(feature, typical=None) for feature in schema.features)
        schema = replace(schema, features=features)
    (tmp_path / "model.json").write_text(dumps(build_random_model(schema)), encoding="utf-8")
    frame.to_csv(tmp_path / "t.csv", index=False)
    predict(tmp_path / "model.json", str(tmp_path / "t.csv"), tmp_path / "out.csv", explain=True)
    result = pd.read_csv(tmp_path / "out.csv")
    effects = result.filter(like="effect_")
    assert list(effects) == [f"effect_{name}" for name in frame.columns[:-1]]
    explained_pattern = {"regression": "prediction", "binary": "p_b", "multiclass": "p_[abc]"}[
        schema.task
    ]
    expected = result.filter(regex=f"^{explained_pattern}$").max(axis=1)
    np.testing.assert_allclose(effects.sum(axis=1) + result["base_value"], expected, atol=1e-9)


def test_typical_values_are_medians_and_modes():
    frame = pd.DataFrame(
        {"a": np.arange(11) ** 2, "b": list("uvvvwwvvuvv"), "y": np.arange(11) / 3}
    )
    assert [f.typical for f in prepare_from_source(frame, test=0).schema.features] == [25, 1]


def test_outside_columns_exclude_later_dates():
    schema = Schema((Feature("a"), Feature("d", "date", part="days")), "y", "regression")
    network = Network(
        "regression", (Curve(0), Curve(1)), (), Head(np.arange(2), np.ones((2, 1)), np.zeros(1))
    )
    model = Model(schema, (network,), ranges=np.array([[0.0, 1], [10, 20]]))
    table = {"a": [0.5, 2, 2], "d": ["2024-01-01", "1970-01-15", "1970-01-02"]}
    result = Predictor(model).predict_table(table, explain=True)
    assert result["outside_range"].tolist() == [False, True, True]
    assert result["outside_columns"].tolist() == ["", "a", "a, d"]
