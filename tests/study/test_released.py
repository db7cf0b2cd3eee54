"""Studies and model files written by released versions. Never regenerate `tests/released`."""

import gzip
import re
import runpy
import shutil
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import sonn_tune
from sonn_tune import export
from sonn_tune.config import study_file, trainer
from sonn_tune.config.study_file import load_study
from sonn_tune.model.metrics import compute_metric
from sonn_tune.search import resuming
from sonn_tune.search.storage import best_trials
from sonn_tune.study.existing_study import load_identity, open_study
from sonn_tune.study.inputs import Inputs
from sonn_tune.study.interim_report import write_interim_report
from sonn_tune.training.folds import build_scoring_splits
from tests.toy import REPOSITORY_ROOT, ToyStudy

RELEASED_DIRECTORY = REPOSITORY_ROOT / "tests" / "released"
STUDY_NAMES = sorted(f"{path.parent.name}/{path.name}" for path in RELEASED_DIRECTORY.glob("v*/*"))
for_each_study = pytest.mark.parametrize("study_name", STUDY_NAMES)


def copy_study(study_name, tmp_path):
    """Copy a released study into `tmp_path`, and return the path of its study file."""
    directory = shutil.copytree(RELEASED_DIRECTORY / study_name, tmp_path / study_name)
    compressed_database = (directory / "out" / "study.db.gz").read_bytes()
    (directory / "out" / "study.db").write_bytes(gzip.decompress(compressed_database))
    return directory / f"{directory.name}.yaml"


def assert_released_predictions(directory):
    """Assert that `directory`/out/model.json reproduces `directory`/expected.csv."""
    expected = pd.read_csv(directory / "expected.csv")
    predictor = sonn_tune.load(directory / "out" / "model.json")
    interval = 0.9 if "lower" in expected else None
    actual = predictor.predict_table(directory / "table.csv", interval=interval).head(len(expected))
    assert list(actual)[: expected.shape[1]] == list(expected)
    for name, column in expected.items():
        if column.dtype == float:
            np.testing.assert_allclose(actual[name], column, rtol=1e-5, atol=1e-7)
        else:
            assert list(actual[name].astype(str)) == list(column.astype(str))


def get_changes(study):
    """Return the differences between `study` and its stored fingerprint."""
    fingerprint = load_identity(study).fingerprint
    return fingerprint.list_changes(Inputs.read(study, stored=fingerprint).fingerprint)


@for_each_study
def test_model_reproduces_released_predictions(study_name):
    assert_released_predictions(RELEASED_DIRECTORY / study_name)


def test_ensemble_compact_and_size_models_reproduce_released_predictions():
    directory = RELEASED_DIRECTORY / "v2" / "regression"
    for file_name, expected in pd.read_csv(directory / "expected_by_file.csv").items():
        actual = sonn_tune.load(directory / "out" / file_name).predict(directory / "table.csv")
        np.testing.assert_allclose(actual[: len(expected)], expected, rtol=1e-5, atol=1e-7)


@for_each_study
def test_python_export_reproduces_released_predictions(study_name, tmp_path):
    directory = RELEASED_DIRECTORY / study_name
    model = sonn_tune.load(directory / "out" / "model.json").model
    (tmp_path / "formula.py").write_text(export.render_model(model, "python"), encoding="utf-8")
    predict = runpy.run_path(str(tmp_path / "formula.py"))["predict"]
    expected = pd.read_csv(directory / "expected.csv").prediction
    rows = pd.read_csv(directory / "table.csv", dtype=str, na_filter=False).head(len(expected))
    actual = [predict(row) for row in rows.to_dict("records")]
    if model.schema.task == "regression":
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
    else:
        assert list(map(str, actual)) == list(expected.astype(str))


@for_each_study
def test_model_renders_in_every_export_format(study_name):
    model = sonn_tune.load(RELEASED_DIRECTORY / study_name / "out" / "model.json").model
    for export_format in get_args(export.Format):
        assert export.render_model(model, export_format), export_format


def test_formula_keeps_its_power_and_division():
    model = sonn_tune.load(RELEASED_DIRECTORY / "v2" / "formula" / "out" / "model.json").model
    assert re.search(
        r"y = 2\.\d+\*a\^1\.\d+/\((c \+ b|b \+ c)\)", export.render_model(model, "text")
    )


@for_each_study
def test_study_is_unchanged_and_best_trial_reproduces_its_score(study_name, tmp_path):
    study_path = copy_study(study_name, tmp_path)
    for path in (study_path.parent / "out" / "study.yaml", study_path):
        study = load_study(path)
        assert get_changes(study) == []
    with open_study(study) as store:
        problem = Inputs.read(study, stored=store.load_fingerprint()).problem
        best_trial = best_trials.load_results(store.artifacts, store.get_trial_records())[0]
    validation_sets = [problem.rows.take(indices) for _, indices in build_scoring_splits(problem)]
    fold_scores = [
        compute_metric(problem.metric, rows.y, network.predict(rows.x))
        for rows, network in zip(validation_sets, best_trial.networks, strict=True)
    ]
    trial_value = max(np.mean(fold_scores), np.median(fold_scores))
    assert trial_value == pytest.approx(best_trial.value, rel=1e-4)


@for_each_study
def test_report_restores_stored_model(study_name, tmp_path):
    study_path = copy_study(study_name, tmp_path)
    output_directory = study_path.parent / "out"
    (output_directory / "model.json").unlink()
    write_interim_report(load_study(study_path))
    assert_released_predictions(study_path.parent)
    assert "How was it found?" in (output_directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("study_name", "expected_score"),
    [("v1/regression", 0.35206), ("v2/regression", 0.35006), ("v2/time", 0.13836)],
)
def test_report_reproduces_released_test_score(study_name, expected_score, tmp_path):
    summary = write_interim_report(load_study(copy_study(study_name, tmp_path))).summary
    assert summary["test_score"] == pytest.approx(expected_score, rel=1e-4)


@for_each_study
def test_study_resumes_in_its_stored_search_space(study_name, tmp_path):
    study_path = copy_study(study_name, tmp_path)
    with open_study(load_study(study_path)) as store:
        stored_trials = store.get_trial_records()
        sonn_tune.tune(study_path, n_trials=len(stored_trials) + 1)
        *old_trials, new_trial = store.get_trial_records()
    assert old_trials == stored_trials
    assert new_trial.state in ("complete", "pruned")
    released_study = load_study(RELEASED_DIRECTORY / study_name / "out" / "study.yaml")
    assert new_trial.params
    assert new_trial.params.keys() <= released_study.entries.keys()


def test_changed_user_settings_are_detected(tmp_path):
    study_path = copy_study("v1/regression", tmp_path)
    overrides = {"train.steps": 9, "metric": "mae", "model.knots": 5}
    assert get_changes(load_study(study_path, overrides)) == [
        'metric was "rmse" and is now "mae"',
        "train.steps was 500 and is now 9",
        "model.knots is no longer searched in search_space",
    ]


def test_study_keeps_stored_defaults_and_preset_after_upgrade(tmp_path, monkeypatch):
    presets = shutil.copytree(study_file.PRESET_DIRECTORY, tmp_path / "presets")
    monkeypatch.setattr(study_file, "PRESET_DIRECTORY", presets)
    (presets / "default.yaml").write_text("model.knots: {choices: [3, 5, 7]}")
    toy = ToyStudy(tmp_path).set_keys(search_space="default", n_trials=1)
    original_settings = toy.run().summary["settings"]

    (presets / "default.yaml").write_text("model.knots: {choices: [4]}\ntrain.seed: {value: 5}")
    monkeypatch.setitem(trainer.RESIDUAL_DEFAULTS["train"], "ridge_alpha", 77)
    monkeypatch.setattr("sonn_tune.config.study.FIRST_RUNG", 2)
    study = load_study(toy.study_file)
    assert get_changes(study) == []
    inputs = Inputs.read(study, stored=load_identity(study).fingerprint)
    assert inputs.space.entries["model.knots"][0].choices == (3, 5, 7)
    train = inputs.space.complete_params({})[1].config.train
    assert (train.ridge_alpha, train.seed) == (original_settings["train"]["ridge_alpha"], 0)
    changed_study = load_study(toy.set_keys(train={"steps": 1}).study_file)
    assert get_changes(changed_study)[0].startswith("train.max_layer")


def test_added_key_takes_its_legacy_value(tmp_path, monkeypatch):
    monkeypatch.setitem(resuming.ADDED_KEYS, "train.divergence_threshold", 1e9)
    study = load_study(copy_study("v1/binary", tmp_path))
    with open_study(study) as store:
        space = Inputs.read(study, stored=store.load_fingerprint()).space
        stored_config = best_trials.load_results(store.artifacts, store.get_trial_records())[
            0
        ].config
    for config in (space.complete_params({})[1].config, stored_config):
        assert (config.model.growth, config.train.divergence_threshold) == ("classic", 1e9)
