"""Renders the report as one self-contained HTML page."""

from collections import Counter
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from sonn_tune.export.coefficients import HEADINGS, format_cells
from sonn_tune.export.order import sort_classes
from sonn_tune.model.arrays import Floats
from sonn_tune.model.metrics import compute_metric, get_metric_label
from sonn_tune.report.charts import PALETTE, format_value, sample_indices
from sonn_tune.report.choices import list_model_choices, plot_error_by_size
from sonn_tune.report.effects import plot_partial_dependence
from sonn_tune.report.fit_charts import MAX_POINT_COUNT, plot_predictions
from sonn_tune.report.fitted_curves import plot_fitted_curves
from sonn_tune.report.importance import compute_importances
from sonn_tune.report.network_diagram import build_network_diagram
from sonn_tune.report.perturbation import PerturbationSample
from sonn_tune.report.report_data import ReportData
from sonn_tune.report.scores import score_predictions
from sonn_tune.report.search_charts import count_pruned_by_step, plot_search
from sonn_tune.search.trials import rank_trials

_MAX_SAMPLE_ROW_COUNT, _MAX_SAMPLE_CELL_COUNT = 10_000, 1_500_000
_MAX_IMPORTANCE_BAR_COUNT, _MAX_EFFECT_PANEL_COUNT = 15, 9


def render_report(report: ReportData) -> str:
    """Return the HTML of the report, with its styles, scripts and plotly.js inlined."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_cells": format_cells,
        "format_value": format_value,
        "format_count": "{:,}".format,
        "format_percent": "{:.1%}".format,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    x_train = report.dataset.rows.x
    max_row_count = min(_MAX_SAMPLE_ROW_COUNT, _MAX_SAMPLE_CELL_COUNT // x_train.shape[1])
    x_sample = x_train[sample_indices(len(x_train), max_row_count)].astype(float)
    return environment.get_template("page.html").render(
        report=report,
        metric=get_metric_label(report.metric),
        palette=PALETTE,
        coefficient_headings=HEADINGS,
        max_point_count=MAX_POINT_COUNT,
        state_counts=Counter(trial.state for trial in report.trials),
        pruned_counts=count_pruned_by_step(report),
        best_trial=next(iter(rank_trials(report.trials)), None),
        search_charts=plot_search(report),
        curves=plot_fitted_curves(report.final_models.model, report.dataset),
        plotly=get_plotlyjs(),
        **_build_comparison_context(report, x_sample),
        **_build_accuracy_context(report),
        **_build_interpretation_context(report, x_sample),
    )


def _build_comparison_context(report: ReportData, x_sample: Floats) -> dict[str, Any]:
    """Return the template variables of the model comparison."""
    test_rows = report.dataset.test
    scores = dict(report.scores) if test_rows else {}
    if test_rows and (boosting := report.boosting):
        scores["boosting"] = score_predictions(
            "boosting",
            boosting.predictions,
            boosting.parameter_count,
            report.metric,
            test_rows,
            reference=scores["model"],
        )
    choices = list_model_choices(report.final_models, scores, x_sample[:16])
    size_chart = plot_error_by_size(choices, get_metric_label(report.metric)) if scores else None
    return {"scores": scores, "choices": choices, "size_chart": size_chart}


def _build_accuracy_context(report: ReportData) -> dict[str, Any]:
    """Return the template variables for the test rows, or the out-of-fold rows without those."""
    dataset, final_models, interval = report.dataset, report.final_models, None
    if test_rows := dataset.test:
        y, weights, predictions = test_rows.y, test_rows.weight, report.scores["model"].predictions
        model = final_models.scored.get("model", final_models.model)
        if "0.9" in model.intervals:
            lower, upper = model.compute_interval("0.9", predictions)
            interval = {
                "half_width": float(np.mean(upper - lower)) / 2,
                "coverage": np.mean((lower <= y) & (y <= upper)),
            }
    else:
        indices = final_models.validation_indices
        weights = None if dataset.rows.weight is None else dataset.rows.weight[indices]
        y, predictions = dataset.rows.y[indices], final_models.validation_predictions
    return {
        "fit_charts": plot_predictions(dataset.schema, y, predictions) if len(y) else {},
        "scored_row_count": len(y),
        "headline_score": compute_metric(report.metric, y, predictions, weights)
        if len(y)
        else None,
        "headline_metrics": report.figures.get("test" if test_rows else "out_of_fold", {}),
        "interval": interval,
    }


def _build_interpretation_context(report: ReportData, x_sample: Floats) -> dict[str, Any]:
    """Return the template variables of feature importance, partial dependence and the diagram."""
    model = sort_classes(report.final_models.model)
    schema, sample = model.schema, PerturbationSample(model, x_sample)
    importances = compute_importances(sample)
    ranked_features = list(importances)
    return {
        "schema": schema,
        "used_feature_count": int(model.used_features.sum()),
        "importances": [
            (schema.features[index].name, float(importances[index]))
            for index in ranked_features[:_MAX_IMPORTANCE_BAR_COUNT]
        ],
        "effect_panels": plot_partial_dependence(
            sample, report.dataset.rows.x, ranked_features[:_MAX_EFFECT_PANEL_COUNT]
        ),
        "diagram": build_network_diagram(
            schema, model.networks[0].remove_unused_nodes(), ranked_features, sample.x[:256]
        ),
    }
