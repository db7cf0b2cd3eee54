import ast
import inspect
import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import openpyxl
import pytest
from markdown_it import MarkdownIt

from sonn_tune.errors import InputError
from sonn_tune.export import render_model, runtime
from sonn_tune.export.markdown import render_formula_page
from sonn_tune.model.inputs import Curve
from sonn_tune.model.schema import Feature
from tests.export.cases import build_log_inputs, build_neuron, build_regressor, get_case
from tests.random_models import SPECIAL_NAMES, build_random_model, build_schema


def test_markdown_confines_user_text_to_code_blocks():
    blocks = MarkdownIt().parse(render_formula_page(get_case("multiclass-special-names").model))
    code = "".join(block.content for block in blocks if block.type == "fence")
    prose = "".join(block.content for block in blocks if block.type != "fence")
    assert all(repr(name) in code for name in SPECIAL_NAMES)
    assert not set(prose) & set("<`$=")


def test_text_has_one_line_per_neuron_with_one_number_per_weight():
    model = get_case("regression-chebyshev").model
    text = re.sub(r"\n {8}", " ", render_model(model, "text"))
    neurons = dict(re.findall(r"^  (h\d+) = (.*)", text, re.MULTILINE))
    assert list(neurons) == [f"h{i}" for i in range(1, 7)]
    assert (
        len(re.findall(r"\d\.\d+", neurons["h1"]))
        == model.networks[0].blocks[0].family.weight_count
    )


def test_text_describes_missing_codes_and_date_parts():
    text = render_model(get_case("text-cells").model, "text")
    assert "missing = '-200', 'gone', or an empty cell" in text
    assert "x_when_month = curve(month(when): -1.75 ->" in text
    assert "weekday runs from 0 (Monday)" in text


def test_text_lists_feature_codes_and_imputed_values():
    text = render_model(get_case("regression-linear").model, "text")
    assert "cement = -999 or 9999 counts as missing" in text
    assert "water -> 47.25, age -> 63" in text


def test_text_precision_increases_with_a_large_offset():
    model = get_case("regression-linear").model
    shifted = replace(model, networks=(model.networks[0].rescale_scores(1.0, 1e6),))
    assert re.search("rounded to [345] digits", render_model(model, "text"))
    assert re.search(r"strength = (999|1000)\d{3}\.\d\d", render_model(shifted, "text"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdfLaTeX is not installed")
@pytest.mark.parametrize(
    "name",
    ["multiclass-special-names", "binary-ensemble", "text-cells", "wide", "sparse", "guarded"],
)
def test_latex_compiles(name, tmp_path):
    (tmp_path / "f.tex").write_text(render_model(get_case(name).model, "latex"), encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "-no-shell-escape", "f.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stdout[-600:]


def test_latex_places_long_factors_after_a_fraction():
    blocks = [
        build_neuron("linear", [0, 1], [1, 2, 3]),
        build_neuron("linear", [2], [0, -1], "exp"),
        build_neuron("product", [0, 3, 4]),
    ]
    model = build_regressor("abc", [Curve(0), Curve(1), build_log_inputs(3)[2]], blocks, {5: 4})
    source = re.sub(r"\\name\{(.)\}|\\,", r"\1", render_model(model, "latex"))
    assert r"y = \dfrac{4a}{c}(1 + 2a + 3b)" in " ".join(source.split())


def test_latex_escapes_user_text():
    source = render_model(get_case("multiclass-special-names").model, "latex")
    assert r"\symbol{92}input\symbol{123}x\symbol{125}" in source
    assert r"\input" not in source


def test_xlsx_never_turns_user_text_into_formulas_or_links():
    workbook = openpyxl.load_workbook(
        io.BytesIO(render_model(get_case("multiclass-special-names").model, "xlsx"))
    )
    cells = [cell for sheet in workbook for row in sheet.iter_rows() for cell in row]
    texts = {cell.value.replace("_x0007_", "\a") for cell in cells if cell.data_type == "s"}
    assert texts > set(SPECIAL_NAMES)
    assert not any("HYPERLINK" in cell.value for cell in cells if cell.data_type == "f")
    assert not any(cell.hyperlink for cell in cells)


def test_xlsx_rejects_a_model_with_too_many_columns():
    schema = build_schema("regression", [Feature(f"c{i}") for i in range(5000)])
    with pytest.raises(InputError, match=r"columns, and Excel allows 16,384.*--format python"):
        render_model(build_random_model(schema, layers=0), "xlsx")


def test_python_runtime_is_compatible_with_python_3_9():
    definitions = (value for name, value in vars(runtime).items() if not name.startswith("__"))
    for helper in filter(inspect.isfunction, definitions):
        (function,) = ast.parse(inspect.getsource(helper), feature_version=(3, 9)).body
        annotations = [function.returns, *(argument.annotation for argument in function.args.args)]
        assert not any(isinstance(annotation, ast.BinOp) for annotation in annotations)


def test_python_with_long_sums_runs_on_the_standard_library(tmp_path):
    schema = build_schema("regression", [Feature(f"c{i}") for i in range(3000)])
    model = build_random_model(schema, layers=0)
    call = "print(predict({f'c{i}': 50 for i in range(3000)}))"
    (tmp_path / "m.py").write_text(f"{render_model(model, 'python')}\n{call}\n", encoding="utf-8")
    stdout = subprocess.check_output([sys.executable, "-I", "-S", tmp_path / "m.py"])
    assert float(stdout) == pytest.approx(model.predict([[50.0] * 3000])[0])
