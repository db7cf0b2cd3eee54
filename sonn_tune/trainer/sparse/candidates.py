"""Samples small random terms, and evaluates them in batches."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sonn_tune.model.activations import ACTIVATIONS, ActivationName
from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import ONE, Expression, Factor, Parameter, Term, make_sum
from sonn_tune.trainer.sparse.formula import QUARTER_TURN, Factors, compute_term_cost
from sonn_tune.trainer.sparse.program import Program
from sonn_tune.trainer.sparse.rows import Rows

MAX_INPUT_COUNT, _MAX_PAIR_COUNT = 24, 12  # in the candidates of one step
_EXPONENT_WEIGHTS = {1.0: 1.0, -1.0: 0.7, 2.0: 0.25, -2.0: 0.15, 0.5: 0.05, -0.5: 0.03}
# The fraction of the products that have a first factor, a second, and so on.
_LONG_PRODUCTS, _SHORT_PRODUCTS = (1.0, 0.8, 0.5, 0.25, 0.1), (1.0, 0.3)
_FRACTIONS: dict[ActivationName, float] = {"log": 0.17, "sin": 0.17, "tanh": 0.06, "exp": 0.07}
_RIDGE_FUNCTIONS: tuple[ActivationName, ...] = ("sin", "tanh")
_FIXED_FREQUENCIES = (0.5, 1.0, 1.0, 1.0, 2.0, 2.0)
_FREQUENCIES = (*_FIXED_FREQUENCIES, math.pi, 2 * math.pi, 4 * math.pi)
_MAX_RADIANS = 10  # Per standard deviation. A higher frequency would only fit noise.


class Pool(NamedTuple):
    """Candidate `i` is the product of `get_factors(i)`, with the values `scale[i] * values[i]`."""

    values: np.ndarray
    scale: Floats
    cost: Floats
    get_factors: Callable[[int], Factors]


# A pool, its fraction of the samples, and the sampling weights of its candidates.
Source = tuple[Pool, float, Floats | float]


def sample_candidates(
    rows: Rows,
    known_terms: Sequence[Term],
    input_weights: Floats,
    functions: Collection[str],
    count: int,
    rng: np.random.Generator,
) -> list[Pool]:
    """Sample about `count` candidates, one pool per kind, from inputs and from `known_terms`.

    The only activations are those in `functions`.
    """
    keys = rng.exponential(size=len(input_weights)) / input_weights
    inputs = np.argsort(keys)[:MAX_INPUT_COUNT].tolist()
    weights = np.minimum(input_weights, 4 * input_weights[inputs].min())
    numeric = [j for j in inputs if (rows.x[j] != rows.x[j] ** 2).any()]  # not indicators
    powers = [(j, p) for j in numeric for p in _EXPONENT_WEIGHTS if rows.is_power_defined(j, p)]
    powers += [(j, 1.0) for j in inputs if j not in numeric]
    plain = _make_pool([((Factor(j),), rows.x[j]) for j in inputs])
    simple = _make_pool([((Factor(j, Parameter(p, True)),), rows.x[j] ** p) for j, p in powers])
    logs = _list_logarithms(rows, inputs if "log" in functions else [])
    pairs = _sample_differences(rows, numeric or inputs, rng)
    subterms = _list_subterms(rows, known_terms)
    power_weights = np.array([weights[j] * _EXPONENT_WEIGHTS[p] for j, p in powers])
    atoms: list[Source] = [(simple, 0.86, power_weights), (pairs, 0.07, 1), (subterms, 0.07, 1)]
    linear: list[Source] = [(plain, 0.55, weights[inputs]), (pairs, 0.2, 1), (subterms, 0.25, 1)]
    products = _sample_products(atoms, _LONG_PRODUCTS, count // 4, rng)
    long_arguments = _sample_products(atoms, _LONG_PRODUCTS, count // 4, rng)
    short_arguments = _sample_products(linear, _SHORT_PRODUCTS, count // 5, rng)
    arguments = concatenate_pools([long_arguments, short_arguments])
    activations = [
        _sample_activations(name, arguments, int(fraction * count), rng)
        for name, fraction in _FRACTIONS.items()
        if name in functions
    ]
    summands: list[Source] = [(plain, 0.8, weights[inputs]), (logs, 0.1, 1), (subterms, 0.1, 1)]
    if ridge_names := [name for name in _RIDGE_FUNCTIONS if name in functions]:
        activations.append(_sample_ridge_functions(ridge_names, summands, count // 8, rng))
    mixed = _multiply_pools(concatenate_pools(activations or [pairs]), products, count // 6, rng)
    return [concatenate_pools([simple, logs, subterms, pairs]), products, *activations, mixed]


def _list_logarithms(rows: Rows, inputs: list[int]) -> Pool:
    """Return the logarithms of the positive `inputs`, and the constant."""
    logs = {j: Expression("log", (Term(ONE, (Factor(j),)),)) for j in inputs if rows.positive[j]}
    entries = [((Factor(expression),), rows.log_x[j]) for j, expression in logs.items()]
    return _make_pool([*entries, ((), np.ones(len(rows)))])


def _list_subterms(rows: Rows, terms: Sequence[Term]) -> Pool:
    """Return `terms`, and the terms nested in them."""
    program = Program((make_sum(Term(ONE), *terms),), replace(rows, y=rows.y[:1]))
    products = program.forward(program.initial_theta).products
    distinct = {term.factors: row for term, row in zip(program.terms, products, strict=True)}
    return _make_pool([item for item in distinct.items() if np.isfinite(item[1].sum())])


def _make_pool(entries: Sequence[tuple[Factors, Floats]]) -> Pool:
    values = np.array([values for _, values in entries])
    scale = np.abs(values).mean(axis=1) + 1e-150
    cost = np.array([compute_term_cost(Term(ONE, factors)) for factors, _ in entries])
    return Pool((values / scale[:, None]).astype(np.float32), scale, cost, lambda i: entries[i][0])


def concatenate_pools(pools: Sequence[Pool]) -> Pool:
    starts = np.cumsum([0, *(len(pool.cost) for pool in pools)])

    def get_factors(index: int) -> Factors:
        pool_index = int(np.searchsorted(starts, index, side="right")) - 1
        return pools[pool_index].get_factors(index - starts[pool_index])

    arrays = zip(*((pool.values, pool.scale, pool.cost) for pool in pools), strict=True)
    values, scale, cost = map(np.concatenate, arrays)
    return Pool(values, scale, cost, get_factors)


def _sample_differences(rows: Rows, inputs: list[int], rng: np.random.Generator) -> Pool:
    """Sample differences and sums of two `inputs`, and their squares."""
    pairs, entries = list(combinations(sorted(inputs), 2)) or [(inputs[0], inputs[0])], []
    for index in rng.permutation(len(pairs))[:_MAX_PAIR_COUNT]:
        (a, b), sign = pairs[index], -ONE if rng.random() < 0.7 else ONE
        base = make_sum(Term(ONE, (Factor(a),)), Term(sign, (Factor(b),)))
        values = rows.x[a] + sign.value * rows.x[b]
        entries += [((Factor(base, Parameter(p, fixed=True)),), values**p) for p in (1.0, 2.0)]
    return _make_pool(entries)


def _sample_indices(
    sources: Sequence[Source], shape: tuple[int, int], rng: np.random.Generator
) -> tuple[Pool, np.ndarray]:
    """Return `sources` as one pool, and random indices into it."""
    pairs = [(fraction, weights * np.ones(len(pool.cost))) for pool, fraction, weights in sources]
    probabilities = np.concatenate([fraction * w / w.sum() for fraction, w in pairs])
    indices = rng.choice(len(probabilities), shape, p=probabilities)
    return concatenate_pools([pool for pool, _, _ in sources]), indices


def _sample_products(
    sources: Sequence[Source], fractions: Sequence[float], count: int, rng: np.random.Generator
) -> Pool:
    """Sample `count` products, of which the first `fractions[k]` have more than `k` factors."""
    atoms, indices = _sample_indices(sources, (len(fractions), count), rng)
    ends = [round(fraction * count) for fraction in fractions]
    values, scale, cost = (array[indices[0]] for array in atoms[:3])
    for row, end in zip(indices[1:], ends[1:], strict=True):
        values[:end] *= atoms.values[row[:end]]
        scale[:end] *= atoms.scale[row[:end]]
        cost[:end] += atoms.cost[row[:end]]

    def get_factors(i: int) -> Factors:
        atom_indices = (row[i] for row, end in zip(indices, ends, strict=True) if i < end)
        return sum(map(atoms.get_factors, atom_indices), ())

    return Pool(values, scale, cost, get_factors)


def _multiply_pools(first: Pool, second: Pool, count: int, rng: np.random.Generator) -> Pool:
    """Sample products of a candidate of `first` and one of the shorter half of `second`."""
    a = rng.integers(len(first.cost), size=count)
    b = rng.integers(len(second.cost) // 2, len(second.cost), size=count)
    return Pool(
        first.values[a] * second.values[b],
        first.scale[a] * second.scale[b],
        first.cost[a] + second.cost[b],
        lambda i: first.get_factors(int(a[i])) + second.get_factors(int(b[i])),
    )


def _sample_activations(
    name: ActivationName, arguments: Pool, count: int, rng: np.random.Generator
) -> Pool:
    """Sample `name(weight * argument + bias)`. The bias is 1 for `log`, and 0 or π/2 for `sin`."""
    indices = rng.integers(len(arguments.cost), size=count)
    weight_draws, bias_draws = rng.random((2, count))
    values, scale, bias = arguments.values[indices], arguments.scale[indices], np.zeros(count)
    weight = rng.lognormal(0, 1, count) / (np.abs(values[:, :64]).mean(axis=1) + 1e-30)
    is_fixed = np.zeros(count, bool)
    if name == "log":
        low, high, fraction = values.min(axis=1), values.max(axis=1), rng.uniform(0.2, 0.95, count)
        weight = np.where(low < 0, fraction / -low, weight)
        weight, bias = (
            np.where((high > 0) & (weight_draws < 0.4), fraction / -high, weight),
            bias + 1,
        )
    elif name == "sin":
        frequency = rng.choice(_FREQUENCIES, count)
        is_smooth = frequency * scale * values[:, :64].std(axis=1) < _MAX_RADIANS
        is_listed = is_smooth & (weight_draws < 0.7)
        weight = np.where(is_listed, frequency * scale, weight)
        is_fixed = is_listed & np.isin(frequency, _FIXED_FREQUENCIES)
        bias = QUARTER_TURN * (bias_draws < 0.5)
    elif name == "exp":
        weight = -weight
    sums = values * weight.astype(np.float32)[:, None] + bias.astype(np.float32)[:, None]

    def get_factors(i: int) -> Factors:
        coefficient = Parameter(float(weight[i] / scale[i]), bool(is_fixed[i]))
        terms = [Term(coefficient, arguments.get_factors(int(indices[i])))]
        terms += [Term(Parameter(float(bias[i]), fixed=True))] if bias[i] else []
        return (Factor(Expression(name, tuple(terms))),)

    cost = arguments.cost[indices] + 1.5
    return Pool(ACTIVATIONS[name].value(sums, np), np.ones(count), cost, get_factors)


def _sample_ridge_functions(
    names: Sequence[ActivationName], sources: Sequence[Source], count: int, rng: np.random.Generator
) -> Pool:
    """Sample one of `names` of a weighted sum of up to three candidates that is 0 at some row."""
    atoms, indices = _sample_indices(sources, (count, 3), rng)
    deviations = atoms.values.std(axis=1)
    weights = rng.normal(0, 1, indices.shape) * (rng.random(indices.shape) < [1, 0.7, 0.3])
    weights /= np.where(deviations > 1e-6, deviations, np.inf)[indices]
    matrix = np.zeros((count, len(deviations)), np.float32)
    np.add.at(matrix, (np.arange(count)[:, None], indices), weights)
    sums = matrix @ atoms.values
    bias = -sums[np.arange(count), rng.integers(sums.shape[1], size=count)]
    sums += bias[:, None]
    for offset, name in enumerate(names):
        sums[offset :: len(names)] = ACTIVATIONS[name].value(sums[offset :: len(names)], np)

    def get_factors(i: int) -> Factors:
        pairs = zip((weights[i] / atoms.scale[indices[i]]).tolist(), indices[i], strict=True)
        terms = [Term(Parameter(w), atoms.get_factors(index)) for w, index in pairs if w]
        constant = Term(Parameter(float(bias[i])))
        return (Factor(Expression(names[i % len(names)], (*terms, constant))),)

    cost = 1.5 + ((weights != 0) * (1 + atoms.cost[indices])).sum(axis=1)
    return Pool(sums, np.ones(count), cost, get_factors)
