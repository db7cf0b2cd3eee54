import itertools

import optuna
import pytest

from sonn_tune import InputError, load
from sonn_tune.errors import SearchError
from sonn_tune.search.storage import best_trials
from sonn_tune.search.storage.best_trials import TOP_TRIAL_COUNT
from tests.marks import mark_slow
from tests.toy import RIDGE_KEY, ToyStudy


def count_distinct_params(trials):
    return len({frozenset(trial.params.items()) for trial in trials})


@pytest.mark.parametrize(
    "storage", ["postgresql", *map(mark_slow, ["sqlite", "mysql"])], indirect=True
)
def test_concurrent_commands_share_exact_budget(toy, storage):
    try_first = [{RIDGE_KEY: 0.5}, {RIDGE_KEY: 7.0}]
    toy.set_keys(storage=storage, n_trials=30, train__steps=10, try_first=try_first)
    outputs = [toy.wait_for_command(command) for command in [toy.start_command() for _ in range(4)]]

    trials = toy.get_trials()
    assert len(trials) == len(toy.get_finished_trials()) == count_distinct_params(trials) == 30
    assert [trial.params for trial in trials[1:3]] == try_first
    best_value = min(trial.value for trial in toy.get_trials("COMPLETE"))
    assert load(toy.output_directory / "model.json").model.networks[0].head.bias == pytest.approx(
        best_value
    )
    assert toy.read_result()["validation_score"] == best_value
    file_contents = "".join(path.read_text("latin-1") for path in toy.output_directory.iterdir())
    study_attributes = str([toy.store.study.user_attrs, toy.store.metadata])
    assert "s3cr" not in file_contents + "".join(outputs) + study_attributes


def test_rerun_adds_only_missing_trials(toy):
    toy.set_keys(n_trials=3, workers=2, try_first=[{RIDGE_KEY: 2}]).run()
    toy.run()
    assert len(toy.get_trials()) == 3
    toy.run(n_trials=7)
    assert len(toy.get_trials()) == count_distinct_params(toy.get_finished_trials()) == 7


@pytest.mark.slow
def test_single_worker_study_is_reproducible_when_resumed(toy, tmp_path_factory):
    resumed_toy, reseeded_toy = (ToyStudy(tmp_path_factory.mktemp("study")) for _ in range(2))
    toy.run(n_trials=14)
    resumed_toy.run(n_trials=5)
    resumed_toy.run(n_trials=14)
    reseeded_toy.run(n_trials=3, seed=1)

    def get_history(study):
        return [(t.params, t.state, t.value, t.intermediate_values) for t in study.get_trials()]

    assert get_history(toy) == get_history(resumed_toy)
    assert toy.get_trials()[0].params == reseeded_toy.get_trials()[0].params
    assert toy.get_trials()[1].params != reseeded_toy.get_trials()[1].params


def test_finite_space_ends_after_one_trial_per_point(toy):
    space = {RIDGE_KEY: {"choices": [0.1, 1.0, 10.0]}, "model.nbest_neurons": {"low": 1, "high": 5}}
    toy.set_keys(search_space=space, n_trials=None, timeout=1000, workers=2).run()
    points = sorted(
        (t.params[RIDGE_KEY], t.params["model.nbest_neurons"]) for t in toy.get_trials()
    )
    assert points == list(itertools.product([0.1, 1.0, 10.0], range(1, 6)))


def test_networks_are_stored_only_for_top_trials(toy):
    toy.run(n_trials=40, pruner="none")
    ranked_trials = sorted(toy.get_trials(), key=lambda trial: trial.value)
    stored_trials = [t for t in ranked_trials if toy.store.artifacts.get(f"trial {t.number}")]
    assert stored_trials[:TOP_TRIAL_COUNT] == ranked_trials[:TOP_TRIAL_COUNT]
    assert len(stored_trials) <= TOP_TRIAL_COUNT + 1


def test_networks_are_stored_for_diverse_trials_near_best_value(toy):
    space = toy.keys["search_space"] | {"model.nbest_neurons": {"choices": [1, 2, 9]}}
    points = [(1 + index / 100, 9) for index in range(TOP_TRIAL_COUNT + 1)]
    points += [(1.5, 2), (1.6, 2), (100, 1)]
    try_first = [{RIDGE_KEY: alpha, "model.nbest_neurons": width} for alpha, width in points]
    toy.run(search_space=space, try_first=try_first, n_trials=len(try_first), pruner="none")
    results = best_trials.load_results(toy.store.artifacts, toy.store.get_trial_records())
    assert [result.number for result in results] == [*range(TOP_TRIAL_COUNT), TOP_TRIAL_COUNT + 1]


def test_timed_out_trial_provides_model_but_is_requeued_under_n_trials(toy):
    toy.set_keys(n_trials=1, train__max_layer_count=200, train__steps=100).run(timeout=10)
    timed_out, retry = toy.get_trials()
    assert (timed_out.state.name, timed_out.user_attrs["stopped"]) == ("FAIL", "timeout")
    assert timed_out.user_attrs["reason"].startswith("Not an error")
    assert retry.state.name == "WAITING"
    assert retry.system_attrs["fixed_params"] == timed_out.params
    assert toy.read_result()["best_trial"] == 0
    assert toy.read_result()["trials"]["failed"] == 0


def test_timed_out_trial_without_n_trials_completes_only_if_best(toy):
    toy.set_keys(n_trials=None, train__max_layer_count=200, train__steps=100, pruner="none")
    toy.run(timeout=8)
    toy.run(timeout=6, try_first=[{RIDGE_KEY: 100}])
    assert [trial.state.name for trial in toy.get_trials()] == ["COMPLETE", "FAIL", "WAITING"]
    trial_counts = toy.read_result()["trials"]
    assert (trial_counts["pruned"], trial_counts["failed"], trial_counts["cut_short"]) == (0, 0, 1)


def test_model_is_written_when_no_trial_finishes(toy):
    result = toy.run(timeout=5, train__steps=600_000)
    assert result.summary["best_trial"] is None
    assert (toy.output_directory / "model.json").exists()
    assert not toy.get_trials("RUNNING")


def test_diverged_trial_does_not_abort_study(toy):
    space = toy.keys["search_space"] | {"train.divergence_threshold": {"low": 0.1, "high": 3}}
    toy.run(search_space=space, try_first=[{"train.divergence_threshold": 0.5}])
    assert len(toy.get_finished_trials()) == 6
    assert {trial.user_attrs["stopped"] for trial in toy.get_trials("FAIL")} == {"diverged"}


@pytest.mark.parametrize(
    ("overrides", "error_type", "cause"),
    [
        ({"train__divergence_threshold": 0.5}, InputError, "every candidate diverged"),
        ({"train__seed": 14}, InputError, "Out of memory: use fewer workers"),
        ({"train__seed": 13}, SearchError, "ZeroDivisionError: a fault in the trainer"),
    ],
)
def test_consecutive_trial_failures_abort_study(toy, overrides, error_type, cause):
    with pytest.raises(error_type, match=f"(?s)8 consecutive trials failed.*{cause}"):
        toy.run(**overrides)
    assert toy.count_states() == {"FAIL": 8}


def test_empty_study_without_metadata_is_joined(toy):
    toy.output_directory.mkdir()
    optuna.create_study(storage=f"sqlite:///{toy.output_directory}/study.db", study_name="toy")
    toy.run(n_trials=2)
    assert len(toy.get_finished_trials()) == 2


def test_paired_trial_with_unchanged_value_is_not_loaded(toy):
    toy.run(n_trials=1, pruner="none")
    toy.store.study.enqueue_trial(toy.get_trials()[0].params, {"paired_with": 0})
    toy.run(n_trials=2, pruner="none")
    results = best_trials.load_results(toy.store.artifacts, toy.store.get_trial_records())
    assert [result.number for result in results] == [0]
