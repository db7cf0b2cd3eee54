import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonn_tune import InputError
from sonn_tune.config.dimension import read_entries
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.config.partial_settings import serialize_config
from sonn_tune.config.space import SearchSpace
from sonn_tune.config.study_file import PRESET_DIRECTORY, load_study

OPTIMIZER_KEY, LR_KEY = "train.optimizer.name", "train.optimizer.optimizer_params.lr"
DEGREE_KEY = "model.ref_functions.chebyshev.degree"
STOP_KEYS = {
    "train.stop_train_epsilon_condition",
    "train.stop_train_min_delta",
    "train.early_stop_tolerance_steps",
    "train.eval_smoothing_factor",
}


def build_space(entries, **fixed_sections):
    return SearchSpace.from_entries(read_entries(entries), fixed_sections)


def load_preset_space(name, **overrides):
    return load_study(
        {"data": {"path": "t.csv", "target": "y"}, "search_space": name, **overrides}
    ).build_search_space()


def sample_randomly(space, seed):
    rng = random.Random(seed)

    def sample_value(key, dimension, settings):
        if dimension.choices:
            return rng.choice(dimension.choices)
        return dimension.get_closest_value(rng.uniform(dimension.low, dimension.high))

    return space.sample_settings(sample_value)


def test_condition_reads_sampled_value_regardless_of_entry_order():
    lr_entry = {"choices": [0.5], "when": {OPTIMIZER_KEY: ["lbfgs", "newton"]}}
    grid = build_space(
        {LR_KEY: lr_entry, OPTIMIZER_KEY: {"choices": ["exact", "lbfgs", "newton"]}}
    ).enumerate_grid()
    assert grid == [
        {OPTIMIZER_KEY: "exact"},
        {OPTIMIZER_KEY: "lbfgs", LR_KEY: 0.5},
        {OPTIMIZER_KEY: "newton", LR_KEY: 0.5},
    ]


def test_condition_falls_back_to_fixed_value_then_default():
    entries = {LR_KEY: {"low": 0.1, "high": 1, "when": {OPTIMIZER_KEY: "lbfgs"}}}
    assert not build_space(entries).entries
    assert build_space(entries, train={"optimizer": {"name": "lbfgs"}}).entries.keys() == {LR_KEY}


def test_fixed_key_is_not_searched_and_overrides_preset():
    stopping = load_preset_space("stopping")
    assert stopping.entries.keys() == STOP_KEYS
    assert stopping.fixed_settings.get_value("model.growth") == "classic"
    assert stopping.fixed_settings.get_value(OPTIMIZER_KEY) != "exact"
    overridden = load_preset_space(
        "stopping", train={"eval_smoothing_factor": 1, "optimizer": {"name": "newton"}}
    )
    assert overridden.entries.keys() == STOP_KEYS - {"train.eval_smoothing_factor"}
    assert overridden.fixed_settings.get_value(OPTIMIZER_KEY) == "newton"


def test_default_preset_searches_stop_keys():
    assert load_preset_space("default").entries.keys() >= STOP_KEYS


def test_family_options_are_sampled_only_for_families_in_use():
    entries = {
        DEGREE_KEY: {"choices": [5]},
        "model.ref_functions": {"choices": ["cubic", ["chebyshev", "rbf"]]},
    }
    families = build_space(entries)
    assert families.enumerate_grid() == [
        {"model.ref_functions": "cubic"},
        {"model.ref_functions": "chebyshev+rbf", DEGREE_KEY: 5},
    ]
    chebyshev, rbf = families.complete_params(families.enumerate_grid()[1])[
        1
    ].config.model.ref_functions
    assert (chebyshev.name, chebyshev.degree, rbf.name) == ("chebyshev", 5, "rbf")


def test_inline_family_option_is_not_searched():
    entries = {DEGREE_KEY: {"low": 4, "high": 5}}
    assert not build_space(entries, model={"ref_functions": [{"chebyshev": {"degree": 2}}]}).entries
    assert not build_space(entries, model={"ref_functions": ["cubic"]}).entries
    searched_space = build_space(entries, model={"ref_functions": [{"chebyshev": {"dim": 3}}]})
    (family,) = searched_space.complete_params({})[1].config.model.ref_functions
    assert (family.dim, family.degree) == (3, 4)


def test_range_type_follows_key_type():
    entries = read_entries(
        {LR_KEY: {"low": 1, "high": 2}, "train.steps": {"low": 1.0, "high": "1e2"}}
    )
    assert [type(entry[0].high) for entry in entries.values()] == [float, int]


def test_first_trial_uses_defaults_clipped_to_ranges():
    entries = {
        "model.ref_functions": {
            "choices": ["cubic", build_space({}).fixed_settings.get_value("model.ref_functions")]
        },
        "train.max_layer_count": {"low": 1, "high": 999},
        "train.steps": {"low": 1, "high": 9, "step": 2},
    }
    assert build_space(entries).complete_params({})[1].config == parse_trainer_config(
        {"train": {"steps": 9}}
    )
    classic = build_space(
        {"train.max_layer_count": {"low": 1, "high": 999}}, model={"growth": "classic"}
    )
    assert classic.complete_params({})[1].config == parse_trainer_config(
        {"model": {"growth": "classic"}}
    )


@pytest.mark.parametrize("growth", [{}, {"growth": "classic"}, {"growth": "residual"}])
@pytest.mark.parametrize("name", [path.stem for path in PRESET_DIRECTORY.glob("*.yaml")])
def test_preset_samples_are_valid_and_round_trip(name, growth):
    preset_space = load_preset_space(name, model=growth)
    for seed in range(20):
        params, settings = sample_randomly(preset_space, seed)
        assert all(settings.get_value(key) == value for key, value in params.items())
        serialized = json.dumps(serialize_config(settings.config), allow_nan=False)
        assert parse_trainer_config(json.loads(serialized)) == settings.config


@given(st.integers(1, 9), st.integers(0, 9), st.integers(1, 4), st.integers(-50, 99))
def test_closest_value_lies_on_grid(low, step_count, step, requested_value):
    stepped_space = build_space(
        {"train.steps": {"low": low, "high": low + step_count * step, "step": step}}
    )
    assert len(stepped_space.enumerate_grid()) == step_count + 1
    assert (
        stepped_space.complete_params({"train.steps": requested_value})[0]
        in stepped_space.enumerate_grid()
    )


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"train.ridge": {"low": 0, "high": 1}}, "Did you mean train.ridge_alpha?"),
        ({LR_KEY: {"lo": 1, "high": 2}}, f"Did you mean search_space.{LR_KEY}.low?"),
        ({LR_KEY: [0.1, 0.2]}, "should be {low: a, high: b}"),
        ({LR_KEY: {"low": 2, "high": 1}}, "low (2) is above high (1)"),
        ({LR_KEY: {"low": 0, "high": 1, "log": True}}, "log needs low above 0"),
        (
            {LR_KEY: {"low": 0.1, "high": 1, "step": 0.4}},
            "step (0.4) must be a positive divisor of high - low",
        ),
        ({LR_KEY: {"low": 1, "high": 2, "choices": [1]}}, "either low and high, or choices"),
        ({"train.eval_smoothing_factor": {"low": 0.5, "high": 2}}, "less than or equal to 1"),
        ({"train.steps": {"low": 1, "high": 2.5}}, "should be an integer"),
        ({OPTIMIZER_KEY: {"choices": ["exact", "lbgfs"]}}, "Did you mean lbfgs?"),
        ({OPTIMIZER_KEY: {"low": 1, "high": 2}}, "should be 'exact'"),
        ({"train.steps": {"choices": [1, True]}}, "repeat a value"),
        (
            {LR_KEY: {"choices": [1], "when": {OPTIMIZER_KEY: "lbgfs"}}},
            "when: train.optimizer.name is",
        ),
        (
            {LR_KEY: {"choices": [1], "when": {"optimizer": "lbfgs"}}},
            "optimizer is not a known key",
        ),
        ({LR_KEY: {"choices": [1], "when": {LR_KEY: 1}}}, "depend on one another"),
        ({"model.type": {"choices": ["binary"]}}, "cannot be searched"),
        (
            {
                "model.growth": {"choices": ["residual", "classic"]},
                "model.ref_functions": {"choices": ["cubic", "bump"]},
            },
            "needs model.growth: residual",
        ),
    ],
)
def test_invalid_entries_are_rejected_before_any_trial(entries, message):
    with pytest.raises(InputError) as error_info:
        build_space(entries)
    assert message in str(error_info.value)


@pytest.mark.parametrize(
    ("entry", "message"),
    [({LR_KEY: 5}, "does not include"), ({"train.steps": 5}, "not searched"), ({"lr": 1}, LR_KEY)],
)
def test_try_first_outside_search_space_is_rejected(entry, message):
    with pytest.raises(InputError, match=message):
        build_space({LR_KEY: {"low": 0.1, "high": 1}}).parse_listed_trial(entry)
