"""The comparison of the final models: their sizes, scores, recommended uses and formulas."""

from dataclasses import dataclass, replace
from html import escape

import numpy as np
from markupsafe import Markup

from sonn_tune.export import text
from sonn_tune.export.notation import Notation
from sonn_tune.export.order import sort_classes
from sonn_tune.export.readable import PrintedFormula, Style, escape_nonprinting
from sonn_tune.final.models import FinalModels
from sonn_tune.model.model import Model
from sonn_tune.report.charts import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    Figure,
    build_axis,
    build_figure,
    build_log_axis,
    build_parameter_count_axis,
    build_scatter,
)
from sonn_tune.report.scores import ModelScore

_MAX_SHORT_PARAMETER_COUNT = 40  # The page expands these formulas initially.
_MAX_TYPESET_PARAMETER_COUNT = 600
_RECOMMENDED = "Recommended: no other single model has a clearly lower expected error."
# (display name, recommendation, colour) by model key.
_DESCRIPTIONS = {
    "model": ("model.json", "The best model that the study's settings allow.", BLUE),
    "compact": ("compact.json", "Fewer parameters, at a slightly higher error.", GREEN),
    "ensemble": ("ensemble.json", "For use where size does not matter.", PURPLE),
    "linear": ("Linear model", "A baseline.", GREY),
    "boosting": ("Gradient boosting", "A baseline.", ORANGE),
}
# Unlike the character, this drawing stretches to the height of the radicand.
_RADICAL_SIGN = (
    '<svg viewBox="0 0 10 10" preserveAspectRatio="none" role="img"><title>√</title>'
    '<path d="M0 6.5 2 6 5.5 10 10 0" vector-effect="non-scaling-stroke"/></svg>'
)
_HTML_NOTATION = Notation(
    variable="<var>{}</var>".format,
    times="·",
    minus="−",
    power="{}<sup>{}</sup>",
    functions={"sqrt": f"<span class=root>{_RADICAL_SIGN}{{}}</span>"},
    fraction="<span class=fraction><span>{}</span><span>{}</span></span>",
)


@dataclass(frozen=True)
class TypesetFormula:
    """A formula as HTML, and as `plain_text` for the clipboard."""

    equations: list[Markup]
    missing_value_rules: list[Markup]
    notes: list[str]
    plain_text: str


@dataclass(frozen=True)
class ModelChoice:
    """A row of the comparison table. `duplicate_names` are other files with the same model."""

    key: str
    name: str
    recommendation: str
    colour: str
    parameter_count: int
    score: ModelScore | None
    formula: TypesetFormula | None
    duplicate_names: tuple[str, ...] = ()

    @property
    def is_short(self) -> bool:
        return self.parameter_count <= _MAX_SHORT_PARAMETER_COUNT

    @property
    def is_baseline(self) -> bool:
        return not self.name.endswith(".json")


def list_model_choices(
    final_models: FinalModels, scores: dict[str, ModelScore], x: np.ndarray
) -> list[ModelChoice]:
    """List the distinct models by ascending parameter count, followed by the baselines.

    Two models are duplicates if they have equal parameter counts and equal predictions for `x`.
    """
    choices: dict[object, ModelChoice] = {}
    for key in {**final_models.models, **scores}:
        model = final_models.models.get(key)
        parameter_count = model.parameters if model else scores[key].parameter_count
        name, recommendation, colour = _describe_model(key, parameter_count)
        if key == final_models.recommended:
            recommendation = _RECOMMENDED
        fingerprint = (parameter_count, model.predict(x).tobytes()) if model else key
        if original := choices.get(fingerprint):
            duplicate_names = (*original.duplicate_names, name)
            choices[fingerprint] = replace(original, duplicate_names=duplicate_names)
        else:
            is_readable = parameter_count <= _MAX_TYPESET_PARAMETER_COUNT
            formula = typeset_formula(model) if model and is_readable else None
            choices[fingerprint] = ModelChoice(
                key, name, recommendation, colour, parameter_count, scores.get(key), formula
            )
    return sorted(choices.values(), key=lambda choice: (choice.is_baseline, choice.parameter_count))


def plot_error_by_size(choices: list[ModelChoice], metric_label: str) -> Figure:
    """Plot the test score against the parameter count. A line joins the study's own models."""
    scores = [(choice, choice.score) for choice in choices if choice.score]
    line_x = [choice.parameter_count for choice, _ in scores if not choice.is_baseline]
    line_y = [score.value for choice, score in scores if not choice.is_baseline]
    line = {"color": GREY, "width": 1}
    traces = [build_scatter(line_x, line_y, "lines", line=line, hoverinfo="skip")]
    traces += [_build_score_marker(choice, score) for choice, score in scores]
    x_axis = build_parameter_count_axis([choice.parameter_count for choice, _ in scores])
    title, errors = f"Test {metric_label}", [score.value for _, score in scores]
    spans_a_decade = 0 < 10 * min(errors) < max(errors)
    y_axis = build_log_axis(title, errors) if spans_a_decade else build_axis(title)
    return build_figure(traces, x_axis, y_axis, 340, showlegend=False)


def typeset_formula(model: Model) -> TypesetFormula:
    """Format the equations of `model` as HTML and as plain text."""
    style = Style(_HTML_NOTATION, _quote_label, "<var>{}</var>".format, str, _format_numeral, "→")
    readable = PrintedFormula(sort_classes(model), style)
    equations = [equation for section in readable.sections.values() for equation in section]
    return TypesetFormula(
        equations=[Markup(" ".join(equation)) for equation in equations],
        missing_value_rules=[Markup(" ".join(equation)) for equation in readable.missing_rules],
        notes=readable.notes,
        plain_text="\n".join(text.format_equations(model)),
    )


def _describe_model(key: str, parameter_count: int) -> tuple[str, str, str]:
    """Return the display name, the recommendation and the colour of the model `key`."""
    if key in _DESCRIPTIONS:
        return _DESCRIPTIONS[key]
    if parameter_count <= _MAX_SHORT_PARAMETER_COUNT:
        return f"{key}.json", "Short enough to print or to evaluate by hand.", GREEN
    return f"{key}.json", "For a spreadsheet or an embedded device.", GREEN


def _build_score_marker(choice: ModelChoice, score: ModelScore) -> Figure:
    """Build the marker of one model, with an error bar that is clipped at 0."""
    symbol = "diamond" if choice.is_baseline else 0
    return build_scatter(
        [choice.parameter_count],
        [score.value],
        name=choice.name,
        marker={"color": choice.colour, "size": 12, "symbol": symbol},
        error_y={
            "array": [score.margin_of_error],
            "arrayminus": [min(score.margin_of_error, score.value)],
            "color": choice.colour,
            "width": 0,
        },
        hovertemplate="%{y} with %{x:,} parameters",
    )


def _quote_label(label: str) -> str:
    return f"‘{escape(escape_nonprinting(label))}’"


def _format_numeral(numeral: str) -> str:
    """Convert a numeral such as `1.5e-07` to scientific notation in HTML."""
    mantissa, _, exponent = numeral.partition("e")
    html = f"{mantissa}×10<sup>{int(exponent)}</sup>" if exponent else mantissa
    return html.replace("-", "−")
