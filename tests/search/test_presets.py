"""Every key that a preset searches must affect the trial within its range."""

from itertools import zip_longest

import pytest

from sonn_tune.config.keys import KEY_ALIASES
from sonn_tune.config.study_file import load_study
from sonn_tune.search.portfolio import build_default_params, build_portfolio
from sonn_tune.training.jobs import run_trial
from tests.growing import make_regression_data
from tests.problems import make_problem

TABLES = (
    make_regression_data(300, noise=0.2),
    make_regression_data(900, noise=0.02),
    make_regression_data(2000, noise=0),
)
PROBLEMS = [make_problem(x, y + 3, folds=1) for x, y in TABLES]
PROBLEM = PROBLEMS[0]
# The settings, besides its `when` conditions, that a key needs to affect such small tables.
# None skips the key.
PREREQUISITES = {
    "model.ref_functions.legendre.degree": None,  # classic growth only
    "model.fine_knots": None,  # thousands of rows; see the trainer's tests
    "model.ends": None,  # rows beyond the training range; see the tests of trends
    "train.eval_smoothing_factor": {"train.early_stop_tolerance_steps": 1},
    "train.joint_lr": {"train.marquardt_limit": 0},
    "train.input_noise": {"train.marquardt_limit": 0},
}


def has_different_values(first_steps, second_steps):
    step_pairs = zip_longest(first_steps, second_steps)
    return any(
        not (first and second and first.value == second.value) for first, second in step_pairs
    )


def load_space(preset):
    return load_study(
        {"data": {"path": "t.csv", "target": "y"}, "search_space": preset}
    ).build_search_space()


@pytest.mark.parametrize(
    ("preset", "key"),
    [
        (preset, key)
        for preset in ("default", "stopping")
        for key in load_space(preset).entries
        if PREREQUISITES.get(key, {}) is not None
    ],
)
def test_range_bounds_give_different_trials(preset, key):
    space = load_space(preset)
    base_params = {"train.stop_train_epsilon_condition": 1e-4, "model.nbest_neurons": 4}
    base_params |= PREREQUISITES.get(key, {})
    low, *_, high = space.get_active_dimension(
        key, space.complete_params(base_params)[1]
    ).extreme_values
    configs = [space.complete_params(base_params | {key: value})[1].config for value in (low, high)]
    assert any(
        has_different_values(*(run_trial(problem, config, None) for config in configs))
        for problem in PROBLEMS
    )


def test_portfolio_has_no_duplicates_and_respects_fixed_keys():
    study = {"data": {"path": "t.csv", "target": "y"}, "train": {"penalty": "fixed"}}
    space = load_study(study).build_search_space()
    param_sets = [build_default_params(PROBLEM, space), *build_portfolio(PROBLEM, space)]
    assert len({frozenset(params.items()) for params in param_sets}) == len(param_sets) > 4
    assert not any("train.penalty" in params for params in param_sets)


def test_first_default_trials_vary_all_stop_rule_keys():
    space = load_space("default")
    first_trials = [build_default_params(PROBLEM, space), *build_portfolio(PROBLEM, space)[:3]]
    assert all(len({params[key] for params in first_trials}) >= 3 for key in KEY_ALIASES.values())
