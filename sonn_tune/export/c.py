"""The model as one C99 file that needs only the standard library."""

from collections.abc import Iterable, Iterator

import numpy as np

from sonn_tune.export.dates import build_date_part
from sonn_tune.export.expression import make_variable
from sonn_tune.export.notation import Notation, split_terms, wrap_pieces
from sonn_tune.export.notes import summarize_model
from sonn_tune.export.program import build_program, lower_curve_argument
from sonn_tune.export.spellings import list_missing_codes, map_exact_labels
from sonn_tune.model.inputs import Input, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.schema import Feature, Schema

_NOTATION = Notation(
    power="power({}, {})",
    functions={"max": "fmax({}, {})", "min": "fmin({}, {})", "abs": "fabs({})"},
)
_CONTINUATION_INDENT = " " * 6
_HEADER = """/* Exported by sonn-tune. {summary}

   A row has one double for each of sonn_columns, with NAN for a missing cell. A date is in days
   since 1970-01-01, and a category is the result of sonn_level. Link with -lm. Do not use
   -ffast-math. */
#include <math.h>
#include <string.h>
"""
_HELPERS = """/* Return the level index of label in the column with that index, or -1 for none. */
double sonn_level(int column, const char *label) {
  for (int i = 0; levels[i].label; i++)
    if (levels[i].column == column && !strcmp(levels[i].label, label ? label : ""))
      return levels[i].index;
  return -1;
}

static inline double clip(double value, double low, double high) {
  return value < low ? low : value > high ? high : value;
}

static inline double power(double base, int exponent) {
  double result = base;
  while (--exponent) result *= base;
  return result;
}

/* Interpolate linearly between count points. The result is constant beyond the end points. */
static inline double interpolate(double value, int count, const double *x, const double *y) {
  int i = 0;
  value = clip(value, x[0], x[count - 1]);
  for (int k = 1; k < count - 1; k++) i += value >= x[k];
  return count == 1 ? y[0] : y[i] + (y[i + 1] - y[i]) * (value - x[i]) / (x[i + 1] - x[i]);
}
"""
_REGRESSOR_SIGNATURE = """/* Return the predicted value of sonn_target. */
double sonn_predict(const double *row) {"""
_CLASSIFIER_SIGNATURE = """/* Write the class probabilities, and return the argmax. */
int sonn_predict(const double *row, double *probabilities) {"""
_SOFTMAX = """  double total = 0;
  int best = 0;
  for (int k = 0; k < SONN_CLASSES; k++) if (logits[k] > logits[best]) best = k;
  for (int k = 0; k < SONN_CLASSES; k++) total += probabilities[k] = exp(logits[k] - logits[best]);
  for (int k = 0; k < SONN_CLASSES; k++) probabilities[k] /= total;
  return best;"""


def render(model: Model) -> str:
    """Render the C source. User-supplied text appears only in escaped string literals."""
    header = _HEADER.format(summary=summarize_model(model))
    sections = [header, *_declare_constants(model.schema), "", _HELPERS, *_define_predict(model)]
    return "\n".join(sections) + "\n"


def _declare_constants(schema: Schema) -> Iterator[str]:
    columns = schema.feature_columns
    yield f"enum {{ SONN_COLUMNS = {len(columns)}, SONN_CLASSES = {len(schema.classes)} }};"
    yield f"const char *const sonn_target = {_quote_string(schema.target)};"
    yield _declare_array("const char *const sonn_columns", map(_quote_string, columns))
    if schema.classes:
        yield _declare_array("const char *const sonn_classes", map(_quote_string, schema.classes))
    level_entries = [
        f"{{{columns.index(feature.column)}, {_quote_string(label)}, {level_index}}}"
        for feature in schema.features
        if feature.levels
        for label, level_index in map_exact_labels(schema, feature).items()
        if level_index >= 0
    ]
    entry_type = "static const struct { int column; const char *label; int index; }"
    yield _declare_array(f"{entry_type} levels", [*level_entries, "{0, 0, 0}"])


def _define_predict(model: Model) -> Iterator[str]:
    schema, model_program = model.schema, build_program(model)
    cells = {column: f"row[{i}]" for i, column in enumerate(schema.feature_columns)}
    yield _CLASSIFIER_SIGNATURE if schema.classes else _REGRESSOR_SIGNATURE
    for index in sorted({source.feature for source in model_program.inputs.values()}):
        feature = schema.features[index]
        yield from _declare_feature(schema, feature, f"c{index}", cells[feature.column])
    for stage in model_program.stages:
        yield f"\n  /* {stage.title} */"
        for name, source in stage.inputs.items():
            yield from _declare_input(name, source, schema.features[source.feature])
        for name, line in stage.lines.items():
            yield _declare_variable(name, _NOTATION.format_sum(line))
    if schema.classes:
        logits = ["0"] * (schema.task == "binary") + model_program.scores
        yield _declare_array("  const double logits", logits)
    yield (_SOFTMAX if schema.classes else "  return s;") + "\n}"


def _declare_feature(schema: Schema, feature: Feature, name: str, cell: str) -> Iterator[str]:
    """Declare `name` as the value of `feature` in `cell`, after missing codes and imputation."""
    if feature.part:
        date_part = build_date_part(feature.part, make_variable(cell))
        cell = f"{name}_part"
        yield _declare_variable(cell, _NOTATION.format_sum(date_part))
    replacement = feature.missing_level if feature.levels else feature.imputed_value
    code_tests = [f"{cell} == {code!r}" for code in list_missing_codes(schema, feature)]
    if replacement is not None:
        cell = f"{' || '.join([f'isnan({cell})', *code_tests])} ? {replacement!r} : {cell}"
    elif code_tests:
        cell = f"{' || '.join(code_tests)} ? NAN : {cell}"
    yield _declare_variable(name, cell)


def _declare_input(name: str, source: Input, feature: Feature) -> Iterator[str]:
    cell, knots_name, values_name = f"c{source.feature}", f"knots_{name}", f"values_{name}"
    if isinstance(source, Lookup):
        values = source.apply(np.arange(source.levels.max(initial=0) + 1.0)).tolist()
        yield _declare_array(f"  static const double {values_name}", map(repr, values))
        is_listed = f"{cell} >= 0 && {cell} < {len(values)}"
        yield _declare_variable(name, f"{is_listed} ? {values_name}[(int){cell}] : 0")
        return
    value = _NOTATION.format_sum(lower_curve_argument(source, cell))
    if source.knots is not None:
        for array_name, array in zip(
            (knots_name, values_name), source.get_breakpoints(), strict=True
        ):
            yield _declare_array(f"  static const double {array_name}", map(repr, array.tolist()))
        value = f"interpolate({value}, {len(source.knots)}, {knots_name}, {values_name})"
    # sonn_level returns -1 for a missing or unseen category.
    is_missing = f"isnan({cell}) || {cell} < 0" if feature.levels else f"isnan({cell})"
    yield _declare_variable(name, f"{is_missing} ? {float(source.fill or 0)!r} : {value}")


def _declare_variable(name: str, expression: str) -> str:
    return wrap_pieces(split_terms(f"  const double {name} = {expression};"), _CONTINUATION_INDENT)


def _declare_array(declarator: str, items: Iterable[str]) -> str:
    tokens = [f"{declarator}[] = {{", *(f"{item}," for item in items), "};"]
    return wrap_pieces(tokens, _CONTINUATION_INDENT)


def _quote_string(text: str) -> str:
    """Format `text` as a UTF-8 string literal. `?` is escaped because it could start a trigraph."""
    safe_bytes = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in safe_bytes else f"\\{b:03o}" for b in text.encode()) + '"'
