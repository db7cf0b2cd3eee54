"""Parses the text of a formula into a `Template`, by recursive descent. No text is executed."""

import math
import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import NamedTuple, NoReturn

import numpy as np

from sonn_tune.errors import InputError
from sonn_tune.model.activations import ACTIVATIONS, FunctionName
from sonn_tune.model.formula import (
    ONE,
    Expression,
    Factor,
    Parameter,
    Term,
    collect_inputs,
    evaluate_expression,
    make_sum,
)
from sonn_tune.model.network import Network
from sonn_tune.model.schema import Schema
from sonn_tune.model.template import Template, Variable, make_power

_MAX_LENGTH, _MAX_DEPTH = 2000, 16
_FUNCTIONS: dict[str, FunctionName | None] = {
    **{name: name for name in ACTIVATIONS if name != "reciprocal"},
    **{"sqrt": None, "ln": "log", "arctan": "atan"},
}
_NAME = r"[^\W\d]\w*"
_TOKEN = re.compile(
    rf"(?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)|(?P<name>{_NAME})"
    r"""|(?P<quoted>`([^`]|``)+`|'([^']|'')+'|"([^"]|"")+")|(?P<symbol>\*\*|\S)"""
)
# Typographic operators, as pasted from a paper. Superscripts would otherwise be part of a name.
_SYMBOLS = {"**": "^", "−": "-", "×": "*", "·": "*"}
_SUPERSCRIPT = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹]")


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_template(text: str, columns: Collection[str]) -> Template:
    """Parse `text`. A name that is not in `columns`, a function or `pi` is a coefficient.

    The text may begin with `column =` or `log(column) =`. Raise InputError, with the position of
    the mistake, if it is not a formula.
    """
    if len(text) > _MAX_LENGTH:
        raise InputError(
            f"The formula has {len(text):,} characters, and the limit is {_MAX_LENGTH:,}. "
            "Write a shorter one."
        )
    return _Parser(text, columns).parse_equation()


def parse_fitted_template(network: Network, schema: Schema) -> Template:
    """Parse the text of `network.template`, whose columns are those that `network` reads."""
    assert network.template
    columns = [schema.features[source.feature].name for source in network.inputs]
    template = parse_template(network.template.text, columns)
    return template._replace(has_log_target=network.link == "log")


def quote_name(column: str) -> str:
    """Return `column` as it is written in a formula."""
    return column if re.fullmatch(_NAME, column) else f"`{column.replace('`', '``')}`"


class _Parser:
    """Each `_parse` method consumes the tokens of one grammar rule."""

    def __init__(self, text: str, columns: Collection[str]) -> None:
        self._text, self._columns = text, columns
        self._tokens = [*map(_make_token, _TOKEN.finditer(text)), _Token("end", "", len(text))]
        self._index, self._depth = 0, 0
        self._variables: list[Variable] = []

    def parse_equation(self) -> Template:
        target, has_log_target = None, False
        if any(token[:2] == ("symbol", "=") for token in self._tokens):
            target, has_log_target = self._parse_left_side()
        text = self._text[self._token.position :].strip()
        expression = self._parse_sum()
        self._expect("")
        return Template(text, expression, tuple(self._variables), target, has_log_target)

    @property
    def _token(self) -> _Token:
        return self._tokens[self._index]

    def _accept(self, *symbols: str) -> bool:
        is_match = self._token.kind in ("symbol", "end") and self._token.text in symbols
        self._index += is_match
        return is_match

    def _expect(self, symbol: str) -> None:
        if self._accept(symbol):
            return
        if self._token.kind in ("name", "number", "quoted") or self._token.text == "(":
            raise self._create_error(
                f"an operator is missing before {self._token.text!r}. A product needs *"
            )
        self._reject_token(repr(symbol) if symbol else "an operator")

    def _reject_token(self, expected: str) -> NoReturn:
        actual = repr(self._token.text) if self._token.text else "the end"
        raise self._create_error(f"expected {expected}, but found {actual}")

    def _create_error(self, message: str, token: _Token | None = None) -> InputError:
        position = (token or self._token).position
        start = max(0, position - 60)
        excerpt = "".join(c if c.isprintable() else " " for c in self._text[start : position + 30])
        return InputError(
            f"The formula has a mistake at position {position + 1}: {message}.\n"
            f"  {excerpt}\n  {' ' * (position - start)}^"
        )

    def _reject_name(self, kind: str, token: _Token, known_names: Iterable[str]) -> NoReturn:
        names = sorted(known_names)
        matches = get_close_matches(token.text, names, 1)
        remedy = f"Write {matches[0]!r}" if matches else f"Use one of {', '.join(names[:20])}"
        if kind == "function" and not matches:
            remedy += f", or write {token.text}*(...) for a product"
        raise self._create_error(f"{token.text!r} is not a {kind}. {remedy}", token)

    def _parse_left_side(self) -> tuple[str, bool]:
        match [token.text for token in self._tokens[:5]]:
            case ["log" | "ln", "(", name, ")", "="]:
                self._index = 5
                return name, True
            case [name, "=", *_]:
                self._index = 2
                return name, False
            case _:
                raise self._create_error("the left side of = must be the target or log(target)")

    def _parse_sum(self) -> Expression:
        terms = [self._parse_product()]
        while self._token.kind == "symbol" and self._token.text in ("+", "-"):
            terms.append(self._parse_product())
        return make_sum(*terms)

    def _parse_sign(self) -> Parameter:
        sign = ONE
        while (is_minus := self._accept("-")) or self._accept("+"):
            sign = -sign if is_minus else sign
        return sign

    def _parse_product(self) -> Term:
        sign, factors, is_divisor = self._parse_sign(), [], False
        while True:
            base, exponent = self._parse_power()
            factors.append(Factor(base, -exponent if is_divisor else exponent))
            if not ((is_divisor := self._accept("/")) or self._accept("*")):
                return Term(sign, tuple(factors))
            sign *= self._parse_sign()

    def _parse_power(self) -> Factor:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise self._create_error(
                f"the formula is nested more than {_MAX_DEPTH} levels deep. Simplify it"
            )
        factor = self._parse_operand()
        if self._accept("^"):
            base, token = _convert_to_sum(factor), self._token
            exponent = make_sum(Term(self._parse_sign(), (self._parse_power(),)))
            if collect_inputs([exponent]):
                factor = Factor(make_power(base, Factor(exponent)))
            else:
                value = self._evaluate_constant(exponent, token)
                factor = Factor(factor.base if factor.exponent == ONE else base, value)
        self._depth -= 1
        return factor

    @np.errstate(all="ignore")
    def _evaluate_constant(self, expression: Expression, token: _Token) -> Parameter:
        value = float(evaluate_expression(expression, (), np, guarded=False))
        if not math.isfinite(value):
            raise self._create_error(f"this number is {value}. Write a finite one", token)
        return Parameter(value, fixed=True)

    def _parse_operand(self) -> Factor:
        token = self._token
        if self._accept("("):
            return Factor(self._parse_closed_sum())
        if token.kind in ("symbol", "end"):
            self._reject_token("a number, a name or '('")
        self._index += 1
        if token.kind == "name" and self._accept("("):
            if token.text not in _FUNCTIONS:
                self._reject_name("function", token, _FUNCTIONS)
            name, argument = _FUNCTIONS[token.text], self._parse_closed_sum()
            if name is None:
                return Factor(argument, Parameter(0.5, fixed=True))
            return Factor(Expression(name, argument.terms))
        if token.kind == "number" or (
            token.text in ("pi", "π") and token.text not in self._columns
        ):
            value = float(token.text) if token.kind == "number" else math.pi
            number = make_sum(Term(Parameter(value, fixed=True)))
            self._evaluate_constant(number, token)
            return Factor(number)
        return Factor(self._parse_variable(token))

    def _parse_closed_sum(self) -> Expression:
        expression = self._parse_sum()
        self._expect(")")
        return expression

    def _parse_variable(self, token: _Token) -> int:
        """Return the index of the variable that begins with `token`."""
        name, is_coefficient, category_column = token.text, token.text not in self._columns, None
        if is_coefficient and token.kind == "quoted":
            self._reject_name("column", token, self._columns)
        if is_coefficient and name in _FUNCTIONS:
            raise self._create_error(f"{name!r} is a function. Write {name}(...)", token)
        if is_coefficient and _SUPERSCRIPT.search(name):
            raise self._create_error(f"{name!r} has a superscript. Write a power with ^", token)
        if self._accept("["):
            if not is_coefficient:
                raise self._create_error(
                    f"{name!r} is a column. Only a coefficient takes [column]", token
                )
            if (category_column := self._token.text) not in self._columns:
                self._reject_name("column", self._token, self._columns)
            self._index += 1
            self._expect("]")
        variable = Variable(name, is_coefficient, category_column)
        if variable not in self._variables:
            if any(other.name == name for other in self._variables):
                raise self._create_error(
                    f"{name!r} must have the same [column] wherever it occurs", token
                )
            self._variables.append(variable)
        return self._variables.index(variable)


def _make_token(match: re.Match[str]) -> _Token:
    kind, text = str(match.lastgroup), match[0]
    if kind == "quoted":
        return _Token(kind, text[1:-1].replace(text[0] * 2, text[0]), match.start())
    return _Token(kind, _SYMBOLS.get(text, text), match.start())


def _convert_to_sum(factor: Factor) -> Expression:
    base, exponent = factor
    is_sum = isinstance(base, Expression) and base.activation is None and exponent == ONE
    return base if is_sum else make_sum(Term(ONE, (factor,)))  # type: ignore[return-value]
