from pathlib import Path

from sonn_tune.config.reference import render_reference


def test_reference_page_matches_schema():
    page_text = (Path(__file__).parents[2] / "docs" / "study-file.md").read_text(encoding="utf-8")
    remedy = "run: python -m sonn_tune.config.reference docs/study-file.md"
    assert page_text == render_reference(), remedy
