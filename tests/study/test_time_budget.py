"""The division of a timeout between the search and the final stage."""

import time
from unittest.mock import patch

import pytest

from sonn_tune.study.time_budget import TimeBudget


@pytest.mark.parametrize(
    ("timeout", "startup_seconds", "expected_search_seconds"),
    [(60, 10, 21), (10, 4, 2.5), (10, 8, 1.6)],
)
def test_search_gets_a_larger_fraction_after_a_slow_start(
    timeout, startup_seconds, expected_search_seconds
):
    budget = TimeBudget(start_time=0, timeout=timeout, reserved_seconds=0)
    with patch.object(time, "time", lambda: startup_seconds):
        deadline, kill_deadline = budget.compute_search_deadlines()
    assert deadline - startup_seconds == pytest.approx(expected_search_seconds)
    assert deadline < kill_deadline < timeout
