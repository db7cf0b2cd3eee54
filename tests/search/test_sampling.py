import math
import statistics
from functools import partial
from unittest.mock import patch

import optuna
import pytest
from optuna.trial import TrialState, create_trial

from sonn_tune.config.dimension import read_entries
from sonn_tune.config.space import SearchSpace
from sonn_tune.config.study import SamplerSettings
from sonn_tune.search import sampling
from tests.toy import RIDGE_KEY


@pytest.mark.parametrize(
    ("pruner", "expected_rungs"),
    [
        ("successive_halving", {1, 4}),
        ({"min_resource": 2, "reduction_factor": 3}, {2, 6}),
        ("hyperband", {1, 4}),
        ("median", {1}),
        ("none", set()),
    ],
)
def test_pruner_prunes_only_at_rungs(toy, pruner, expected_rungs):
    toy.run(pruner=pruner, sampler="random", n_trials=16)
    pruned_trials = toy.get_trials("PRUNED")
    assert bool(pruned_trials) == bool(expected_rungs)
    assert {trial.last_step for trial in pruned_trials} <= expected_rungs
    assert all(trial.user_attrs["stopped"] == "pruned" for trial in pruned_trials)
    assert all(list(t.intermediate_values) == list(range(1, 9)) for t in toy.get_trials("COMPLETE"))


@pytest.mark.parametrize("sampler_name", ["tpe", "qmc", "gp", "nsgaii", "nsgaiii"])
def test_sampler_draws_distinct_params_without_inactive_keys(toy, sampler_name):
    lr_key = "train.optimizer.optimizer_params.lr"
    space = toy.keys["search_space"] | {
        "train.optimizer.name": {"choices": ["exact", "lbfgs"]},
        lr_key: {"low": 0.03, "high": 1, "when": {"train.optimizer.name": "lbfgs"}},
    }
    toy.run(search_space=space, sampler={"name": sampler_name, "n_startup_trials": 5}, n_trials=8)
    trials = toy.get_trials()
    assert (
        len({tuple(trial.params.values()) for trial in toy.get_finished_trials()})
        == len(trials)
        == 8
    )
    assert all(
        (lr_key in t.params) == (t.params["train.optimizer.name"] == "lbfgs") for t in trials
    )


def test_tpe_concentrates_near_optimum(toy):
    toy.run(n_trials=40, pruner="none")
    is_near_optimum = [0.2 < trial.params[RIDGE_KEY] < 5 for trial in toy.get_trials()[20:]]
    assert sum(is_near_optimum) >= 11  # Random sampling averages 5.6.


def test_history_is_truncated_to_best_and_latest_trials():
    study = optuna.create_study()
    study.add_trials(create_trial(state=TrialState.COMPLETE, value=n) for n in range(1000))
    history = sampling.build_history("tpe", None, study.trials)
    assert [trial.number for trial in history] == [*range(50), *range(850, 1000)]


def run_search(sampler_name, trial_count, seed=0, low=1e-3, study=None):
    """Add trials to a study in which one key affects the error, and prune four in five."""
    space = SearchSpace.from_entries(
        read_entries({RIDGE_KEY: {"low": low, "high": 100, "log": True}}), {}
    )
    study = study or optuna.create_study()
    for number in range(len(study.trials), len(study.trials) + trial_count):
        history = sampling.build_history(sampler_name, space, study.trials)
        study.sampler = sampling.create_sampler(SamplerSettings(name=sampler_name), seed, number)
        with patch.object(study._storage, "get_all_trials", partial(filter_trials, history)):
            trial = study.ask()
            error = abs(
                math.log10(sampling.suggest_value(trial, RIDGE_KEY, space.entries[RIDGE_KEY][0]))
            )
            for inert_key in "abcde":
                trial.suggest_float(inert_key, 0, 1)
        trial.report(error, 1)
        study.tell(trial, state=TrialState.PRUNED) if number % 5 else study.tell(trial, error)
    return study


def filter_trials(trials, study_id, deepcopy=True, states=None):
    return [trial for trial in trials if states is None or trial.state in states]


@pytest.mark.parametrize(
    ("sampler_name", "trial_count"), [("gp", 20), ("cmaes", 80), ("nsgaii", 60)]
)
def test_sampler_learns_from_pruned_trials(sampler_name, trial_count):
    errors = [trial.value for trial in run_search(sampler_name, trial_count).trials]
    assert statistics.median(errors[-10:]) < 0.7  # Random sampling gives 1.25.


@pytest.mark.filterwarnings("ignore:QMCSampler")
def test_qmc_is_seeded_and_covers_widened_range():
    studies = [run_search("qmc", 9, seed) for seed in (0, 0, 1)]
    values = [[trial.params[RIDGE_KEY] for trial in study.trials[1:]] for study in studies]
    assert values[0] == values[1] != values[2]
    assert len({int(8 * (math.log10(value) + 3) / 5) for value in values[0]}) == 8
    new_trials = run_search("qmc", 8, low=1e-8, study=studies[0]).trials[9:]
    assert sum(trial.params[RIDGE_KEY] < 1e-3 for trial in new_trials) == 4


def test_evidence_trials_compete_with_all_but_prune_only_evidence_trials(toy):
    space = toy.keys["search_space"] | {"train.penalty": {"choices": ["fixed", "evidence"]}}
    points = [(10.0, "fixed"), (50.0, "evidence"), (1.0, "evidence"), (5.0, "fixed")]
    try_first = [{RIDGE_KEY: ridge, "train.penalty": penalty} for ridge, penalty in points]
    toy.run(search_space=space, try_first=try_first, n_trials=4)
    assert [t.state.name for t in toy.get_trials()] == [
        "COMPLETE",
        "PRUNED",
        "COMPLETE",
        "COMPLETE",
    ]


@pytest.mark.parametrize("pruner", ["successive_halving", "median"])
def test_tied_trials_are_pruned(toy, pruner):
    toy.keys["search_space"] = {"train.joint_lr": {"low": 0.01, "high": 1}}
    toy.set_keys().run(pruner=pruner, sampler="random", n_trials=40)
    assert len({trial.intermediate_values[1] for trial in toy.get_trials()}) == 1
    assert 10 <= sum(trial.last_step == 1 for trial in toy.get_trials("PRUNED")) <= 30
    assert toy.get_trials("COMPLETE")


def test_replayed_trials_rank_last_for_tpe():
    study = optuna.create_study()
    study.add_trials(
        create_trial(value=1.0, intermediate_values={1: 1.0}, user_attrs=attributes)
        for attributes in ({}, {"replay_of": 0})
    )
    source, replayed = sampling.build_history("tpe", None, study.trials)
    assert (source.state, replayed.state) == (TrialState.COMPLETE, TrialState.PRUNED)
    assert not replayed.intermediate_values


def test_paired_trials_do_not_prune_others(toy):
    toy.run(n_trials=1, try_first=[{RIDGE_KEY: 50.0}])
    toy.store.study.enqueue_trial({RIDGE_KEY: 1.0}, {"paired_with": 0})
    toy.store.study.enqueue_trial({RIDGE_KEY: 10.0})
    toy.run(n_trials=3)
    assert toy.count_states() == {"COMPLETE": 3}
