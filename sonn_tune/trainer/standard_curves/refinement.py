"""Refines the few best fits: chooses their noise model, and removes coefficients."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from sonn_tune.trainer.sparse.noise import MIN_GAIN, compute_noise_scale
from sonn_tune.trainer.standard_curves.catalog import StandardCurve
from sonn_tune.trainer.standard_curves.fit import CurveData, CurveFit, make_problem
from sonn_tune.trainer.standard_curves.starts import get_stem
from sonn_tune.trainer.template.fit import refine_fit

_REWEIGHTING_ROUNDS = 2
_MAX_STEPS = 60
# A fit within this fraction of every target needs no weights, and minimizes the RMSE without them.
_ACCURATE_RELATIVE_ERROR = 0.005


def refit_with_noise_model(fit: CurveFit, data: CurveData, allow_weights: bool) -> CurveFit:
    """Converge on the unweighted `data`, by reweighted least squares if that is clearly better."""
    unweighted = _refine(fit.with_data(data))
    errors = np.abs(data.y - unweighted.predictions)
    if not allow_weights or (errors < _ACCURATE_RELATIVE_ERROR * np.abs(data.y)).all():
        return unweighted
    fit = fit.with_data(data) if fit.data.rows.is_reweighted else unweighted
    for _ in range(_REWEIGHTING_ROUNDS):
        scale = compute_noise_scale(data.y, fit.predictions, data.rows.weight)
        if scale is None:
            return unweighted
        fit = _refine(fit.with_data(replace(data, rows=data.rows.with_noise_scale(scale))))
    return fit if fit.rank < unweighted.rank - MIN_GAIN else unweighted


def simplify_fit(fit: CurveFit, deadline: float | None) -> CurveFit:
    """Remove terms, and share coefficients among categories, while the description shortens."""
    while deadline is None or time.time() < deadline:
        best = min(map(_refine, _list_simplifications(fit)), key=lambda f: f.rank, default=fit)
        if not best.rank < fit.rank:
            break
        fit = best
    return fit


def _list_simplifications(fit: CurveFit) -> Iterator[CurveFit]:
    names = set(fit.problem.names)
    for name in sorted(names - fit.shared) if fit.data.levels is not None else ():
        yield _transfer_values(fit, fit.curve, fit.shared | {name}, {})
    count = fit.curve.term_count
    for curve, number in fit.curve.list_simpler_sums():
        # The last term takes the number of the removed one.
        stems = [get_stem(name) for name in names if name == f"{get_stem(name)}{count}"]
        sources = {f"{stem}{number}": f"{stem}{count}" for stem in stems if number}
        yield _transfer_values(fit, curve, fit.shared, sources)


def _transfer_values(
    fit: CurveFit, curve: StandardCurve, shared: frozenset[str], sources: Mapping[str, str]
) -> CurveFit:
    """Return `curve` with the values of `fit`. `sources` maps new names to differing old ones."""
    problem = make_problem(fit.data, curve, shared)
    old_values = dict(zip(zip(fit.problem.names, fit.problem.levels), fit.values))  # noqa: B905
    names = [sources.get(name, name) for name in problem.names]
    entries = zip(names, problem.levels, strict=True)
    values = [old_values.get((name, level), fit.medians[name]) for name, level in entries]
    return CurveFit(fit.data, curve, problem, np.array(values), shared)


def _refine(fit: CurveFit) -> CurveFit:
    return replace(fit, values=refine_fit(fit.problem, fit.values, _MAX_STEPS).values)
