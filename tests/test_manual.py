"""Runs the examples of the README and the manual as written, except for a smaller budget."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from sonn_tune.config import yaml_text
from sonn_tune.config.study_file import load_study
from studies.benchmarks.tables import generate_table

ROOT = Path(__file__).parents[1]
FAST_OVERRIDES = ["n_trials=1", "workers=1", "folds=1", "report=false", "train.max_layer_count=2"]


def read_snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_readme_commands_and_python_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = generate_table(300, 5).rename(columns={"y": "price"})
    table.to_csv("houses.csv", index=False)
    table.drop(columns="price").to_csv("new.csv", index=False)
    lines = "".join(read_snippets("README.md", "sh")).splitlines()
    for arguments in (shlex.split(line, comments=True) for line in lines):
        if arguments[0] == "sonn-tune":
            overrides = FAST_OVERRIDES if "--target" in arguments else []
            subprocess.run(
                [sys.executable, "-m", "sonn_tune", *arguments[1:], *overrides], check=True
            )
    namespace = {}
    for code in read_snippets("README.md", "python"):
        exec(code, namespace)
    assert len(namespace["prices"]) == len(Path("prices.csv").read_text().splitlines()) - 1 == 300
    assert Path("houses.xlsx").exists()


@pytest.mark.slow
def test_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table_code, prediction_code = read_snippets("docs/tutorial.md", "python")
    exec(table_code, {})
    Path("by_pump.yaml").write_text(*read_snippets("docs/tutorial.md", "yaml"))
    for line in "".join(read_snippets("docs/tutorial.md", "sh")).splitlines():
        arguments = shlex.split(line)[1:]
        overrides = [] if arguments[0] in ("predict", "export") else [*FAST_OVERRIDES, "timeout="]
        subprocess.run([sys.executable, "-m", "sonn_tune", *arguments, *overrides], check=True)
    namespace = {}
    exec(prediction_code, namespace)
    header, *lines = Path("flows.csv").read_text().splitlines()
    assert header == "test_id,prediction,lower,upper,outside_range"
    assert [float(line.split(",")[1]) for line in lines] == pytest.approx(namespace["flows"])
    assert Path("flow.xlsx").exists() and Path("flow.py").exists()


def test_trainer_page_example_runs():
    namespace = {}
    exec(read_snippets("docs/trainer.md", "python")[0], namespace)
    assert namespace["layer"].final and namespace["layer"].val_error < 0.05


@pytest.mark.parametrize("page", ["README.md", "docs/torchsonn.md"])
def test_documented_study_file_loads(page):
    (text,) = read_snippets(page, "yaml")
    assert load_study(yaml_text.parse_yaml(text)).build_search_space().entries


def test_relative_links_resolve():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


@pytest.mark.slow
def test_constants_tutorial_prints_the_documented_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = "docs/tutorial-constants.md"
    exec(*read_snippets(page, "python"), {})
    output = ""
    for line in "".join(read_snippets(page, "sh")).splitlines():
        command = [sys.executable, "-m", "sonn_tune", *shlex.split(line)[1:]]
        output += subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert all(expected in output for expected in read_snippets(page, "text"))
    assert Path("cooling.tex").exists()
