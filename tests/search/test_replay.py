"""A replay must give the values that training with the same settings gives."""

from functools import cache

import pytest

import sonn_tune
from sonn_tune.config.keys import KEY_ALIASES, merge_dotted_keys
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.search.replay import compute_layer_digest, find_replay, replay_fold, serialize_growth
from sonn_tune.search.trials import TrialRecord
from sonn_tune.study import hooks
from sonn_tune.training.jobs import run_trial
from tests import sleeping
from tests.growing import make_regression_data
from tests.problems import make_problem

MARGIN, MIN_DELTA, TOLERANCE, SMOOTHING = KEY_ALIASES.values()
PROBLEM = make_problem(*make_regression_data(300, noise=0.2), folds=2)
SETTINGS = {
    "model.nbest_neurons": 3,
    "train.max_layer_count": 9,
    "train.criterion_minimum_width": 2,
}


def build_config(growth, **aliases):
    keys = SETTINGS | {"model.growth": growth} | {KEY_ALIASES[k]: v for k, v in aliases.items()}
    return parse_trainer_config(merge_dotted_keys({}, keys))


@cache
def train_steps(growth, **aliases):
    return list(run_trial(PROBLEM, build_config(growth, **aliases), None))


def train_source(growth, **aliases):
    *steps, final = train_steps(growth, **aliases)
    stored_layers = serialize_growth(build_config(growth, **aliases), final.folds)
    values = {step.number: step.value for step in steps}
    return TrialRecord(0, "complete", final.value, values, final.attributes, growth=stored_layers)


@pytest.mark.parametrize("growth", ["classic", "residual"])
@pytest.mark.parametrize("aliases", [{"margin": 10.0}, {"min_delta": 0.2}])
def test_replayed_folds_equal_trained_folds(growth, aliases):
    stored_folds, settings = train_steps(growth)[-1].folds, build_config(growth, **aliases).train
    trained_folds = train_steps(growth, **aliases)[-1].folds
    assert sum(len(f.layers) for f in trained_folds) < sum(len(f.layers) for f in stored_folds)
    for stored, trained in zip(stored_folds, trained_folds, strict=True):
        replayed = replay_fold(stored, settings)
        assert replayed.stopped == trained.stopped == "no improvement"
        for left, right in zip(replayed.layers, trained.layers, strict=True):
            assert left[:-1] == pytest.approx(right[:-1], rel=1e-3)  # All fields but `seconds`.


@pytest.mark.parametrize(
    ("growth", "stored_margin", "margin", "is_complete"),
    [
        ("residual", 0.5, 0.501, True),
        ("residual", 0.001, 0.5, False),  # The end-to-end pass starts from other networks.
        ("classic", 0.001, 0.5, True),
        ("classic", 0.5, 0.001, False),  # It needs more layers.
    ],
)
def test_replayed_steps_equal_trained_steps(growth, stored_margin, margin, is_complete):
    source = train_source(growth, margin=stored_margin)
    replay = find_replay(build_config(growth, margin=margin), [source])
    assert bool(replay.final_step) == is_complete
    replayed, trained = replay.steps, train_steps(growth, margin=margin)
    assert len(replayed) >= 2
    if is_complete:
        replayed = [*replayed, replay.final_step]
        assert replay.final_step.attributes.items() <= trained[-1].attributes.items()
    for left, right in zip(replayed, trained, strict=is_complete):
        assert (left.number, left.prunable) == (right.number, right.prunable)
        assert left.value == pytest.approx(right.value, rel=1e-3)


def test_layer_digest_ignores_only_growth_rule():
    digest = compute_layer_digest(build_config("classic"))
    assert digest == compute_layer_digest(build_config("classic", margin=0.3, min_delta=0.1))
    assert digest != compute_layer_digest(build_config("classic", smoothing=0.3))
    assert digest != compute_layer_digest(build_config("classic", min_delta="auto"))


@pytest.fixture
def run_study(toy, monkeypatch):
    """A function that runs real trials on the toy table, without building real final models."""
    monkeypatch.setattr(hooks, "HOOKS", hooks.TrainerHooks(run_trial, sleeping.build_final_models))

    def run(search_space, **keys):
        toy.keys |= {"search_space": search_space, "train": {"max_layer_count": 4}}
        toy.set_keys(folds=2, model__nbest_neurons=2, **keys)
        return sonn_tune.tune(toy.study_file)

    return run


def test_study_trains_each_network_once(toy, run_study):
    result = run_study({"margin": {"low": 1e-9, "high": 1e-8}}, pruner="none", n_trials=5)
    first, *others = toy.get_trials("COMPLETE")
    assert [trial.user_attrs["replay_of"] for trial in others] == [0] * 4
    assert all(trial.intermediate_values == first.intermediate_values for trial in others)
    assert all(trial.value == first.value for trial in others)
    assert result.summary["best_trial"] == 0


def test_study_pairs_trials_for_tolerance_and_smoothing(toy, run_study):
    space = {
        "train.ridge_alpha": {"low": 0.1, "high": 10},
        "tolerance": {"low": 1, "high": 4},
        "smoothing": {"low": 0.2, "high": 1},
    }
    effects = run_study(space, pruner="none", n_trials=9).summary["key_effects"]
    trials = toy.get_trials()
    assert [trial.number for trial in trials if "paired_with" in trial.user_attrs] == [6, 7]
    for trial, name in zip(trials[6:8], ("tolerance", "smoothing"), strict=True):
        base = trials[trial.user_attrs["paired_with"]]
        assert [*dict(trial.params.items() - base.params.items())] == [KEY_ALIASES[name]]
        assert [comparison["pairs"] for comparison in effects[name]["comparisons"]] == [2]
