from dataclasses import replace

import numpy as np
import pytest

from sonn_tune.data.dataset import Dataset
from sonn_tune.model.schema import Feature
from sonn_tune.report.fitted_curves import needs_log_axis, plot_fitted_curves
from tests.random_models import build_random_model, build_schema
from tests.report.synthetic_reports import build_power_law_report, generate_noisy_rows


def plot_random_model(task, features, row_count=400):
    model = build_random_model(build_schema(task, features), layers=1)
    rows = generate_noisy_rows(model, row_count, seed=1)
    return model, rows, plot_fitted_curves(model, Dataset(model.schema, rows))


def get_traces(panel, kind):
    """Return the (x, y) arrays of each trace of `kind` in `panel`."""
    traces = (trace for trace in panel.chart["data"] if trace["meta"] == kind)
    return [(np.array(trace["x"]), np.array(trace["y"])) for trace in traces]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.387, 0.723, 1, 1.524, 5.203, 9.537], True),
        (np.linspace(0.001, 1, 100), False),
        (np.geomspace(1, 10, 100), False),
        ([0, 1, 10, 100, 1000], False),
    ],
)
def test_log_axis_requires_positive_values_spread_over_decades(values, expected):
    assert needs_log_axis(np.array(values)) == expected


def test_one_feature_plots_rows_curve_band_and_relative_residuals():
    report = build_power_law_report(["a"], [1.5])
    rows, model = report.dataset.rows, report.final_models.model
    curves = plot_fitted_curves(model, report.dataset)
    (panel,) = curves.panels
    assert (curves.coverage, panel.legend) == (0.9, [])
    [(x, y)], [(_, residuals)] = get_traces(panel, "points"), get_traces(panel, "residuals")
    np.testing.assert_allclose([x, y], [rows.x[:, 0], rows.y], rtol=1e-6)
    np.testing.assert_allclose(residuals, 1 - 2 * x**1.5 / y, atol=1e-5)
    [(grid, curve)], [(_, band)] = get_traces(panel, "curve"), get_traces(panel, "band")
    np.testing.assert_allclose(curve, 2 * grid**1.5, rtol=1e-5)
    # Under 3% relative noise, a 90% interval is about ±5% at every magnitude.
    np.testing.assert_allclose(band[: len(grid)] / curve, 1.05, atol=0.01)


def test_two_features_adjust_points_to_their_curve():
    report = build_power_law_report(["a", "b"], [1, -2])
    first, second = plot_fitted_curves(report.final_models.model, report.dataset).panels
    assert (first.title, second.title) == ("y against a", "y against b")
    assert "adjusted by the model to its curve's b" in first.caption
    points = get_traces(first, "points")
    assert [len(x) for x, _ in points] == [30] * 4
    for (label, _), (a, y) in zip(first.legend, points, strict=True):
        np.testing.assert_allclose(y, 2 * a / float(label.removeprefix("b = ")) ** 2, rtol=0.15)


def test_binary_model_plots_frequencies_of_the_last_class():
    model, rows, curves = plot_random_model("binary", [Feature("a")], row_count=6000)
    (panel,) = curves.panels
    last_class = model.schema.classes.index("class 1")
    [(grid, curve)], [(_, frequencies)] = get_traces(panel, "curve"), get_traces(panel, "points")
    assert panel.chart["layout"]["yaxis"]["title"]["text"] == "P(class 1)"
    np.testing.assert_allclose(curve, model.predict(grid[:, None])[:, last_class], atol=1e-4)
    expected = np.mean(rows.y[~np.isnan(rows.x[:, 0])] == last_class)
    assert frequencies.mean() == pytest.approx(expected, abs=0.002)


def test_multiclass_model_has_one_curve_per_class():
    first, _ = plot_random_model("multiclass", [Feature("a"), Feature("b")])[2].panels
    assert [label for label, _ in first.legend] == ["class 0", "class 1", "class 2"]
    np.testing.assert_allclose(sum(y for _, y in get_traces(first, "curve")), 1, atol=1e-5)
    assert "The curves are at b = " in first.caption


def test_large_table_is_sampled_and_keeps_eight_categories():
    features = [Feature("a"), Feature("site", "category", tuple("ABCDEFGHIJKL"))]
    curves = plot_random_model("regression", features, row_count=100_000)[2]
    (panel,) = curves.panels
    assert (curves.row_count, len(panel.legend)) == (2000, 8)
    assert "8 of 12 curves" in panel.caption


def test_model_of_three_features_has_no_curves():
    assert plot_random_model("regression", map(Feature, "abc"))[2] is None


def test_feature_without_values_has_no_curves():
    model, rows, _ = plot_random_model("regression", [Feature("a")])
    rows = replace(rows, x=np.full_like(rows.x, np.nan))
    assert plot_fitted_curves(model, Dataset(model.schema, rows)) is None
