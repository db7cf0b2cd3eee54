import numpy as np

from sonn_tune.config.load import parse_trainer_config
from sonn_tune.trainer.inputs.curves import choose_inputs
from sonn_tune.trainer.samples import Examples
from tests.growing import collect_layers, split_into_thirds

EVIDENCE = {"train.penalty": "evidence", "train.max_layer_count": 1}


def select_inputs(rows, categories=(), **model_settings):
    inputs = choose_inputs(rows, categories, parse_trainer_config({"model": model_settings}))
    return inputs, [source.feature for source in inputs]


def test_feature_selection_uses_row_weights():
    x, is_upweighted = np.random.default_rng(0).normal(size=(600, 8)), np.arange(600) < 100
    y = np.where(is_upweighted, x[:, 5], x[:, 2])[:, None]
    for limit in ({"max_features": 1}, {"max_parameters": 15, "knots": 2, "fine_knots": 0}):
        selected_features = select_inputs(
            Examples(x, y, np.where(is_upweighted, 1e3, 1.0)), **limit
        )[1]
        assert 5 in selected_features and 2 not in selected_features
    assert select_inputs(Examples(x, y), max_features=1)[1] == [2]


def test_lookup_includes_rare_levels_of_large_table():
    rng = np.random.default_rng(0)
    x = rng.random((30_000, 100), dtype=np.float32)
    x[:, 0] = np.concatenate([np.arange(500), np.zeros(29_500)])
    (lookup, *_), _ = select_inputs(
        Examples(x, rng.normal(size=(30_000, 1))), [0], knots=2, fine_knots=0
    )
    assert lookup.levels.tolist() == list(range(500))


def test_screening_detects_quadratic_and_suppressor_features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3000))
    x[:, 8] = x[:, 7] + 0.5 * x[:, 8]
    y = 2 * x[:, 8] - x[:, 7] + x[:, 2500] ** 2 + 0.1 * rng.normal(size=200)
    assert {7, 8, 2500} <= set(select_inputs(Examples(x, y[:, None]))[1])


def test_screening_is_invariant_to_large_feature_offsets():
    x = np.random.default_rng(0).normal(size=(300, 200))
    y = (x[:, 7] + x[:, 150] ** 2)[:, None]
    assert select_inputs(Examples(x + 1e10, y), max_features=2)[1] == [7, 150]


def test_evidence_penalty_reduces_error_on_small_smooth_data():
    x = np.random.default_rng(0).uniform(-1, 1, (240, 5))
    splits = split_into_thirds(x, np.tanh(x[:, 0] + x[:, 1]) * x[:, 2] + x[:, 3])
    assert (
        collect_layers(EVIDENCE, splits)[-1].val_error
        < 0.1 * collect_layers({}, splits)[-1].val_error
    )


def test_components_resolve_collinear_features():
    common, a, b = np.random.default_rng(0).normal(size=(3, 900))
    splits = split_into_thirds(
        np.column_stack([common, common + 1e-3 * a, common + 1e-3 * b]), np.sin(a) + b
    )
    linear_input_keys = {"model.knots": 2, "model.fine_knots": 0, "train.max_layer_count": 3}
    last_layer = collect_layers(linear_input_keys | {"model.components": 8}, splits)[-1]
    assert (
        last_layer.val_error < 0.02 < 0.5 < collect_layers(linear_input_keys, splits)[-1].val_error
    )
    x, y = splits[2]
    np.testing.assert_allclose(
        np.mean((last_layer.model.predict(x) - y) ** 2) / y.var(), last_layer.val_error, 0.01
    )
