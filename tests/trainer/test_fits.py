from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial import chebyshev, legendre

from sonn_tune.config.trainer import TrainSettings
from sonn_tune.model.families import Family
from sonn_tune.trainer.candidates.centres import fit_centres
from sonn_tune.trainer.candidates.fit import fit_candidates
from sonn_tune.trainer.candidates.moments import compute_moments
from sonn_tune.trainer.candidates.optimizers import build_direction
from sonn_tune.trainer.candidates.selection import select_by_loss_reduction, select_by_novelty
from sonn_tune.trainer.candidates.tuples import sample_tuples
from sonn_tune.trainer.joint.terms import build_design

FAMILIES = [
    *map(Family, ["linear", "linear_cov", "quadratic", "cubic", "legendre"]),
    Family("polyquad", dim=3),
    Family("polyquad", squares=False),
    Family("legendre", dim=3, cross=False),
    Family("chebyshev", degree=5, cross=4),
    Family("rbf", centers=4),
]
NO_PENALTY = torch.zeros((), dtype=torch.float64)


def make_candidates(family, seed=0, weighted=False):
    """Return the moments of random candidates, and their designs, target and weights as arrays."""
    rng = np.random.default_rng(seed)
    x = torch.tensor(rng.uniform(-1, 1, (4, 2500)))
    y = (x[0] * x[1] + x[2].sin() + 0.1 * torch.tensor(rng.standard_normal(2500)))[None]
    weight = torch.tensor(rng.uniform(0, 2, 2500)) if weighted else None
    reads = torch.tensor(sample_tuples(4, family.dim, None, rng))
    fixed = fit_centres(family, x, reads, rng)
    moments = compute_moments(family, x, reads, fixed, y, weight)
    designs = build_design(family, x[reads.T], fixed).numpy()
    return moments, designs, y[0].numpy(), weight.numpy() if weighted else np.ones(2500)


def test_design_rows_match_documentation():
    a, b = 0.3, -0.7

    def approximate_terms(name, **options):
        return pytest.approx(sorted(Family(name, **options).evaluate_terms([a, b], (), np)))

    assert sorted([1, a, b, a * b]) == approximate_terms("linear_cov")
    assert sorted([1, a, b, a * a, b * b, a * b, a**3, b**3]) == approximate_terms("cubic")
    for name, vandermonde in (
        ("legendre", legendre.legvander),
        ("chebyshev", chebyshev.chebvander),
    ):
        assert sorted([1, a * b, *vandermonde([a, b], 4)[:, 1:].ravel()]) == approximate_terms(
            name, degree=4
        )


@pytest.mark.parametrize("family", FAMILIES, ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_exact_fit_matches_least_squares(family, weighted):
    moments, designs, y, weight = make_candidates(family, weighted=weighted)
    sqrt_weight = weight**0.5
    expected = [np.linalg.lstsq((terms * sqrt_weight).T, y * sqrt_weight)[0] for terms in designs]
    weights = fit_candidates(moments, moments, NO_PENALTY, TrainSettings())
    np.testing.assert_allclose(weights, expected, atol=1e-7)


@settings(max_examples=25)
@given(st.sampled_from(FAMILIES), st.integers(0, 1000))
def test_moment_loss_matches_row_wise_loss(family, seed):
    moments, designs, y, weight = make_candidates(family, seed, weighted=True)
    weights = np.random.default_rng(seed).standard_normal(designs.shape[:2])
    expected = ((np.einsum("ck,ckn->cn", weights, designs) - y) ** 2 * weight).mean(axis=1)
    np.testing.assert_allclose(moments.compute_loss(torch.tensor(weights)), expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["newton", "lbfgs", "adam", "sgd"])
def test_iterative_fit_converges_to_least_squares(name):
    moments, *_ = make_candidates(Family("quadratic"))
    optimal_loss = moments.compute_loss(
        fit_candidates(moments, moments, NO_PENALTY, TrainSettings())
    )
    optimizer = {"name": name}
    early_weights = fit_candidates(
        moments, moments, NO_PENALTY, TrainSettings(optimizer=optimizer, steps=2)
    )
    converged_weights = fit_candidates(
        moments, moments, NO_PENALTY, TrainSettings(optimizer=optimizer, steps=2000)
    )
    assert (moments.compute_loss(early_weights) > optimal_loss + 1e-3).any()
    np.testing.assert_allclose(moments.compute_loss(converged_weights), optimal_loss, atol=2e-4)


def test_fit_runs_exact_step_count():
    moments, *_ = make_candidates(Family("linear"))
    exact = fit_candidates(moments, moments, NO_PENALTY, TrainSettings())
    seven_step_weights = fit_candidates(
        moments, moments, NO_PENALTY, TrainSettings(optimizer={"name": "newton"}, steps=7)
    )
    np.testing.assert_allclose(seven_step_weights, exact * (1 - 0.9**7), atol=1e-10)


def test_sampled_tuples_are_distinct():
    for input_count in (12, 300):
        sampled_tuples = sample_tuples(input_count, 2, 40, np.random.default_rng(0))
        assert (
            len({frozenset(pair) for pair in sampled_tuples.tolist() if pair[0] != pair[1]}) == 40
        )


def test_novelty_selection_skips_near_duplicates():
    a, b, c = torch.randn(3, 500, generator=torch.Generator().manual_seed(0))
    outputs = torch.stack([a, a + 0.1 * b + 5, 2 * b, 3 * c])
    assert select_by_novelty(outputs, 4, threshold=0.3) == [0, 2, 3]
    assert select_by_novelty(outputs, 2, threshold=0.05) == [0, 1]
    assert select_by_novelty(outputs, 2, threshold=None) == [3, 2]


def test_forward_selection_skips_duplicates_and_respects_budget():
    a, b, c = np.random.default_rng(0).standard_normal((3, 2000))
    outputs, target = np.stack([a, a + 0.1 * c, b]), (3 * a + b)[:, None]
    select = partial(select_by_loss_reduction, outputs @ outputs.T, outputs @ target, 2)
    selected, weights = select(np.ones(3), np.inf, np.zeros(3, bool))
    assert selected == [0, 2]
    np.testing.assert_allclose(weights[:, 0], [3, 1], atol=0.01)
    assert select(np.array([9.0, 9, 4]), 8, np.zeros(3, bool))[0] == [2]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 6))
def test_lbfgs_matches_bfgs_update_over_history(seed, history):
    rng = np.random.default_rng(seed)
    root, weights = rng.normal(size=(5, 8)), rng.normal(size=(9, 5))
    gram, gradient = root @ root.T, rng.normal(size=5)
    lbfgs = TrainSettings(
        optimizer={"name": "lbfgs", "optimizer_params": {"history_size": history}}
    )
    compute_direction = build_direction(lbfgs.optimizer, torch.tensor(gram)[None], 0)
    steps = [
        compute_direction(*(torch.tensor(v)[None, :, None] for v in (w, gradient))) for w in weights
    ]
    pairs = [(step, gram @ step) for step in np.diff(weights, axis=0)[-history:]]
    inverse_hessian = np.eye(5) * (pairs[-1][0] @ pairs[-1][1]) / (pairs[-1][1] @ pairs[-1][1])
    for step, gradient_change in pairs:
        projection = np.eye(5) - np.outer(step, gradient_change) / (step @ gradient_change)
        inverse_hessian = projection @ inverse_hessian @ projection.T + np.outer(step, step) / (
            step @ gradient_change
        )
    np.testing.assert_allclose(steps[-1].ravel(), inverse_hessian @ gradient, atol=1e-9)
