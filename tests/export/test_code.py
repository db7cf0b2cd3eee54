"""The C and ONNX exports, run by a C compiler and ONNX Runtime, agree with `predict`."""

import ctypes
import datetime
import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from sonn_tune.export import render_model
from sonn_tune.model.inputs import Curve
from sonn_tune.model.schema import Feature
from tests.export.cases import TYPED_CASE_NAMES, build_regressor, get_case

parametrize_cases = pytest.mark.parametrize("name", TYPED_CASE_NAMES)


def convert_to_float(cell):
    if isinstance(cell, datetime.datetime):
        return (cell - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1)
    return np.nan if cell is None else float(cell)


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler is installed")
@parametrize_cases
def test_c_matches_predict(name, tmp_path):
    case = get_case(name)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", "-shared", "-fPIC"]
    command = ["cc", *flags, "-xc", "-", "-lm", "-o", tmp_path / "model.so"]
    subprocess.run(command, input=render_model(case.model, "c"), text=True, check=True)
    library = ctypes.CDLL(str(tmp_path / "model.so"))
    library.sonn_level.restype = ctypes.c_double
    library.sonn_predict.restype = ctypes.c_int if case.classes else ctypes.c_double

    def read_strings(symbol, count):
        return [text.decode() for text in (ctypes.c_char_p * count).in_dll(library, symbol)]

    columns, predictions = read_strings("sonn_columns", len(case.rows[0])), []
    probabilities = np.empty((len(case.rows), len(case.classes)))
    for row, row_probabilities in zip(case.rows, probabilities, strict=True):
        cells = [
            library.sonn_level(i, cell.encode())
            if isinstance(cell, str)
            else convert_to_float(cell)
            for i, cell in enumerate(row[column] for column in columns)
        ]
        predictions.append(library.sonn_predict(np.array(cells).ctypes, row_probabilities.ctypes))
    if case.classes:
        predictions = [read_strings("sonn_classes", len(case.classes))[k] for k in predictions]
    case.assert_predictions(predictions, probabilities)


@parametrize_cases
@pytest.mark.skipif(sys.version_info >= (3, 15), reason="onnxruntime has no build for it")
def test_onnx_matches_predict(name):
    import onnxruntime

    case = get_case(name)
    onnx.checker.check_model(exported := render_model(case.model, "onnx"), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported, options)
    inputs = {
        column.name: np.array([row[column.name] or "" for row in case.rows], dtype=object)
        if column.type == "tensor(string)"
        else np.array([convert_to_float(row[column.name]) for row in case.rows])
        for column in session.get_inputs()
    }
    case.assert_predictions(session.run(["prediction"], inputs)[0], session.run(None, inputs)[-1])
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == case.classes


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="onnxruntime has no build for it")
def test_onnx_accepts_but_does_not_require_unread_columns():
    import onnxruntime

    features = [Feature("kind", "category", ("u", "v")), "a", "b"]
    session = onnxruntime.InferenceSession(
        render_model(build_regressor(features, [Curve(2)], [], {0: 2}), "onnx")
    )
    required = {"b": np.array([3.0, 4.0])}
    assert [graph_input.name for graph_input in session.get_inputs()] == list(required)
    for inputs in (required, required | {"a": np.ones(2), "kind": np.array(["u", "v"])}):
        assert session.run(None, inputs)[0].tolist() == [6.0, 8.0]
