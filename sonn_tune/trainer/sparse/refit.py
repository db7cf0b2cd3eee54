"""The last fit of a formula: on all training rows, and then in the table's units."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import (
    Expression,
    Factor,
    Term,
    collect_inputs,
    iterate_factors,
    reindex_inputs,
)
from sonn_tune.model.inputs import Curve
from sonn_tune.model.network import Network
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.sparse.description_length import Criterion
from sonn_tune.trainer.sparse.elimination import prune_formula, prune_to_limit
from sonn_tune.trainer.sparse.envelope import fit_envelope
from sonn_tune.trainer.sparse.levenberg_marquardt import Fit, fit_formula
from sonn_tune.trainer.sparse.mutations import find_releasable_parameters
from sonn_tune.trainer.sparse.noise import reweight_rows
from sonn_tune.trainer.sparse.problem import make_criterion, make_rows
from sonn_tune.trainer.sparse.rows import MAX_FIT_ROWS
from sonn_tune.trainer.sparse.stability import is_representable
from sonn_tune.trainer.sparse.units import Units

_FIT_STEPS = 6
# A formula this short may be a law. For others, the limit is on target cells × parameters³.
_ALWAYS_PRUNED_PARAMETER_COUNT, _MAX_PRUNING_COST = 12, 2e8
_MAX_JACOBIAN_SIZE = 5_000_000  # Rows times parameters, which bounds the time and the memory.


def refit_formula(context: TrainingContext, network: Network) -> Network:
    """Fit `network.formula` to `context.all_train`, unless it is undefined on some row."""
    return _guard_poles(_fit_all_rows(context, network))


def _fit_all_rows(context: TrainingContext, network: Network) -> Network:
    indices = sorted(collect_inputs(network.formula))
    formula = reindex_inputs(network.formula, {old: new for new, old in enumerate(indices)})
    arrays = _gather_arrays(context, network.remove_unused_nodes())
    rows, criterion = make_rows(context, *arrays), make_criterion(context)
    fit = fit_formula(rows.to_scaled_units(formula), rows, 0)
    if fit.loss == math.inf or not rows.is_in_domain(formula):
        return network
    envelope = fit_envelope(rows, criterion.functions)
    rows = reweight_rows(rows, fit.state.scores, envelope.magnitudes if envelope else None) or rows
    fit = fit_formula(fit.formula, rows, _FIT_STEPS)
    if len(rows) > MAX_FIT_ROWS and _is_pruning_affordable(fit):
        # The search rounded and selected on a subsample, whose standard errors are larger.
        fixed = fit.program.fixed & ~find_releasable_parameters(fit.program)
        released = fit_formula(fit.program.build_formula(fit.theta, fixed), rows, _FIT_STEPS)
        fit = _select_shorter(fit, released, criterion)
    if not is_representable(fit):
        return network
    if not rows.units.is_identity:
        # A coefficient such as 1 or 0.5 is round only in the table's units.
        table_rows = make_rows(context, *arrays, Units((0,) * len(indices)))
        if rows.is_reweighted:
            table_rows = table_rows.with_noise_scale(1 / rows.precision)
        fit = fit_formula(fit.table_formula, table_rows, 0)
        fit = _select_shorter(fit, fit, criterion)
    decades = dict(zip(indices, rows.units.input_decades, strict=True))
    input_decades = tuple(decades.get(index, 0) for index in range(len(network.inputs)))
    formula = reindex_inputs(rows.wrap_signed_divisors(fit.formula), dict(enumerate(indices)))
    return network.with_formula(formula, input_decades)


def _gather_arrays(context: TrainingContext, network: Network) -> tuple[Floats, Floats, Floats]:
    """Return the values of `network.inputs`, the targets and the weights, as (columns, rows)."""
    examples = context.all_train
    max_row_count = max(len(context.train), _MAX_JACOBIAN_SIZE // max(network.parameters, 1))
    if len(examples) > max_row_count:
        examples = examples.take(np.linspace(0, len(examples) - 1, max_row_count).astype(np.intp))
    x = np.empty((len(network.inputs), len(examples)))
    for index, source in enumerate(network.inputs):
        x[index] = source.apply(examples.x[:, source.feature])
    weight = np.ones(len(examples)) if examples.weight is None else examples.weight
    return x, (examples.y.T.astype(float) - context.mean) / context.scale, weight / weight.mean()


def _is_pruning_affordable(fit: Fit) -> bool:
    """Pruning takes about one fit per parameter, and no deadline can interrupt it."""
    cost = fit.rows.y.size * fit.parameter_count**3
    return fit.parameter_count <= _ALWAYS_PRUNED_PARAMETER_COUNT or cost <= _MAX_PRUNING_COST


def _select_shorter(fit: Fit, alternative: Fit, criterion: Criterion) -> Fit:
    """Prune `alternative`, and return it if its description is shorter than that of `fit`."""
    if alternative.loss == math.inf:
        return fit
    with suppress(np.linalg.LinAlgError):
        if _is_pruning_affordable(fit):
            alternative = prune_formula(alternative, criterion)
        alternative = prune_to_limit(alternative, criterion)

    def rank(each: Fit) -> tuple[bool, float]:
        return each.parameter_count > criterion.max_parameters, criterion.compute_length(each)

    return min(fit, alternative, key=rank)


def _guard_poles(network: Network) -> Network:
    """Mark the inputs at whose 0 the formula is infinite, so that a value <= 0 is missing."""
    poles = set[int]()
    for factor in iterate_factors(network.formula):
        match factor:
            case Factor(int(index), exponent) if exponent.value < 0:
                poles.add(index)
            case Factor(Expression("log", [Term(_, [Factor(int(index), _)])]), _):
                poles.add(index)
    inputs = tuple(
        replace(source, positive=index in poles) if isinstance(source, Curve) else source
        for index, source in enumerate(network.inputs)
    )
    return replace(network, inputs=inputs)
