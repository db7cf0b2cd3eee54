import re
from pathlib import Path

from sonn_tune.config import yaml_text
from sonn_tune.config.study_file import load_study

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def test_documented_study_files_load():
    pages = "".join(
        (DOCS_DIRECTORY / name).read_text("utf-8") for name in ("search.md", "study-file.md")
    )
    examples = re.findall(r"```yaml\n(.*?)```", pages, re.DOTALL)
    assert len(examples) == 2
    assert all(
        load_study(yaml_text.parse_yaml(text)).build_search_space().entries for text in examples
    )
