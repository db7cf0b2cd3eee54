"""The formula as the page `formula.md`."""

import gc
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

from sonn_tune.export import text
from sonn_tune.export.coefficients import format_table
from sonn_tune.export.notes import summarize_model
from sonn_tune.export.order import sort_classes
from sonn_tune.model.coefficients import CoefficientTable
from sonn_tune.model.model import Model

_MAX_BASELINE_PARAMETERS = 1000


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """A large formula has many small objects and no cycle, so collection only doubles the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_disable_garbage_collection()
def render_formula_page(
    model: Model, linear: Model | None = None, coefficients: CoefficientTable | None = None
) -> str:
    """Format `model`, its `coefficients` and its `linear` baseline.

    User text appears only inside code fences.
    """
    blocks = ["# The model as a formula", *_format_blocks(model)]
    if coefficients:
        lines = [*coefficients.equations, "", *format_table(coefficients.coefficients)]
        lines += [f"\n{textwrap.fill(f'Warning: {text}', 96)}" for text in coefficients.warnings]
        blocks += ["## Standard errors", _format_fence("\n".join(lines)), coefficients.caption]
    if linear and linear.parameters <= _MAX_BASELINE_PARAMETERS:
        blocks += ["# The linear baseline", *_format_blocks(linear)]
    elif linear:
        blocks += [f"The linear baseline has {linear.parameters:,} parameters, too many to show."]
    return "\n\n".join(blocks) + "\n"


def _format_blocks(model: Model) -> list[str]:
    sections, notes = text.format_sections(sort_classes(model))
    blocks = [
        summarize_model(model) + " Evaluate the lines from top to bottom." * (len(sections) > 2)
    ]
    for title, body in sections.items():
        blocks += [f"## {title}", _format_fence(body)]
    return [*blocks, "## Notes", "\n".join(f"- {note}" for note in notes)]


def _format_fence(body: str) -> str:
    fence = "```" + max(re.findall("`+", body), key=len, default="")
    return f"{fence}text\n{body}\n{fence}"
