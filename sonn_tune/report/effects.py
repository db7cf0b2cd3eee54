"""Partial dependence plots: the mean prediction as a function of one feature."""

from dataclasses import dataclass

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.schema import Feature, Schema
from sonn_tune.report.charts import (
    MILLISECONDS_PER_DAY,
    PALETTE,
    Figure,
    build_axis,
    build_category_axis,
    build_figure,
    build_scatter,
    format_labels,
)
from sonn_tune.report.perturbation import PerturbationSample

_GRID_POINT_COUNT = 12
_CATEGORIES_PER_EXTREME = 6
_MAX_CATEGORY_COUNT = 2 * _CATEGORIES_PER_EXTREME
_MIN_CATEGORY_ROW_COUNT = 20
_RANKING_CELL_COUNT = 100_000
_MAX_LEGEND_CLASS_COUNT = 4


@dataclass(frozen=True)
class EffectPanel:
    """The partial dependence plot of one feature. `caption` says which categories are shown."""

    feature_name: str
    chart: Figure
    caption: str


def plot_partial_dependence(
    sample: PerturbationSample, x: Floats, feature_indices: list[int]
) -> list[EffectPanel]:
    """Plot each of `feature_indices` that is not constant in `x`, on a common prediction axis."""
    schema, curves = sample.model.schema, []
    for index in feature_indices:
        feature, values = schema.features[index], x[~np.isnan(x[:, index]), index].astype(float)
        if feature.levels:
            grid, caption = _select_categories(sample, index, values)
        else:
            grid, caption = _select_grid_points(values), ""
        if len(grid) > 1:
            means = np.array([sample.estimate_partial_dependence(index, value) for value in grid])
            means = means[:, 1:] if schema.task == "binary" else means
            curves.append((feature, grid, means, caption))
    if not curves:
        return []
    lower, upper = np.percentile(np.concatenate([means for _, _, means, _ in curves]), [0, 100])
    padding = 0.06 * (upper - lower)
    prediction_axis = build_axis(range=[lower - padding, upper + padding])
    prediction_axis |= {"tickformat": "~%", "hoverformat": ".3~p"} if schema.classes else {}
    return [
        EffectPanel(
            feature.name, _plot_curve(schema, feature, grid, means, prediction_axis), caption
        )
        for feature, grid, means, caption in curves
    ]


def _select_categories(
    sample: PerturbationSample, feature_index: int, values: Floats
) -> tuple[Floats, str]:
    """Return the category codes to plot, and a caption if some are omitted.

    Of the categories with enough rows, these have the highest and lowest mean predictions.
    """
    all_codes, row_counts = np.unique(values, return_counts=True)
    if len(all_codes) <= _MAX_CATEGORY_COUNT:
        return all_codes, ""
    min_row_count = min(_MIN_CATEGORY_ROW_COUNT, int(np.sort(row_counts)[-_MAX_CATEGORY_COUNT]))
    codes = all_codes[row_counts >= min_row_count]
    has_rare_categories = len(codes) < len(all_codes)
    summary = f"of {len(all_codes):,} categories"
    if has_rare_categories:
        summary = f"{len(codes):,} {summary} have {min_row_count} rows or more"
    if len(codes) <= _MAX_CATEGORY_COUNT:
        return codes, f"Only {summary}."
    row_count = int(np.clip(_RANKING_CELL_COUNT // (len(codes) * sample.x.shape[1]), 4, 64))
    x = sample.x[:row_count]
    x_repeated = np.tile(x, (len(codes), 1))
    x_repeated[:, feature_index] = np.repeat(codes, len(x))
    means = sample.model.predict(x_repeated).reshape(len(codes), len(x), -1).mean(axis=1)
    sorted_codes = codes[np.argsort(means[:, np.ptp(means, axis=0).argmax()])]
    extremes = f"{_CATEGORIES_PER_EXTREME} highest and {_CATEGORIES_PER_EXTREME} lowest"
    caption = (
        f"{summary}. Their {extremes}." if has_rare_categories else f"The {extremes} {summary}."
    )
    lowest, highest = (
        sorted_codes[:_CATEGORIES_PER_EXTREME],
        sorted_codes[-_CATEGORIES_PER_EXTREME:],
    )
    return np.concatenate([lowest, highest]), caption


def _select_grid_points(values: Floats) -> Floats:
    """Select observed `values` from the 1st to the 99th percentile.

    Quantiles alone would draw a long tail as one segment, so evenly spaced points are added.
    """
    if not len(values):
        return values
    values = np.sort(values)
    quantiles = np.quantile(values, np.linspace(0.01, 0.99, _GRID_POINT_COUNT), method="nearest")
    lower, upper = (quantiles if quantiles[0] < quantiles[-1] else values)[[0, -1]]
    evenly_spaced = values[np.searchsorted(values, np.linspace(lower, upper, _GRID_POINT_COUNT))]
    return np.unique([*quantiles, *evenly_spaced])


def _plot_curve(
    schema: Schema, feature: Feature, grid: Floats, means: Floats, prediction_axis: Figure
) -> Figure:
    """Plot `means`, of shape (grid points, outputs), against `grid`.

    Classes that fit in `PALETTE` keep their colours and share the page's legend. Otherwise the
    plot shows the classes that vary most, with its own legend.
    """
    has_legend = means.shape[1] > len(PALETTE)
    outputs_by_range = np.argsort(-np.ptp(means, axis=0))
    outputs = outputs_by_range[:_MAX_LEGEND_CLASS_COUNT] if has_legend else range(means.shape[1])
    if feature.levels:
        order = np.argsort(means[:, outputs_by_range[0]])
        categories = [feature.levels[int(code)] for code in grid[order]]
        traces = [
            build_scatter(means[order, output], range(len(grid)), marker={"size": 8})
            for output in outputs
        ]
        ticks = _select_ticks(*prediction_axis["range"])
        x_axis = prediction_axis | {"tickvals": ticks, "tickangle": 0}
        y_axis = build_category_axis(
            categories, max_length=18, tickfont={"size": 11}, range=[-0.7, len(grid) - 0.3]
        ) | {"showgrid": True}
    else:
        is_date = feature.part == "days"
        x = grid * MILLISECONDS_PER_DAY if is_date else grid
        traces = [build_scatter(x, means[:, output], "lines") for output in outputs]
        x_axis = build_axis(type="date" if is_date else "linear", nticks=5)
        y_axis = prediction_axis | {"nticks": 6}
    output_names = format_labels(schema.classes, 14) if means.shape[1] > 1 else [""]
    for trace, output in zip(traces, outputs, strict=True):
        trace["name"] = output_names[output]
    layout = {"colorway": PALETTE, "showlegend": has_legend, "legend": {"font": {"size": 10}}}
    return build_figure(traces, x_axis, y_axis, 290 if has_legend else 230, **layout)


def _select_ticks(lower: float, upper: float) -> list[float]:
    """Select two to four round tick values. On a narrow axis, plotly would draw only one."""
    unit = 10 ** np.floor(np.log10(upper - lower or 1.0) - 1)
    steps = (unit * multiple for multiple in (50, 25, 20, 10, 5, 2.5))
    candidates = (step * np.arange(np.ceil(lower / step), upper // step + 1) for step in steps)
    return next((ticks.tolist() for ticks in candidates if len(ticks) > 1), [lower])
