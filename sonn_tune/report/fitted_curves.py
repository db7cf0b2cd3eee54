"""Plots a model of one or two numeric features as curves through the rows, above the residuals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sonn_tune.data.dataset import Dataset
from sonn_tune.model.arrays import Floats
from sonn_tune.model.model import Model
from sonn_tune.model.schema import Feature
from sonn_tune.report.charts import (
    MILLISECONDS_PER_DAY,
    PALETTE,
    REFERENCE_LINE_STYLE,
    Figure,
    add_number_format,
    build_axis,
    build_figure,
    build_log_axis,
    build_scatter,
    format_rgba,
    round_values,
    sample_indices,
)
from sonn_tune.report.curve_series import (
    Series,
    describe_value,
    select_curve_features,
    split_series,
)
from sonn_tune.report.fit_charts import MAX_POINT_COUNT

_MAX_BINNED_ROW_COUNT = 20_000  # A classifier's rows are plotted as frequencies in bins.
_MAX_BIN_COUNT, _MIN_ROWS_PER_BIN = 12, 10
_GRID_POINT_COUNT, _GRID_QUANTILE_COUNT = 300, 60
_MIN_LOG_AXIS_RATIO = 20
_BAND_COVERAGES = ("0.9", "0.8")  # A table of under nine rows has only the second.
_HOVER_TEMPLATE = "%{x}; %{y}<extra></extra>"


@dataclass(frozen=True)
class CurvePanel:
    """The plot against one feature. `legend` has the label and the colour of each series."""

    title: str
    chart: Figure
    legend: list[tuple[str, str]]
    caption: str


@dataclass(frozen=True)
class FittedCurves:
    """The panels, which show `row_count` rows. `coverage` is the band's, or None without a band."""

    panels: list[CurvePanel]
    coverage: float | None
    row_count: int
    has_test_rows: bool


@dataclass(frozen=True)
class _Points:
    """The sampled rows, with their `predictions` as (rows,) values or (rows, classes)."""

    x: Floats
    y: Floats
    weight: Floats
    is_test: NDArray[np.bool_]
    predictions: Floats


def plot_fitted_curves(model: Model, dataset: Dataset) -> FittedCurves | None:
    """Plot `model` against each numeric feature. Return None unless it has one or two of those."""
    numeric_indices, category_indices = select_curve_features(model)
    if not numeric_indices:
        return None
    points = _sample_points(model, dataset, [*numeric_indices, *category_indices])
    distinct_counts = {index: len(np.unique(points.x[:, index])) for index in numeric_indices}
    # A feature of two values makes a better series than an axis.
    min_distinct_count = 3 if max(distinct_counts.values()) > 2 else 2
    coverage = next((each for each in _BAND_COVERAGES if each in model.intervals), None)
    panels = [
        _PanelBuilder(model, points, index, coverage).build_panel(
            [other for other in numeric_indices if other != index], category_indices
        )
        for index in numeric_indices
        if distinct_counts[index] >= min_distinct_count
    ]
    if not panels:
        return None
    band_coverage = float(coverage) if coverage else None
    return FittedCurves(panels, band_coverage, len(points.y), bool(points.is_test.any()))


def needs_log_axis(values: Floats) -> bool:
    """Return whether `values` are positive, span a wide ratio, and are more uniform as logs."""
    if not values.min() > 0 or values.max() < _MIN_LOG_AXIS_RATIO * values.min():
        return False

    def compute_distance_from_uniform(positions: Floats) -> float:
        positions = np.sort(positions - positions.min()) / np.ptp(positions)
        return float(np.abs(positions - np.linspace(0, 1, len(positions))).mean())

    return compute_distance_from_uniform(np.log(values)) < compute_distance_from_uniform(values)


def _sample_points(model: Model, dataset: Dataset, feature_indices: list[int]) -> _Points:
    """Sample the training and test rows that have a value in each of `feature_indices`."""
    parts = [rows for rows in (dataset.rows, dataset.test) if rows]
    max_count = _MAX_BINNED_ROW_COUNT if model.schema.classes else MAX_POINT_COUNT
    is_complete = np.concatenate(
        [~np.isnan(rows.x[:, feature_indices]).any(axis=1) for rows in parts]
    )
    indices = np.flatnonzero(is_complete)
    indices = np.sort(indices[sample_indices(len(indices), max_count)])
    is_test = indices >= len(dataset.rows)
    rows = dataset.rows.take(indices[~is_test])
    if dataset.test and is_test.any():
        rows = rows.concatenate(dataset.test.take(indices[is_test] - len(dataset.rows)))
    x = rows.x.astype(float)
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    return _Points(x, rows.y, weight, is_test, model.predict(x))


class _PanelBuilder:
    """Builds the plot of `model` against the feature at `feature_index`."""

    def __init__(
        self, model: Model, points: _Points, feature_index: int, coverage: str | None
    ) -> None:
        self._model, self._points, self._coverage = model, points, coverage
        self._feature_index, self._values = feature_index, points.x[:, feature_index]
        self._feature: Feature = model.schema.features[feature_index]
        self._is_date = self._feature.part == "days"
        self._x_scale = MILLISECONDS_PER_DAY if self._is_date else 1
        self._has_log_x = not self._is_date and needs_log_axis(self._values)
        self._has_log_y = not model.schema.classes and needs_log_axis(points.y)

    def build_panel(self, other_indices: list[int], category_indices: list[int]) -> CurvePanel:
        schema = self._model.schema
        all_series, total_count = split_series(
            schema, self._points.x, other_indices, category_indices
        )
        plot_rows = self._plot_frequencies if schema.classes else self._plot_rows
        bands, markers, curves, legend = [], [], [], []
        for series, colour in zip(all_series, PALETTE, strict=False):
            grid = self._build_grid(self._values[series.indices])
            predictions = self._predict(series, grid)
            bands += self._plot_band(grid, predictions, colour)
            markers += plot_rows(series, colour)
            curves.append(self._plot_curve(grid, predictions, colour))
            legend += [(series.label, colour)] * bool(series.label)
        caption = self._build_caption(all_series, total_count, [*other_indices, *category_indices])
        chart = self._build_figure([*bands, *markers, *curves], markers)
        return CurvePanel(f"{schema.target} against {self._feature.column}", chart, legend, caption)

    def _build_grid(self, values: Floats) -> Floats:
        """Return points over the range of `values`. Their quantiles resolve dense regions."""
        arguments = values.min(), values.max(), _GRID_POINT_COUNT
        grid = np.geomspace(*arguments) if self._has_log_x else np.linspace(*arguments)
        quantiles = np.quantile(values, np.linspace(0, 1, _GRID_QUANTILE_COUNT))
        return np.union1d(grid, quantiles)

    def _predict(self, series: Series, values: Floats) -> Floats:
        """Evaluate the curve of `series` at `values` of the plotted feature."""
        x = np.tile(series.reference_row, (len(values), 1))
        x[:, self._feature_index] = values
        predictions = self._model.predict(x)
        return predictions if series.class_index is None else predictions[:, series.class_index]

    def _plot_curve(self, grid: Floats, predictions: Floats, colour: str) -> Figure:
        y = np.where(predictions > 0, predictions, np.nan) if self._has_log_y else predictions
        line = {"color": colour, "width": 2}
        return build_scatter(
            grid * self._x_scale, y, "lines", meta="curve", line=line, hovertemplate=_HOVER_TEMPLATE
        )

    def _plot_band(self, grid: Floats, predictions: Floats, colour: str) -> list[Figure]:
        """Return the prediction interval as a polygon, or nothing if the model has none."""
        if self._coverage is None:
            return []
        lower, upper = self._model.compute_interval(self._coverage, predictions)
        x, y = np.append(grid, grid[::-1]), np.append(upper, lower[::-1])
        if self._has_log_y:  # A bound of 0 or less is drawn below the axis range.
            y = np.maximum(y, self._points.y.min() / 1000)
        style = {"fill": "toself", "fillcolor": format_rgba(colour, 0.15), "hoverinfo": "skip"}
        return [build_scatter(x * self._x_scale, y, "none", meta="band", **style)]

    def _plot_rows(self, series: Series, colour: str) -> list[Figure]:
        """Plot the rows of `series` at their residuals from its curve, and those residuals."""
        points, indices = self._points, series.indices
        values, y, fitted = self._values[indices], points.y[indices], points.predictions[indices]
        curve = self._predict(series, values)
        if self._has_log_y:
            is_positive = (fitted > 0) & (curve > 0)
            adjusted = y * np.divide(curve, fitted, out=np.ones(len(y)), where=is_positive)
            residuals = (y - fitted) / y
        else:
            adjusted, residuals = y + (curve - fitted), y - fitted
        marker = {
            "color": colour,
            "size": 7 if len(points.y) <= 200 else 4,
            "opacity": float(np.clip(14 / len(points.y) ** 0.5, 0.3, 0.85)),
            "symbol": np.where(points.is_test[indices], "circle-open", "circle").tolist(),
        }
        return self._build_markers(values, adjusted, residuals, marker=marker)

    def _plot_frequencies(self, series: Series, colour: str) -> list[Figure]:
        """Plot the frequency of the class in quantile bins, with 95% binomial intervals."""
        points, indices = self._points, series.indices
        values, weight = self._values[indices], points.weight[indices]
        bin_count = int(np.clip(len(indices) // _MIN_ROWS_PER_BIN, 1, _MAX_BIN_COUNT))
        edges = np.quantile(values, np.arange(1, bin_count) / bin_count)
        keys = np.digitize(values, edges) if bin_count > 2 else values
        bins = np.unique(keys, return_inverse=True)[1]
        bin_weights = np.bincount(bins, weight)

        def average_by_bin(row_values: Floats) -> Floats:
            return np.bincount(bins, weight * row_values) / bin_weights

        fitted = points.predictions[indices, series.class_index]
        residuals = average_by_bin((points.y[indices] == series.class_index) - fitted)
        frequencies = (average_by_bin(self._predict(series, values)) + residuals).clip(0, 1)
        margins = 1.96 * np.sqrt(average_by_bin(weight * fitted * (1 - fitted)) / bin_weights)
        error_bars = {"array": round_values(margins), "color": format_rgba(colour, 0.4), "width": 0}
        marker = {"color": colour, "size": 7}
        return self._build_markers(
            average_by_bin(values), frequencies, residuals, marker=marker, error_y=error_bars
        )

    def _build_markers(
        self, values: Floats, y: Floats, residuals: Floats, **style: Figure
    ) -> list[Figure]:
        x, options = values * self._x_scale, {"hovertemplate": _HOVER_TEMPLATE, **style}
        return [
            build_scatter(x, y, meta="points", **options),
            build_scatter(x, residuals, meta="residuals", yaxis="y2", **options),
        ]

    def _build_figure(self, traces: list[Figure], markers: list[Figure]) -> Figure:
        """Stack the curves and the residuals over one axis of the feature."""
        schema, name = self._model.schema, self._feature.column
        x_axis = build_axis(name, type="date" if self._is_date else "linear")
        if self._has_log_x:
            x_axis = build_log_axis(name, self._values.tolist())
        y_axis, residual_axis = build_axis(schema.target), build_axis("Residual")
        if schema.classes:
            last_class = schema.classes[schema.class_order[-1]]
            title = f"P({last_class})" if schema.task == "binary" else "Probability"
            y_axis = build_axis(title, range=[-0.05, 1.05], tickformat=".0%", hoverformat=".3~p")
        elif self._has_log_y:
            y_axis = build_log_axis(schema.target, [y for each in markers[::2] for y in each["y"]])
        if schema.classes or self._has_log_y:
            residual_axis |= {"tickformat": "~p", "hoverformat": ".3~p"}
        residual_axis = add_number_format(residual_axis, markers[1::2], "y")
        zero_line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "yref": "y2", "y0": 0}
        return build_figure(
            traces,
            x_axis | {"anchor": "y2"},
            y_axis | {"domain": [0.3, 1]},
            480,
            yaxis2=residual_axis | {"domain": [0, 0.24], "nticks": 5},
            shapes=[zero_line | {"y1": 0, "line": REFERENCE_LINE_STYLE}],
            showlegend=False,
        )

    def _build_caption(self, all_series: list[Series], total_count: int, held: list[int]) -> str:
        """Describe the axes, omitted series and points that were moved to a reference row."""
        schema, x, sentences = self._model.schema, self._points.x, []
        if total_count > len(all_series):
            sentences.append(f"{len(all_series)} of {total_count:,} curves are shown.")
        if schema.task == "multiclass" and held:
            row = all_series[0].reference_row
            values = (describe_value(schema.features[index], row[index]) for index in held)
            sentences.append(f"The curves are at {', '.join(values)}.")
        if moved_names := [
            schema.features[index].column
            for index in held
            if any((x[s.indices, index] != s.reference_row[index]).any() for s in all_series)
        ]:
            sentences.append(
                f"Each point is adjusted by the model to its curve's {' and '.join(moved_names)}, "
                "and keeps its residual."
            )
        if self._has_log_y:
            sentences.append("Residuals are relative to the actual value.")
        return " ".join(sentences)
