"""The model as a Python file that needs only the standard library."""

import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType

from sonn_tune.export import runtime
from sonn_tune.export.notation import Notation, split_terms, wrap_pieces
from sonn_tune.export.notes import summarize_model
from sonn_tune.export.program import Program, build_program, lower_curve_argument
from sonn_tune.model.activations import PRIMITIVES
from sonn_tune.model.inputs import Input, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.schema import Feature, Schema, normalize_label

# Python compiles a sum recursively, with one level for each term.
_MAX_TERM_COUNT = 100
_CONTINUATION_INDENT = " " * 8
_NOTATION = Notation(
    power="{}**{}",
    function=lambda name: f"math.{name}" if name in PRIMITIVES else name,
    functions={"abs": "abs({})"},
)
_HEADER = '''"""A model exported by sonn-tune. It needs only the standard library.

{summary}

A row maps column names to cells: numbers, text as csv.DictReader gives it, or None.
"""
'''
_REGRESSOR_FUNCTIONS = '''def predict(row: dict) -> float:
    """Return the predicted value of TARGET."""
    return compute_scores(row)[0]
'''
_CLASSIFIER_FUNCTIONS = '''def predict(row: dict) -> str:
    """Return the most probable class of TARGET."""
    probabilities = predict_proba(row)
    return max(CLASSES, key=probabilities.get)


def predict_proba(row: dict) -> dict:
    """Return the probability of each class."""
    return dict(zip(CLASSES, compute_softmax(compute_scores(row))))
'''


def render(model: Model) -> str:
    """Render the module's source. User-supplied text appears only through `repr`."""
    schema = model.schema
    constants: dict[str, object] = {"TARGET": schema.target}
    constants |= {"CLASSES": schema.classes} if schema.classes else {}
    functions = [
        _CLASSIFIER_FUNCTIONS if schema.classes else _REGRESSOR_FUNCTIONS,
        "\n".join(_define_compute_scores(schema, build_program(model, _MAX_TERM_COUNT))) + "\n",
    ]
    namespace = vars(runtime) | {"MISSING_CODES": tuple(map(normalize_label, schema.missing))}
    dependencies: dict[str, object] = {}
    _collect_dependencies(compile("\n".join(functions), "model", "exec"), namespace, dependencies)
    modules = sorted(name for name, value in dependencies.items() if isinstance(value, ModuleType))
    helpers = [inspect.getsource(f) for f in dependencies.values() if isinstance(f, FunctionType)]
    constants |= {name: value for name, value in sorted(dependencies.items()) if name.isupper()}
    preamble = [
        _HEADER.format(summary=summarize_model(model)),
        "".join(f"import {module}\n" for module in modules),
        "".join(_format_constant(name, value) + "\n" for name, value in constants.items()),
    ]
    return "\n\n".join(["\n".join(preamble), *functions, *helpers])


def _collect_dependencies(code: CodeType, namespace: dict, dependencies: dict[str, object]) -> None:
    """Add to `dependencies` every entry of `namespace` that `code` refers to, transitively."""
    for name in code.co_names:
        if name in namespace and name not in dependencies and not name.startswith("__"):
            dependencies[name] = namespace[name]
            if isinstance(namespace[name], FunctionType):
                _collect_dependencies(namespace[name].__code__, namespace, dependencies)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _collect_dependencies(constant, namespace, dependencies)


def _define_compute_scores(schema: Schema, model_program: Program) -> Iterator[str]:
    yield "def compute_scores(row: dict) -> list:"
    for index in sorted({source.feature for source in model_program.inputs.values()}):
        name, feature = f"c{index + 1}", schema.features[index]
        yield _format_assignment(name, _format_cell_read(schema, feature))
        options = [f"codes={feature.missing_codes!r}"] if feature.missing_codes else []
        options += [] if feature.imputed_value is None else [f"typical={feature.imputed_value!r}"]
        if options:
            yield _format_assignment(name, _format_list("resolve_missing(", [name, *options], ")"))
    for stage in model_program.stages:
        yield f"\n    # {stage.title}"
        for name, source in stage.inputs.items():
            yield _format_assignment(name, _format_input(schema, source))
        for name, line in stage.lines.items():
            text = _NOTATION.format_sum(line)
            yield _format_assignment(
                name, split_terms(text if len(name + text) < 88 else f"({text})")
            )
    scores = ["0.0"] * (schema.task == "binary") + model_program.scores
    yield wrap_pieces(_format_list("    return [", scores, "]"), _CONTINUATION_INDENT)


def _format_cell_read(schema: Schema, feature: Feature) -> list[str]:
    """Format the call to `runtime` that reads `feature` from `row`."""
    common_arguments = f"(row, {feature.column!r}"
    if feature.kind == "category":
        return _format_list(f"read_category{common_arguments}, (", map(repr, feature.levels), ",))")
    keys = ["day_first"] if feature.part else ["decimal", "unit", "boolean", "duration"]
    options = [
        f"{key}={getattr(feature, key)!r}"
        for key in keys
        if getattr(feature, key) != getattr(Feature, key)
    ]
    if not feature.part:
        return _format_list("read_number", [common_arguments, *options], ")")
    if {other.part for other in schema.features if other.column == feature.column} == {"hour"}:
        options.append("time_only=True")
    return _format_list("read_date", [common_arguments, repr(feature.part), *options], ")")


def _format_input(schema: Schema, source: Input) -> list[str]:
    cell, levels = f"c{source.feature + 1}", schema.features[source.feature].levels
    if isinstance(source, Lookup):
        pairs = zip(source.levels.tolist(), source.values.tolist(), strict=True)
        entries = (f"{levels[index]!r}: {value!r}" for index, value in pairs)
        return _format_list("{", entries, f"}}.get({cell}, 0.0)")
    fill = float(source.fill or 0.0)
    if levels:  # A missing-value indicator of a category.
        return [f"{fill!r} if {cell} is None else {source.get_breakpoints()[1].item()!r}"]
    value = _NOTATION.format_sum(lower_curve_argument(source, cell))
    if source.knots is None:
        return [f"{fill!r} if {cell} is None else {value}"]
    cell = f"None if {cell} is None else {value}" if source.transform else cell
    x, y = (map(repr, coordinates.tolist()) for coordinates in source.get_breakpoints())
    return [
        *_format_list(f"interpolate({cell}, (", x, ",),"),
        *_format_list("(", y, f",), fill={fill!r})"),
    ]


def _format_constant(name: str, value: object) -> str:
    if isinstance(value, tuple) and len(value) > 1:
        return wrap_pieces(_format_list(f"{name} = (", map(repr, value), ")"), "    ")
    return f"{name} = {value!r}"


def _format_list(prefix: str, items: Iterable[str], suffix: str) -> list[str]:
    """Format comma-separated `items` as tokens between which a line may break."""
    *leading_items, last_item = list(items) or [""]
    suffix = suffix if last_item else suffix.lstrip(",")
    tokens = [*(f"{item}," for item in leading_items), last_item + suffix]
    return [prefix + tokens[0], *tokens[1:]]


def _format_assignment(name: str, tokens: list[str]) -> str:
    return wrap_pieces([f"    {name} = {tokens[0]}", *tokens[1:]], _CONTINUATION_INDENT)
