"""The Python, workbook, text and SymPy exports, when evaluated, agree with `predict`."""

import io
import math
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
import sympy
from openpyxl.formula.translate import Translator

from sonn_tune.export import render_model
from sonn_tune.model.network import scores_to_predictions
from sonn_tune.predictor import Predictor
from tests.export.cases import CASES, Case, build_case, execute_source, get_case

parametrize_cases = pytest.mark.parametrize("name", CASES)


@parametrize_cases
def test_python_matches_predict(name):
    case = get_case(name)
    module = execute_source(render_model(case.model, "python"))
    text_rows = [{k: "" if v is None else str(v) for k, v in row.items()} for row in case.rows]
    for rows in (case.rows, text_rows):
        probabilities = [[module["predict_proba"](row)[c] for c in case.classes] for row in rows]
        case.assert_predictions([module["predict"](row) for row in rows], probabilities)


def fill_workbook(case):
    """Export a workbook, copy its row 2 down, and paste the case's rows over the inputs."""
    workbook = openpyxl.load_workbook(io.BytesIO(render_model(case.model, "xlsx")))
    sheet = workbook["Predict"]
    for cell in sheet[2][len(case.rows[0]) :]:
        formula = Translator(cell.value, cell.coordinate)
        for row_offset in range(1, len(case.rows)):
            cell.offset(row_offset, 0).value = formula.translate_formula(row_delta=row_offset)
    for row_number, row in enumerate(case.rows, 2):
        for column_number, value in enumerate(row.values(), 1):
            escaped = value.replace("\a", "_x0007_") if isinstance(value, str) else value
            sheet.cell(row_number, column_number).value = escaped
            if isinstance(value, str):
                sheet.cell(row_number, column_number).data_type = "s"
    return workbook


@pytest.fixture(scope="module")
def read_calculated_rows(tmp_path_factory):
    """A function from a case's name to the rows of its sheet after LibreOffice calculates it."""
    soffice = shutil.which("soffice") or pytest.skip("LibreOffice is not installed")
    directory = tmp_path_factory.mktemp("workbooks")
    for name in CASES:
        fill_workbook(get_case(name)).save(directory / f"{name}.xlsx")
    (directory / "unmodified.xlsx").write_bytes(render_model(get_case("text-cells").model, "xlsx"))
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    command = [
        soffice,
        profile,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        directory / "out",
    ]
    subprocess.run([*command, *directory.glob("*.xlsx")], check=True, capture_output=True)

    def read_rows(name):
        workbook = openpyxl.load_workbook(directory / "out" / f"{name}.xlsx", data_only=True)
        return list(workbook["Predict"].values)

    return read_rows


@parametrize_cases
def test_xlsx_matches_predict(name, read_calculated_rows):
    case = get_case(name)
    prediction_index = len(case.rows[0])
    heading, *rows = (
        [v.replace("_x0007_", "\a") if isinstance(v, str) else v for v in row]
        for row in read_calculated_rows(name)
    )
    expected_heading = [*case.rows[0], "prediction", *(f"p_{label}" for label in case.classes)]
    assert heading[: len(expected_heading)] == expected_heading
    probabilities = [row[prediction_index + 1 : len(expected_heading)] for row in rows]
    case.assert_predictions([row[prediction_index] for row in rows], probabilities)


def test_xlsx_example_row_is_calculated_on_opening(read_calculated_rows):
    case = get_case("text-cells")
    heading, example = read_calculated_rows("unmodified")
    row = dict(zip(heading, example, strict=True))
    expected = execute_source(render_model(case.model, "python"))["predict"](row)
    assert row["prediction"] == pytest.approx(expected)


def get_unguarded_case(name):
    """Return the case `name` with only rows on which no domain guard acts."""
    case = get_case(name)
    if not name.startswith(("sparse", "guarded")):
        return case
    rows = [r for r in build_case(case.model, 30).rows if all(0 < (r[c] or 1) < 500 for c in "abc")]
    return replace(
        case, rows=[r for r in rows if name != "guarded" or (r["b"] or 0) > (r["c"] or 0)]
    )


def evaluate_text_formula(text, row):
    """Translate the text formula to Python, and return its scores for `row`."""
    namespace = vars(math) | {"clip": np.clip, "other": ..., "row": row}
    namespace["curve"] = lambda value, points: np.interp(value, list(points), list(points.values()))
    namespace["lookup"] = lambda value, table: table.get(value, table[...])
    # A coefficient per category becomes that of the row's category, or else their median.
    for name, column in set(re.findall(r"(\w+)\[(kind)\]", text)):
        values = dict(re.findall(rf"{name}\[(\w+)\] = (\S+)", text))
        median = str(np.median(list(map(float, values.values()))))
        text = text.replace(f"{name}[{column}]", values.get(row[column], median))
    text = re.sub(r"\n {8}", " ", text).replace("^", "**").partition("\nNotes")[0]
    text = re.sub(
        r"'([^']*)'|\b[a-z]\w*",
        lambda m: f"row[{c!r}]" if (c := m[1] or m[0]) in row else m[0],
        text,
    )
    text, _, missing_section = text.partition("\nMissing cells")
    for column, codes in re.findall(r"row\['(.*?)'\] = (.*) counts as missing", missing_section):
        row = row | {column: None} if row[column] in map(float, codes.split(" or ")) else row
    pairs = re.findall(r"row\['(.*?)'\] -> ([^,\s]+)", missing_section)
    filled_row = row | {column: float(value) for column, value in pairs if row[column] is None}
    for name, expression in re.findall(r"^  ([a-z]\w*) = (.*)", text, re.MULTILINE):
        expression, _, missing = expression.partition("; missing -> ")
        namespace["row"] = row if missing or " is missing" in expression else filled_row
        if missing and eval(re.search(r"row\[.*?\]", expression)[0], namespace) is None:
            expression = missing
        expression = re.sub(
            r"\[(row\S*) = ('.*?')\]", r"(\1 == \2)", expression.replace(" is missing,", " is None")
        )
        expression = re.sub(r": (.*? -> [^()]*)\)", r", {\1})", expression).replace(" ->", ":")
        namespace["s" if name in ("strength", "y") else name] = eval(expression, namespace)
    return [namespace[name] for name in namespace if re.fullmatch(r"s\d*", name)]


@pytest.mark.parametrize(
    "name", [n for n in CASES if not re.search("special-names|cells|indicator", n)]
)
def test_text_matches_predict(name):
    case = get_unguarded_case(name)
    text = render_model(case.model, "text")
    scores = np.array([evaluate_text_formula(text, row) for row in case.rows], dtype=float)
    case.assert_outputs(scores_to_predictions(case.model.schema.task, scores), tolerance=0.01)


@pytest.mark.parametrize(
    "name",
    [
        *("linear", "sparse", "guarded", "floor", "exposed-2", "binary-bump", "multiclass-linear"),
        *("sparse-template-functions", "sparse-template-powers"),
    ],
)
def test_sympy_matches_predict(name):
    case = get_unguarded_case(name)
    frame = pd.DataFrame([*case.rows, *build_case(case.model, 30).rows * (case is get_case(name))])
    codes = {feature.column: feature.missing_codes for feature in case.model.schema.features}
    frame = frame.mask(frame.isin(codes)).dropna()
    exported = Predictor(case.model).to_sympy()
    formulas = [exported[label] for label in case.classes] if case.classes else [exported]
    function = sympy.lambdify(list(map(sympy.Symbol, frame)), formulas, "numpy", cse=True)
    values = np.transpose(function(*(frame[column].to_numpy() for column in frame)))
    assert len(frame) > 3
    Case(case.model, frame.to_dict("records")).assert_outputs(
        values if case.classes else values[:, 0]
    )
