"""Extra teachers, and the students that learn from them."""

import time
from dataclasses import replace
from itertools import islice
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonn_tune.final.build import build_final_models
from sonn_tune.final.distillation.augmentation import generate_rows
from sonn_tune.final.distillation.dataset import DistillationSet
from sonn_tune.final.distillation.records import StudentJobConfig
from sonn_tune.final.distillation.student import StudentTrainer
from sonn_tune.final.distillation.teachers import kernel_ridge, trees
from sonn_tune.final.distillation.teachers.kernel import KernelTeacher
from sonn_tune.final.ensemble.candidates import Ensemble
from sonn_tune.final.plan import make_plan
from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.losses import CrossEntropy, LogLink, Quantile, Squared, Tweedie
from sonn_tune.model.metrics import compute_metric
from sonn_tune.model.network import scores_to_predictions
from sonn_tune.trainer.samples import Examples
from tests.growing import compute_relative_error
from tests.problems import (
    SMALL_SETTINGS,
    make_executor,
    make_final_models,
    make_problem,
    run_trials,
)

LOSSES = {
    "squared": (Squared(), lambda s: s[None]),
    "median": (Quantile(0.5, 0.01), lambda s: s[None]),
    "counts": (LogLink(Tweedie(1.0)), lambda s: np.round(np.exp(s))[None]),
    "binary": (CrossEntropy(), lambda s: 1.0 * (s > 0.5)[None]),
    "classes": (CrossEntropy(), lambda s: 1.0 * (np.digitize(s, [0.3, 1.0]) == np.c_[:3])),
}


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([*LOSSES]), st.integers(0, 1000))
def test_trees_reduce_each_loss_and_ignore_zero_weight_rows(name, seed):
    rng, (loss, make_targets) = np.random.default_rng(seed), LOSSES[name]
    columns = rng.uniform(-1, 1, (4, 1500)).astype(np.float32)
    y = make_targets((columns[0] > 0) * (1.0 + columns[1]) + 0.3 * columns[2])
    weight = 1.0 * (np.arange(1000) % 4 > 0)
    corrupted_y = np.where(weight > 0, y[:, :1000], y[:, 999::-1])
    initial_scores = loss.fit_constant(corrupted_y, weight)[:, None]
    tree_stream = trees.grow_trees(
        columns[:, :1000], corrupted_y, weight, initial_scores + 0 * corrupted_y, loss, rng
    )
    scores = initial_scores + trees.predict_trees([*islice(tree_stream, 80)], columns[:, 1000:]).T
    initial_loss, final_loss = (
        loss.compute_row_losses(s, y[:, 1000:]).mean()
        for s in (initial_scores + 0 * scores, scores)
    )
    assert final_loss < 0.4 * initial_loss


def make_checkerboard_data(row_count, seed):
    """Return data with steps that a few smooth neurons cannot follow."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (row_count, 3))
    y = np.sign(np.sin(7 * x[:, 0]) * np.sin(6 * x[:, 1])) + x[:, 2]
    return x, y + 0.1 * rng.standard_normal(row_count)


@pytest.fixture(scope="module")
def checkerboard_study():
    problem = make_problem(*make_checkerboard_data(1000, 0), folds=1)
    return problem, run_trials(problem, SMALL_SETTINGS)


def test_boosting_teacher_reduces_error_unless_disabled(checkerboard_study):
    problem, trials = checkerboard_study
    with_teachers, without_teachers = (
        make_final_models(each, trials)
        for each in (problem, replace(problem, extra_teachers=False))
    )
    new_rows = make_checkerboard_data(3000, 1)
    assert "boosted trees" in with_teachers.method and "blend" not in without_teachers.method
    for name in ("model", "ensemble"):
        errors = [
            compute_relative_error(final.files[name], *new_rows)
            for final in (with_teachers, without_teachers)
        ]
        assert errors[0] < 0.95 * errors[1]
    lower, upper = with_teachers.model.compute_interval(
        "0.9", with_teachers.model.predict(new_rows[0])
    )
    assert 0.85 < np.mean((lower <= new_rows[1]) & (new_rows[1] <= upper)) < 0.97


@pytest.mark.parametrize(
    ("key", "families"), [("", {"bump", "linear"}), ("model.ref_functions", {"linear"})]
)
def test_student_respects_fixed_depth_and_families(checkerboard_study, key, families):
    problem = replace(
        checkerboard_study[0],
        fixed_keys=frozenset({"train.max_layer_count", "model.growth", key}),
        extra_teachers=False,
    )
    linear_settings = SMALL_SETTINGS | {"model": {"nbest_neurons": 4, "ref_functions": ["linear"]}}
    final = make_final_models(problem, run_trials(problem, linear_settings))
    assert {block.family.name for block in final.model.networks[0].blocks} | {"linear"} == families
    assert "trained to predict" in final.method
    assert final.model.networks[0].depth <= SMALL_SETTINGS["train"]["max_layer_count"]


def test_boosting_teacher_is_excluded_when_residuals_are_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1200, 3))
    y = np.tanh(3 * x[:, 0] + 2 * x[:, 1]) + 0.5 * rng.standard_normal(1200)
    problem = make_problem(x, y, fixed_keys=frozenset({"model.growth"}))
    final = make_final_models(problem, run_trials(problem, SMALL_SETTINGS))
    assert final.model.networks[0].neurons and "trees" not in final.method


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_kernel_teacher_beats_small_networks_with_unbiased_validation_error(task):
    x = np.random.default_rng(0).uniform(-1, 1, (2400, 3))
    signal = np.sin(7 * x[:, 0] + 3 * x[:, 1]) * np.cos(6 * x[:, 1])
    y = {"regression": signal, "binary": 1 * (signal > 0)}.get(
        task, np.digitize(signal, [-0.3, 0.3])
    )
    problem = make_problem(x[:800], y[:800], task)
    (trial,), validation = run_trials(problem, SMALL_SETTINGS), ValidationSet(problem)
    model = problem.build_model(trial.networks)
    rows = DistillationSet(x[800:], model.compute_scores(x[800:]))
    teacher = KernelTeacher(
        problem, trial, Ensemble([], [], model, [], None), make_plan(2, 1, None, False)
    )
    validation_scores, scores = teacher.fit(validation, None), teacher.predict(rows, None)
    error = compute_metric(problem.metric, y[800:], scores_to_predictions(task, scores), None)
    validation_error = compute_metric(
        problem.metric, validation.rows.y, scores_to_predictions(task, validation_scores), None
    )
    assert error < 0.9 * trial.value and error < 1.1 * validation_error
    assert teacher.fit(validation, time.time() - 1) is None


def test_kernel_ridge_uses_weights_and_accepts_duplicate_rows(checkerboard_study):
    x = np.tile(np.random.default_rng(0).uniform(-1, 1, (200, 3)), (2, 1))
    rows = Examples(
        x, np.repeat([[1.0], [5.0]], 200, axis=0) * x[:, :1], np.repeat([3.0, 1.0], 200)
    )
    metric = kernel_ridge.GradientMetric(checkerboard_study[1][0].networks[0], x)
    (predicted,) = kernel_ridge.predict_kernel_ridge(
        metric, kernel_ridge.MaternKernel(False, 2, 0.5), [0.003], rows, x
    )
    np.testing.assert_allclose(predicted, 2 * x[:, :1], atol=0.1)


def test_student_is_skipped_when_augmentation_exhausts_the_time(checkerboard_study):
    problem, trials = checkerboard_study
    executor, clock = make_executor(problem, time.time() + 1000, 1), [time.time()]

    def map_with_slow_augmentation(job, calls):
        clock[0] += 600 * (job.__name__ == "_generate_rows_job")
        return executor.map(job, calls)

    with patch.object(time, "time", lambda: clock[0]):
        final = build_final_models(
            problem, trials, replace(executor, map=map_with_slow_augmentation)
        )
    assert "one of the best networks" in final.method


def test_student_follows_the_row_weights():
    x, y = make_checkerboard_data(1000, 0)
    is_heavy = x[:, 0] > 0.5
    problem = make_problem(x, y, folds=1, fixed_keys=frozenset({"model.growth"}))
    problem = replace(problem, rows=replace(problem.rows, weight=np.where(is_heavy, 100.0, 1.0)))
    (trial,) = run_trials(problem, SMALL_SETTINGS)
    rows = generate_rows(problem, problem.build_model(trial.networks), 20_000, 0, 1)
    assert np.mean((rows.weight > 1) == (rows.x[:, 0] > 0.5)) > 0.9

    # With conflicting labels, the student's slope is their weighted mean.
    signs = np.resize([1.0, -1.0], len(rows))
    rows = DistillationSet(rows.x, (signs * rows.x[:, 2])[:, None], np.where(signs > 0, 9.0, 1.0))
    plan = make_plan(1, 1, None, False)
    job = StudentJobConfig(trial.config, trial.networks[0], rows, 0.01, plan)
    student = StudentTrainer(problem, job).train_main_student(None)
    assert np.polyfit(x[:, 2], student.predict(x), 1)[0] == pytest.approx(0.8, abs=0.05)
