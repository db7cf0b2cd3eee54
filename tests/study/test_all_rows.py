"""Under `data.time`, the scored models are refitted with the test rows."""

import numpy as np
import pandas as pd
import pytest

import sonn_tune
from sonn_tune.config.study_file import load_study
from sonn_tune.study.interim_report import write_interim_report

STUDY_KEYS = {"data.time": "t", "n_trials": 1, "workers": 1, "folds": 2, "report": False}
STUDY_KEYS |= {"extra_teachers": False, "model.nbest_neurons": 4, "train.max_layer_count": 3}
TRAIN_ROW_COUNT = 160


def write_table(path, test_offset):
    """Write a power law, with `test_offset` added to the targets of the latest 20% of rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": np.arange(200), "a": rng.uniform(1, 3, 200)})
    table["y"] = 2.7 * table.a**2 + 0.05 * rng.standard_normal(200)
    table.loc[TRAIN_ROW_COUNT:, "y"] += test_offset
    table.to_csv(path, index=False)
    return table


def compute_test_rmse(result, table):
    test_rows = table[TRAIN_ROW_COUNT:]
    return np.sqrt(np.mean((result.predict(test_rows) - test_rows.y) ** 2))


def test_reruns_follow_learn_latest_and_corrected_rows(tmp_path):
    path, output = tmp_path / "table.csv", tmp_path / "out"

    def run_study(learn_latest=True):
        keys = STUDY_KEYS | {"data.learn_latest": learn_latest}
        return sonn_tune.tune(path, target="y", output=output, **keys)

    table = write_table(path, test_offset=10)
    refitted = run_study()
    assert refitted.summary["test_score"] == pytest.approx(10, rel=0.02)
    assert compute_test_rmse(refitted, table) < 9
    assert "all_rows" in refitted.summary["stage_seconds"]

    # The models that were scored are the same ones, before their refit.
    scored = run_study(learn_latest=False)
    assert scored.summary["test_score"] == pytest.approx(compute_test_rmse(scored, table))
    for name, description in scored.summary["models"].items():
        assert description["test_score"] == refitted.summary["models"][name]["test_score"]
        assert description["parameters"] <= int(name[6:] if "/" in name else 10**6)
    assert scored.summary["parameters"] == refitted.summary["parameters"]
    assert not any("learn_latest" in note for note in scored.summary["notes"])

    assert compute_test_rmse(run_study(), table) < 9

    table = write_table(path, test_offset=0)
    notes = write_interim_report(load_study(output / "study.yaml")).summary["notes"]
    assert any("Run the study again" in note for note in notes)
    corrected = run_study()
    assert corrected.summary["test_score"] < 0.07 and compute_test_rmse(corrected, table) < 0.07


def test_identical_files_have_identical_scores(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (500, 3))
    y = np.abs(np.sin(3 * x[:, 0] + 2 * x[:, 1])) + x[:, 2] + 0.1 * rng.standard_normal(500)
    table = pd.DataFrame(x).add_prefix("x").assign(t=np.arange(500), y=y)
    result = sonn_tune.tune(table, target="y", output=tmp_path, **STUDY_KEYS)
    scores_by_text = {}
    for name, description in result.summary["models"].items():
        if name != "linear":
            text = (tmp_path / f"{name}.json").read_text()
            score = scores_by_text.setdefault(text, description["test_score"])
            assert description["test_score"] == score
            assert description["parameters"] <= int(name[6:] if "/" in name else 10**6)
    assert result.summary["figures"]["train"]["rmse"] < 0.2
