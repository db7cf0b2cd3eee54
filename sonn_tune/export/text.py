"""The formula as plain text."""

import textwrap

from sonn_tune.export.notation import Notation, wrap_pieces
from sonn_tune.export.notes import summarize_model
from sonn_tune.export.order import sort_classes
from sonn_tune.export.readable import PrintedFormula, Style
from sonn_tune.model.model import Model

# `repr` quotes a name, keeps its letters, and escapes non-printing characters.
_STYLE = Style(Notation(), quote=repr, name=str, word=str, numeral=str, arrow="->")
_MAX_ONE_LINE_PARAMETERS, _MAX_ONE_LINE_LENGTH = 30, 160


def render(model: Model) -> str:
    sections, notes = format_sections(model)
    sections["Notes"] = "\n".join(textwrap.fill(note, 96) for note in notes)
    blocks = (f"{title}\n{textwrap.indent(body, '  ')}" for title, body in sections.items())
    return "\n\n".join([summarize_model(model), *blocks]) + "\n"


def format_sections(model: Model) -> tuple[dict[str, str], list[str]]:
    """Return the formatted equations by section title, and the notes."""
    readable = PrintedFormula(model, _STYLE)
    sections = {
        title: "\n".join(wrap_pieces(equation, "      ") for equation in equations)
        for title, equations in readable.all_sections.items()
    }
    return sections, readable.notes


def format_equations(model: Model) -> list[str]:
    """Return each equation as one string, without titles or notes."""
    sections = PrintedFormula(sort_classes(model), _STYLE).sections
    return [" ".join(equation) for section in sections.values() for equation in section]


def format_one_line(model: Model) -> str | None:
    """Return the whole formula as one line, or None if it is too long.

    A formula with named coefficients precedes their values, and has no limit.
    """
    if len(model.networks) == 1 and model.networks[0].template:
        *values, formula = format_equations(model)
        return "; ".join([formula, *values])
    line = (
        "; ".join(format_equations(model)) if model.parameters <= _MAX_ONE_LINE_PARAMETERS else None
    )
    return line if line and len(line) <= _MAX_ONE_LINE_LENGTH else None
