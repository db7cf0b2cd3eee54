"""Plots of the trials of the hyperparameter search."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sonn_tune.model.metrics import get_metric_label
from sonn_tune.report.charts import (
    BLUE,
    CHARCOAL,
    GREY,
    ORANGE,
    REFERENCE_LINE_STYLE,
    Figure,
    build_axis,
    build_figure,
    build_parameter_count_axis,
    build_scatter,
    format_rgba,
    format_value,
)
from sonn_tune.report.report_data import ReportData
from sonn_tune.search.trials import TrialRecord, rank_trials

_STEP_TITLE_BY_RESOURCE = {
    "layers": "Layer",
    "rows": "Rows, as a multiple of the first sample",
    "steps": "Step of the end-to-end pass",
}
_COLOUR_BY_STATE = {"failed": CHARCOAL, "running": GREY, "pruned": ORANGE, "complete": BLUE}
_CURVE_HOVER_TEMPLATE = "Trial %{customdata}: %{y}<extra></extra>"


def plot_search(report: ReportData) -> dict[str, Figure]:
    """Return the plots "curves", "gap" and "sizes", omitting any that the trials lack data for."""
    y_title, figures = f"Validation {get_metric_label(report.metric)}", {}
    ranked_trials = rank_trials(report.trials)
    best_trial = next(iter(ranked_trials), None)
    curve_trials = [trial for trial in report.trials if trial.intermediate_values]
    if curve_trials:
        figures["curves"] = _plot_learning_curves(report, curve_trials, best_trial, y_title)
    if dev_trials := [trial for trial in curve_trials if trial.attributes.get("dev_errors")]:
        longest_trial = max(dev_trials, key=lambda trial: len(trial.intermediate_values))
        selected_trial = best_trial if best_trial and best_trial in dev_trials else longest_trial
        figures["gap"] = _plot_generalization_gap(report, selected_trial)
    sized_trials = [trial for trial in ranked_trials if trial.attributes.get("parameters")]
    if len(sized_trials) > 1:
        figures["sizes"] = _plot_trials_by_size(sized_trials, y_title)
    return figures


def count_pruned_by_step(report: ReportData) -> dict[int, int]:
    """Count the trials pruned at each step. Every rung that a trial reached has an entry."""
    last_step = max(
        (step for trial in report.trials for step in trial.intermediate_values), default=0
    )
    counts = Counter(
        max(trial.intermediate_values)
        for trial in report.trials
        if trial.state == "pruned" and trial.intermediate_values
    )
    steps = {*counts, *(rung for rung in report.rungs if rung <= last_step)}
    return {step: counts[step] for step in sorted(steps)}


def _plot_learning_curves(
    report: ReportData, trials: list[TrialRecord], best_trial: TrialRecord | None, y_title: str
) -> Figure:
    """Plot the validation error of each trial by step, with a vertical line at each rung."""
    opacity = float(np.clip(3.5 / len(trials) ** 0.5, 0.05, 0.7))
    y_range = _compute_error_range(
        final_errors=[max(trial.intermediate_values.items())[1] for trial in trials],
        all_errors=[error for trial in trials for error in trial.intermediate_values.values()],
    )
    traces = []
    for state, colour in _COLOUR_BY_STATE.items():
        if group := [trial for trial in trials if trial.state == state]:
            legend = {"name": f"{state.capitalize()} ({len(group):,})", "legendgroup": state}
            line = {"color": format_rgba(colour, opacity), "width": 1}
            traces.append(_build_curve_trace(group, line=line, showlegend=False, **legend))
            steps, errors = zip(
                *(max(trial.intermediate_values.items()) for trial in group), strict=True
            )
            symbol = "x" if state == "pruned" else "circle"
            marker = {"color": colour, "size": 7, "symbol": symbol, "opacity": 0.8}
            traces.append(_build_trial_markers(steps, errors, group, y_range[1], marker, **legend))
    if best_trial and best_trial.intermediate_values:
        line, name = {"color": CHARCOAL, "width": 2.5}, f"Best (trial {best_trial.number})"
        traces.append(_build_curve_trace([best_trial], line=line, name=name))
    last_step = max(max(trial.intermediate_values) for trial in trials)
    rung_line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": REFERENCE_LINE_STYLE}
    shapes = [rung_line | {"x0": step, "x1": step} for step in report.rungs if step <= last_step]
    x_axis, y_axis = _build_step_axis(report, last_step), build_axis(y_title, range=y_range)
    return build_figure(traces, x_axis, y_axis, 380, shapes=shapes, showlegend=True)


def _build_curve_trace(trials: list[TrialRecord], **options: object) -> Figure:
    """Join the curves of `trials` in one trace, separated by NaN so that the line breaks."""
    points = [
        (step, error, trial.number)
        for trial in trials
        for step, error in [*sorted(trial.intermediate_values.items()), (np.nan, np.nan)]
    ]
    steps, errors, trial_numbers = zip(*points, strict=True)
    hover = {"customdata": trial_numbers, "hovertemplate": _CURVE_HOVER_TEMPLATE}
    return build_scatter(steps, errors, "lines", **hover, **options)


def _plot_generalization_gap(report: ReportData, trial: TrialRecord) -> Figure:
    """Plot the dev and validation errors of `trial` by step, shading the area between them."""
    steps, validation_errors = zip(*sorted(trial.intermediate_values.items()), strict=True)
    dev_errors = trial.attributes["dev_errors"][: len(steps)]
    fill = {"fill": "tonexty", "fillcolor": format_rgba(GREY, 0.18)}
    mode, name = "lines+markers", f"Validation rows (trial {trial.number})"
    dev_steps = steps[: len(dev_errors)]
    traces = [
        build_scatter(dev_steps, dev_errors, mode, name="Dev rows", line={"color": GREY}),
        build_scatter(steps, validation_errors, mode, name=name, line={"color": BLUE}, **fill),
    ]
    metric_label = get_metric_label(report.metric)
    y_axis = build_axis(metric_label[0].upper() + metric_label[1:])
    return build_figure(traces, _build_step_axis(report, steps[-1]), y_axis, hovermode="x unified")


def _plot_trials_by_size(trials: list[TrialRecord], y_title: str) -> Figure:
    """Plot the validation error against the parameter count, with the Pareto front."""
    trials = sorted(trials, key=lambda trial: trial.attributes["parameters"])
    parameter_counts = [trial.attributes["parameters"] for trial in trials]
    errors = [trial.value for trial in trials]
    line = {"color": CHARCOAL, "width": 1, "shape": "hv"}
    marker = {"color": BLUE, "size": 7, "opacity": 0.6, "symbol": "circle"}
    pareto_front, y_range = np.minimum.accumulate(errors), _compute_error_range(errors, errors)
    traces = [
        build_scatter(
            parameter_counts,
            pareto_front,
            "lines",
            name="Best up to that size",
            line=line,
            hoverinfo="skip",
        ),
        _build_trial_markers(
            parameter_counts, errors, trials, y_range[1], marker, name="Complete trial"
        ),
    ]
    x_axis = build_parameter_count_axis(parameter_counts)
    return build_figure(traces, x_axis, build_axis(y_title, range=y_range))


def _build_step_axis(report: ReportData, last_step: int) -> Figure:
    options: Figure = {"dtick": max(1, round(last_step / 12))}
    if report.resource == "rows":
        steps = {step for trial in report.trials for step in trial.intermediate_values}
        options = {"type": "log", "tickvals": sorted(steps)}
    return build_axis(_STEP_TITLE_BY_RESOURCE[report.resource], showgrid=False, **options)


def _compute_error_range(final_errors: list[float], all_errors: list[float]) -> tuple[float, float]:
    """Return an axis range for most `final_errors`. Outliers and early steps may lie above it."""
    finite_final_errors = np.array([error for error in final_errors if np.isfinite(error)] or [0.0])
    finite_errors = [error for error in all_errors if np.isfinite(error)] or [0.0]
    minimum, median = np.quantile(finite_errors, [0, 0.5], method="lower")
    upper_quartile = np.quantile(finite_final_errors, 0.75, method="lower")
    outlier_threshold = upper_quartile + 2 * max(upper_quartile - minimum, 0.05 * abs(minimum))
    max_inlier = finite_final_errors[finite_final_errors <= outlier_threshold].max()
    extent = max(max_inlier - minimum, median - minimum, 0.1 * abs(minimum)) or 1.0
    return minimum - 0.05 * extent, minimum + 1.25 * extent


def _build_trial_markers(
    x: Sequence[float],
    errors: Sequence[float],
    trials: list[TrialRecord],
    y_max: float,
    marker: Figure,
    **options: Any,
) -> Figure:
    """Mark the error of each trial. An error above `y_max` is drawn as a triangle at `y_max`."""
    symbols = [marker["symbol"] if error <= y_max else "triangle-up" for error in errors]
    hover_texts = [
        f"Trial {trial.number}: {format_value(error)}"
        for trial, error in zip(trials, errors, strict=True)
    ]
    hover = {"hovertext": hover_texts, "hoverinfo": "text", "cliponaxis": False}
    marker = marker | {"symbol": symbols}
    return build_scatter(x, np.fmin(errors, y_max), marker=marker, **hover, **options)
