"""`SONNRegressor` and `SONNClassifier`."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import sonn_tune
from sonn_tune import InputError, SONNClassifier, SONNRegressor
from tests.growing import make_classification_data, make_regression_data
from tests.tables import build_mixed_frame

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FAST_SETTINGS = {"train.max_layer_count": 2, "train.end_to_end_steps": 2, "model.nbest_neurons": 4}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "Repeated rows change the validation split."
}


@parametrize_with_checks(
    [SONNRegressor(FAST_SETTINGS), SONNClassifier(FAST_SETTINGS)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_saved_model_matches_estimator_on_text_columns(tmp_path):
    x, y = make_classification_data(3, 400)
    frame = pd.DataFrame(x, columns=list("abcde")).assign(d=np.where(x[:, 3] > 0, "up", "down"))
    labels = pd.Series(np.array(["mid", "low", "high"])[y], name="grade")
    estimator = SONNClassifier(FAST_SETTINGS).fit(frame, labels)
    assert estimator.classes_.tolist() == ["high", "low", "mid"]
    assert estimator.score(frame, labels) > 0.7
    estimator.save(tmp_path / "model.json")
    predictor = sonn_tune.load(tmp_path / "model.json")
    np.testing.assert_allclose(predictor.predict_proba(frame), estimator.predict_proba(frame))


def test_classifier_keeps_all_labels_and_columns():
    frame = pd.DataFrame({"id": [1, 2, 3, 4], "y": 5.0, "name": list("abcd"), "none": np.nan})
    schema = SONNClassifier(FAST_SETTINGS).fit(frame, ["NA", "?", "NA", "?"]).model_.schema
    assert [feature.name for feature in schema.features] == list(frame)
    assert (schema.task, schema.classes) == ("binary", ("NA", "?"))


def test_grid_search_tunes_pipeline_parameter():
    pipeline = make_pipeline(StandardScaler(), SONNRegressor(FAST_SETTINGS))
    search = GridSearchCV(pipeline, {"sonnregressor__max_parameters": [20, 200]}, cv=2)
    assert search.fit(*make_regression_data(600)).best_params_ == {
        "sonnregressor__max_parameters": 200
    }


def test_sample_weight_shifts_the_fit():
    x = np.random.default_rng(0).uniform(size=(200, 2))
    shift, weights = np.resize([0, 1], 200), np.resize([1, 9], 200)
    estimator = SONNRegressor(FAST_SETTINGS).fit(x, x[:, 0] + shift, sample_weight=weights)
    mean_shift = np.average(estimator.predict(x) - x[:, 0], weights=weights)
    assert mean_shift == pytest.approx(0.9, abs=0.03)


def test_zero_weight_class_has_zero_probability():
    x, y = make_classification_data(3, 300)
    estimator = SONNClassifier(FAST_SETTINGS).fit(x, y, sample_weight=y != y[0])
    assert not estimator.predict_proba(x)[:, y[0]].any()
    assert estimator.score(x[y != y[0]], y[y != y[0]]) > 0.7


@pytest.mark.filterwarnings("error")
def test_arrays_frames_and_dicts_give_equal_predictions():
    frame = build_mixed_frame().drop(columns="y").assign(note="x")
    y = frame["size"] + 5 * (frame["café"] == "thé")
    frame_estimator = SONNRegressor(FAST_SETTINGS | {"data.drop": "price"}).fit(frame, y)
    expected = frame_estimator.predict(frame)
    for data in (frame.to_numpy(), frame.to_dict("list"), pl.from_pandas(frame)):
        np.testing.assert_allclose(frame_estimator.predict(data), expected)
    array_estimator = SONNRegressor(FAST_SETTINGS | {"data.drop": "2"}).fit(frame.to_numpy(), y)
    np.testing.assert_allclose(array_estimator.predict(frame), expected)


def test_datetime_array_is_read_as_dates():
    days = np.arange(40)
    dates = (19_723 + days).astype("datetime64[D]")[:, None]
    estimator = SONNRegressor(FAST_SETTINGS).fit(dates.astype("datetime64[ns]"), days)
    assert {feature.kind for feature in estimator.model_.schema.features} == {"date"}
    np.testing.assert_allclose(estimator.predict(dates), days, atol=1)


def test_string_dtype_arrays_are_accepted(tmp_path):
    x = np.array([["red", "1"], ["blue", "2"]] * 20, dtype=np.dtypes.StringDType())
    estimator = SONNClassifier(FAST_SETTINGS).fit(x, x[:, 0])
    estimator.save(tmp_path / "model.json")
    for model in (estimator, sonn_tune.load(tmp_path / "model.json")):
        assert model.predict(x).tolist() == x[:, 0].tolist()


def test_integer_column_labels_are_matched_by_position():
    x = np.random.default_rng(0).uniform(size=(60, 2))
    estimator = SONNRegressor(FAST_SETTINGS).fit(pd.DataFrame(x, columns=[5, 3]), x[:, 0])
    for labels in ([3, 5], [1, 0], [7, 8]):
        frame = pd.DataFrame(x, columns=labels)
        np.testing.assert_array_equal(estimator.predict(frame), estimator.predict(x))


@pytest.mark.parametrize("estimator_class", [SONNRegressor, SONNClassifier])
def test_failed_fit_leaves_the_estimator_unfitted(estimator_class):
    x, y = np.arange(20.0)[:, None], np.arange(20) // 10
    for estimator in (estimator_class(FAST_SETTINGS), estimator_class(FAST_SETTINGS).fit(x, y)):
        with pytest.raises(InputError, match="sample_weight"):
            estimator.fit(x, y, sample_weight=-np.ones(20))
        with pytest.raises(NotFittedError):
            estimator.predict(x)


def test_notes_are_issued_as_warnings():
    frame = pd.DataFrame({"a": ["<0.5", *map(str, range(1, 30))]})
    with pytest.warns(UserWarning, match="'<0.5'") as records:
        estimator = SONNRegressor(FAST_SETTINGS).fit(frame, np.sin(np.arange(30)))
    assert [str(record.message) for record in records] == estimator.notes_
    assert records[0].filename == __file__


@pytest.mark.slow
def test_study_in_pipeline_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SONN_TUNE_STORAGE", f"sqlite:///{tmp_path}/shared.db")
    x, y = make_classification_data(3, 300)
    estimator = SONNClassifier(FAST_SETTINGS | {"workers": 1, "folds": 1}, n_trials=1)
    assert cross_val_score(make_pipeline(StandardScaler(), estimator), x, y, cv=2).min() > 0.6
    assert not list(tmp_path.iterdir())


def test_from_study_applies_stored_settings(tmp_path):
    settings = {"model": {"growth": "classic"}, "train": {"max_layer_count": 1}}
    with pytest.raises(InputError, match="Run the study"):
        SONNRegressor.from_study(tmp_path)
    (tmp_path / "result.json").write_text(json.dumps({"settings": settings}))
    assert (
        SONNRegressor.from_study(tmp_path).fit(*make_regression_data()).model_.networks[0].neurons
        == 1
    )
