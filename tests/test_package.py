"""The top-level package: its help page, its version and its lazy imports."""

import pydoc
import subprocess
import sys
import tomllib
from pathlib import Path

import sonn_tune

ROOT = Path(__file__).parents[1]


def get_imported_modules(code):
    """Run `code` in a new interpreter, and return the names of the modules that it imported."""
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


def test_help_shows_public_api_and_example():
    help_text = pydoc.plain(pydoc.render_doc(sonn_tune))
    function_section = help_text.partition("\nFUNCTIONS\n")[2]
    for name in ("tune", "load", "grow"):
        assert f"\n    {name}(" in function_section
    assert "class SONNRegressor(" in help_text
    assert "sonn_tune.tune(" in help_text.partition("\nPACKAGE CONTENTS\n")[0]


def test_version_matches_pyproject_and_command_line():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert sonn_tune.__version__ == project["version"]
    output = subprocess.check_output([sys.executable, "-m", "sonn_tune", "--version"], text=True)
    assert output == f"sonn-tune {project['version']}\n"


def test_import_and_dir_load_no_dependency():
    modules = get_imported_modules("import sonn_tune; dir(sonn_tune); sonn_tune.__version__")
    assert "sonn_tune" in modules
    assert not modules & {"numpy", "pandas", "pydantic", "torch", "optuna", "sklearn"}


def test_load_and_predict_do_not_import_torch():
    directory = ROOT / "tests" / "released" / "v2" / "regression"
    model_path, table_path = str(directory / "out" / "model.json"), str(directory / "table.csv")
    modules = get_imported_modules(
        f"import sonn_tune; sonn_tune.load({model_path!r}).predict({table_path!r})"
    )
    assert "sonn_tune.predictor" in modules
    assert not modules & {"torch", "optuna", "sklearn"}
