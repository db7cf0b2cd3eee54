"""Properties shared by classic and residual growth, and those specific to residual growth."""

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from sonn_tune import InputError, grow
from tests.growing import (
    CLASSIC,
    RESIDUAL,
    collect_layers,
    compute_relative_error,
    make_classification_data,
    make_regression_data,
    split_into_thirds,
)

CUBIC = CLASSIC | {"model.ref_functions": ["cubic"], "model.max_neuron_models": 20}
ITERATIVE = CUBIC | {"train.optimizer.name": "lbfgs", "train.eval_step_interval": 1}
for_both_growth_modes = pytest.mark.parametrize(
    "keys", [CUBIC, RESIDUAL], ids=["classic", "residual"]
)


@for_both_growth_modes
def test_layers_have_consecutive_indices_and_one_final(keys):
    grown_layers = collect_layers(keys)
    assert [(layer.index, layer.final) for layer in grown_layers] == [(i, i == 3) for i in range(4)]
    x, y = split_into_thirds(*make_regression_data())[2]
    for layer in grown_layers:
        assert layer.val_error == pytest.approx(compute_relative_error(layer.model, x, y), rel=1e-3)


@for_both_growth_modes
def test_seed_determines_model(keys):
    x = make_regression_data()[0]
    a, b, c = (
        collect_layers(keys | {"train.seed": seed})[-1].model.predict(x) for seed in (1, 1, 2)
    )
    assert np.array_equal(a, b) and not np.array_equal(a, c)


@pytest.mark.parametrize(
    "keys", [CUBIC, ITERATIVE, RESIDUAL, CLASSIC | {"model.ref_functions": ["rbf"]}]
)
def test_growth_tolerates_constant_and_duplicate_columns(keys):
    x, y = make_regression_data()
    redundant_x = np.column_stack([x, np.full(len(x), 0.1), x[:, 0], np.zeros(len(x))])
    keys = keys | {"model.max_neuron_models": None}
    assert (
        collect_layers(keys, split_into_thirds(redundant_x, y))[-1].val_error
        < 1.5 * collect_layers(keys)[-1].val_error + 0.03
    )


@for_both_growth_modes
def test_growth_supports_single_feature_and_constant_target(keys):
    x = make_regression_data()[0][:, :1]
    assert collect_layers(keys, split_into_thirds(x, x[:, 0] ** 2))[-1].val_error < 0.01
    model = collect_layers(keys, split_into_thirds(x, np.full(len(x), 3.0)))[-1].model
    np.testing.assert_allclose(model.predict(x), 3.0)


@pytest.mark.parametrize("keys", [ITERATIVE, RESIDUAL | {"train.refine_steps": 30}])
@pytest.mark.parametrize(
    "overrides", [{"train.early_stop_tolerance_steps": 6}, {"train.eval_smoothing_factor": 0.05}]
)
def test_tolerance_and_smoothing_affect_layer_errors(keys, overrides):
    keys = keys | {"train.early_stop_tolerance_steps": 1, "train.eval_smoothing_factor": 1.0}
    before, after = (
        [layer.val_error for layer in collect_layers(k)[:-1]] for k in (keys, keys | overrides)
    )
    assert np.abs(np.subtract(before, after)).max() > 1e-4


@for_both_growth_modes
@pytest.mark.parametrize(
    "overrides",
    [
        {"train.stop_train_epsilon_condition": 9},
        {"train.stop_train_min_delta": 0.9},
    ],
)
def test_margin_and_min_delta_reduce_depth(keys, overrides):
    keys = keys | {"train.max_layer_count": 25, "train.criterion_minimum_width": 2}
    splits = split_into_thirds(*make_regression_data(1500, noise=0.2))
    assert (
        collect_layers(keys | overrides, splits)[-1].index < collect_layers(keys, splits)[-1].index
    )


def test_automatic_min_delta_stops_at_noise_level():
    keys = CUBIC | {"train.max_layer_count": 60, "train.stop_train_epsilon_condition": 0}
    default_layer, auto_layer = (
        collect_layers(keys | {"train.stop_train_min_delta": min_delta})[-1]
        for min_delta in (0, "auto")
    )
    assert (
        auto_layer.index < default_layer.index
        and auto_layer.val_error < 1.1 * default_layer.val_error
    )


@for_both_growth_modes
@pytest.mark.parametrize(("model_type", "class_count"), [("binary", 2), ("multi-class", 4)])
def test_classifier_probabilities_are_calibrated(keys, model_type, class_count):
    splits = split_into_thirds(*make_classification_data(class_count, 2400))
    last_layer = collect_layers(keys | {"model.type": model_type}, splits)[-1]
    x, y = splits[2]
    probabilities = last_layer.model.predict(x)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    entropy = -np.log(np.bincount(y) / len(y))[y].mean()
    assert last_layer.val_error == pytest.approx(
        -np.log(probabilities[np.arange(len(y)), y]).mean() / entropy, 1e-3
    )
    assert last_layer.val_error < 0.6
    assert probabilities.max(axis=1).mean() == pytest.approx(
        (probabilities.argmax(axis=1) == y).mean(), abs=0.05
    )


@for_both_growth_modes
def test_zero_weight_rows_are_ignored(keys):
    x, y = make_regression_data(1800)
    is_corrupted = np.arange(len(y)) % 2 == 0
    train, dev, _ = split_into_thirds(x, np.where(is_corrupted, -y, y), 1.0 - is_corrupted)
    assert compute_relative_error(collect_layers(keys, [train, dev])[-1].model, x, y) < 0.25


@for_both_growth_modes
def test_max_parameters_holds_at_every_layer(keys):
    grown_layers = collect_layers(keys | {"model.max_parameters": 45, "train.max_layer_count": 30})
    assert 25 < max(layer.model.max_parameter_count for layer in grown_layers) <= 45
    assert [layer.index for layer in grown_layers] == list(range(len(grown_layers)))


@pytest.mark.parametrize("limit", [0, 4000], ids=["adam", "marquardt"])
@pytest.mark.parametrize("family", ["bump", "linear", "chebyshev", "quadratic", "rbf"])
def test_residual_growth_approaches_noise_floor(family, limit):
    splits = split_into_thirds(*make_regression_data(1800))
    entry = {"rbf": {"centers": 5}} if family == "rbf" else family
    keys = RESIDUAL | {"model.ref_functions": [entry], "train.marquardt_limit": limit}
    assert collect_layers(keys, splits)[-1].val_error < 3.5 * 0.1**2 / splits[2][1].var()


def test_predictions_are_bounded_outside_training_range():
    x, y = make_regression_data()
    predictions = collect_layers(RESIDUAL)[-1].model.predict(np.vstack([x * 1e3, x * 1e300]))
    assert np.abs(predictions - y.mean()).max() < 3 * np.ptp(y)


def test_informative_missingness_is_learned():
    x, y = make_regression_data()
    is_missing = x[:, 4] > 0.6
    x[is_missing, 2] = np.nan
    x[:, 4] = 0
    assert (
        collect_layers(RESIDUAL, split_into_thirds(x, np.where(is_missing, 3.0, y)))[-1].val_error
        < 0.05
    )


@pytest.mark.parametrize(("trend", "limit"), [(1, 800), (0, 0)], ids=["marquardt", "adam"])
def test_fine_knots_apply_only_to_high_frequency_feature(trend, limit):
    x, y = make_regression_data(9000)
    splits = split_into_thirds(x, y + trend * x[:, 4] + 0.5 * np.sin(90 * x[:, 4]))
    keys = {"train.max_layer_count": 6, "train.marquardt_limit": limit}
    fine, coarse = (
        collect_layers(keys | {"model.fine_knots": knot_count}, splits)[-1]
        for knot_count in (512, 0)
    )
    assert [source.feature for source in fine.model.inputs if len(source.knots) > 9] == [4]
    assert fine.val_error < 0.6 * coarse.val_error


def test_pure_interaction_is_detected_among_many_features():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (6000, 200))
    assert collect_layers(RESIDUAL, split_into_thirds(x, x[:, 37] * x[:, 151]))[-1].val_error < 0.1


@pytest.mark.parametrize(
    ("keys", "corrupt_split", "message"),
    [
        (CLASSIC, lambda x, y: (x * np.nan, y), "NaN"),
        (RESIDUAL, lambda x, y: (x, y[1:]), "shapes"),
        (RESIDUAL, lambda x, y: (x[:, 1:], y), "columns"),
        (RESIDUAL, lambda x, y: (x, y, -np.ones(len(y))), "weights"),
        (RESIDUAL, lambda x, y: (x.astype(str), y), "numeric"),
        ({"model.type": "binary"}, lambda x, y: (x, y), "class indices"),
        ({"model.nbest_neuron": 3}, lambda x, y: (x, y), "nbest_neurons"),
        ({"train.criterion_type": "bias"}, lambda x, y: (x, y), "Set model.growth: classic"),
        ({"model.use_output_projection": True}, lambda x, y: (x, y), "no effect"),
        (CLASSIC | {"train.loss": "huber"}, lambda x, y: (x, y), "no effect"),
        ({"train.loss": "poisson"}, lambda x, y: (x, y), "too low for a log link"),
        ({"train.device": "cuda:99"}, lambda x, y: (x, y), "GPU"),
    ],
)
def test_invalid_argument_raises_descriptive_error(keys, corrupt_split, message):
    train, dev, _ = split_into_thirds(*make_regression_data())
    with pytest.raises(InputError, match=message):
        collect_layers(keys, [corrupt_split(*train), dev])


@for_both_growth_modes
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_error_matches_cpu_error(keys):
    gpu_error = collect_layers(keys | {"train.device": "cuda"})[-1].val_error
    assert gpu_error == pytest.approx(collect_layers(keys)[-1].val_error, abs=0.03)


def test_thread_counts_are_restored_between_layers():
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with threadpool_limits(2, user_api="blas"):
            for _ in grow(CLASSIC, *split_into_thirds(*make_regression_data())):
                blas_thread_counts = {
                    pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
                }
                assert (torch.get_num_threads(), blas_thread_counts) == (3, {2})
    finally:
        torch.set_num_threads(original_thread_count)


def test_residual_layer_that_raises_dev_error_is_discarded():
    keys = RESIDUAL | {"train.max_layer_count": 12, "train.criterion_minimum_width": 12}
    splits = split_into_thirds(*make_regression_data(noise=0.5))
    layers = collect_layers(keys, splits)
    lowest_errors = np.minimum.accumulate([layer.dev_error for layer in layers])
    expected_depths = [len(set(lowest_errors[:count])) for count in range(1, 13)]
    assert [layer.model.depth for layer in layers] == expected_depths
    assert (
        expected_depths[-1] <= lowest_errors.argmin()
    )  # An improvement follows a discarded layer.
