"""The text of a formula is parsed with the usual precedence, and mistakes are located."""

import re

import numpy as np
import pytest

from sonn_tune.errors import InputError
from sonn_tune.model.formula import evaluate_expression
from sonn_tune.model.parser import parse_template, quote_name
from sonn_tune.model.template import Variable

COLUMNS = ["x", "y", "dose (mg)", "enzyme", "a`b"]
X, A, B = 1.7, 0.6, 2.3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2 + a - -b", -(X**2) + A + B),
        ("a/b/x*2", A / B / X * 2),
        ("x**-a^b", X ** -(A**B)),
        ("(x^2)^3 + 2^3^2", X**6 + 512),
        ("a*-x/-b", A * X / B),
        ("(a - x)^(1 + 2)/(a - b)", (A - X) ** 3 / (A - B)),
        ("1.5e-3*x + .5 + 2.", 1.5e-3 * X + 2.5),
        ("sqrt(x)^a + ln(b) + log10(x)", X ** (A / 2) + np.log(B) + np.log10(X)),
        ("tan(x) + cos(pi*a) + arctan(b)", np.tan(X) + np.cos(np.pi * A) + np.arctan(B)),
        ("abs(a - x)*sinh(a)/cosh(b)", abs(A - X) * np.sinh(A) / np.cosh(B)),
        ("a × x − b", A * X - B),
    ],
)
def test_parsed_expression_has_expected_value(text, expected):
    template = parse_template(text, COLUMNS)
    inputs = [{"x": X, "a": A, "b": B}[variable.name] for variable in template.variables]
    assert evaluate_expression(template.expression, inputs, np, False) == pytest.approx(expected)


def test_variables_are_columns_and_shared_coefficients():
    template = parse_template("log(y) = V*`dose (mg)`/(K[enzyme] + 'dose (mg)') + V", COLUMNS)
    assert template.variables == (
        Variable("V", True),
        Variable("dose (mg)"),
        Variable("K", True, "enzyme"),
    )
    assert (template.target, template.has_log_target) == ("y", True)
    assert template.text.startswith("V*")


@pytest.mark.parametrize("column", COLUMNS)
def test_quoted_name_is_parsed_as_its_column(column):
    assert parse_template(quote_name(column), COLUMNS).columns == [column]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a*expp(x)", "position 3: 'expp' is not a function. Write 'exp'"),
        ("k(x + 1)", "or write k*(...) for a product"),
        ("K[enzym]*x", "position 3: 'enzym' is not a column. Write 'enzyme'"),
        ("a*`dose mg`", "position 3: 'dose mg' is not a column. Write 'dose (mg)'"),
        ("2x", "position 2: an operator is missing before 'x'"),
        ("a*(x + 1", "position 9: expected ')', but found the end"),
        ("a*x)", "position 4: expected an operator, but found ')'"),
        ("a +", "position 4: expected a number"),
        ("", "position 1: expected a number"),
        ("x.real", "position 2: expected an operator"),
        ("__import__('os')", "'__import__' is not a function"),
        ("a*exp", "'exp' is a function"),
        ("a*x²", "Write a power with ^"),
        ("x[enzyme]", "'x' is a column"),
        ("K[enzyme] + K", "position 13: 'K' must have the same [column]"),
        ("1/y = a*x", "the left side of ="),
        ("x^9^9^9^9", "this number is inf"),
        ("1e999*x", "this number is inf"),
        ("(" * 500 + "x" + ")" * 500, "nested more than 16 levels"),
        ("x^" * 500 + "x", "nested more than 16 levels"),
        ("x+" * 10**6, "the limit is 2,000"),
    ],
    ids=lambda value: value[:20],
)
def test_mistake_is_located(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_template(text, COLUMNS)
