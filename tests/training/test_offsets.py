"""A large offset on a skewed target must not change the error."""

import numpy as np
import pytest

from sonn_tune.config.load import parse_trainer_config
from sonn_tune.training.automatic import list_valid_links
from tests.problems import SMALL_SETTINGS, make_problem, start_trial

OFFSET = 1e6


def make_skewed_data():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, (400, 3))
    return x, 2.7 * x[:, 0] * x[:, 1] ** 2 / x[:, 2] + 0.3 * rng.standard_normal(400)


def test_log_link_is_not_offered_for_target_with_large_offset():
    x, y = make_skewed_data()
    assert list_valid_links(make_problem(x, y), parse_trainer_config({})) == ["log", "identity"]
    assert list_valid_links(make_problem(x, y + OFFSET), parse_trainer_config({})) == ["identity"]


@pytest.mark.parametrize(
    ("link", "x_offset", "y_offset"),
    [("auto", 0, OFFSET), ("log", 0, OFFSET), ("identity", 1e9, 0)],
)
def test_trial_value_is_invariant_to_large_offsets(link, x_offset, y_offset):
    def compute_trial_value(x, y, link):
        settings = SMALL_SETTINGS | {"model": SMALL_SETTINGS["model"] | {"link": link}}
        return list(start_trial(make_problem(x, y, folds=1), settings))[-1].value

    x, y = make_skewed_data()
    expected = compute_trial_value(x, y, "identity")
    assert compute_trial_value(x + x_offset, y + y_offset, link) < 1.5 * expected
