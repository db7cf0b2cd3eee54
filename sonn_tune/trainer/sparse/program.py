"""A formula on given rows as a function of one parameter vector, with its derivatives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.activations import ACTIVATIONS
from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import (
    MIN_POSITIVE,
    WHOLE_POWERS,
    Expression,
    Factor,
    Formula,
    Parameter,
    Term,
)
from sonn_tune.trainer.sparse.rows import Rows

Mask = NDArray[np.bool_]

_EPSILON = 1e-70  # Added to a subexpression's value, so that a product can be divided by it.


class Node(NamedTuple):
    """An `expression` with the indices of its terms, enclosing term, factor and output.

    `parent` is None for an output's own sum.
    """

    expression: Expression
    terms: slice
    parent: int | None
    factor: int
    output: int


class ForwardPass(NamedTuple):
    """Each term without its coefficient, each node's argument and value, and the scores."""

    theta: Floats
    products: Floats
    arguments: list[Floats]
    values: list[Floats]
    scores: Floats


class Program:
    """The vector `theta` holds each term's coefficient, then each factor's exponent.

    `free` lists the indices that are not `fixed`. Each belongs to the term `term_of` and the output
    `output_of`, and those from `first_exponent` on are exponents.
    """

    def __init__(self, formula: Formula, rows: Rows) -> None:
        self.rows, self.nodes, self.terms = rows, list[Node](), list[Term]()
        self.factors: list[tuple[int, Factor]] = []
        self.node_of: list[Node] = []
        for output, expression in enumerate(formula):
            self._add_node(expression, None, -1, output)
        term_count = len(self.terms)
        parameters = [t.coefficient for t in self.terms] + [f.exponent for _, f in self.factors]
        self.initial_theta = np.array([parameter.value for parameter in parameters])
        self.fixed = np.array([parameter.fixed for parameter in parameters], bool)
        free = [index for index, parameter in enumerate(parameters) if not parameter.fixed]
        self.free, self.first_exponent = np.array(free, np.intp), sum(i < term_count for i in free)
        term_indices = [i if i < term_count else self.factors[i - term_count][0] for i in free]
        self.term_of = np.array(term_indices, int)
        self.output_of = np.array([self.node_of[index].output for index in term_indices], int)
        self._precompute_constants([i - term_count for i in free[self.first_exponent :]])

    def _add_node(
        self, expression: Expression, parent: int | None, factor_index: int, output: int
    ) -> None:
        """Append `expression`, and then its subexpressions."""
        first_term = len(self.terms)
        self.terms += expression.terms
        node = Node(expression, slice(first_term, len(self.terms)), parent, factor_index, output)
        self.nodes.append(node)
        self.node_of += [node] * len(expression.terms)
        for term_index, term in enumerate(expression.terms, first_term):
            for factor in term.factors:
                self.factors.append((term_index, factor))
                if isinstance(factor.base, Expression):
                    self._add_node(factor.base, term_index, len(self.factors) - 1, output)

    def _precompute_constants(self, free_factors: list[int]) -> None:
        """Compute once the products and logarithms that no free parameter changes."""
        self._fixed_products = np.ones((len(self.terms), len(self.rows)))
        self._log_bases = np.zeros((len(free_factors), len(self.rows)))
        self._log_row_of = {factor: row for row, factor in enumerate(free_factors)}
        incidence = np.zeros((len(self.terms), len(free_factors)))
        for index, (term_index, (base, exponent)) in enumerate(self.factors):
            if isinstance(base, int) and not exponent.fixed:
                self._log_bases[self._log_row_of[index]] = self.rows.log_x[base]
                incidence[term_index, self._log_row_of[index]] = 1
            elif isinstance(base, int):
                self._fixed_products[term_index] *= self.rows.x[base] ** exponent.value
        self._varying_terms = np.flatnonzero(incidence.any(axis=1))
        self._incidence, self._log_inputs = incidence[self._varying_terms], self._log_bases.copy()
        self._free_exponents = self.free[self.first_exponent :]

    def forward(self, theta: Floats) -> ForwardPass:
        """Scores are not finite if a logarithm, a root or a divisor has an argument <= 0."""
        products, exponents = self._fixed_products.copy(), theta[len(self.terms) :].tolist()
        if len(self._varying_terms):
            log_products = (self._incidence * theta[self._free_exponents]) @ self._log_inputs
            products[self._varying_terms] *= np.exp(log_products)
        scores, arguments, values = np.empty_like(self.rows.y), [], []
        for expression, terms, parent, factor, output in reversed(self.nodes):
            value = argument = np.dot(theta[terms], products[terms])
            if parent is None:
                scores[output] = argument
            else:
                if expression.activation:
                    value = ACTIVATIONS[expression.activation].value(argument, np)
                value, exponent = value + _EPSILON, exponents[factor]
                if exponent not in WHOLE_POWERS and value.min() <= MIN_POSITIVE:
                    products[parent] = np.nan
                products[parent] *= value if exponent == 1 else value**exponent
            arguments.append(argument)
            values.append(value)
        return ForwardPass(theta, products, arguments[::-1], values[::-1], scores)

    def backward(self, state: ForwardPass, seed: Floats) -> tuple[list[Floats], Floats]:
        """Differentiate `seed * scores` by each node's argument, and by each coefficient."""
        theta, term_count = state.theta, len(self.terms)
        by_argument, by_coefficient = [], np.empty_like(state.products)
        for node, argument, value in zip(self.nodes, state.arguments, state.values, strict=True):
            expression, terms, parent, factor, output = node
            if parent is None:
                slope = seed[output]
            else:
                slope = by_coefficient[parent] * (theta[parent] * theta[term_count + factor])
                slope /= value
                if expression.activation:
                    slope *= ACTIVATIONS[expression.activation].slope(argument, value, np)
                if factor in self._log_row_of:
                    np.log(value, out=self._log_bases[self._log_row_of[factor]])
            np.multiply(state.products[terms], slope, out=by_coefficient[terms])
            by_argument.append(slope)
        return by_argument, by_coefficient

    def compute_jacobian(self, state: ForwardPass, by_coefficient: Floats) -> Floats:
        """Return (free parameters, rows). Call `backward` on the same `state` first."""
        jacobian = by_coefficient[self.term_of]
        by_exponent = jacobian[self.first_exponent :]
        by_exponent *= self._log_bases
        by_exponent *= state.theta[self.term_of[self.first_exponent :], None]
        return jacobian

    def compute_step_metric(self, state: ForwardPass) -> Floats:
        """Return the quadratic form of how far a step moves the nodes' arguments and the powers.

        That distance is what invalidates a linearization, whatever the inputs' units and offsets.
        """
        effects, node_ids = np.zeros_like(state.products), np.zeros(len(self.terms))
        for node, argument in zip(self.nodes, state.arguments, strict=True):
            if node.parent is not None:
                is_scale_free = node.expression.activation in (None, "log", "reciprocal")
                scale = np.abs(argument).mean() + _EPSILON if is_scale_free else 1
                effects[node.terms] = state.products[node.terms] / scale
                node_ids[node.terms] = node.terms.start
        jacobian, node_ids = self.compute_jacobian(state, effects), node_ids[self.term_of]
        metric = jacobian @ jacobian.T * (node_ids == node_ids[:, None]) / len(self.rows)
        exponents = np.arange(self.first_exponent, len(self.free))
        metric[exponents, exponents] += self._log_bases.var(axis=1)
        return metric

    def build_formula(self, theta: Floats, fixed: Mask | None = None) -> Formula:
        """Return the formula with the values `theta`, and with new `fixed` flags if given."""
        flags = self.fixed if fixed is None else fixed
        parameters = list(map(Parameter, theta.tolist(), flags.tolist(), strict=True))
        exponents, bases = parameters[len(self.terms) :], [f.base for _, f in self.factors]
        factors_of = [list[int]() for _ in self.terms]
        for index, (term_index, _) in enumerate(self.factors):
            factors_of[term_index].append(index)
        outputs = []
        for expression, term_slice, parent, factor, _ in reversed(self.nodes):
            terms = [
                Term(parameters[t], tuple([Factor(bases[f], exponents[f]) for f in factors_of[t]]))
                for t in range(term_slice.start, term_slice.stop)
            ]
            if parent is None:
                outputs.append(Expression(None, tuple(terms)))
            else:
                bases[factor] = Expression(expression.activation, tuple(terms))
        return tuple(reversed(outputs))
