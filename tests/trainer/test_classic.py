import logging
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from sonn_tune import InputError
from sonn_tune.errors import DivergedError
from sonn_tune.model.network import Head
from tests.growing import (
    CLASSIC,
    collect_layers,
    compute_relative_error,
    make_classification_data,
    make_regression_data,
    split_into_thirds,
)
from tests.quickstart import CONFIG, read_quickstart

CALIFORNIA_PATH = Path(__file__).parents[3] / "shared/data/california.csv"
FAMILIES = ["linear_cov", "quadratic", "cubic", "polyquad", "legendre", "chebyshev", "rbf"]


@pytest.mark.skipif(not CALIFORNIA_PATH.exists(), reason="needs the California table")
@pytest.mark.parametrize(
    ("keys", "dev_error", "test_error", "tolerance"),
    [
        ({}, 0.3143, 0.4199, 0.015),
        ({"train.max_layer_count": 30}, 0.2982, 0.3994, 0.015),
        ({"train.optimizer.name": "exact", "model.max_neuron_models": None}, 0.3033, 0.4138, 1e-4),
    ],
)
def test_quickstart_matches_known_values(keys, dev_error, test_error, tolerance):
    train, dev, (x, y) = read_quickstart(CALIFORNIA_PATH)
    grown_layers = collect_layers(CONFIG | keys, [train, dev])
    assert grown_layers[0].dev_error == pytest.approx(0.4879, abs=5e-4)
    assert min(layer.dev_error for layer in grown_layers) == pytest.approx(dev_error, abs=tolerance)
    assert np.mean((grown_layers[-1].model.predict(x) - y) ** 2) == pytest.approx(
        test_error, abs=tolerance
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_exported_network_reproduces_layer_errors(family):
    x, y = make_regression_data()
    splits = split_into_thirds(x * [1, 30, 0.01, 5, 1] + [0, 1000, 0, -7, 3], 20 * y + 100)
    grown_layers = collect_layers(CLASSIC | {"model.ref_functions": [family, "linear"]}, splits)
    best_dev_error = min(layer.dev_error for layer in grown_layers)
    assert compute_relative_error(grown_layers[-1].model, *splits[1]) == pytest.approx(
        best_dev_error, rel=1e-6
    )
    assert compute_relative_error(grown_layers[-1].model, *splits[2]) == pytest.approx(
        grown_layers[-1].val_error
    )
    assert best_dev_error < 0.7 * grown_layers[0].dev_error


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 1e-3)])
def test_polynomial_is_recovered_from_shifted_features(dtype, tolerance):
    x = (make_regression_data()[0] + [0, 50, 0, 0, 0]).astype(dtype)
    y = 2 + 3 * x[:, 1] - x[:, 3] + 0.5 * x[:, 1] * x[:, 3]
    first_layer = collect_layers(CLASSIC, split_into_thirds(x, y))[0]
    assert 0 <= first_layer.dev_error < 1e-11
    assert [source.feature for source in first_layer.model.inputs] == [1, 3]
    np.testing.assert_allclose(
        first_layer.model.blocks[0].weights, [[2, 3, -1, 0.5]], atol=tolerance
    )


def test_ridge_penalizes_exported_coefficients():
    x, y = make_regression_data()
    train, dev, _ = split_into_thirds(x[:, 2:4] * 3 + 1, y + 2)
    model = collect_layers(CLASSIC | {"train.ridge_alpha": 0.3}, [train, dev])[0].model
    terms = np.column_stack([np.ones(300), train[0], train[0].prod(axis=1)])
    scale = 300 * train[1].var()
    expected = np.linalg.solve(
        terms.T @ terms / scale + 0.3 * np.eye(4), terms.T @ train[1] / scale
    )
    np.testing.assert_allclose(model.blocks[0].weights[0], expected, atol=1e-9)


@pytest.mark.parametrize(
    "keys",
    [
        {"train.criterion_type": "bias"},
        {"train.criterion_type": "validate_bias", "train.error_alpha": 0.2},
        {"train.error_normalization": "energy"},
        {"train.layer_err_criterion": "avg", "model.nbest_neurons": 3},
    ],
)
def test_criteria_match_row_wise_reference(keys):
    (x, y), (x_dev, y_dev), _ = splits = split_into_thirds(*make_regression_data())

    def predict_dev(pair, rows):
        def build_terms(x):
            return np.column_stack([np.ones(len(x)), x[:, pair], x[:, pair].prod(axis=1)])

        return build_terms(x_dev) @ np.linalg.lstsq(build_terms(x)[rows], y[rows])[0]

    error_weight = keys.get("train.error_alpha", "train.criterion_type" not in keys)
    normalizer = np.mean(y_dev**2) if "train.error_normalization" in keys else y_dev.var()
    criteria = sorted(
        error_weight * np.mean((predict_dev(pair, slice(None)) - y_dev) ** 2)
        + (1 - error_weight)
        * np.mean((predict_dev(pair, np.s_[::2]) - predict_dev(pair, np.s_[1::2])) ** 2)
        for pair in combinations(range(5), 2)
    )
    expected = np.mean(criteria[: keys.get("model.nbest_neurons", 1)]) / normalizer
    assert collect_layers(CLASSIC | keys, splits)[0].dev_error == pytest.approx(expected)


@pytest.mark.parametrize(
    ("shortcut", "expected_sources"),
    [
        ({"raw_features": False}, {1}),
        ({"raw_features": False, "prev_layers": 1}, {1, 2}),
        ({"raw_features": True}, {1, "features"}),
    ],
)
def test_shortcut_controls_layer_inputs(shortcut, expected_sources):
    keys = {"model.shortcut": shortcut, "model.use_output_projection": True}
    model = collect_layers(CLASSIC | keys | {"model.ref_functions": ["quadratic"]})[-1].model
    node_layers = [None] * len(model.inputs) + [
        block.layer for block in model.blocks for _ in block.reads
    ]
    assert expected_sources == {
        "features" if node_layers[node] is None else block.layer - node_layers[node]
        for block in model.blocks
        if block.layer
        for node in block.reads.ravel()
    }


@pytest.mark.parametrize("method", ["plain", "omp_mixed", "omp"])
def test_head_and_end_to_end_pass_reduce_error(method):
    keys = CLASSIC | {"train.neuron_selection_method": method, "train.max_layer_count": 2}
    head_keys = keys | {"model.use_output_projection": True}
    end_to_end_keys, splits = (
        head_keys | {"train.end_to_end_steps": 20},
        split_into_thirds(*make_regression_data()),
    )
    errors = [
        compute_relative_error(collect_layers(k, splits)[-1].model, *splits[0])
        for k in (keys, head_keys, end_to_end_keys)
    ]
    assert errors[0] > errors[1] > errors[2]


def test_outputs_are_clamped():
    grown_layers = collect_layers(CLASSIC | {"model.output_clamp_value": 0.5})
    assert np.abs(grown_layers[-1].model.predict(100 * make_regression_data()[0])).max() == 0.5
    dev_error = compute_relative_error(
        grown_layers[0].model, *split_into_thirds(*make_regression_data())[1]
    )
    assert grown_layers[0].dev_error == pytest.approx(dev_error)


def test_trimming_preserves_predictions():
    network = collect_layers(CLASSIC | {"model.use_output_projection": True})[-1].model
    single_output = replace(
        network, head=Head(network.head.reads[:1], np.ones((1, 1)), np.zeros(1))
    )
    assert single_output.remove_unused_nodes().neurons < single_output.neurons
    np.testing.assert_allclose(
        single_output.remove_unused_nodes().predict(make_regression_data()[0]),
        single_output.predict(make_regression_data()[0]),
    )


def test_divergence_of_all_candidates_raises_error():
    optimizer = {"name": "sgd", "optimizer_params": {"lr": 50}}
    with pytest.raises(DivergedError):
        collect_layers(
            CLASSIC | {"train.optimizer": optimizer | {"optimizer_params": {"lr": 1e200}}}
        )
    # The threshold stops a fit but does not discard the candidate.
    assert collect_layers(
        CLASSIC | {"train.optimizer": optimizer, "train.divergence_threshold": 100}
    )


def test_val_split_affects_depth_only_as_stop_source(caplog):
    train, dev, val = split_into_thirds(*make_regression_data())
    shifted_val = (val[0], val[0][:, 2] ** 2)
    keys = CLASSIC | {"model.ref_functions": ["quadratic"], "train.max_layer_count": 8}
    with caplog.at_level(logging.INFO, "sonn_tune"):
        depths = [
            collect_layers(keys, [train, dev, rows])[-1].model.depth
            for rows in (val, shifted_val, None)
        ]
    assert len(set(depths)) == 1
    assert all(word in caplog.messages[1] for word in ("layer 1", "best", "gain", "margin", "gap"))
    keys["train.stop_source"] = "val"
    assert collect_layers(keys, [train, dev, shifted_val])[-1].model.depth < depths[0]
    with pytest.raises(InputError, match="no val rows"):
        collect_layers(keys, [train, dev])


def test_excessive_candidate_count_raises_error():
    keys = CLASSIC | {"model.ref_functions": [{"polyquad": {"dim": 8}}]}
    with pytest.raises(InputError, match="max_neuron_models"):
        collect_layers(keys, split_into_thirds(*make_regression_data(60, 40)))


def test_deep_network_generalizes_with_sampled_candidates():
    x, y = make_friedman1(14_000, noise=1.0, random_state=0)
    keys = {"model.growth": "classic", "model.ref_functions": ["quadratic"]}
    splits = [(x[:3000], y[:3000]), (x[3000:4000], y[3000:4000])]
    model = collect_layers(keys | {"model.max_neuron_models": 60, "train.seed": 1}, splits)[
        -1
    ].model
    assert model.depth > 20
    assert np.sqrt(np.mean((model.predict(x[4000:]) - y[4000:]) ** 2)) < 2


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("family", ["quadratic", "cubic"])
def test_deep_network_generalizes_from_few_rows(family, seed):
    x, y = make_friedman1(4000, noise=1.0, random_state=seed)
    keys = CLASSIC | {"model.ref_functions": [family], "train.max_layer_count": 60}
    model = collect_layers(keys, [(x[:500], y[:500]), (x[500:750], y[500:750])])[-1].model
    assert np.sqrt(np.mean((model.predict(x[750:]) - y[750:]) ** 2)) < 1.8


@pytest.mark.parametrize(
    ("x_offset", "y_offset", "dtype"), [(1e9, 0, np.float64), (0, 1e9, np.float32)]
)
def test_error_is_invariant_to_large_offsets(x_offset, y_offset, dtype):
    x, y = make_regression_data()
    keys = CLASSIC | {"model.ref_functions": ["cubic"]}
    splits = split_into_thirds((x + x_offset).astype(dtype), y + y_offset)
    error = compute_relative_error(collect_layers(keys, splits)[-1].model, *splits[2])
    assert error == pytest.approx(collect_layers(keys)[-1].val_error, rel=0.01)


def test_logged_gap_compares_errors_of_same_layer(caplog):
    train, dev, _ = split_into_thirds(*make_regression_data(150, noise=0.5))
    with caplog.at_level(logging.INFO, "sonn_tune"):
        grown_layers = collect_layers(CLASSIC | {"train.max_layer_count": 99}, [train, dev, dev])
    assert grown_layers[-1].model.depth < len(grown_layers)
    assert all(message.endswith("gap +0.0000") for message in caplog.messages)


def test_joint_steps_are_robust_to_rows_sorted_by_class():
    (x, y), dev, val = split_into_thirds(*make_classification_data(2, 165_000))
    keys = CLASSIC | {"model.type": "binary", "train.max_layer_count": 1}
    keys |= {"train.end_to_end_steps": 3, "train.marquardt_limit": 0}
    shuffled_error, sorted_error = (
        collect_layers(keys, [(x[order], y[order]), dev, val])[-1].val_error
        for order in (slice(None), y.argsort())
    )
    assert sorted_error == pytest.approx(shuffled_error, rel=0.01)
