"""End-to-end studies, from a table to predictions."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sonn_tune
from tests.tables import build_mixed_frame, get_feature_names, prepare_from_source

TUTORIAL_PATH = Path(__file__).parents[2] / "docs" / "tutorial.md"
FAST_SETTINGS = {
    "n_trials": 1,
    "workers": 1,
    "folds": 2,
    "report": False,
    "train.max_layer_count": 2,
}


def remove_scores_and_timings(summary):
    """Return the content of `result.json` without its test scores and timings."""
    if isinstance(summary, list):
        return [remove_scores_and_timings(item) for item in summary]
    if not isinstance(summary, dict):
        return summary
    ignored_keys = re.compile("^test(_score)?$|seconds|^time$")
    return {
        key: remove_scores_and_timings(value)
        for key, value in summary.items()
        if not ignored_keys.search(key)
    }


def test_test_rows_affect_only_the_test_score(tmp_path):
    frame = build_mixed_frame(150).assign(
        row=np.arange(150) + 0.5, y=lambda f: f["y"] + f["size"] ** 2 / 100
    )
    dataset = prepare_from_source(frame)
    is_test_row = frame["row"].isin(dataset.test.x[:, get_feature_names(dataset).index("row")])
    changed = frame.copy()
    changed.loc[is_test_row, ["y", "price", "size", "café"]] = [-500, 2e9, 0, "never seen"]
    keys = FAST_SETTINGS | {"data.test": 0.2}
    before, after = (
        sonn_tune.tune(table, target="y", output=str(tmp_path / directory_name), **keys)
        for directory_name, table in (("before", frame), ("after", changed))
    )
    for name in ("model.json", "ensemble.json", "compact.json"):
        assert (before.output / name).read_bytes() == (after.output / name).read_bytes()
    assert remove_scores_and_timings(before.summary) == remove_scores_and_timings(after.summary)
    assert before.summary["test_score"] < 5 < 400 < after.summary["test_score"]


@pytest.mark.slow
def test_tutorial_snippets_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL_PATH.read_text("utf-8"), re.S):
        if language == "python":
            exec(code, variables)
        elif language == "yaml":
            Path("by_pump.yaml").write_text(code)
        else:
            for line in code.splitlines():
                run_command(shlex.split(line)[1:])
    output_table = pd.read_csv("flows.csv")
    assert list(output_table) == ["test_id", "prediction", "lower", "upper", "outside_range"]
    np.testing.assert_allclose(output_table["prediction"], variables["flows"])
    row = pd.read_csv("new.csv").iloc[0].to_dict()
    assert runpy.run_path("flow.py")["predict"](row) == pytest.approx(variables["flows"][0])
    assert json.loads(Path("runs/by_pump/result.json").read_text())["parameters"] <= 60


def run_command(arguments):
    if arguments[0] not in ("predict", "export"):
        arguments += [f"{key}={json.dumps(value)}" for key, value in FAST_SETTINGS.items()]
    main = "from sonn_tune.cli import main; main()"
    subprocess.run([sys.executable, "-c", main, *arguments], check=True, timeout=300)
