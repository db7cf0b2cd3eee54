"""Gives names to the numbers of a discovered formula or of a linear model."""

from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import (
    ONE,
    WHOLE_POWERS,
    Expression,
    Factor,
    Parameter,
    Term,
    evaluate_expression,
    make_sum,
)
from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.model.network import Network
from sonn_tune.model.parser import quote_name
from sonn_tune.model.schema import Schema
from sonn_tune.model.template import Template, Variable, make_power


def convert_linear_model(network: Network) -> Network:
    """Return a network without neurons as a formula.

    A category's first level is its reference, and so is the first of three or more classes.
    """
    inputs, columns, bias = list[Input](), list[Floats](), network.head.bias
    for source, weights in zip(network.inputs, network.with_full_head().head.weights, strict=True):
        if isinstance(source, Lookup):
            reference = source.values[0] if len(source.levels) > 1 else 0.0
            bias = bias + reference * weights
            for level, value in zip(source.levels, source.values, strict=True):
                inputs.append(Lookup(source.feature, np.array([level]), np.ones(1)))
                columns.append((value - reference) * weights)
        else:
            inputs.append(source)
            columns.append(weights)
    if len(bias) > 1:
        columns, bias = [column - column[0] for column in columns], bias - bias[0]
    formula = tuple(
        make_sum(
            *(
                Term(Parameter(float(column[output])), (Factor(index),))
                for index, column in enumerate(columns)
                if column[output]
            ),
            Term(Parameter(float(bias[output]))),
        )
        for output in range(len(bias))
    )
    return replace(network, inputs=tuple(inputs)).with_formula(formula)


def format_input_name(schema: Schema, source: Input) -> str:
    feature = schema.features[source.feature]
    column = quote_name(feature.name)
    if isinstance(source, Lookup):
        return f"[{column} = {feature.levels[source.levels[0]]!r}]"
    return column if source.knots is None else f"[{column} is missing]"


def has_only_raw_inputs(network: Network) -> bool:
    """Whether each input is a column, a category or an indicator, and not a learned curve."""
    curves = (source for source in network.inputs if isinstance(source, Curve))
    return not any(curve.parameters or curve.transform for curve in curves)


@dataclass
class ParameterNamer:
    """Converts the outputs of a formula to templates, and collects their `parameters` by name.

    `columns` has the values of the formula's inputs by name, in order.
    """

    columns: dict[str, Floats]
    parameters: dict[str, Parameter] = field(default_factory=dict)

    def convert_output(self, output: Expression) -> Template:
        """Replace each parameter but 0 and ±1 by a coefficient: `c1`, `c2` and so on."""
        variables = list(map(Variable, self.columns))

        def add_coefficient(parameter: Parameter) -> Factor:
            names = (f"c{number}" for number in count(1))
            name = next(n for n in names if n not in self.parameters and n not in self.columns)
            self.parameters[name] = parameter
            variables.append(Variable(name, is_coefficient=True))
            return Factor(len(variables) - 1)

        def convert_term(term: Term) -> Term:
            if abs(term.coefficient.value) in (0, 1):
                return Term(term.coefficient, tuple(map(convert_factor, term.factors)))
            return Term(
                ONE, (add_coefficient(term.coefficient), *map(convert_factor, term.factors))
            )

        def convert_factor(factor: Factor) -> Factor:
            base, exponent = factor
            new_base = base if isinstance(base, int) else convert_expression(base)
            if abs(exponent.value) in (0, 1) or self._has_negative_base(factor):
                return Factor(new_base, exponent)
            operand = make_sum(Term(ONE, (Factor(new_base),)))
            return Factor(make_power(operand, add_coefficient(exponent)))

        def convert_expression(expression: Expression) -> Expression:
            return Expression(expression.activation, tuple(map(convert_term, expression.terms)))

        return Template("", convert_expression(output), tuple(variables))

    def _has_negative_base(self, factor: Factor) -> bool:
        """Such a base allows only a whole exponent, which is therefore not an estimate."""
        base = make_sum(Term(ONE, (Factor(factor.base),)))
        values = evaluate_expression(base, list(self.columns.values()), np)
        return factor.exponent.value in WHOLE_POWERS and bool(np.min(values) < 0)
