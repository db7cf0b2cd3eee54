"""Random changes to a formula before a candidate is added, which escape local minima."""

from collections.abc import Iterator, Sequence
from typing import SupportsFloat

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import (
    ONE,
    ZERO,
    Expression,
    Factor,
    Formula,
    Parameter,
    Term,
    collect_inputs,
    make_sum,
    map_factors,
)
from sonn_tune.trainer.sparse.algebra import simplify_formula
from sonn_tune.trainer.sparse.formula import FREE_ZERO, Factors, replace_node
from sonn_tune.trainer.sparse.program import Mask, Program
from sonn_tune.trainer.sparse.rows import Rows

_REMOVE_INPUT_PROBABILITY = 0.4
_NEST_OUTPUT_PROBABILITY = 0.4
_ADD_CONSTANT_PROBABILITY = 0.2
_ADD_POWERS_PROBABILITY = 0.8
_MIN_LINEAR_CORRELATION = 0.9995  # of an activation with its argument
_MEAN_RELEASED_COUNT, _MAX_NEW_POWERS = 12, 8

Replacement = tuple[Term, Term] | tuple[Factor, Factor]


def remove_part(formula: Formula, rows: Rows, rng: np.random.Generator) -> tuple[Formula, set[int]]:
    """Remove an input, term, subexpression or activation. Also return the inputs that it read."""
    inputs = sorted(collect_inputs(formula))
    if inputs and rng.random() < _REMOVE_INPUT_PROBABILITY:
        index = inputs[rng.integers(len(inputs))]
        mean = _make_constant(rows.x[index].mean())
        formula = map_factors(formula, lambda f: Factor(mean, f.exponent) if f.base == index else f)
        return simplify_formula(formula, rows.positive), {index}
    if not (replacements := _list_replacements(formula, rows, rng)):
        return formula, set()
    old, new = replacements[rng.integers(len(replacements))]
    removed_inputs = collect_inputs([make_sum(old) if isinstance(old, Term) else old.base])
    return simplify_formula(replace_node(formula, old, new), rows.positive), removed_inputs


def _list_replacements(formula: Formula, rows: Rows, rng: np.random.Generator) -> list[Replacement]:
    """Pair parts of `formula` with simpler approximations of them."""
    program, replacements = Program(formula, rows), list[Replacement]()
    state = program.forward(program.initial_theta)
    means = state.products.mean(axis=1).tolist()
    for term, node, mean in zip(program.terms, program.node_of, means, strict=True):
        if term.factors and len(node.expression.terms) > 1:
            constant = term.coefficient * Parameter(mean) if rng.random() < 0.5 else ZERO
            replacements.append((term, Term(constant)))
    for node, argument, value in zip(program.nodes, state.arguments, state.values, strict=True):
        if node.parent is None:
            continue
        factor, deviation = program.factors[node.factor][1], argument.std()
        replacements.append((factor, Factor(_make_constant((value**factor.exponent.value).mean()))))
        if node.expression.activation and np.isfinite(deviation + value.sum()) and deviation:
            for polynomial in _fit_polynomials(node.expression.terms, argument, value):
                replacements.append((factor, Factor(polynomial, factor.exponent)))
    return replacements


def linearize_activation(formula: Formula, rows: Rows) -> Formula | None:
    """Replace an activation that is nearly linear on `rows` by a line. Return None if none is."""
    program = Program(formula, rows)
    state = program.forward(program.initial_theta)
    for node, argument, value in zip(program.nodes, state.arguments, state.values, strict=True):
        old = node.expression
        if old.activation and abs(np.corrcoef(argument, value)[0, 1]) > _MIN_LINEAR_CORRELATION:
            line = next(_fit_polynomials(old.terms, argument, value))
            return simplify_formula(replace_node(formula, old, line), rows.positive)
    return None


def _fit_polynomials(
    terms: tuple[Term, ...], argument: Floats, value: Floats
) -> Iterator[Expression]:
    """Fit `value` by a line in `argument`, the sum of `terms`, and by a parabola if it turns."""
    mean, deviation = float(argument.mean()), float(argument.std())
    design = np.vander((argument - mean) / deviation, 3)
    slope = float(design[:, 1] @ value) / len(value) / deviation
    # The line is exact where `argument` is smallest: an enclosing root or log may be near 0 there.
    anchor = np.abs(argument).argmin()
    intercept = Term(Parameter(float(value[anchor] - slope * argument[anchor])))
    yield make_sum(*(Term(c * Parameter(slope), factors) for c, factors in terms), intercept)
    a, b, c = np.linalg.lstsq(design, value)[0].tolist()
    if abs(b) < 2 * abs(a):
        shifted = make_sum(*terms, Term(Parameter(deviation * b / (2 * a) - mean)))
        square = Term(Parameter(a / deviation / deviation), (Factor(shifted, ONE + ONE),))
        yield make_sum(Term(Parameter(c - b * b / (4 * a))), square)


def _make_constant(value: SupportsFloat) -> Expression:
    return make_sum(Term(Parameter(float(value))))


def add_free_parameters(formula: Formula, rows: Rows, rng: np.random.Generator) -> Formula:
    """Return the same function with more free parameters, possibly with one output nested."""
    output = formula[rng.integers(len(formula))]
    if len(output.terms) > 1 and rng.random() < _NEST_OUTPUT_PROBABILITY:
        formula = replace_node(formula, output, make_sum(Term(ONE, (Factor(output),))))
    elif all(term.factors for term in output.terms) and rng.random() < _ADD_CONSTANT_PROBABILITY:
        formula = replace_node(formula, output, make_sum(*output.terms, Term(FREE_ZERO)))
    program = Program(formula, rows)
    is_releasable = find_releasable_parameters(program)
    probability = 2 * _MEAN_RELEASED_COUNT * rng.random() / (is_releasable.sum() + 1)
    is_released = is_releasable & (rng.random(len(is_releasable)) < probability)
    formula = program.build_formula(program.initial_theta, program.fixed & ~is_released)
    output = formula[rng.integers(len(formula))]
    terms = [term for term in output.terms if term.factors or len(output.terms) == 1]
    if not terms or rng.random() > _ADD_POWERS_PROBABILITY:
        return formula
    term = terms[rng.integers(len(terms))]
    present = {base for base, _ in term.factors}
    absent = [i for i, positive in enumerate(rows.positive) if positive and i not in present]
    powers = [Factor(absent[i], FREE_ZERO) for i in rng.permutation(len(absent))[:_MAX_NEW_POWERS]]
    new_term = Term(Parameter(term.coefficient.value), (*term.factors, *powers))
    return replace_node(formula, term, new_term)


def find_releasable_parameters(program: Program) -> Mask:
    """Flag the entries of `theta` that may be free without making the formula undefined."""
    theta, term_count, positive = program.initial_theta, len(program.terms), program.rows.positive
    has_positive_base = [isinstance(b, int) and positive[b] for _, (b, _) in program.factors]
    is_releasable = np.array([True] * term_count + has_positive_base, bool)
    for node, value in zip(program.nodes, program.forward(theta).values, strict=True):
        if node.parent is None:
            continue
        activation = node.expression.activation
        has_free_exponent = activation not in ("exp", "reciprocal")
        is_releasable[term_count + node.factor] = has_free_exponent and value.min() > 1e-20
        # One coefficient of ±1 separates the scale of a sum from that of the enclosing term.
        ones = [i for i in range(term_count)[node.terms] if program.fixed[i] and abs(theta[i]) == 1]
        if ones and activation in (None, "log", "reciprocal"):
            is_releasable[min(ones, key=lambda i: len(program.terms[i].factors))] = False
    return is_releasable


def release_parameters(candidate: Factors, positive: Sequence[bool]) -> Factors:
    """Free the coefficients of `candidate` but a constant 1, and exponents of `positive` inputs.

    The sine of an angle is left as it is, since a free frequency has a much higher cost.
    """

    def release_term(term: Term) -> Term:
        coefficient = ONE if term == Term(ONE) else Parameter(term.coefficient.value)
        return Term(coefficient, release_parameters(term.factors, positive))

    def release_factor(factor: Factor) -> Factor:
        base, exponent = factor
        if isinstance(base, int):
            return Factor(base, Parameter(exponent.value) if positive[base] else exponent)
        if base.activation == "sin" and base.terms[0].coefficient.fixed:
            return factor
        return Factor(Expression(base.activation, tuple(map(release_term, base.terms))), exponent)

    return tuple(map(release_factor, candidate))
