"""Checks that a formula has no pole or steep power near the training rows."""

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import evaluate_formula, iterate_parameters
from sonn_tune.trainer.sparse.levenberg_marquardt import MAX_MAGNITUDE, Fit
from sonn_tune.trainer.sparse.rows import Rows

_MAX_SOURCE_ROWS, _PROBE_COUNT, _NEIGHBOUR_COUNT = 1000, 3000, 6
# Fractions of the way to a neighbour. On a grid they reach the next point in either direction.
_INTERPOLATION_RANGE = (-1.0, 2.0)
# A formula may exceed its range by the width of that range. Above this signal ratio it may be a
# steep physical law, so the margin grows in proportion.
_BASE_SIGNAL_RATIO = 20
# A pole must be farther from the nearest row than that row is from the row of this rank.
_POLE_ROW_RANK, _REAL_POLE_SIGNAL_RATIO = 5, 100
_MAX_TABLE_MAGNITUDE = 1e250  # Of a coefficient or its reciprocal in the table's units.


def sample_probe_inputs(rows: Rows, rng: np.random.Generator) -> Floats:
    """Sample (inputs, probes) on lines through neighbouring rows, within each input's range."""
    x = np.unique(rows.x[:, :_MAX_SOURCE_ROWS].T, axis=0)
    z = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300)
    count = min(_NEIGHBOUR_COUNT + 1, len(x))
    neighbours = np.argpartition((z * z).sum(axis=1) - 2 * z @ z.T, count - 1)[:, :count]
    starts = rng.integers(len(x), size=_PROBE_COUNT)
    ends = neighbours[starts, rng.integers(count, size=_PROBE_COUNT)]
    fractions = rng.uniform(*_INTERPOLATION_RANGE, (_PROBE_COUNT, 1))
    probes = x[starts] + fractions * (x[ends] - x[starts])
    probes = probes.clip(rows.x.min(axis=1), rows.x.max(axis=1))
    # A column of either sign may be a divisor, which no probe should bring closer to 0.
    return np.copysign(np.abs(probes).clip(np.abs(rows.x).min(axis=1)), probes).T.copy()


def is_stable(fit: Fit, probe_inputs: Floats) -> bool:
    """Whether the scores on `probe_inputs` stay near the range of the training scores."""
    scores = evaluate_formula(fit.rows.wrap_signed_divisors(fit.formula), probe_inputs)
    low, high = fit.state.scores.min(), fit.state.scores.max()
    margin = (high - low + 1e-9 * abs(high)) * max(1, fit.signal_ratio / _BASE_SIGNAL_RATIO)
    if _has_real_poles(fit):
        margin *= fit.rows.precision.max() / fit.rows.precision.min()
    return bool(low - margin <= scores.min() and scores.max() <= high + margin)


def is_well_conditioned(fit: Fit) -> bool:
    """Whether no value is near overflow, and a new row is unlikely to cross a pole."""
    program, state = fit.program, fit.state
    has_real_poles = _has_real_poles(fit)
    nodes = zip(program.nodes, state.arguments, state.values, strict=True)
    for node, argument, value in () if has_real_poles else nodes:
        activation = node.expression.activation
        is_divisor = node.parent is not None and fit.theta[len(program.terms) + node.factor] < 0
        has_pole = activation in ("log", "reciprocal")
        may_cancel = (fit.theta[node.terms, None] * state.products[node.terms]).min(initial=0) < 0
        for distances in [np.abs(argument)] * has_pole + [value] * bool(is_divisor):
            if (may_cancel or activation == "sin") and _is_isolated(distances):
                return False
    for _, (base, exponent) in () if has_real_poles else program.factors:
        is_signed = isinstance(base, int) and not fit.rows.positive[base]
        if is_signed and exponent.value < 0 and _is_isolated(np.abs(fit.rows.x[base])):
            return False
    is_bounded = float(np.abs(state.products).max(initial=0)) < MAX_MAGNITUDE
    return is_bounded and fit.quadratic.is_finite and is_representable(fit)


def _has_real_poles(fit: Fit) -> bool:
    """Whether `fit` is close under relative noise, and so matches the targets next to its poles."""
    return fit.rows.is_reweighted and fit.signal_ratio > _REAL_POLE_SIGNAL_RATIO


def _is_isolated(distances: Floats) -> bool:
    """Whether the row that is nearest to a pole is much nearer than the next few."""
    nearest = np.sort(distances)[:_POLE_ROW_RANK]
    return bool(nearest[-1] > 2 * nearest[0])


def is_representable(fit: Fit) -> bool:
    """Whether the conversion to the table's units neither overflows nor underflows."""
    converted = fit.rows.units.unscale_formula(fit.formula)
    magnitudes = [abs(parameter.value) for parameter in iterate_parameters(converted)]
    return fit.rows.units.is_identity or all(
        1 / _MAX_TABLE_MAGNITUDE < magnitude < _MAX_TABLE_MAGNITUDE for magnitude in magnitudes
    )
