"""Converts the fit of a standard curve to a `Network` that reads the table's columns."""

import re

import numpy as np

from sonn_tune.model.network import Network
from sonn_tune.model.parser import parse_template, quote_name
from sonn_tune.model.schema import Schema
from sonn_tune.trainer.standard_curves.fit import CurveFit, list_coefficients, rename_coefficients
from sonn_tune.trainer.standard_curves.screening import Axis
from sonn_tune.trainer.standard_curves.starts import get_stem
from sonn_tune.trainer.template.network import build_template_network
from sonn_tune.trainer.template.problem import TemplateProblem

_TOLERANCE = 1e-6  # Of a prediction, relative to the largest.


def build_curve_network(fit: CurveFit, axis: Axis, schema: Schema) -> Network | None:
    """Return None if the guards of a network would change the curve's values on its rows."""
    data, features = fit.data, schema.features
    columns = {features[axis.feature].name: data.x}
    x = np.zeros((len(data.x), len(features)))
    x[:, axis.feature] = data.x
    if axis.category is not None and data.levels is not None:
        columns[features[axis.category].name] = x[:, axis.category] = data.levels
    template = parse_template(_format_text(fit, axis, schema), columns)
    problem = TemplateProblem(template, columns, data.y)
    network = build_template_network(problem, fit.values, features)
    error = np.abs(network.predict(x) - fit.predictions).max()
    return network if error <= _TOLERANCE * np.abs(fit.predictions).max() else None


def _format_text(fit: CurveFit, axis: Axis, schema: Schema) -> str:
    """Write the curve in the table's columns, with coefficient names that no column has."""
    curve, reserved_names = fit.curve, {schema.target, *(f.column for f in schema.features)}
    new_names = {}
    for name in list_coefficients(curve.text):
        new_name = get_stem(name) if curve.term_count == 1 else name
        while new_name in reserved_names:
            new_name += "_"
        if axis.category is not None and name not in fit.shared:
            new_name += "[\0]"
        new_names[name] = new_name
    text = rename_coefficients(curve.text, new_names)
    text = re.sub(r"(\d)\*2\*pi", lambda match: f"{2 * int(match[1])}*pi", text)
    variable = quote_name(schema.features[axis.feature].name)
    if origin := fit.data.get_origin(curve):
        variable = f"({variable} {'-+'[origin < 0]} {abs(origin):.15g})"
    category = "" if axis.category is None else quote_name(schema.features[axis.category].name)
    return re.sub(r"\bx\b|\0", lambda match: variable if match[0] == "x" else category, text)
