"""Ranks the sites of a formula at which to insert a candidate, by a Gauss-Newton score test.

A candidate may be added to a sum, multiply a term, replace some of a term's factors, or be added to
an input inside a term. Each is a direction in which an output would move. Its score is the
projection of the residual on that direction, after the free parameters' span is projected out.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import ONE, Expression, Factor, Term, collect_inputs, make_sum
from sonn_tune.trainer.sparse.candidates import Pool, concatenate_pools
from sonn_tune.trainer.sparse.formula import FREE_ZERO, Factors
from sonn_tune.trainer.sparse.levenberg_marquardt import Fit

_SITE_COUNT = 8  # per test
_SITE_WEIGHTS = {"output": 6.0, "sum": 3.0, "term": 2.0, "factors": 1.5, "input": 0.3}
# The score favours flexible kinds of candidate, so log-normal noise lets the others be tried.
_POOL_NOISE, _CANDIDATE_NOISE = 0.3, 0.2
_PENALTY_FRACTION = 0.3  # A subsample shows only part of the gain, so it pays part of the penalty.


class Site(NamedTuple):
    """A candidate here moves `output` by `get_slope()` times its value, and replaces `node`."""

    kind: str
    output: int
    get_slope: Callable[[], Floats]
    node: object
    make_replacement: Callable[[Factors], object]


def rank_candidates(
    fit: Fit, pools: Sequence[Pool], penalty: float, rng: np.random.Generator
) -> Iterator[tuple[Site, Factors]]:
    """Yield each pool's best candidate at each of some random sites, the highest score first."""
    pool, starts = concatenate_pools(pools), np.cumsum([0, *(len(pool.cost) for pool in pools)])
    sites = sorted(_list_sites(fit, rng), key=lambda s: rng.exponential() / _SITE_WEIGHTS[s.kind])
    sites = sites[:_SITE_COUNT]
    spans = {output: _compute_span(fit, output) for output in {site.output for site in sites}}
    squares, pool_noise, results = pool.values**2, rng.lognormal(0, _POOL_NOISE, len(pools)), []
    for site in sites:
        (basis, nats), slope = spans[site.output], site.get_slope()
        slope = (slope / np.abs(slope).max()).astype(np.float32)
        projections, norms = pool.values @ (basis * slope).T, squares @ (slope * slope)
        spanned_norms = np.einsum("ij,ij->i", projections[:, 1:], projections[:, 1:])
        residual_norms = np.maximum(norms - spanned_norms, 1e-5 * norms)
        gain = -nats * np.log1p(-np.minimum(projections[:, 0] ** 2 / residual_norms, 0.999))
        scores = np.fmax(gain - _PENALTY_FRACTION * penalty * pool.cost, -np.inf)
        for start, end, noise in zip(starts, starts[1:], pool_noise, strict=False):
            best = start + scores[start:end].argmax()
            results.append((scores[best] * noise * rng.lognormal(0, _CANDIDATE_NOISE), site, best))
    results.sort(key=lambda result: -result[0])
    return ((site, pool.get_factors(best)) for score, site, best in results if score > -np.inf)


def _compute_span(fit: Fit, output: int) -> tuple[np.ndarray, float]:
    """Return the residual's direction above a basis of the Jacobian, and the residual's nats."""
    basis = fit.quadratic.compute_basis(fit.program.output_of == output)
    residual = fit.quadratic.residual[output]
    residual = residual - (basis @ residual) @ basis
    norm = float(np.linalg.norm(residual))
    nats = norm**2 / (2 * fit.rows.estimate_dispersion(fit.loss))
    return np.vstack([residual / norm, basis]).astype(np.float32), nats


def _list_sites(fit: Fit, rng: np.random.Generator) -> Iterator[Site]:
    program, quadratic, x = fit.program, fit.quadratic, fit.rows.x
    values = {id(n.expression): v for n, v in zip(program.nodes, fit.state.values, strict=True)}

    def divide_slope(term_index: int, factors: Sequence[Factor]) -> Floats:
        divisors = [(x[b] if isinstance(b, int) else values[id(b)]) ** e.value for b, e in factors]
        return np.nan_to_num(quadratic.by_coefficient[term_index] / np.prod(divisors, axis=0))

    for node, slope in zip(program.nodes, quadratic.by_argument, strict=True):
        kind, expression = "output" if node.parent is None else "sum", node.expression
        yield Site(kind, node.output, slope.view, expression, partial(_add_term, expression, ()))
    for index, (term, node) in enumerate(zip(program.terms, program.node_of, strict=True)):
        factors, output = [factor for factor in term.factors if factor.exponent.value], node.output
        if term.factors:
            multiply = partial(_multiply_term, term, rng.random() < 0.5)
            yield Site("term", output, partial(divide_slope, index, ()), term, multiply)
        for _ in range(2 * (len(factors) > 1)):
            removed = _sample_related_factors(factors, rng)
            if remaining := tuple(factor for factor in factors if factor not in removed):
                get_slope = partial(divide_slope, index, removed)
                add_term = partial(_add_term, node.expression, remaining)
                yield Site("factors", output, get_slope, node.expression, add_term)
        for factor in factors:
            is_linear = len(factors) == 1 and factor.exponent.value == 1
            if isinstance(factor.base, int) and fit.rows.positive[factor.base] and not is_linear:
                get_slope = partial(divide_slope, index, [Factor(factor.base)])
                yield Site("input", output, get_slope, factor, partial(_shift_input, factor))


def _sample_related_factors(factors: list[Factor], rng: np.random.Generator) -> list[Factor]:
    """Sample one factor, and possibly others that read the same inputs."""
    first = factors[rng.integers(len(factors))]
    inputs = collect_inputs([first.base]) if rng.random() < 0.5 else set()
    related = [f for f in factors if f is not first and inputs & collect_inputs([f.base])]
    return [first, *(factor for factor in related if rng.random() < 0.7)]


def _add_term(expression: Expression, shared_factors: Factors, candidate: Factors) -> Expression:
    term = Term(FREE_ZERO, shared_factors + candidate)
    return Expression(expression.activation, (*expression.terms, term))


def _multiply_term(term: Term, use_exp: bool, candidate: Factors) -> Term:
    """Multiply `term` by a factor that starts at 1, and whose logarithm grows as `candidate`."""
    match candidate:
        case [Factor(Expression("log", [Term((1, True), [Factor(int(base), (1, True))])]), (1, _))]:
            factor = Factor(base, FREE_ZERO)
        case [Factor(Expression("log", terms), (1, _))]:
            factor = Factor(make_sum(*terms), FREE_ZERO)
        case _ if use_exp and all(isinstance(b, int) or not b.activation for b, _ in candidate):
            factor = Factor(Expression("exp", (Term(FREE_ZERO, candidate),)))
        case _:
            factor = Factor(make_sum(Term(ONE), Term(FREE_ZERO, candidate)))
    return Term(term.coefficient, (*term.factors, factor))


def _shift_input(factor: Factor, candidate: Factors) -> Factor:
    shifted = make_sum(Term(ONE, (Factor(factor.base),)), Term(FREE_ZERO, candidate))
    return Factor(shifted, factor.exponent)
