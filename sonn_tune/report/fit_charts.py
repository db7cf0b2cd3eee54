"""Plots that compare predictions with targets."""

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.schema import Schema
from sonn_tune.report.charts import (
    BLUE,
    Figure,
    abbreviate_names,
    build_axis,
    build_category_axis,
    build_figure,
    build_reference_line,
    build_scatter,
    format_rgba,
    round_values,
    sample_indices,
)

MAX_POINT_COUNT = 2000


def plot_predictions(schema: Schema, y: Floats, predictions: Floats) -> dict[str, Figure]:
    """Return "actual" and "residuals" for regression, or "confusion" and "calibration"."""
    if schema.task == "regression":
        indices = sample_indices(len(y), MAX_POINT_COUNT)
        return _plot_regression(y[indices], predictions[indices])
    order = schema.class_order
    classes, probabilities = [schema.classes[index] for index in order], predictions[:, order]
    y = np.append(np.argsort(order), -1)[y.astype(int)]
    return {
        "confusion": _plot_confusion_matrix(classes, y, probabilities),
        "calibration": _plot_calibration(classes, y, probabilities),
    }


def _plot_regression(y: Floats, predictions: Floats) -> dict[str, Figure]:
    marker = {"color": BLUE, "size": 6, "opacity": float(np.clip(9 / len(y) ** 0.5, 0.25, 0.7))}
    style = {"marker": marker, "hovertemplate": "%{x}; %{y}<extra></extra>", "showlegend": False}
    bounds = [min(y.min(), predictions.min()), max(y.max(), predictions.max())]
    actual_traces = [build_reference_line(bounds, bounds), build_scatter(y, predictions, **style)]
    residual_traces = [
        build_reference_line(bounds, [0, 0]),
        build_scatter(predictions, y - predictions, **style),
    ]
    return {
        "actual": build_figure(actual_traces, build_axis("Actual"), build_axis("Predicted"), 360),
        "residuals": build_figure(
            residual_traces, build_axis("Predicted"), build_axis("Actual minus predicted"), 360
        ),
    }


def _plot_confusion_matrix(classes: list[str], y: Floats, probabilities: Floats) -> Figure:
    class_count = len(classes)
    counts = np.zeros((class_count + 1, class_count), dtype=int)
    np.add.at(counts, (y.astype(int), probabilities.argmax(axis=1)), 1)
    # A class that is absent from the training rows has the code -1, which indexes the last row.
    row_labels = [*classes, "(not seen in training)"][: class_count + counts[-1].any()]
    counts = counts[: len(row_labels)]
    trace = {
        "type": "heatmap",
        "z": (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).round(3).tolist(),
        "text": [[str(count or "") for count in row] for row in counts.tolist()],
        "texttemplate": "%{text}" if class_count <= 30 else "",
        "textfont": {"size": 13 if class_count <= 10 else 8},
        "hovertemplate": "Actual %{y}, predicted %{x}: %{z:.1%}<extra></extra>",
        "colorscale": [[0, "#f7f9fc"], [0.05, "#dce8f5"], [1, BLUE]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "xgap": 1,
        "ygap": 1,
    }
    font = {"size": 12 if class_count <= 10 else 9}
    x_axis = build_category_axis(classes, "Predicted", 16, tickfont=font)
    y_axis = build_category_axis(row_labels, "Actual", 22, tickfont=font, autorange="reversed")
    return build_figure([trace], x_axis, y_axis, 360 if class_count <= 10 else 520)


def _plot_calibration(classes: list[str], y: Floats, probabilities: Floats) -> Figure:
    """Plot a reliability diagram: of the second class if binary, else of the predicted class."""
    if len(classes) == 2:
        confidences, outcomes = probabilities[:, 1], y == 1
        class_name = abbreviate_names(classes, 20)[1]
        titles = f"Predicted probability of {class_name}", "Observed frequency"
    else:
        confidences, outcomes = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
        titles = "Probability of the predicted class", "Observed accuracy"
    bin_count = 10 if len(y) >= 300 else 5
    bins = np.minimum(confidences * bin_count, bin_count - 1).astype(int)
    bins = np.unique(bins, return_inverse=True)[1]
    row_counts = np.bincount(bins)
    margins = 1.96 * np.sqrt(np.bincount(bins, confidences * (1 - confidences))) / row_counts
    marker_sizes = 6 + 14 * np.sqrt(row_counts / row_counts.max())
    trace = build_scatter(
        np.bincount(bins, confidences) / row_counts,
        np.bincount(bins, outcomes) / row_counts,
        marker={"color": BLUE, "size": round_values(marker_sizes)},
        error_y={"array": round_values(margins), "color": format_rgba(BLUE, 0.4), "width": 0},
        hovertext=[f"{count:,} rows" for count in row_counts],
        hovertemplate="Predicted %{x:.2~p}, observed %{y:.2~p} in %{hovertext}<extra></extra>",
        showlegend=False,
    )
    x_axis, y_axis = (build_axis(title, range=[-0.05, 1.05], tickformat=".0%") for title in titles)
    return build_figure([build_reference_line([0, 1], [0, 1]), trace], x_axis, y_axis, 360)
