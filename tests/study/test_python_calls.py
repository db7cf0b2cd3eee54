"""`tune` with in-memory tables and Optuna optuna_objects, and the figures of its result."""

import numpy as np
import optuna
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import sonn_tune
from sonn_tune.config.study_file import load_study
from sonn_tune.study.arguments import Arguments
from sonn_tune.study.tune import resolve_worker_count
from tests.toy import RIDGE_KEY

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


def test_arrays_and_polars_frames_give_equal_frames():
    x, y = np.arange(8.0).reshape(4, 2), np.array(list("abab"))
    expected = pd.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "y": y})
    polars_frame = pl.DataFrame({"x1": x[:, 0], "x2": x[:, 1]})
    for arguments in (Arguments(x, y), Arguments(polars_frame, pl.Series(y)), Arguments(expected)):
        pd.testing.assert_frame_equal(arguments.build_frame(), expected)
    with pytest.raises(sonn_tune.InputError, match="one value for each row"):
        Arguments(x, y[:3]).build_frame()


def test_optuna_sampler_pruner_and_callbacks_are_applied(toy, capsys):
    class OddTrialPruner(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number % 2 and trial.last_step == 5

    def record_trial(study, trial):
        callback_numbers.append(trial.number)
        if trial.number == 3:
            study.stop()

    callback_numbers, sampler = [], optuna.samplers.RandomSampler()
    sampler = optuna.samplers.PartialFixedSampler({RIDGE_KEY: 3.0}, sampler)
    optuna_objects = {"sampler": sampler, "pruner": OddTrialPruner(), "callbacks": [record_trial]}
    trials = toy.run(n_trials=10**6, train__steps=10, progress=True, **optuna_objects).study.trials
    assert [trial.params[RIDGE_KEY] for trial in trials[1:4]] == [3.0] * 3
    assert [trial.last_step for trial in trials[:4]] == [8, 5, 8, 5]
    assert callback_numbers == [trial.number for trial in trials if trial.state.is_finished()]
    assert "best validation RMSE" in capsys.readouterr().err


def test_sampler_can_stop_study(toy):
    sampler = optuna.samplers.BruteForceSampler()
    space = {RIDGE_KEY: {"choices": [1.0, 2.0, 3.0]}}
    study = toy.run(search_space=space, sampler=sampler, n_trials=10**6, pruner="none").study
    assert sorted(trial.params[RIDGE_KEY] for trial in study.trials) == [1, 2, 3]


def test_gpu_defaults_to_one_worker(toy):
    keys = {"workers": "auto", "train.device": "cuda"}
    assert resolve_worker_count(load_study(toy.study_file, keys).config) == 1
    assert resolve_worker_count(load_study(toy.study_file, keys | {"workers": 3}).config) == 3


def test_metric_function_and_figures_match_scikit_learn(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 2))
    y = np.where(x[:, 0] + rng.normal(0, 0.5, 1000) > 0.5, "yes", "no")
    y[0] = "yes"  # So that the classes do not appear in sorted order.
    keys = {"n_trials": 1, "workers": 1, "folds": 1, "train.max_layer_count": 1, "output": tmp_path}
    result = sonn_tune.tune(x, y, metric=metrics.brier_score_loss, **keys)

    test_table, figures = pd.read_csv(tmp_path / "test_predictions.csv"), result.summary["figures"]
    assert list(test_table.actual) == list(y[test_table.row])
    np.testing.assert_allclose(
        test_table.p_yes, result.model.predict_proba(x[test_table.row])[:, 1]
    )
    brier_score = metrics.brier_score_loss(test_table.actual == "yes", test_table.p_yes)
    assert result.summary["metric"] == "brier_score_loss()"
    assert result.summary["test_score"] == pytest.approx(brier_score)
    assert result.study.best_value == pytest.approx(brier_score, abs=0.07)
    assert "brier_score_loss()" in (tmp_path / "report.html").read_text(encoding="utf-8")
    baseline_figures = figures["test"].pop("commonest_class")
    assert (baseline_figures["accuracy"], baseline_figures["auc"]) == pytest.approx(
        (np.mean(test_table.actual == "no"), 0.5)
    )
    assert figures["test"] == pytest.approx(
        {
            "rows": 200,
            "accuracy": metrics.accuracy_score(test_table.actual, test_table.prediction),
            "auc": metrics.roc_auc_score(test_table.actual, test_table.p_yes),
            "log_loss": metrics.log_loss(test_table.actual, test_table.p_yes),
        }
    )
    with pytest.raises(sonn_tune.InputError, match=r'metric was "brier_score_loss\(\)"'):
        sonn_tune.tune(x, y, **keys)
