import re
from pathlib import Path

from sonn_tune.export import render_model
from sonn_tune.model.file import read_model


def test_documented_model_renders_the_documented_formula(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "model.md").read_text(encoding="utf-8")
    code_blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    (tmp_path / "model.json").write_text(code_blocks["json"], encoding="utf-8")
    assert code_blocks["text"] in render_model(read_model(tmp_path / "model.json"), "text")
