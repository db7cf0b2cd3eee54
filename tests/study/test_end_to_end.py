"""Complete studies with the real trainer."""

import csv
import json
import subprocess
import sys

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn import metrics

import sonn_tune
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.config.study_file import load_study
from sonn_tune.study.interim_report import write_interim_report
from sonn_tune.study.output_directory import RESULT_FILE_NAMES
from tests import forked_commands
from tests.toy import wait_until, write_table

SMALL_STUDY_KEYS = ["n_trials=3", "workers=2", "folds=2", "train.max_layer_count=3"]


def run_command(directory, *arguments, expected_status=0):
    process = forked_commands.run_command(*arguments, cwd=directory)
    assert process.returncode == expected_status, process.stderr
    return process.stderr if expected_status else process.stdout


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    """The output directory and the standard output of one finished command."""
    directory = tmp_path_factory.mktemp("study")
    table = pd.read_csv(write_table(directory / "parts.csv", row_count=300)).assign(batch="same")
    table.to_csv(directory / "parts.csv", index=False)
    stdout = run_command(directory, "parts.csv", "--target", "y", *SMALL_STUDY_KEYS)
    return directory / "runs" / "parts", stdout


def test_command_writes_all_result_files(finished_study):
    output_directory, stdout = finished_study
    assert all(
        (output_directory / name).stat().st_size for name in (*RESULT_FILE_NAMES, "study.yaml")
    )
    result = json.loads((output_directory / "result.json").read_text())
    assert result["test_score"] < 0.5 * result["models"]["linear"]["test_score"]
    assert result["parameters"] == sonn_tune.load(output_directory / "model.json").model.parameters
    assert parse_trainer_config(result["settings"]).train.max_layer_count == 3
    assert f"{result['test_score']:.4g}" in stdout
    assert "batch" in stdout.split("Note: ", 1)[1]
    rows = list(csv.DictReader((output_directory / "trials.csv").read_text().splitlines()))
    assert float(rows[result["best_trial"]]["value"]) == result["validation_score"]


def test_figures_match_scikit_learn_on_written_rows(finished_study):
    output_directory = finished_study[0]
    figures = json.loads((output_directory / "result.json").read_text())["figures"]
    table, test_table = (
        pd.read_csv(path)
        for path in (
            output_directory / "../../parts.csv",
            output_directory / "test_predictions.csv",
        )
    )
    test_rows = table.iloc[test_table.row - 2]  # The header is line 1.
    np.testing.assert_allclose(test_table.actual, test_rows.y)
    for name, rows in {"test": test_rows, "train": table.drop(test_rows.index)}.items():
        metric_arguments = rows.y, sonn_tune.load(output_directory / "model.json").predict(rows)
        assert figures[name] == pytest.approx(
            {
                "rows": len(rows),
                "r2": metrics.r2_score(*metric_arguments),
                "rmse": metrics.root_mean_squared_error(*metric_arguments),
                "mae": metrics.mean_absolute_error(*metric_arguments),
                "mape": metrics.mean_absolute_percentage_error(*metric_arguments),
            }
        )


def test_refit_fits_new_table_without_modifying_study(finished_study, tmp_path):
    output_directory = finished_study[0]
    original_contents = {name: (output_directory / name).read_bytes() for name in RESULT_FILE_NAMES}
    new_table = pd.read_csv(write_table(tmp_path / "later.csv", row_count=700, seed=7))
    new_table["y"] = 50 - 2 * new_table.y
    new_table[:300].to_csv(tmp_path / "later.csv", index=False)
    assert "300 rows" in run_command(
        tmp_path, "refit", output_directory, "later.csv", "-o", "later.json"
    )
    new_rows = new_table[300:]
    predictions = sonn_tune.load(tmp_path / "later.json").predict_table(new_rows, interval=0.9)
    assert metrics.r2_score(new_rows.y, predictions.prediction) > 0.95
    assert new_rows.y.between(predictions.lower, predictions.upper).mean() == pytest.approx(
        0.92, abs=0.07
    )
    assert original_contents == {
        name: (output_directory / name).read_bytes() for name in RESULT_FILE_NAMES
    }

    new_table.drop(columns="b").to_csv(tmp_path / "later.csv", index=False)
    for model_path, message in {
        "a.json": "no column 'b'",
        output_directory / "model.json": "overwrite",
    }.items():
        assert message in run_command(
            tmp_path, "refit", output_directory, "later.csv", "-o", model_path, expected_status=2
        )


def test_database_opens_in_optuna_with_dashboard_note(finished_study, tmp_path):
    from optuna_dashboard import get_note

    (tmp_path / "alone.db").write_bytes((finished_study[0] / "study.db").read_bytes())
    study = optuna.load_study(study_name="parts", storage=f"sqlite:///{tmp_path / 'alone.db'}")
    assert len(study.trials) == 3
    assert list(study.trials[0].intermediate_values) == [1, 2, 3]
    assert f"Trial {study.best_trial.number}, with a validation RMSE" in get_note(study)


def test_dashboard_note_preserves_user_text(toy):
    from optuna_dashboard import get_note, save_note

    from sonn_tune.search.dashboard import write_note

    toy.run(n_trials=1)
    save_note(toy.store.study, "User text")
    for text in ("Earlier", "Later"):
        write_note(toy.store, text)
    paragraphs = [line for line in get_note(toy.store.study).split("\n\n") if line[0] != "["]
    assert paragraphs == ["User text", "Later"]


@pytest.mark.slow
def test_report_and_rerun_restore_identical_model(finished_study, tmp_path):
    output_directory = finished_study[0]
    model = (output_directory / "model.json").read_bytes()
    for arguments in (["report"], ["run"]):
        for name in RESULT_FILE_NAMES:
            (output_directory / name).unlink()
        run_command(tmp_path, *arguments, output_directory / "study.yaml")
        assert (output_directory / "model.json").read_bytes() == model
        assert (output_directory / "report.html").exists()


def test_report_uses_finished_trials_of_running_study(toy):
    toy.set_keys(n_trials=10**6, train__steps=100, folds=1).start_command()
    wait_until(lambda: toy.get_trials("COMPLETE"))
    result = write_interim_report(load_study(toy.study_file))
    best_trial = toy.get_trials()[result.summary["best_trial"]]
    assert result.summary["validation_score"] == best_trial.value
    assert (toy.output_directory / "report.html").exists()


@pytest.mark.slow
def test_stopping_preset_prunes_at_rungs(toy):
    write_table(toy.directory / "table.csv", row_count=400)
    toy.set_keys(search_space="stopping", train={"max_layer_count": 8}, n_trials=12, folds=1)
    result = sonn_tune.tune(toy.study_file)
    assert result.summary["settings"]["model"]["growth"] == "classic"
    assert len(toy.get_finished_trials()) == 12
    assert toy.get_trials("PRUNED")
    assert {trial.last_step for trial in toy.get_trials("PRUNED")} <= {3, 6}


UNGUARDED_SCRIPT = """
import sys
import numpy as np, pandas as pd, sonn_tune

print("ran")
frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["a", "b"])
frame["kind"] = np.where(frame.a * frame.b > 0, "same", "mixed")
study = {"data": {"path": frame, "target": "kind"}, "pruner": {"resource": "rows", "n_rungs": 2}}
result = sonn_tune.tune(study, n_trials=2, workers=1, folds=1, train={"max_layer_count": 2})
print((result.predict(frame) == frame.kind).mean(), "torch" in sys.modules)
"""


def test_tune_accepts_dataframe_in_script_without_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stderr == ""
    marker, accuracy, imported_torch = process.stdout.split()
    assert (marker, imported_torch) == ("ran", "False")
    assert np.float64(accuracy) > 0.9
