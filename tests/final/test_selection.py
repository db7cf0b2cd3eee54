"""One ranking determines every model file, and the recommended one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonn_tune.final.models import SIZE_LIMITS
from sonn_tune.final.selection import rank_candidates, recommend_file, select_files
from sonn_tune.final.validation import ValidationSet
from tests.problems import SMALL_SETTINGS, make_final_models, make_problem, run_trials

X = np.random.default_rng(0).uniform(1, 3, (300, 3))
CANDIDATE_FIELDS = st.tuples(st.floats(1, 1.1), st.integers(1, 500), st.booleans())


def make_candidates(fields, fixed_keys=()):
    validation = ValidationSet(make_problem(X[:40], X[:40, 0], fixed_keys=frozenset(fixed_keys)))
    return [
        SimpleNamespace(
            validation=validation,
            scores=validation.rows.x[:, 1:2],
            expected_loss=loss,
            parameter_count=parameter_count,
            is_formula=is_formula,
        )
        for loss, parameter_count, is_formula in fields
    ]


@given(st.lists(CANDIDATE_FIELDS, min_size=1, max_size=8))
def test_size_files_equal_model_when_it_fits(fields):
    ranking = rank_candidates(make_candidates(fields))
    files = select_files(ranking, None)
    model = files["model"]
    assert model.expected_loss <= 1.01 * min(loss for loss, _, _ in fields)
    assert files["compact"].parameter_count <= model.parameter_count
    assert all(files[f"sizes/{n}"] is model for n in SIZE_LIMITS if model.parameter_count <= n)
    assert recommend_file(ranking, files) == ("model", ())


def test_better_formula_is_recommended_when_fixed_key_excludes_it():
    candidates = make_candidates([(1.0, 618, False), (0.74, 9, True)], ["model.ref_functions"])
    ranking = rank_candidates(candidates)
    files = select_files(ranking, None)
    name, (note,) = recommend_file(ranking, files)
    assert (files["model"].parameter_count, name) == (618, "sizes/10")
    assert "14% less error" in note and "model.ref_functions" in note


@pytest.mark.parametrize("seed", [0, 1])
def test_formula_is_selected_with_few_groups(seed):
    rng = np.random.default_rng(seed)
    y = 2.7 * X[:, 0] * X[:, 1] ** 2 / X[:, 2] + 0.3 * rng.standard_normal(len(X))
    problem = make_problem(X, y)
    problem = replace(problem, rows=replace(problem.rows, group=rng.integers(6, size=len(X))))
    model = make_final_models(problem, run_trials(problem, SMALL_SETTINGS)).model
    lower, upper = model.compute_interval("0.9", model.predict(X))
    assert model.parameters <= 3
    assert np.mean(upper - lower) == pytest.approx(2 * 1.645 * 0.3, rel=0.2)
