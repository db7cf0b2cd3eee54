"""`margin`, `min_delta`, `tolerance` and `smoothing` as aliases of their dotted keys."""

import numpy as np
import pytest

import sonn_tune
from sonn_tune import InputError
from sonn_tune.config.keys import flatten_keys
from sonn_tune.config.study_file import load_study, parse_overrides
from sonn_tune.model.file import dumps

DATA = {"data": {"path": "table.csv", "target": "y"}}
MARGIN_KEY = "train.stop_train_epsilon_condition"
TOLERANCE_KEY = "train.early_stop_tolerance_steps"
for_each_alias = pytest.mark.parametrize(
    ("alias", "key", "value"),
    [
        ("margin", MARGIN_KEY, 0.02),
        ("min_delta", "train.stop_train_min_delta", 0.003),
        ("tolerance", TOLERANCE_KEY, 3),
        ("smoothing", "train.eval_smoothing_factor", 0.5),
    ],
)


def make_regression_data():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (120, 4))
    return x, x[:, 0] * x[:, 1] * x[:, 2] + x[:, 3] + rng.normal(0, 0.02, len(x))


@for_each_alias
def test_alias_fixes_its_key_in_study_and_overrides(alias, key, value):
    expected = load_study(DATA | {key: value})
    assert flatten_keys(expected.config.model_dump())[key] == value
    assert key not in expected.build_search_space().entries
    for settings in ({alias: value}, {f"train.{alias}": value}, {"train": {alias: value}}):
        assert load_study(DATA | settings) == expected
        assert load_study(DATA, settings) == expected
    assert load_study(DATA, parse_overrides([f"{alias}={value}"])) == expected


def test_alias_in_file_survives_later_train_section(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("data: {path: table.csv, target: y}\nmargin: 0.02\ntrain: {tolerance: 3}\n")
    train = load_study(path).config.train
    assert (train.stop_train_epsilon_condition, train.early_stop_tolerance_steps) == (0.02, 3)


@pytest.mark.parametrize(("file_key", "override"), [("margin", MARGIN_KEY), (MARGIN_KEY, "margin")])
def test_override_replaces_value_given_under_other_name(file_key, override):
    study = load_study(DATA | {file_key: 0.01}, {override: 0.02})
    assert study.config.train.stop_train_epsilon_condition == 0.02


@for_each_alias
def test_alias_is_accepted_in_search_space_condition_and_try_first(alias, key, value):
    search_space = {
        "train.steps": {"choices": [9], "when": {alias: value}},
        alias: {"choices": [1, value]},
    }
    study = load_study(DATA | {"search_space": search_space, "try_first": [{alias: value}]})
    space = study.validate_search_space()
    assert space.enumerate_grid() == [{key: 1}, {key: value, "train.steps": 9}]
    assert study.get_listed_trials(space) == [{key: value}]


@pytest.mark.parametrize(
    ("settings", "overrides", "location"),
    [
        ({"margin": 1, MARGIN_KEY: 1}, {}, ""),
        ({"margin": 1, "train": {"margin": 1}}, {}, ""),
        ({"train": {"margin": 1, "stop_train_epsilon_condition": 1}}, {}, ""),
        ({}, {"margin": 1, MARGIN_KEY: 1}, ""),
        ({"search_space": {"margin": {"value": 1}, MARGIN_KEY: {"value": 1}}}, {}, "search_space"),
        (
            {"search_space": {"train.steps": {"value": 1, "when": {"margin": 1, MARGIN_KEY: 1}}}},
            {},
            "search_space.train.steps.when",
        ),
        ({"try_first": [{"margin": 0.01, MARGIN_KEY: 0.01}]}, {}, "try_first"),
    ],
)
def test_two_names_for_one_key_are_rejected(settings, overrides, location):
    with pytest.raises(InputError, match=f"^{location}.*margin and train.* two names for one key"):
        load_study(DATA | settings, overrides).validate_search_space()


def test_misspelled_alias_is_suggested():
    with pytest.raises(InputError, match=r"Did you mean tolerance\?"):
        load_study(DATA | {"tolerence": 3})
    with pytest.raises(InputError, match=r"Did you mean margin\?"):
        load_study(DATA, {"train.margn": 0.5})


def test_grow_accepts_aliases():
    x, y = make_regression_data()

    def get_layer_errors(settings):
        config = {"model.growth": "classic", "train.max_layer_count": 8} | settings
        layers = sonn_tune.grow(config, (x[:80], y[:80]), (x[80:], y[80:]))
        return [layer.dev_error for layer in layers]

    assert get_layer_errors({"margin": 0.9}) == get_layer_errors({MARGIN_KEY: 0.9})
    assert get_layer_errors({"margin": 0.9}) != get_layer_errors({})
    with pytest.raises(InputError, match="two names for one key"):
        get_layer_errors({"margin": 0.9, MARGIN_KEY: 0.9})


def test_estimator_accepts_aliases():
    def fit_model(settings):
        settings = settings | {"train.criterion_minimum_width": 1}
        estimator = sonn_tune.SONNRegressor(settings, growth="classic", max_layer_count=6)
        return dumps(estimator.fit(*make_regression_data()).model_)

    assert fit_model({"margin": 0.99}) == fit_model({MARGIN_KEY: 0.99}) != fit_model({})


def test_trials_use_full_keys_and_study_resumes_under_either_name(toy):
    toy.set_keys(search_space={"tolerance": {"low": 1, "high": 4}}, n_trials=1).run(margin=0.02)
    toy.set_keys(search_space={TOLERANCE_KEY: {"low": 1, "high": 4}}, n_trials=2)
    summary = toy.run(**{MARGIN_KEY: 0.02}).summary
    assert [list(trial.params) for trial in toy.get_finished_trials()] == [[TOLERANCE_KEY]] * 2
    assert summary["settings"]["train"]["stop_train_epsilon_condition"] == 0.02
