"""Tables with too few rows to spare any: their splits, their models and their scores."""

import numpy as np
import pandas as pd
import pytest

import sonn_tune
from sonn_tune.cli.printouts import format_result
from sonn_tune.config.data import DataSettings
from sonn_tune.config.study_file import load_study
from sonn_tune.data.prepare import prepare_dataset
from sonn_tune.errors import InputError
from sonn_tune.export.text import format_one_line
from sonn_tune.model.metrics import compute_metric
from sonn_tune.study.inputs import Inputs
from sonn_tune.training.folds import build_scoring_splits
from tests.problems import make_final_models, make_problem, run_trials

PLANETS = pd.DataFrame(
    {
        "planet": ["Mercury", "Venus", "Earth", "Mars", "Jupiter", "Saturn"],
        "a": [0.387, 0.723, 1.0, 1.524, 5.203, 9.537],
        "period": [87.97, 224.7, 365.26, 686.98, 4332.6, 10759.2],
    }
)
ONE_LAYER = {"train": {"max_layer_count": 1, "end_to_end_steps": 0}}


def make_line(row_count):
    x = np.arange(row_count) + 1.5
    return pd.DataFrame({"x": x, "y": 2 * x + np.random.default_rng(0).normal(0, 0.1, row_count)})


def read_inputs(tmp_path, table, keys=None, stored=None):
    table.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "study.yaml").write_text("data: {path: table.csv, target: y}")
    return Inputs.read(load_study(tmp_path / "study.yaml", keys or {}), stored=stored)


def build_models(x, y, task="regression"):
    problem = make_problem({"x": x}, y, task)
    return make_final_models(problem, run_trials(problem, ONE_LAYER))


@pytest.mark.parametrize(
    ("row_count", "keys", "expected"),
    [
        (4, {}, (0, 4, False)),
        (20, {"data.test": "auto"}, (0, 20, False)),
        (20, {"data.time": "x"}, (0, 10, False)),
        (21, {}, (0, 4, False)),
        (49, {}, (0, 4, False)),
        (50, {}, (10, 4, True)),
        (50, {"data.learn_latest": False}, (10, 4, False)),
        (300, {}, (60, 4, False)),
        (10, {"data.test": 0.2}, (2, 8, False)),
        (50, {"data.test": 0.2}, (10, 4, False)),
    ],
)
def test_test_rows_folds_and_refit_follow_row_count(row_count, keys, expected, tmp_path):
    inputs = read_inputs(tmp_path, make_line(row_count), keys)
    test_row_count, splits = len(inputs.dataset.test or ()), build_scoring_splits(inputs.problem)
    assert (test_row_count, len(splits), inputs.refit_rows is not None) == expected


def test_auto_test_split_keeps_three_groups_for_training():
    table = make_line(60).assign(site=np.arange(60) % 3)
    assert prepare_dataset(DataSettings(target="y", group="site"), 0, table).test is None


def test_three_training_rows_are_rejected():
    with pytest.raises(InputError, match=r"3 for training, and a study needs 4\. Add rows, or"):
        prepare_dataset(DataSettings(target="y", test=0.25), 0, make_line(4))


def test_auc_is_not_computed_on_single_rows(tmp_path):
    table = make_line(12).assign(y=["a", "b"] * 6)
    assert read_inputs(tmp_path, table, {"metric": "one_minus_auc"}).problem.folds == 4


def test_stored_study_keeps_its_test_rows_and_folds(tmp_path):
    table = make_line(20)
    stored = read_inputs(tmp_path, table, {"data.test": 0.2, "folds": 4}).fingerprint
    # These values were the defaults of the release that stored the study.
    stored.given[:] = [key for key in stored.given if key not in ("data.test", "folds")]
    resumed = read_inputs(tmp_path, table, stored=stored)
    assert stored.list_changes(resumed.fingerprint) == []
    assert (len(resumed.dataset.test), resumed.problem.folds, resumed.refit_rows) == (4, 4, None)


def test_six_planets_give_keplers_law_and_a_labelled_score(tmp_path):
    result = sonn_tune.tune(PLANETS, target="period", output=tmp_path, n_trials=1, workers=1)
    summary = result.summary
    assert "a^1.5" in summary["formula"] and summary["parameters"] <= 2
    assert result.predict({"a": 30.07})[0] == pytest.approx(60_190, rel=0.005)
    assert (summary["rows"], summary["test_rows"], summary["test_score"]) == (6, 0, None)
    scoring = summary["scoring"]
    assert (scoring["score"], scoring["fitted_rows"]) == ("out_of_fold_score", 6)
    assert summary["out_of_fold_score"] > summary["figures"]["train"]["rmse"]
    for text in (format_result(result), (tmp_path / "report.html").read_text("utf-8")):
        assert "The leave-one-out RMSE is" in text and "took part in selecting" in text


def test_leave_one_out_trial_value_is_the_pooled_rmse():
    table = make_line(6)
    problem = make_problem(table[["x"]], table.y)
    (trial,) = run_trials(problem, ONE_LAYER)
    indices = [validation[0] for _, validation in build_scoring_splits(problem)]
    predictions = [
        problem.build_model([network]).predict(problem.rows.x[[index]])[0]
        for network, index in zip(trial.networks, indices, strict=True)
    ]
    expected = compute_metric("rmse", problem.rows.y[indices], np.array(predictions))
    assert trial.value == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_four_rows_of_noise_give_a_constant(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(5, 1, 4)
    final_models = build_models(rng.uniform(1, 9, 4), y)
    assert (final_models.method, final_models.model.parameters) == ("a constant", 1)
    assert float(format_one_line(final_models.model)[4:]) == pytest.approx(y.mean(), rel=1e-3)
    assert "no model predicts clearly better than a constant" in final_models.notes[0]


def test_four_rows_on_a_line_give_that_line():
    model = build_models([1, 2, 3, 4], [3.1, 4.9, 7.05, 9.0]).model
    assert model.predict(np.array([[6.0]]))[0] == pytest.approx(13, rel=0.03)


def test_classifier_fits_six_rows():
    x = np.arange(6.0)
    model = build_models(x, x > 2, "binary").model
    assert model.predict(x[:, None]).argmax(axis=1).tolist() == [0, 0, 0, 1, 1, 1]


def test_trial_runs_with_a_class_of_one_row():
    x = np.arange(16) + 1.5
    (trial,) = run_trials(make_problem({"x": x}, x > 2, "binary"), {})
    assert np.isfinite(trial.value)


def test_refitted_model_has_the_test_score_of_its_earlier_fit(tmp_path):
    table = make_line(50)
    keys = {"n_trials": 1, "workers": 1, "report": False, "train.max_layer_count": 1}
    result = sonn_tune.tune(table, target="y", output=tmp_path, **keys)
    scoring = result.summary["scoring"]
    assert (scoring["fitted_rows"], scoring["refitted_with_test_rows"]) == (50, True)
    assert "from a fit to the other 40 rows" in format_result(result)
    held_out = sonn_tune.tune(
        table, target="y", output=tmp_path, **keys, **{"data.learn_latest": False}
    )
    assert held_out.summary["test_score"] == result.summary["test_score"]
    assert held_out.summary["scoring"]["fitted_rows"] == 40
    assert not np.array_equal(held_out.predict(table), result.predict(table))
