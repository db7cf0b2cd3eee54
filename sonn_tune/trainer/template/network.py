"""Converts a fitted template to a `Network`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import exp

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import (
    ONE,
    Expression,
    Factor,
    Parameter,
    Term,
    evaluate_expression,
    make_sum,
    map_factors,
)
from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.model.network import Head, Network
from sonn_tune.model.schema import Feature
from sonn_tune.model.template import (
    FittedTemplate,
    allow_signed_bases,
    bind_coefficients,
    split_power,
)
from sonn_tune.trainer.template.problem import TemplateProblem

_MAX_UNSCALED_DECADE = 4
_MAX_UNCENTERED_ARGUMENT, _MAX_FLOAT_LOGARITHM = 50, 700


def list_entry_names(problem: TemplateProblem, features: Sequence[Feature]) -> list[str]:
    """Name each entry of `problem`: `Km`, or `Km[label]` for a category."""
    labels = {feature.name: feature.levels for feature in features}
    variables = [problem.template.variables[index] for index in problem.variable_indices]
    return [
        f"{name}[{labels[column][level]}]" if column else name
        for (name, _, column), level in zip(variables, problem.levels, strict=True)
    ]


def build_template_network(
    problem: TemplateProblem, values: Floats, features: Sequence[Feature]
) -> Network:
    """Return the regressor that computes the template with `values` from the matrix of `features`.

    A missing number is read as its column's median. A missing or unseen category gets the median
    of each coefficient over the categories.
    """
    template, feature_indices = problem.template, {f.name: i for i, f in enumerate(features)}
    inputs: list[Input] = []
    replacements, decades = list[Term](), list[int]()
    for index, (name, is_coefficient, column) in enumerate(template.variables):
        is_entry, input_term = problem.variable_indices == index, Term(ONE, (Factor(len(inputs)),))
        cells = values[is_entry] if is_coefficient else problem.columns[name]
        median = float(np.median(cells))
        if column:
            inputs.append(Lookup(feature_indices[column], problem.levels[is_entry], cells - median))
            replacements.append(Term(ONE, (Factor(make_sum(input_term, Term(Parameter(median)))),)))
        elif is_coefficient:
            replacements.append(Term(Parameter(median)))
            continue
        else:
            inputs.append(Curve(feature_indices[name], fill=median))
            replacements.append(input_term)
        decades.append(_choose_decade(cells))
    expression = allow_signed_bases(bind_coefficients(template, replacements))
    input_values = [i.apply(problem.columns[features[i.feature].name]) for i in inputs]
    formula = map_factors((expression,), partial(_center_exponential, input_values))
    head = Head(np.arange(0), np.zeros((0, 1)), np.zeros(1))
    network = Network(
        "regression", tuple(inputs), (), head, "log" if template.has_log_target else "identity"
    )
    named_values = dict(zip(list_entry_names(problem, features), values.tolist(), strict=True))
    return replace(
        network.with_formula(formula, tuple(decades)),
        template=FittedTemplate(template.text, named_values),
    )


@np.errstate(all="ignore")
def _center_exponential(input_values: list[Floats], factor: Factor) -> Factor:
    """Move a constant out of an `exp` that its guard would clip, as in a steep Arrhenius law."""
    base, exponent = factor
    if isinstance(base, int) or base.activation != "exp" or split_power(base):
        return factor
    arguments = evaluate_expression(make_sum(*base.terms), input_values, np, guarded=False)
    center = float(np.ravel(arguments)[np.abs(arguments).argmin()])
    if not _MAX_UNCENTERED_ARGUMENT < abs(center) < _MAX_FLOAT_LOGARITHM:
        return factor
    centered = Expression("exp", (*base.terms, Term(Parameter(-center))))
    return Factor(make_sum(Term(Parameter(exp(center)), (Factor(centered),))), exponent)


def _choose_decade(cells: Floats) -> int:
    decade = round(np.log10(np.median(np.abs(cells[cells != 0])))) if cells.any() else 0
    return decade if abs(decade) > _MAX_UNSCALED_DECADE else 0
