"""Incompatible changes to a stored study, and output directories with foreign files."""

import shutil

import pytest

from sonn_tune import InputError
from sonn_tune.config.study_file import load_study
from sonn_tune.study.inputs import Inputs
from sonn_tune.study.output_directory import write_study_file
from tests.toy import RIDGE_KEY, ToyStudy, write_table

WIDE_RANGE = {"low": 1e-5, "high": 1e3, "log": True}


@pytest.fixture(scope="module")
def finished_output_directory(tmp_path_factory):
    first = ToyStudy(tmp_path_factory.mktemp("finished"))
    first.run(n_trials=2)
    return first.output_directory


@pytest.fixture
def copied_study(toy, finished_output_directory):
    shutil.copytree(finished_output_directory, toy.output_directory)
    return toy


def read_result_files(toy):
    return {
        path.name: path.read_bytes()
        for path in toy.output_directory.iterdir()
        if ".db" not in path.name
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"data__target": "c"}, 'data.target was "y" and is now "c"'),
        ({"data__test": 0.5}, 'data.test was "auto" and is now 0.5'),
        ({"metric": "mae"}, 'metric was "rmse" and is now "mae"'),
        ({"folds": 3}, "folds was"),
        ({"extra_teachers": False}, "extra_teachers was true and is now false"),
        ({"pruner__resource": "rows"}, "pruner.resource was"),
        ({"pruner__reduction_factor": 2}, "pruner.reduction_factor was 4 and is now 2"),
        ({"train__steps": 2}, "train.steps was 1 and is now 2"),
        ({"model__max_parameters": 50}, "model.max_parameters was null and is now 50"),
        ({"train__ridge_alpha": 1}, f"{RIDGE_KEY} is no longer searched"),
        ({"search_space": {RIDGE_KEY: WIDE_RANGE | {"high": 1}}}, f"search_space.{RIDGE_KEY} was"),
        (
            {"search_space": {RIDGE_KEY: WIDE_RANGE | {"log": False}}},
            f"search_space.{RIDGE_KEY} was",
        ),
        ({"name": "other"}, "holds the results of another study: toy"),
        ({"storage": "sqlite:///other.db"}, "holds the results of another study: toy"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_incompatible_change_is_reported_and_results_are_preserved(copied_study, change, message):
    before, original_text = read_result_files(copied_study), copied_study.study_file.read_text()
    with pytest.raises(InputError) as error_info:
        copied_study.set_keys(**change).run()
    assert message in str(error_info.value)
    assert "another" in str(error_info.value)
    copied_study.study_file.write_text(original_text)
    assert (read_result_files(copied_study), len(copied_study.get_trials())) == (before, 2)


def test_changed_data_is_rejected(copied_study):
    write_table(copied_study.directory / "table.csv", seed=5)
    with pytest.raises(InputError, match=r"the data in data\.path has changed"):
        copied_study.run()


def test_budget_workers_sampler_and_wider_ranges_may_change(copied_study):
    defaults = {"model__growth": "residual", "folds": "auto"}
    copied_study.run(
        n_trials=5, workers=2, sampler="random", search_space={RIDGE_KEY: WIDE_RANGE}, **defaults
    )
    assert len(copied_study.get_finished_trials()) == 5
    with pytest.raises(InputError, match="has changed"):
        copied_study.run()


def test_study_restarts_after_database_and_model_are_deleted(copied_study):
    (copied_study.output_directory / "study.db").unlink()
    (copied_study.output_directory / "model.json").unlink()
    copied_study.run(n_trials=1, seed=3)
    assert len(copied_study.get_trials()) == 1


def test_user_files_are_not_overwritten(toy):
    toy.output_directory.mkdir()
    (toy.output_directory / "report.html").write_text("mine")
    with pytest.raises(InputError, match=r"report\.html is not a result of this study"):
        toy.run()
    (toy.output_directory / "study.yaml").write_text("mine")
    write_study_file(load_study(toy.study_file))
    assert {
        (toy.output_directory / name).read_text() for name in ("report.html", "study.yaml")
    } == {"mine"}


def test_invalid_output_directory_is_rejected(toy):
    with pytest.raises(InputError, match=r"Cannot write .*table\.csv"):
        toy.run(output=toy.directory / "table.csv" / "out")


def test_metric_must_match_the_task(toy):
    with pytest.raises(InputError, match="metric is log_loss, but y was read as a regression"):
        toy.run(metric="log_loss")


def test_auto_fold_count_depends_on_timeout_and_is_retained_on_resume(tmp_path):
    write_table(table := tmp_path / "table.csv", row_count=5000)

    def read_inputs(stored=None, **keys):
        study = load_study(table, {"data.target": "y", **keys})
        return Inputs.read(study, stored=stored and stored.fingerprint)

    short_timeout, default_timeout = read_inputs(timeout=10), read_inputs()
    assert (short_timeout.problem.folds, default_timeout.problem.folds) == (1, 4)
    assert read_inputs(n_trials=5, timeout=600).problem.folds == 1
    for first, timeout in ((short_timeout, 60), (default_timeout, 10)):
        resumed = read_inputs(first, timeout=timeout)
        assert resumed.problem.folds == first.problem.folds
        assert not first.fingerprint.list_changes(resumed.fingerprint)
