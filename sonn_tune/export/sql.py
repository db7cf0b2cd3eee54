"""The model as one SQL query that runs on both SQLite and PostgreSQL."""

from collections.abc import Iterator, Sequence

import numpy as np

from sonn_tune.errors import InputError
from sonn_tune.export.expression import make_call, make_variable
from sonn_tune.export.notes import summarize_model
from sonn_tune.export.program import Program, build_program, lower_curve_argument
from sonn_tune.export.sql_arithmetic import REPEATING_FUNCTIONS, format_sum
from sonn_tune.export.sql_cells import Steps, format_cell_text, parse_feature
from sonn_tune.export.sql_syntax import (
    build_query,
    cast_to_double,
    format_case,
    quote_identifier,
    quote_literal,
)
from sonn_tune.model.activations import ACTIVATIONS
from sonn_tune.model.inputs import Input, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.schema import Schema

_MAX_TERM_COUNT = 100  # SQLite parses a sum into a tree, whose depth is limited to 1,000.


def render(model: Model, table: str = "input", keep: Sequence[str] = ()) -> str:
    """Render a query that predicts for the rows of `table` and also selects the columns `keep`.

    User-supplied text appears only in quoted names and literals, never in a comment.
    """
    schema = model.schema
    model_program = build_program(model, _MAX_TERM_COUNT, REPEATING_FUNCTIONS)
    feature_indices = np.flatnonzero(model.used_features).tolist()
    cells, steps, text_names = dict[str, str](), dict[str, str](), dict[str, str]()
    for index in feature_indices:
        cell_text = format_cell_text(schema.features[index])
        text_name = text_names.setdefault(cell_text, f"text{index}")
        cells[text_name] = cell_text
        steps.update(parse_feature(schema, index, text_name))
    cells |= {f"kept{i}": f"t.{quote_identifier(column)}" for i, column in enumerate(keep)}
    for name, source in model_program.inputs.items():
        steps[name] = cast_to_double(_format_input(source))
    steps |= {name: cast_to_double(format_sum(line)) for name, line in model_program.lines.items()}
    conditions = _list_outside_conditions(model, feature_indices, model_program)
    steps["outside"] = format_case(((condition, "TRUE") for condition in conditions), "FALSE")
    if schema.classes:
        steps.update(_compute_softmax(["0.0"] * (schema.task == "binary") + model_program.scores))
    results = {**_format_results(schema), "outside_range": "outside"}
    if conflicts := [column for column in keep if column in results]:
        raise InputError(f"Cannot keep {conflicts[0]!r}: the query has an output of that name.")
    results = {column: f"kept{i}" for i, column in enumerate(keep)} | results
    query = build_query(".".join(map(quote_identifier, table.split("."))), cells, steps, results)
    return f"-- Exported by sonn-tune. {summarize_model(model)}\n{query}"


def _list_outside_conditions(
    model: Model, feature_indices: list[int], model_program: Program
) -> Iterator[str]:
    """Yield the conditions that each set `outside_range`."""
    ranges = model.get_checked_ranges().tolist()
    for i in feature_indices:
        yield f"flagged{i}"
        bounds = () if model.schema.features[i].levels else zip("<>", ranges[i], strict=True)
        yield from (f"c{i} {sign} {bound!r}" for sign, bound in bounds if np.isfinite(bound))
    clipped_log = float(ACTIVATIONS["log"](0.0, np)) + 1e-9
    for name, line in model_program.lines.items():
        if line.atom and line.atom.name == "log":
            yield f"{name} < {clipped_log!r}"


def _format_input(source: Input) -> str:
    cell = f"c{source.feature}"
    if isinstance(source, Lookup):
        pairs = zip(source.levels.tolist(), source.values.tolist(), strict=True)
        return format_case(pairs, "0", cell)
    value = format_sum(lower_curve_argument(source, cell))
    branches = [(f"{cell} IS NULL", repr(float(source.fill or 0)))]
    if source.knots is None:
        return format_case(branches, value)
    x, y = (coordinates.tolist() for coordinates in source.get_breakpoints())
    for i, slope in enumerate([0.0, *(np.diff(y) / np.diff(x)).tolist()]):
        segment = (make_variable(value) - x[i]) ** 1 * slope + y[i]
        branches.append((f"{value} < {x[i]!r}", format_sum(segment)))
    return format_case(branches, repr(y[-1]))


def _compute_softmax(logits: list[str]) -> Steps:
    """Yield the softmax's steps. `argmax` is the index of the first class with the top logit."""
    branches = (
        (" AND ".join(f"{logit} >= {later_logit}" for later_logit in logits[k + 1 :]), k)
        for k, logit in enumerate(logits[:-1])
    )
    yield "argmax", format_case(branches, str(len(logits) - 1))
    yield "max_logit", format_case(enumerate(logits), "NULL", "argmax")
    for k, logit in enumerate(logits):
        yield (
            f"odds{k}",
            format_sum(make_call("exp", make_variable(logit) - make_variable("max_logit"))),
        )
    yield "total_odds", " + ".join(f"odds{k}" for k in range(len(logits)))


def _format_results(schema: Schema) -> dict[str, str]:
    if not schema.classes:
        return {"prediction": "s"}
    label = format_case(enumerate(map(quote_literal, schema.classes)), "NULL", "argmax")
    probabilities = {f"p_{name}": f"odds{k}/total_odds" for k, name in enumerate(schema.classes)}
    return {"prediction": label, **probabilities}
