import numpy as np
import pytest

from sonn_tune.data.dataset import Rows
from sonn_tune.model.metrics import Pinball, compute_metric
from sonn_tune.report.boosting import fit_boosting
from sonn_tune.training.problem import Problem
from tests.random_models import TASKS, build_random_model, build_schema
from tests.report.synthetic_reports import generate_noisy_rows


@pytest.mark.parametrize("task", TASKS)
def test_boosting_handles_empty_column_and_single_row_class(task):
    model = build_random_model(build_schema(task), layers=0, seed=3)
    rows, test_rows = generate_noisy_rows(model, 500, 1), generate_noisy_rows(model, 300, 2)
    rows.x[:, 1] = np.nan
    if task == "multiclass":
        rows.y[0] = 4
    metric = "rmse" if task == "regression" else "error_rate"
    result = fit_boosting(
        Problem(build_schema(task, classes=5), rows, metric), test_rows.x, seconds=60
    )
    shuffled_score = compute_metric(metric, test_rows.y, result.predictions[::-1])
    assert compute_metric(metric, test_rows.y, result.predictions) < 0.9 * shuffled_score
    assert (result.train_row_count, result.converged) == (500, True)
    assert result.parameter_count > 100


@pytest.mark.parametrize("time", [None, np.zeros(5000)])
def test_boosting_subsamples_and_is_unconverged_with_zero_seconds(time):
    x = np.random.default_rng(0).integers(4, size=(5000, 4)).astype(float)
    rows = Rows(x, x.sum(axis=1), np.ones(5000), time=time)
    problem = Problem(build_schema("regression"), rows, "rmse")
    result = fit_boosting(problem, x[:10], seconds=0)
    assert (result.train_row_count, result.converged, result.predictions.shape) == (
        2000,
        False,
        (10,),
    )


def test_boosting_uses_loss_of_study_metric():
    rng = np.random.default_rng(0)
    rows = Rows(rng.integers(4, size=(1000, 4)).astype(float), rng.random(1000))
    metric = Pinball("pinball")
    metric.quantile = 0.9
    result = fit_boosting(Problem(build_schema("regression"), rows, metric), rows.x, seconds=60)
    assert result.predictions.mean() == pytest.approx(0.9, abs=0.05)
