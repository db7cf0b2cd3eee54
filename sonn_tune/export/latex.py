"""The formula as a LaTeX document."""

import re

from sonn_tune.export.notation import Notation, wrap_pieces
from sonn_tune.export.notes import summarize_model
from sonn_tune.export.readable import PrintedFormula, Style, escape_nonprinting
from sonn_tune.model.model import Model

# Each equation is a paragraph of inline mathematics, which TeX breaks over lines and pages itself.
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=25mm]{geometry}
\usepackage{amsmath,iftex}
\newcommand{\name}[1]{\text{\ttfamily#1}}
\newcommand{\step}[1]{\par\smallskip\hangindent=2em\noindent$#1$\par}
\raggedright"""


def render(model: Model) -> str:
    functions, fraction = {"sqrt": r"\sqrt{{{}}}"}, r"\dfrac{{{}}}{{{}}}"
    notation = Notation(
        _format_variable, times=r"\,", power="{}^{{{}}}", functions=functions, fraction=fraction
    )
    style = Style(
        notation, _quote_text, _quote_text, r"\text{{{}}}".format, _format_numeral, r"\mapsto"
    )
    readable = PrintedFormula(model, style)
    body = [summarize_model(model)]
    for title, equations in readable.all_sections.items():
        body.append(f"\n\\subsection*{{{title}}}")
        for equation in equations:
            pieces = [p + r"\allowbreak\ {}" * p.endswith((",", ";")) for p in equation]
            body.append(f"\\step{{{wrap_pieces(pieces, '  ')}}}")
    body += ["\n\\subsection*{Notes}", "\n\n".join(readable.notes).replace("%", r"\%")]
    document = "\n".join([r"\begin{document}", *body, r"\end{document}"])
    return "\n".join([_PREAMBLE, *_declare_fallback_characters(document), document]) + "\n"


def _format_variable(name: str) -> str:
    if name == "exposure":
        return r"\text{exposure}"
    network, letter, index = re.findall(r"(?:n(\d+)_)?(\w)_?(.*)", name)[0]
    subscript = r"_{\mathrm{" + index.replace("_", r"\_") + "}}" if index else ""
    # The braces allow an exponent after the network's superscript.
    return f"{{{letter}^{{({network})}}{subscript}}}" if network else letter + subscript


def _format_numeral(text: str) -> str:
    digits, _, exponent = text.partition("e")
    return rf"{digits}{{\cdot}}10^{{{int(exponent)}}}" if exponent else digits


def _quote_text(text: str) -> str:
    """Escape `text`. The typewriter font has each ASCII character at its code for `\\symbol`."""
    escaped = re.sub(
        r"[\\{}$&#^_%~`\"]", lambda match: rf"\symbol{{{ord(match[0])}}}", escape_nonprinting(text)
    )
    return r"\name{" + escaped.replace(" ", r"\ ") + "}"


def _declare_fallback_characters(document: str) -> list[str]:
    """Make pdfLaTeX print the code of a character that its fonts lack, instead of failing."""
    codes = sorted({ord(c) for c in document if not (c.isascii() or c in _PDFLATEX_LETTERS)})
    lines = [rf"\DeclareUnicodeCharacter{{{code:04X}}}{{[U+{code:04X}]}}" for code in codes]
    return [r"\ifPDFTeX", *lines, r"\fi"] if lines else []


_PDFLATEX_LETTERS = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ°µ²³±×€"
