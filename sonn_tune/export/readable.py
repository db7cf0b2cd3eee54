"""The equations and notes that the text, LaTeX and HTML formulas share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from sonn_tune.export.formula import simplify_program
from sonn_tune.export.notation import Notation, split_terms
from sonn_tune.export.notes import FUNCTION_DESCRIPTIONS, build_notes
from sonn_tune.export.rounding import Rounding, choose_rounding
from sonn_tune.export.template import TemplateFormatter
from sonn_tune.model.activations import ACTIVATIONS
from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.network import Network
from sonn_tune.model.parser import parse_fitted_template

# An equation as pieces between which a line may break.
Equation = list[str]

_KEYWORDS = {
    *FUNCTION_DESCRIPTIONS,
    *ACTIVATIONS,
    *["sqrt", "cos", "max", "min", "other", "missing", "if", "is", "else", "P", "Z"],
}
# Placeholders for spaces until an equation is split into pieces.
_NONBREAKING_SPACE, _BREAKING_SPACE = "\0", "\1"


@dataclass(frozen=True)
class Style:
    """How one output format writes each kind of token.

    `quote` formats user text, `name` a column that needs no quotes, `word` a keyword, and `numeral`
    a number given in Python syntax.
    """

    notation: Notation
    quote: Callable[[str], str]
    name: Callable[[str], str]
    word: Callable[[str], str]
    numeral: Callable[[str], str]
    arrow: str


def escape_nonprinting(text: str) -> str:
    """Escape newlines and other non-printing characters."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class PrintedFormula:
    """A model as titled `sections` of equations. `all_sections` adds the missing-cell rules."""

    def __init__(self, model: Model, style: Style) -> None:
        self._schema, self._style = model.schema, style
        self._program = simplify_program(_remove_floor(model))
        self._rounding = choose_rounding(model, self._program)
        self._notation = replace(
            style.notation,
            variable=cache(self._format_variable),
            number=self._format_parameter,
            function=self._format_keyword,
            round_exponent=self._rounding.round_value,
        )
        self._used_keywords: set[str] = set()
        stages, is_regression = self._program.stages, model.schema.task == "regression"
        names = {name for stage in stages for name in (*stage.inputs, *stage.lines)}
        self._reserved_names = _KEYWORDS | (names - {"s"} if is_regression else names)
        network, *other_networks = model.networks
        is_named = network.template and not other_networks and model.schema.exposure is None
        self.sections = dict(
            self._build_named_sections(network) if is_named else self._build_sections()
        )
        self.missing_rules = missing = list(self._build_missing_rules())
        self.all_sections = self.sections | ({"Missing cells": missing} if missing else {})
        self.notes = build_notes(model, self._used_keywords, self._rounding)

    def _build_named_sections(self, network: Network) -> Iterator[tuple[str, list[Equation]]]:
        """Yield the values of the coefficients, and then the formula as it was written."""
        assert network.template
        style, template = self._style, parse_fitted_template(network, self._schema)
        left_side, right_side = self._format_variable("s"), " ".join(template.text.split())
        if style.notation.fraction:  # The format is typeset, so the text cannot be copied.
            names = [
                style.name(f"{name}[{column}]" if column else name)
                for name, _, column in template.variables
            ]
            right_side = TemplateFormatter(names, self._notation, style.numeral).format_sum(
                template.expression
            )
        if template.has_log_target:
            left_side = f"{style.word('log')}({left_side})"
        # Unlike the rounded program, the text may combine several coefficients in one number.
        self._rounding = Rounding(self._rounding.digits + 1)
        yield (
            "Coefficients",
            [
                [f"{style.name(escape_nonprinting(name))} = {self._format_parameter(value)}"]
                for name, value in network.template.values.items()
            ],
        )
        yield "Output", [_make_equation(left_side, right_side)]

    def _build_sections(self) -> Iterator[tuple[str, list[Equation]]]:
        for stage in self._program.stages:
            right_sides = {
                name: self._format_input(source) for name, source in stage.inputs.items()
            }
            right_sides |= {
                name: self._notation.format_sum(line) for name, line in stage.lines.items()
            }
            yield (
                stage.title,
                [
                    _make_equation(self._format_variable(name), right_sides[name])
                    for name in right_sides
                ],
            )
        if self._schema.task != "regression":
            yield "Probabilities", self._build_probability_equations()

    def _build_probability_equations(self) -> list[Equation]:
        target, exp = self._format_name(self._schema.target), self._style.word("exp")
        probabilities = [
            f"P({target} = {self._quote_text(label)})" for label in self._schema.classes
        ]
        scores = list(map(self._format_variable, self._program.scores))
        if self._schema.task == "binary":
            return [
                _make_equation(
                    probabilities[1], f"1/(1 + {exp}({self._notation.minus}{scores[0]}))"
                )
            ]
        exponentials = [f"{exp}({score})" for score in scores]
        softmax_equations = [
            _make_equation(p, f"{exponential}/Z")
            for p, exponential in zip(probabilities, exponentials, strict=True)
        ]
        return [_make_equation("Z", " + ".join(exponentials)), *softmax_equations]

    def _build_missing_rules(self) -> Iterator[Equation]:
        word, features = self._style.word, self._schema.features
        if codes := [
            f"{self._quote_text(code)},{_BREAKING_SPACE}" for code in self._schema.missing
        ]:
            yield _make_equation(word("missing"), "".join(codes) + word("or an empty cell"))
        indices = sorted({source.feature for source in self._program.inputs.values()})
        for i in indices:
            if codes := [
                self._style.numeral(_format_float(code)) for code in features[i].missing_codes
            ]:
                cell = f"{self._format_column(i)} = {word(' or ').join(codes)}"
                yield _split_equation(cell + word(" counts as missing"))
        fill_values = {
            source.feature: self._format_parameter(source.fill or 0.0)
            for source in self._program.inline_inputs.values()
            if isinstance(source, Curve)
        }
        for i in indices:
            if (imputed := features[i].imputed_value) is not None:
                # A value far from 0, such as a date, needs more digits than a coefficient.
                digits = max(self._rounding.digits, 6)
                fill_values[i] = self._style.numeral(_format_float(float(f"{imputed:.{digits}g}")))
            if (level := features[i].missing_level) is not None:
                fill_values[i] = self._quote_text(features[i].levels[level])
        if pairs := [
            self._format_pair(self._format_column(i), value)
            for i, value in sorted(fill_values.items())
        ]:
            yield _split_equation(f",{_BREAKING_SPACE}".join(pairs))

    def _format_variable(self, name: str) -> str:
        source = self._program.inline_inputs.get(name)
        if isinstance(source, Lookup):
            return self._format_lookup(source)
        if source:
            return self._format_column(source.feature)
        if name == "s" and self._schema.task == "regression":
            return self._format_name(self._schema.target)
        return self._style.notation.variable(name)

    def _format_input(self, source: Input) -> str:
        if isinstance(source, Lookup):
            return self._format_lookup(source)
        value, word = self._format_column(source.feature), self._style.word
        fill = self._format_parameter(source.fill or 0.0)
        is_imputed = self._schema.features[source.feature].imputed_value is not None
        if source.knots is not None and len(source.knots) == 1:
            present = self._format_parameter(source.get_breakpoints()[1][0])
            if is_imputed:
                return present
            return f"{fill}{word(' if ')}{value}{word(' is missing, else ')}{present}"
        value = f"{self._format_keyword(source.transform)}({value})" if source.transform else value
        if source.knots is not None:
            x, y = source.get_breakpoints()
            knots = (
                self._style.numeral(_format_float(knot)) for knot in self._rounding.round_knots(x)
            )
            value = self._format_table("curve", value, list(zip(knots, y.tolist(), strict=True)))
        return (
            value
            if is_imputed
            else f"{value};{_BREAKING_SPACE}{self._format_pair(word('missing'), fill)}"
        )

    def _format_lookup(self, source: Lookup) -> str:
        column, levels = (
            self._format_column(source.feature),
            self._schema.features[source.feature].levels,
        )
        labels = [self._quote_text(levels[level]) for level in source.levels]
        if source.values.tolist() == [1]:
            self._used_keywords.add("[]")
            return f"[{column} = {labels[0]}]"
        pairs = zip(
            [*labels, self._format_keyword("other")], [*source.values.tolist(), 0.0], strict=True
        )
        return self._format_table("lookup", column, list(pairs))

    def _format_table(self, function: str, column: str, pairs: list[tuple[str, float]]) -> str:
        entries = f",{_BREAKING_SPACE}".join(
            self._format_pair(key, self._format_parameter(value)) for key, value in pairs
        )
        return f"{self._format_keyword(function)}({column}:{_BREAKING_SPACE}{entries})"

    def _format_pair(self, key: str, value: str) -> str:
        return f"{key} {self._style.arrow} {value}"

    def _format_column(self, index: int) -> str:
        feature = self._schema.features[index]
        name = self._format_name(feature.column)
        return f"{self._format_keyword(feature.part)}({name})" if feature.part else name

    def _format_name(self, column: str) -> str:
        is_identifier = (
            column.isidentifier() and column.isprintable() and column not in self._reserved_names
        )
        return self._style.name(column) if is_identifier else self._quote_text(column)

    def _quote_text(self, text: str) -> str:
        return self._style.quote(text).replace(" ", _NONBREAKING_SPACE)

    def _format_parameter(self, value: float) -> str:
        """Format `value`, with trailing zeros only if it was rounded: 3.00 is not exactly 3."""
        rounded, digits = self._rounding.round_value(value), self._rounding.get_digits(value)
        text = _format_float(rounded)
        if abs(rounded - value) > 1e-12 * abs(value) and not 10**digits <= abs(rounded) < 1e6:
            text = f"{value:#.{digits}g}".removesuffix(".")
        return self._style.numeral(text)

    def _format_keyword(self, word: str) -> str:
        self._used_keywords.add(word)
        return self._style.word(word)


def _remove_floor(model: Model) -> Model:
    """Remove a formula's lower limit of 0, which is no part of its law. A note states it."""
    if model.limits and model.limits[0] == 0 and all(network.formula for network in model.networks):
        return replace(model, limits=(None, model.limits[1]))
    return model


def _format_float(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")


def _make_equation(left: str, right: str) -> Equation:
    return _split_equation(f"{left} = {right}")


def _split_equation(text: str) -> Equation:
    return (
        _BREAKING_SPACE.join(split_terms(text))
        .replace(_NONBREAKING_SPACE, " ")
        .split(_BREAKING_SPACE)
    )
