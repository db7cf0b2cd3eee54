"""`sonn_tune.load` and `sonn-tune predict`, on models with random weights."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sonn_tune import InputError
from sonn_tune.cli.predict import predict
from sonn_tune.data.readers import delimited
from sonn_tune.model.file import dumps
from sonn_tune.model.inputs import Curve
from sonn_tune.model.model import Interval, Model
from sonn_tune.model.network import Head, Network
from sonn_tune.model.schema import Feature, Schema
from sonn_tune.predictor import Predictor
from tests.random_models import build_random_model, build_schema
from tests.tables import build_mixed_frame, prepare_from_source

FRAME = build_mixed_frame()
DATASET = prepare_from_source(FRAME, test=0)
MODEL = replace(
    build_random_model(DATASET.schema), intervals={"0.9": Interval(np.zeros(1), np.array([2.0]))}
)
EXPECTED = MODEL.predict(DATASET.rows.x)


def build_predictor(*features, task="regression", classes=()):
    """Return a predictor of `features` and the numeric columns `p` and `q`."""
    schema = build_schema(task, (*features, Feature("p"), Feature("q")))
    return Predictor(build_random_model(replace(schema, classes=classes)))


def build_frame(**columns):
    """Return a frame of `columns`, plus the `p` and `q` that `build_predictor` requires."""
    return pd.DataFrame(columns).assign(p=50, q=np.resize([22, 25], len(pd.DataFrame(columns))))


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "model.json").write_text(dumps(MODEL), encoding="utf-8")
    FRAME.to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "model.json", tmp_path / "new.csv", tmp_path / "out.csv"


def run_predict_command(*arguments, exit_expression=""):
    code = f"import atexit, sys; atexit.register(lambda: {exit_expression or None}); "
    code += "from sonn_tune.cli import main; main()"
    command_line = [sys.executable, "-c", code, "predict", *arguments]
    return subprocess.run(command_line, capture_output=True, text=True, timeout=120, check=False)


def test_command_predicts_each_row_without_importing_trainer(paths):
    model, table, output = paths
    print_heavy_imports = "print({'torch', 'sklearn', 'optuna'} & set(sys.modules))"
    process = run_predict_command(
        model,
        table,
        "-o",
        output,
        "--keep",
        "Café",
        "--interval",
        "0.9",
        exit_expression=print_heavy_imports,
    )
    assert (process.returncode, process.stdout.splitlines()[-1]) == (0, "set()")
    result = pd.read_csv(output)
    assert list(result) == ["café", "prediction", "lower", "upper", "outside_range"]
    pd.testing.assert_series_equal(result["café"], FRAME["café"])
    np.testing.assert_allclose(result["prediction"], EXPECTED)
    np.testing.assert_allclose(result[["lower", "upper"]], EXPECTED[:, None] + [-2, 2])


def test_invalid_cell_exits_2_and_preserves_existing_output(paths):
    model, table, output = paths
    header, rows = FRAME.to_csv(index=False).split("\n", 1)
    content = f"{header}\n{rows * 500}2024-01-01,oops,1,noir,True,1\n{rows * 20_000}"
    table.write_text(content, encoding="cp1252")
    output.write_text("earlier")
    process = run_predict_command(model, table, "-o", output)
    assert process.returncode == 2
    assert process.stderr.startswith(f"Error: {table}, row 30002, column 'size': 'oops'")
    assert len(process.stderr.splitlines()) == 1
    assert output.read_text() == "earlier"
    assert sorted(output.parent.iterdir()) == sorted(paths)


def test_inputs_are_never_overwritten(paths):
    model, table, output = paths
    original_contents = model.read_bytes(), table.read_bytes()
    output.hardlink_to(table)
    for output_path in (model, table, output, table.parent / ".." / table.parent.name / table.name):
        with pytest.raises(InputError, match="would overwrite"):
            predict(model, str(table), output_path)
    assert (model.read_bytes(), table.read_bytes()) == original_contents


@pytest.mark.parametrize(
    ("name", "message"), [("none/out.csv", "Cannot write"), ("", "not a file"), ("o.xlsx", "CSV")]
)
def test_invalid_output_path_is_rejected(paths, name, message):
    with pytest.raises(InputError, match=message):
        predict(paths[0], str(paths[1]), paths[2].parent / name)


def test_columns_are_matched_by_name_in_any_format(tmp_path):
    variant_frame = (
        FRAME.iloc[:, ::-1].drop(columns="y").assign(extra="x").rename(columns=str.upper)
    )
    variant_frame.to_csv(
        tmp_path / "t.csv", sep=";", decimal=",", date_format="%d/%m/%Y", encoding="utf-16"
    )
    variant_frame.to_excel(tmp_path / "t.xlsx")
    variant_frame.to_parquet(tmp_path / "t.parquet")
    for data in (variant_frame, *tmp_path.iterdir()):
        np.testing.assert_allclose(Predictor(MODEL).predict(data), EXPECTED)


def test_totals_row_is_skipped_unless_its_label_is_a_level(tmp_path, caplog):
    predictor = build_predictor(Feature("a", "category", ("Good", "Average")))
    (tmp_path / "t.csv").write_text(
        "a,p,q\nGood,50,22\nAverage,50,25\nTotal,100,47\nSource: us,,\n"
    )
    expected = predictor.predict(build_frame(a=["Good", "Average"]))
    np.testing.assert_array_equal(predictor.predict(tmp_path / "t.csv"), expected)
    assert "Skipped t.csv from row 4 on" in caplog.text


def test_none_level_predicts_equally_from_file_and_dataframe(tmp_path):
    frame = build_mixed_frame().replace("noir", "None")
    frame.to_csv(tmp_path / "t.csv", index=False)
    dataset = prepare_from_source(tmp_path / "t.csv", test=0)
    model = build_random_model(dataset.schema)
    for data in (tmp_path / "t.csv", pd.read_csv(tmp_path / "t.csv")):
        np.testing.assert_allclose(Predictor(model).predict(data), model.predict(dataset.rows.x))


def test_array_dict_and_polars_inputs_match_dataframe():
    frame = FRAME.assign(id=range(60), remark="none")
    predictor = Predictor(build_random_model(prepare_from_source(frame, drop="size").schema))
    frame, expected = frame.drop(columns="y"), predictor.predict(frame)
    polars_frame = pl.from_pandas(frame).cast({"café": pl.Categorical, "when": pl.Date})
    for data in (frame.to_numpy(), frame.to_numpy().tolist(), frame.to_dict("list"), polars_frame):
        np.testing.assert_allclose(predictor.predict(data), expected)
    np.testing.assert_allclose(predictor.predict(frame.iloc[3].to_dict()), expected[3:4])


def test_missing_column_error_names_all_columns():
    with pytest.raises(InputError, match="no column 'size', 'price'"):
        Predictor(MODEL).predict(FRAME.drop(columns=["size", "price"]))


def build_sum_predictor(column_names, used_indices):
    """Return a predictor of 1 plus the sum of the columns at `used_indices`."""
    features = tuple(Feature(name, typical=0.0, impute=True) for name in column_names)
    head = Head(np.arange(len(used_indices)), np.ones((len(used_indices), 1)), np.ones(1))
    network = Network("regression", tuple(map(Curve, used_indices)), (), head)
    schema = Schema(features, "y", "regression", columns=tuple(column_names))
    return Predictor(Model(schema, (network,)))


@pytest.mark.parametrize("explain", [False, True])
def test_unused_columns_are_neither_required_nor_parsed(tmp_path, explain):
    predictor = build_sum_predictor("abc", [1])
    frame = pd.DataFrame({"b": [2.0, 3.0]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    array = np.array([[0, 2, 0], [0, 3, 0]])
    for data in (tmp_path / "t.csv", frame, frame.assign(a="oops"), {"b": [2, 3]}, array):
        result = predictor.predict_table(data, explain=explain)
        assert result["prediction"].tolist() == [3, 4]
        assert not result["outside_range"].any()
    with pytest.raises(InputError, match="no column 'b'"):
        predictor.predict({"a": 1, "c": 2})


def test_unused_column_does_not_replace_one_whose_name_differs_in_case():
    with pytest.raises(InputError, match="no column 'd'"):
        build_sum_predictor("dD", [0]).predict({"D": 1})


def test_array_must_have_all_training_columns():
    for data in (np.ones((2, 1)), [[1.0], [1.0]]):
        with pytest.raises(InputError, match="trained on 3 columns"):
            build_sum_predictor("012", [0]).predict(data)


def test_unused_column_still_shows_the_decimal_mark(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n0,5;1.234\n")
    assert build_sum_predictor("ab", [1]).predict(tmp_path / "t.csv").tolist() == [1235]


def test_constant_model_predicts_each_row_of_any_table(tmp_path):
    (tmp_path / "t.csv").write_text("other\n5\n6\n")
    for data in (tmp_path / "t.csv", {"other": [5, 6]}):
        assert build_sum_predictor("ab", []).predict(data).tolist() == [1, 1]


@pytest.mark.parametrize("units", ["-,-", "[m],(kg)", "°C,%\nAvg,Smp"])
def test_unit_rows_are_skipped_with_a_warning(tmp_path, caplog, units):
    (tmp_path / "t.csv").write_text(f"a,b\n{units}\n1,2\n", encoding="utf-8")
    assert build_sum_predictor("ab", [0, 1]).predict(tmp_path / "t.csv").tolist() == [4]
    assert "Skipped row 2 of t.csv: it holds units" in caplog.text


@pytest.mark.parametrize("content", ["Table 7\n;;y\n1;2;0\n3;4;0\n", "Table 7\n;\n0,5;2,5\n3;4\n"])
def test_unnamed_columns_are_matched_by_number(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    assert build_sum_predictor("12", [0, 1]).predict(tmp_path / "t.csv").tolist() == [4, 8]


def test_predictions_default_to_standard_output(paths, capfd):
    predict(paths[0], str(paths[1]))
    lines = capfd.readouterr().out.splitlines()
    np.testing.assert_allclose([float(line.split(",")[0]) for line in lines[1:]], EXPECTED)


def test_empty_table_gives_header_only(paths):
    model, table, output = paths
    FRAME[:0].to_csv(table, index=False)
    predict(model, str(table), output)
    assert output.read_text() == "prediction,outside_range\n"


def test_later_chunks_use_formats_of_first_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    predictor = build_predictor(Feature("a"), Feature("d", "date", part="days"))
    content = "a;d;p;q\n30,5;25/01/2023;50;22\n" + "25,125;01/02/2023;50;25\n" * 99
    (tmp_path / "t.csv").write_text(content)
    frame = build_frame(a=[30.5, 25.125], d=pd.to_datetime(["2023-01-25", "2023-02-01"]))
    expected = np.repeat(predictor.predict(frame), [1, 99])
    np.testing.assert_allclose(predictor.predict(tmp_path / "t.csv"), expected)


def test_training_formats_resolve_ambiguous_cells(tmp_path):
    (tmp_path / "t.csv").write_text("a;d;p;q\n25,125;01/02/2023;50;22\n")
    clean_frame = build_frame(a=[25.125], d=["2023-02-01"])
    date_feature = Feature("d", "date", part="days")
    with_formats = build_predictor(Feature("a", decimal=","), replace(date_feature, day_first=True))
    assert with_formats.predict(tmp_path / "t.csv") == with_formats.predict(clean_frame)
    without_formats = build_predictor(Feature("a"), date_feature)
    with pytest.raises(InputError, match="--decimal"):
        without_formats.predict(tmp_path / "t.csv")
    with pytest.raises(InputError, match="--day-first"):
        without_formats.predict(tmp_path / "t.csv", decimal=",")
    assert without_formats.predict(
        tmp_path / "t.csv", decimal=",", day_first=True
    ) == with_formats.predict(clean_frame)


def test_single_column_file_keeps_empty_cells_and_decimal_commas(tmp_path):
    predictor = Predictor(build_random_model(build_schema("regression", [Feature("a")])))
    (tmp_path / "t.csv").write_text('a\n30,5\n""\n41\n\n')
    expected = predictor.predict(np.array([[30.5], [np.nan], [41]]))
    np.testing.assert_array_equal(predictor.predict(tmp_path / "t.csv"), expected)


def test_categories_match_in_other_spellings():
    predictor = build_predictor(Feature("c", "category", ("01", "2", "Red", "3.5")))
    expected = predictor.predict(build_frame(c=["01", "2", "Red", "3.5"]))
    for cells in ([1, 2.0, " red", "3,50"], [1.0, 2.0]):
        np.testing.assert_allclose(predictor.predict(build_frame(c=cells)), expected[: len(cells)])


def test_outside_range_flags_extremes_and_unseen_levels_but_not_empty_cells():
    predictor = build_predictor(
        Feature("a"), Feature("b", boolean=True), Feature("c", "category", ("u", "v"))
    )
    frame = build_frame(
        a=[20, 85, None, 19.9, 1e300, 50, 50],
        b=[None] * 6 + ["perhaps"],
        c=["u", "v", None, "u", "u", "new", "u"],
    ).set_axis(list("abcdefg"))
    result = predictor.predict_table(frame)
    assert result.index[result["outside_range"]].tolist() == list("defg")
    assert np.isfinite(result["prediction"]).all()


def test_missing_code_predicts_as_an_empty_cell():
    predictor = build_predictor(Feature("a", missing_codes=(9999.0,)))
    result = predictor.predict_table(build_frame(a=["9999.0", "9999", None, None]))
    assert result["prediction"][:2].tolist() == result["prediction"][2:].tolist()
    assert not result["outside_range"].any()


def test_imputed_cell_predicts_as_the_typical_value_and_is_flagged():
    predictor = build_predictor(Feature("a", typical=30.0, missing_codes=(9999.0,), impute=True))
    result = predictor.predict_table(build_frame(a=[None, 9999, 30, 30]), explain=True)
    assert result["prediction"][:2].tolist() == result["prediction"][2:].tolist()
    assert result["outside_range"].tolist() == [True, True, False, False]
    assert result["outside_columns"].tolist() == ["a", "a", "", ""]


@pytest.mark.parametrize(
    ("classes", "sorted_labels", "typed_labels"),
    [
        (("b", "C", "a"), ["C", "a", "b"], ["C", "a", "b"]),
        (("10", "9", "-1"), ["-1", "9", "10"], [-1, 9, 10]),
        (("02", "01", "3"), ["01", "02", "3"], ["01", "02", "3"]),
        (("True", "False"), ["False", "True"], [False, True]),
    ],
)
def test_classes_are_sorted_and_keep_their_spelling(classes, sorted_labels, typed_labels):
    task = "binary" if len(classes) == 2 else "multiclass"
    predictor = build_predictor(Feature("a"), task=task, classes=classes)
    frame = build_frame(a=np.linspace(0, 100, 30))
    model_outputs = predictor.model.predict(frame.to_numpy(float))
    result = predictor.predict_table(frame)
    assert list(result) == [
        "prediction",
        *(f"p_{label}" for label in sorted_labels),
        "outside_range",
    ]
    np.testing.assert_allclose(result[[f"p_{label}" for label in classes]], model_outputs)
    np.testing.assert_allclose(result.iloc[:, 1:-1], predictor.predict_proba(frame))
    assert result["prediction"].tolist() == [classes[i] for i in model_outputs.argmax(axis=1)]
    assert predictor.predict(frame).tolist() == [
        typed_labels[sorted_labels.index(c)] for c in result["prediction"]
    ]


def test_unsupported_requests_raise_input_error():
    with pytest.raises(InputError, match=r"Ask for one of 0\.9"):
        Predictor(MODEL).predict_table(FRAME, interval=0.5)
    with pytest.raises(InputError, match="no class probabilities"):
        Predictor(MODEL).predict_proba(FRAME)
    with pytest.raises(InputError, match="cannot copy 'prediction'"):
        Predictor(MODEL).predict_table(FRAME.assign(prediction=1), keep=["prediction"])


def test_kept_columns_escape_spreadsheet_formulas(paths):
    model, table, output = paths
    safe_cells = ["007", "-3.5", "-ve", "+", "a,b", 'say "x"', "NA"]
    formula_cells = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|' /C calc'!A0"]
    FRAME[:11].assign(**{"=id": safe_cells + formula_cells}).to_csv(table, index=False)
    predict(model, str(table), output, keep=["=id"])
    result = pd.read_csv(output, dtype=str, keep_default_na=False)["'=id"]
    assert result.tolist() == safe_cells + [f"'{cell}" for cell in formula_cells]
