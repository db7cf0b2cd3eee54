from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonn_tune.report.charts import abbreviate_names
from sonn_tune.report.fit_charts import plot_predictions
from sonn_tune.report.search_charts import count_pruned_by_step, plot_search
from sonn_tune.search.trials import TrialRecord
from tests.random_models import build_schema
from tests.report.synthetic_reports import build_report_data


def test_abbreviate_names_keeps_distinguishing_substring():
    names = [
        f"Concentration in the outflow of {gas}, in ppm by volume" for gas in ("CO", "methane")
    ]
    assert abbreviate_names(names, 14) == ["…CO, in ppm b…", "…methane, in …"]


@given(st.lists(st.text("ab _", max_size=30), unique=True, max_size=8))
def test_abbreviate_names_returns_unique_names(names):
    assert len(set(abbreviate_names(names, 8))) == len(names)


def test_scatter_keeps_precision_of_targets_near_1e9():
    y = 1e9 + np.linspace(0, 0.1, 50)
    figure = plot_predictions(build_schema("regression"), y, y)["actual"]
    assert sorted(figure["data"][1]["x"]) == pytest.approx(y, rel=0, abs=1e-6)
    assert figure["layout"]["xaxis"]["hoverformat"] in (",.13~r", ",.14~r")


def test_learning_curves_clip_outlier_trial_to_axis_range():
    report = build_report_data(build_schema("regression"), trial_count=0, row_count=120)
    final_errors = [1.0, 1.1, 1.2, 1.3, 1.4, 90.0]
    trials = [
        TrialRecord(i, "pruned", error, {1: 2 * error, 3: error})
        for i, error in enumerate(final_errors)
    ]
    trials.append(TrialRecord(6, "complete", 0.9, {3: 1.0, 7: 0.9}))
    report = replace(report, trials=tuple(trials))
    figure = plot_search(report)["curves"]
    markers, (_, y_max) = figure["data"][1], figure["layout"]["yaxis"]["range"]
    assert markers["y"] == pytest.approx([*final_errors[:-1], y_max])
    assert y_max < 2
    assert (markers["marker"]["symbol"][-1], markers["hovertext"][-1]) == (
        "triangle-up",
        "Trial 5: 90",
    )
    assert count_pruned_by_step(report) == {3: 6, 6: 0}
