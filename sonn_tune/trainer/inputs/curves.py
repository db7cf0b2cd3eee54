"""Builds a network's inputs from the train rows: scaling, curves, lookups and indicators."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from sonn_tune.config.trainer import ModelSettings, TrainerConfig
from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Curve, Input
from sonn_tune.trainer.inputs.columns import Columns
from sonn_tune.trainer.inputs.knot_selection import select_knot_counts
from sonn_tune.trainer.inputs.raw import build_raw_inputs
from sonn_tune.trainer.samples import Examples

# The default feature limit: more are too slow and cannot be separated from noise. It does not apply
# under `model.components`.
_MIN_ROWS_PER_FEATURE = 4
_FEATURE_COUNT_BOUNDS = (16, 512)
# The strongest features get learnable curves, up to this total of knots. The others get fixed
# curves.
_MAX_LEARNABLE_KNOT_COUNT = 400
_FIXED_KNOT_COUNT = 5
_MIN_ROWS_PER_KNOT = 8  # Applies to `model.fine_knots`.
# Fractions of `model.max_parameters` above which curves are coarsened and features are dropped.
_COARSEN_FRACTION = 0.4
_DROP_FRACTION = 0.6
_MAX_Z_SCORE = 5  # Classic growth clips standardized inputs to this magnitude.


def is_learnable(source: Input) -> bool:
    return source.values is not None and len(source.values) > 1


def get_input_settings(config: TrainerConfig) -> Hashable:
    """Return the values of all keys that `choose_inputs` reads."""
    settings = config.model
    return (
        config.train.seed,
        *(settings.growth, settings.knots, settings.fine_knots, settings.ends),
        *(settings.max_features, settings.max_parameters, bool(settings.components)),
        *settings.monotone_signs,
    )


def choose_inputs(
    rows: Examples, categories: Sequence[int], config: TrainerConfig
) -> tuple[Input, ...]:
    """Return the inputs for the non-constant features of `rows`, learnable inputs first."""
    settings, feature_count = config.model, rows.x.shape[1]
    columns = Columns(rows, categories, np.random.default_rng(config.train.seed))
    default_limit = int(np.clip(len(rows) // _MIN_ROWS_PER_FEATURE, *_FEATURE_COUNT_BOUNDS))
    max_feature_count = settings.max_features or (
        feature_count if settings.components else default_limit
    )
    features = (
        sorted(columns.select_features(max_feature_count))
        if max_feature_count < feature_count
        else range(feature_count)
    )
    if settings.growth == "sparse":
        return tuple(build_raw_inputs(columns, features)) or (Curve(0, np.zeros(1)),)
    numeric_values, other_inputs = (
        columns.get_sorted_values(features),
        columns.build_missing_indicators(features),
    )
    other_inputs += columns.build_category_inputs(features)
    if settings.growth == "classic":
        curves = [
            _build_standardizer(feature, sorted_values)
            for feature, sorted_values in numeric_values.items()
        ]
    else:
        curves = _build_curves(columns, numeric_values, other_inputs, settings)
    inputs = [*curves, *other_inputs]
    if parameter_budget := settings.max_parameters:
        inputs.sort(key=columns.compute_strength, reverse=True)
        inputs = _select_within_budget(inputs, parameter_budget, rows.y.shape[1])
    inputs.sort(key=lambda source: (not is_learnable(source), source.feature))
    return tuple(inputs) or (Curve(0, np.zeros(1)),)


def _build_curves(
    columns: Columns,
    numeric_values: dict[int, Floats],
    other_inputs: list[Input],
    settings: ModelSettings,
) -> list[Curve]:
    """Return a curve per numeric feature, with knot counts that fit the parameter budget."""

    @cache
    def build_curve(feature: int, knot_count: int) -> Curve:
        return Curve(
            feature,
            _compute_quantile_knots(numeric_values[feature], knot_count),
            ends=settings.ends,
        )

    default_curves = [build_curve(feature, settings.knots) for feature in numeric_values]
    if settings.knots == 2 and not settings.fine_knots:
        return default_curves
    default_curves.sort(key=columns.compute_strength, reverse=True)
    knot_counts = {curve.feature: curve.parameters for curve in default_curves}
    learnable_features = [
        feature
        for feature, cumulative_count in zip(
            knot_counts, np.cumsum([*knot_counts.values()]), strict=True
        )
        if cumulative_count <= _MAX_LEARNABLE_KNOT_COUNT
    ]
    knot_counts = {
        feature: knot_count if feature in learnable_features else min(knot_count, _FIXED_KNOT_COUNT)
        for feature, knot_count in knot_counts.items()
    }
    max_knot_count = min(settings.fine_knots, len(columns.y) // _MIN_ROWS_PER_KNOT)
    if max_knot_count > settings.knots and default_curves:
        values = np.stack(
            [columns.compute_input_values(source) for source in (*default_curves, *other_inputs)]
        )
        fine_curves = [
            build_curve(feature, max_knot_count)
            for feature in learnable_features
            if feature not in settings.monotone_signs
        ]
        for feature, knot_count in select_knot_counts(fine_curves, columns, values):
            knot_counts[feature] = max(knot_count, knot_counts[feature])
    parameter_budget = _COARSEN_FRACTION * (settings.max_parameters or np.inf)
    output_count = columns.y.shape[1]
    while (
        max(knot_counts.values(), default=0) > 2
        and sum(2 * knot_count + output_count for knot_count in knot_counts.values())
        > parameter_budget
    ):
        knot_counts = {
            feature: max(2, knot_count * 4 // 5) for feature, knot_count in knot_counts.items()
        }
    curves = [build_curve(feature, knot_count) for feature, knot_count in knot_counts.items()]
    return [
        _make_learnable(curve, columns)
        if curve.feature in learnable_features and curve.parameters > 2
        else curve
        for curve in curves
    ]


def _make_learnable(curve: Curve, columns: Columns) -> Curve:
    """Return `curve` with explicit values, which joint steps optimize."""
    fill = 0.0 if np.isnan(columns[curve.feature]).any() else None
    return replace(curve, values=np.linspace(-1.0, 1.0, curve.parameters), fill=fill)


def _select_within_budget(
    inputs: list[Input], parameter_budget: int, output_count: int
) -> list[Input]:
    """Select `inputs` in order while they fit in `_DROP_FRACTION` of `parameter_budget`."""
    selected: list[Input] = []
    parameter_count = output_count
    for source in inputs:
        cost = source.max_parameter_count + output_count
        if parameter_count + cost <= (_DROP_FRACTION if selected else 1.0) * parameter_budget:
            selected.append(source)
            parameter_count += cost
    return selected


def _build_standardizer(feature: int, sorted_values: Floats) -> Curve:
    """Return the curve that standardizes `feature` and clips it to ±`_MAX_Z_SCORE`."""
    mean, deviation, bounds = sorted_values.mean(), sorted_values.std(), sorted_values[[0, -1]]
    knots = np.unique(
        [*bounds, *np.clip(mean + deviation * _MAX_Z_SCORE * np.array([-1, 1]), *bounds)]
    )
    return Curve(feature, knots, np.clip((knots - mean) / deviation, -_MAX_Z_SCORE, _MAX_Z_SCORE))


def _compute_quantile_knots(sorted_values: Floats, knot_count: int) -> Floats:
    """Return knots at quantiles, with each value's frequency capped at that of one segment."""
    if knot_count == 2:
        return sorted_values[[0, -1]]
    starts = np.flatnonzero(np.append(True, sorted_values[1:] > sorted_values[:-1]))
    distinct_values = sorted_values[starts]
    frequencies = np.diff(starts, append=len(sorted_values)).astype(np.float64)
    if len(distinct_values) <= knot_count:
        return distinct_values
    for _ in range(3):  # Capping lowers the total, and therefore the cap.
        frequencies = np.minimum(frequencies, frequencies.sum() / knot_count)
    rank = np.cumsum(frequencies) - frequencies / 2
    return np.unique(np.interp(np.linspace(rank[0], rank[-1], knot_count), rank, distinct_values))
