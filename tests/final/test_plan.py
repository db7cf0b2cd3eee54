"""The budget of the final stage."""

import time
from unittest.mock import patch

import pytest

from sonn_tune.final.plan import make_plan
from sonn_tune.final.schedule import Schedule, get_job_deadlines


def test_plan_without_time_limit_is_independent_of_worker_count():
    assert make_plan(5, 1, None, False) == make_plan(5, 16, None, False)


def test_plan_grows_with_time_limit():
    short_plan, long_plan = (make_plan(5, 2, seconds, False) for seconds in (5, 100))
    assert short_plan.distillation_row_count < long_plan.distillation_row_count
    assert short_plan.kernel_row_count < long_plan.kernel_row_count
    assert short_plan.size_penalty_factor == 1 > long_plan.size_penalty_factor


def test_schedule_gives_unused_and_skipped_time_to_later_stages():
    clock = [0.0]
    with patch.object(time, "time", lambda: clock[0]):
        schedule = Schedule([("a", 2), ("b", 5), ("c", 1), ("d", 2)], deadline=100)
        with schedule.run_stage("a") as deadline:
            assert deadline == pytest.approx(20)
            clock[0] = 10
        with schedule.run_stage("c") as deadline:
            assert deadline == pytest.approx(40)
            clock[0] = 45
        assert get_job_deadlines(65, job_count=3, worker_count=2) == [55, 55, 65]
    assert schedule.durations == {"a": 10, "c": 35}
