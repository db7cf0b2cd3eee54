"""The formula as SymPy expressions."""

from typing import Any

import numpy as np
import sympy

from sonn_tune.export.formula import simplify_program
from sonn_tune.export.order import sort_classes
from sonn_tune.model.inputs import Input, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.schema import Feature


class Label(sympy.Symbol):
    """A category: a constant that prints, and that `lambdify` passes on, as a string."""

    free_symbols: set[Any] = set()  # noqa: RUF012

    def _sympystr(self, _: Any) -> str:
        return repr(self.name)

    _pythoncode = _numpycode = _mpmathcode = _sympystr

    def _eval_Eq(self, other: Any) -> Any:
        return sympy.sympify(self == other) if isinstance(other, Label) else None


def build_sympy_expressions(model: Model) -> Any:
    """Return a regressor's prediction, or a dict from class label to probability."""
    model = sort_classes(model)
    program, schema = simplify_program(model), model.schema
    values = {
        name: _convert_input(i, schema.features[i.feature]) for name, i in program.inputs.items()
    }
    for name, line in program.lines.items():
        values[name] = line.evaluate(values, _SympyArithmetic())
    scores = [values[name] for name in program.scores]
    if not schema.classes:
        return scores[0]
    exponentials = [1] * (schema.task == "binary") + [
        _SympyArithmetic().call_function("exp", score) for score in scores
    ]
    return {
        label: exponential / sum(exponentials)
        for label, exponential in zip(schema.classes, exponentials, strict=True)
    }


class _SympyArithmetic:
    """Leaves functions unevaluated, since SymPy can take minutes without simplifying them."""

    def call_function(self, name: str, *arguments: Any) -> Any:
        if name == "clip":
            return self.call_function(
                "min", self.call_function("max", *arguments[:2]), arguments[2]
            )
        function = getattr(sympy, name.title() if name in ("max", "min", "abs") else name)
        return function(*arguments, evaluate=False)

    def raise_to_power(self, base: Any, exponent: float) -> Any:
        return base ** _convert_number(exponent)

    def sum_terms(self, terms: list[tuple[list[Any], float]]) -> Any:
        return sympy.Add(*(sympy.Mul(_convert_number(c), *factors) for factors, c in terms))


def _convert_number(value: float) -> Any:
    return sympy.Rational(value) if 2 * value % 1 == 0 else sympy.Float(value)


def _convert_input(source: Input, feature: Feature) -> Any:
    column = sympy.Symbol(feature.name)
    if isinstance(source, Lookup):
        conditions = (
            sympy.Eq(column, Label(feature.levels[i]), evaluate=False) for i in source.levels
        )
        return _make_piecewise(
            list(zip(map(_convert_number, source.values.tolist()), conditions, strict=True)), 0
        )
    value = getattr(sympy, source.transform)(column) if source.transform else column
    if source.knots is None:
        return value
    x, y = (side.tolist() for side in source.get_breakpoints())
    slopes = [0, *(np.diff(y) / np.diff(x)).tolist()]
    pieces = [
        (sympy.Add(y[i], slopes[i] * (value - x[i])), sympy.Lt(value, x[i], evaluate=False))
        for i in range(len(x))
    ]
    return _make_piecewise(pieces, y[-1]) if len(x) > 1 else _convert_number(y[0])


def _make_piecewise(pieces: list[tuple[Any, Any]], default: float) -> Any:
    return sympy.Piecewise(*pieces, (default, True), evaluate=False)
