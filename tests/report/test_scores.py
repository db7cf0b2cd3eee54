from dataclasses import replace

import numpy as np
import pytest

from sonn_tune.data.dataset import Rows
from sonn_tune.model.metrics import compute_metric
from sonn_tune.report.scores import compute_influences, compute_margin_of_error, score_predictions
from tests.random_models import build_random_model, build_schema
from tests.report.synthetic_reports import build_report_data, generate_noisy_rows


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ("regression", "rmse"),
        ("regression", "mae"),
        ("binary", "one_minus_auc"),
        ("binary", "error_rate"),
        ("multiclass", "log_loss"),
        ("multiclass", "one_minus_auc"),
    ],
)
def test_margin_of_error_matches_bootstrap(task, metric):
    model, rng = build_random_model(build_schema(task), layers=0, seed=3), np.random.default_rng(0)
    rows = replace(generate_noisy_rows(model, 600, seed=0), weight=rng.uniform(0.2, 2, 600))
    predictions = model.predict(rows.x)
    resamples = rng.integers(600, size=(2000, 600))
    bootstrap_scores = [
        compute_metric(metric, rows.y[i], predictions[i], rows.weight[i]) for i in resamples
    ]
    margin = compute_margin_of_error(compute_influences(metric, rows, predictions), rows)
    assert margin == pytest.approx(1.96 * np.std(bootstrap_scores), rel=0.08)


@pytest.mark.parametrize("cluster_field", ["group", "time"])
def test_margin_of_error_is_unchanged_by_duplicates_within_cluster(cluster_field):
    y = np.random.default_rng(0).normal(size=30)
    unique_rows = Rows(np.zeros((30, 1)), y)
    duplicated_rows = replace(
        unique_rows.take(np.repeat(range(30), 9)), **{cluster_field: np.repeat(range(30), 9)}
    )
    expected_margin, margin = (
        compute_margin_of_error(compute_influences("mae", rows, 0 * rows.y), rows)
        for rows in (unique_rows, duplicated_rows)
    )
    assert margin == pytest.approx(expected_margin)


def test_difference_margin_of_similar_models_is_below_margin_of_error():
    report = build_report_data(build_schema("regression"))
    test_rows = report.dataset.test
    reference = report.scores["model"]
    shifted = score_predictions(
        "shifted", reference.predictions + 0.02, 1, "rmse", test_rows, reference
    )
    assert shifted.value == compute_metric("rmse", test_rows.y, reference.predictions + 0.02)
    assert 0 < shifted.difference_margin < shifted.margin_of_error / 5


@pytest.mark.parametrize(("row_count", "t_quantile"), [(2, 12.7062), (3, 4.3027), (31, 2.0423)])
def test_margin_of_error_uses_student_t_quantile(row_count, t_quantile):
    errors = np.arange(1.0, row_count + 1)
    rows = Rows(np.zeros((row_count, 1)), errors)
    margin = compute_margin_of_error(compute_influences("mae", rows, np.zeros(row_count)), rows)
    standard_error = errors.std(ddof=1) / np.sqrt(row_count)
    assert margin == pytest.approx(t_quantile * standard_error, rel=1e-4)
