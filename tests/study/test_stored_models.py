"""A stored model is never lost, or replaced by a worse one."""

import errno
import json
import math
import shutil
import threading
import urllib.request
from pathlib import Path

import numpy as np
import optuna
import pytest

from sonn_tune import InputError, load
from sonn_tune.config.study_file import load_study
from sonn_tune.search import dashboard
from sonn_tune.search.storage import best_trials
from sonn_tune.search.storage.final_models import StoredModels
from sonn_tune.study.inputs import Inputs
from sonn_tune.study.interim_report import write_interim_report
from tests import sleeping
from tests.toy import RIDGE_KEY, ToyStudy, write_table

# A toy model's bias is its trial's value, which is minimal at a ridge of 1.
POOR_PARAMS, FAIR_PARAMS, GOOD_PARAMS = ({RIDGE_KEY: ridge} for ridge in (100.0, 10.0, 1.0))


@pytest.fixture(scope="module")
def first_run_directory(tmp_path_factory):
    toy = ToyStudy(tmp_path_factory.mktemp("first")).set_keys(
        n_trials=1, try_first=[FAIR_PARAMS], folds=1
    )
    toy.run()
    return toy.output_directory


@pytest.fixture
def finished_toy(toy, first_run_directory):
    """A toy study that has run one trial, with `FAIR_PARAMS`."""
    shutil.copytree(first_run_directory, toy.output_directory)
    return toy.set_keys(n_trials=1, try_first=[FAIR_PARAMS], folds=1)


def read_model_bias(toy):
    return load(toy.output_directory / "model.json").model.networks[0].head.bias[0]


def read_result_files(toy):
    return {
        name: (toy.output_directory / name).read_bytes() for name in ("model.json", "result.json")
    }


def run_second_trial(toy, params):
    return toy.run(n_trials=2, try_first=[FAIR_PARAMS, params], pruner="none")


@pytest.mark.parametrize(("expected_loss", "is_better"), [(0.99, True), (1.01, False)])
@pytest.mark.parametrize("seconds", [1, 25, math.inf])
def test_stored_models_are_compared_by_loss_only(toy, expected_loss, is_better, seconds):
    problem = Inputs.read(load_study(toy.study_file)).problem
    new_models = StoredModels(b"", {"expected_loss": expected_loss, "seconds": seconds}, {})
    old_models = StoredModels(b"", {"expected_loss": 1.0, "seconds": 25}, {})
    assert new_models.is_at_least_as_good(old_models, problem) == is_better


def test_rerun_with_worse_final_stage_retains_stored_models(finished_toy, monkeypatch):
    build_models = sleeping.build_final_models
    monkeypatch.setattr(
        sleeping,
        "build_final_models",
        lambda problem, trials, *rest: build_models(problem, trials[-1:], *rest),
    )
    result = finished_toy.run(
        n_trials=3, try_first=[FAIR_PARAMS, GOOD_PARAMS, POOR_PARAMS], pruner="none"
    )
    assert read_model_bias(finished_toy) == 2.125
    assert "earlier run" in result.summary["notes"][-1]


def test_interim_report_does_not_replace_final_model(finished_toy, monkeypatch):
    monkeypatch.setattr(sleeping, "build_final_models", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_second_trial(finished_toy, GOOD_PARAMS)
    result = write_interim_report(load_study(finished_toy.study_file))
    assert (result.summary["best_trial"], read_model_bias(finished_toy)) == (1, 2.125)


def test_older_database_does_not_revert_model(finished_toy, first_run_directory):
    run_second_trial(finished_toy, GOOD_PARAMS)
    shutil.copy(first_run_directory / "study.db", finished_toy.output_directory)
    finished_toy.run()
    assert read_model_bias(finished_toy) == 1.125


@pytest.mark.parametrize("damage", ["emptied", "deleted"])
def test_model_survives_loss_of_database(finished_toy, damage):
    original_contents, database_path = (
        read_result_files(finished_toy),
        finished_toy.output_directory / "study.db",
    )
    database_path.write_bytes(b"") if damage == "emptied" else database_path.unlink()
    with pytest.raises(InputError, match=r"no longer in .*Restore the database"):
        finished_toy.run()
    assert read_result_files(finished_toy) == original_contents


def test_study_copied_to_server_retains_networks(finished_toy, servers):
    url = servers("postgresql").create_database()
    source = f"sqlite:///{finished_toy.output_directory / 'study.db'}"
    optuna.copy_study(from_study_name="toy", from_storage=source, to_storage=url)
    with pytest.raises(InputError, match="but not their networks"):
        finished_toy.run(storage=url, output=finished_toy.directory / "elsewhere")
    run_second_trial(finished_toy.set_keys(storage=url), POOR_PARAMS)
    assert read_model_bias(finished_toy) == 2.125
    assert [
        trial.number
        for trial in best_trials.load_results(
            finished_toy.store.artifacts, finished_toy.store.get_trial_records()
        )
    ] == [0, 1]


def test_study_copy_in_same_database_has_separate_networks(finished_toy):
    url = f"sqlite:///{finished_toy.output_directory / 'study.db'}"
    optuna.copy_study(from_study_name="toy", from_storage=url, to_storage=url, to_study_name="b")
    keys = {"name": "b", "storage": url, "output": finished_toy.directory / "b", "pruner": "none"}
    copy_result = finished_toy.run(n_trials=2, try_first=[FAIR_PARAMS, GOOD_PARAMS], **keys)
    assert copy_result.model.model.networks[0].head.bias[0] == 1.125
    finished_toy.run()
    assert read_model_bias(finished_toy) == 2.125


def test_renamed_study_resumes_under_either_name(finished_toy):
    with dashboard.create_server(finished_toy.store, 0) as server:
        threading.Thread(target=server.handle_request).start()
        url = f"http://127.0.0.1:{server.server_port}/api/studies/1/rename"
        request = urllib.request.Request(
            url, json.dumps({"study_name": "new"}).encode(), {"Content-Type": "application/json"}
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    assert run_second_trial(finished_toy, POOR_PARAMS).study.study_name == "new"
    assert (len(finished_toy.run(name="new").study.trials), read_model_bias(finished_toy)) == (
        2,
        2.125,
    )


def test_full_disk_leaves_model_and_result_unchanged(finished_toy, monkeypatch):
    original_contents, write_bytes = read_result_files(finished_toy), Path.write_bytes

    def fail_on_result_file(path, content):
        if "result.json" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fail_on_result_file)
    with pytest.raises(InputError, match=r"result\.json: No space.*Free some space"):
        run_second_trial(finished_toy, GOOD_PARAMS)
    assert read_result_files(finished_toy) == original_contents
    assert not list(finished_toy.output_directory.glob("*.part"))


def test_results_survive_baseline_and_trials_csv_failures(finished_toy, monkeypatch):
    monkeypatch.setattr("sonn_tune.report.boosting.fit_boosting", lambda *_: 1 / 0)
    (finished_toy.output_directory / "trials.csv").unlink()
    (finished_toy.output_directory / "trials.csv").mkdir()
    with pytest.raises(InputError, match=r"trials\.csv: Is a directory\. Move the directory"):
        run_second_trial(finished_toy.set_keys(report=True), GOOD_PARAMS)
    assert read_model_bias(finished_toy) == finished_toy.read_result()["validation_score"] == 1.125
    assert "ZeroDivisionError" in (finished_toy.output_directory / "report.html").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize("change", [1.0, 0.001])
def test_fingerprint_detects_small_change_to_large_targets(toy, change):
    table = np.loadtxt(write_table(toy.directory / "table.csv"), delimiter=",", skiprows=1)
    digests = set()
    for offset in (1e9, 1e9 + change):
        shifted = table + np.array([0, 0, 0, offset])
        np.savetxt(
            toy.directory / "table.csv", shifted, delimiter=",", header="a,b,c,y", comments=""
        )
        digests.add(Inputs.read(load_study(toy.study_file)).fingerprint.digest)
    assert len(digests) == 2


def test_report_rejects_changed_metric(finished_toy):
    with pytest.raises(InputError, match='metric was "rmse" and is now "mae"'):
        write_interim_report(load_study(finished_toy.study_file, {"metric": "mae"}))


def test_gpu_trials_are_finalized_on_configured_device(finished_toy):
    stored = best_trials.load_results(
        finished_toy.store.artifacts, finished_toy.store.get_trial_records(), "cuda"
    )[0]
    best_trials.save_result(
        finished_toy.store.artifacts, stored, finished_toy.store.get_trial_records()[0], []
    )
    assert b'"cuda"' in finished_toy.store.artifacts.get("trial 0")
    assert finished_toy.run().summary["settings"]["train"]["device"] == "cpu"
