"""The model as a workbook in which one row of formulas computes one prediction."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name

from sonn_tune.errors import InputError
from sonn_tune.export.notes import summarize_model
from sonn_tune.export.program import Program, build_program
from sonn_tune.export.rounding import sample_probe_rows
from sonn_tune.export.xlsx_cells import EPOCH_SERIAL, NOTATION, FormulaBuilder
from sonn_tune.model.model import Model
from sonn_tune.model.schema import Feature, Schema

# Excel's limits.
_MAX_COLUMN_COUNT, _MAX_ROW_COUNT, _MAX_FORMULA_LENGTH = 16_384, 1_048_576, 8192
_MAX_TERM_COUNT = 100
_INSTRUCTIONS = (
    "On the sheet Predict, type or paste your values under the blue headings.",
    "The prediction is under the green ones. The grey columns are intermediate values.",
    "Row 2 is an example. For more rows, copy all of row 2 down, then paste your values over it.",
    "An empty cell is a missing value. Text that cannot be parsed gives #VALUE!.",
    "The sheet Tables holds the curves and categories that the formulas look up.",
)

FormulaColumn = tuple[str, str]  # a heading and a formula
Examples = dict[str, tuple[Feature, Any]]  # for each input column, its first feature and a value


def render(model: Model) -> bytes:
    """Render the workbook. Raise InputError if it would exceed a limit of Excel."""
    examples, builder = _build_examples(model), FormulaBuilder(model.schema)
    model_program = build_program(model, _MAX_TERM_COUNT)
    results, steps = _build_formulas(model.schema, model_program, builder, list(examples))
    max_length = max(len(formula) for _, formula in results + steps) + len("=")
    _check_limit("columns", len(examples) + len(results) + len(steps), _MAX_COLUMN_COUNT)
    _check_limit("rows", len(builder.table_rows), _MAX_ROW_COUNT)
    _check_limit("characters in a formula", max_length, _MAX_FORMULA_LENGTH)
    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True}) as workbook:
        _write_predict_sheet(workbook, examples, results, steps)
        _write_sheet(workbook, "Tables", builder.table_rows, builder.heading_indices)
        _write_sheet(workbook, "About", list(zip([summarize_model(model), *_INSTRUCTIONS])), {0})
    return buffer.getvalue()


def _check_limit(unit: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"This model needs {count:,} {unit}, and Excel allows {limit:,}. "
            "Export a smaller one, such as model.json or compact.json, or use --format python."
        )


def _build_formulas(
    schema: Schema, model_program: Program, builder: FormulaBuilder, input_columns: list[str]
) -> tuple[list[FormulaColumn], list[FormulaColumn]]:
    """Return the result columns and the intermediate columns, which follow `input_columns`."""
    input_cells = {column: _format_address(i) for i, column in enumerate(input_columns)}
    first_step_index = len(input_columns) + 1 + len(schema.classes)
    inputs, lines = model_program.inputs, model_program.lines
    # The scores are the last columns, so that the softmax can read them as one range.
    lines |= {score: lines.pop(score) for score in model_program.scores}
    features = {i: schema.features[i] for i in sorted({s.feature for s in inputs.values()})}
    step_keys = enumerate([*features, *inputs, *lines], first_step_index)
    addresses = {key: _format_address(index) for index, key in step_keys}
    notation = replace(NOTATION, variable=addresses.__getitem__)
    steps = [
        (f"{feature.name}, parsed", builder.build_feature(feature, input_cells[feature.column]))
        for feature in features.values()
    ]
    for name, source in inputs.items():
        steps.append((name, builder.build_input(name, source, addresses[source.feature])))
    steps += [(name, notation.format_sum(line).replace(" ", "")) for name, line in lines.items()]
    scores = [addresses[score] for score in model_program.scores]
    return list(_build_results(schema, scores, builder, len(input_columns))), steps


def _build_results(
    schema: Schema, scores: list[str], builder: FormulaBuilder, first_index: int
) -> Iterator[FormulaColumn]:
    """Yield the prediction, whose column has `first_index`, and then each class's probability."""
    if schema.task == "regression":
        yield "prediction", scores[0]
        return
    [labels] = builder.add_table([f"Classes of {schema.target}"], zip(schema.classes))
    last_index = first_index + len(schema.classes)
    probabilities = f"{_format_address(first_index + 1)}:{_format_address(last_index)}"
    yield "prediction", f"INDEX({labels},MATCH(MAX({probabilities}),{probabilities},0))"
    for k, label in enumerate(schema.classes):
        if schema.task == "binary":
            # EXP overflows above 709, where the probability is already 0.
            yield f"p_{label}", f"1/(1+EXP(MIN({'-' * k}{scores[0]},700)))"
        else:
            logits = f"{scores[0]}:{scores[-1]}"
            shift = f"MAX({logits})"
            yield f"p_{label}", f"EXP({scores[k]}-{shift})/SUMPRODUCT(EXP({logits}-{shift}))"


def _format_address(column_index: int) -> str:
    """Format the address of a cell in row 2, which holds the formulas."""
    return f"{xl_col_to_name(column_index)}2"


def _build_examples(model: Model) -> Examples:
    """Choose a typical value for each feature column of the training table."""
    medians = np.median(sample_probe_rows(model), axis=0)
    examples: Examples = {}
    for feature, median in zip(model.schema.features, medians.tolist(), strict=True):
        value: float | str = float(f"{median:.6g}")
        if feature.part:
            value = round(median) + EPOCH_SERIAL if feature.part == "days" else ""
        examples.setdefault(feature.column, (feature, next(iter(feature.levels), value)))
    return examples


def _write_predict_sheet(
    workbook: Workbook, examples: Examples, results: list[FormulaColumn], steps: list[FormulaColumn]
) -> None:
    sheet = workbook.add_worksheet("Predict")
    input_style, result_style, step_style = (
        workbook.add_format({"bold": True, "bg_color": color, "bottom": 1})
        for color in ("#dce8f5", "#d5eee2", "#eceff3")
    )
    number_formats = {"number": "General", "category": "@", "date": "yyyy-mm-dd hh:mm"}
    for index, (column, (feature, value)) in enumerate(examples.items()):
        cell_style = workbook.add_format({"num_format": number_formats[feature.kind]})
        width = min(max(len(column) + 3, 17 if feature.part else 11), 32)
        sheet.set_column(index, index, width, cell_style)
        _write_cell(sheet, 0, index, column, input_style)
        _write_cell(sheet, 1, index, value, cell_style)
    first_step_index = len(examples) + len(results)
    for index, (heading, formula) in enumerate(results + steps, len(examples)):
        heading_style = result_style if index < first_step_index else step_style
        _write_cell(sheet, 0, index, heading, heading_style)
        # An empty cached result makes the application calculate the formula.
        sheet.write_formula(1, index, f"={formula}", None, "")
    sheet.set_column(len(examples), first_step_index + len(steps) - 1, 15)
    sheet.freeze_panes(1, 0)


def _write_sheet(
    workbook: Workbook, name: str, rows: Sequence[Sequence], heading_indices: set[int]
) -> None:
    sheet, bold = workbook.add_worksheet(name), workbook.add_format({"bold": True})
    sheet.set_column(0, 2, 30)
    for row_index, row in enumerate(rows):
        style = bold if row_index in heading_indices else None
        for column_index, value in enumerate(row):
            _write_cell(sheet, row_index, column_index, value, style)


def _write_cell(sheet: Any, row: int, column: int, value: str | float, style: Any) -> None:
    """Write `value` literally. `sheet.write` would turn some strings into formulas or links."""
    if not isinstance(value, str):
        sheet.write_number(row, column, value, style)
    elif value.startswith("<r>") and value.endswith("</r>"):
        # XlsxWriter copies such a string into the file as XML, unless it is split into runs.
        sheet.write_rich_string(row, column, "<", "r", value[2:], *filter(None, [style]))
    elif value:
        sheet.write_string(row, column, value, style)
