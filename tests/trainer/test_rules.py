import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonn_tune.config.trainer import TrainSettings
from sonn_tune.trainer.growth_rule import GrowthRule
from sonn_tune.trainer.stopping import StopRule


def simulate_stop_rule(losses, smoothing, tolerance, min_improvement, threshold, lr, min_lr, gamma):
    """Yield the learning rate and whether the fit has stopped, after each of `losses`."""
    smoothed, best_loss, stall_count, stopped = None, math.inf, 0, False
    for loss in losses:
        stopped = stopped or math.isnan(loss) or loss > threshold
        if not stopped:
            smoothed = loss if smoothed is None else smoothing * loss + (1 - smoothing) * smoothed
            stall_count += 1
            if best_loss - smoothed > min_improvement:
                best_loss, stall_count = smoothed, 0
            if stall_count == tolerance:
                stopped, stall_count = lr <= min_lr, 0
                lr = max(lr * gamma, min_lr)
        yield lr, stopped


# Dyadic numbers keep both computations exact.
loss_values = st.integers(0, 70).map(lambda n: math.nan if n == 70 else n / 64)


@given(
    st.lists(st.tuples(loss_values, loss_values, loss_values), min_size=1, max_size=14),
    st.sampled_from([0.25, 0.5, 1.0]),
    st.integers(1, 3),
    st.sampled_from([0.0, 1 / 16]),
    st.sampled_from([1.0, math.inf]),
)
def test_stop_rule_matches_scalar_reference(
    loss_rows, smoothing, tolerance, min_improvement, threshold
):
    params = {"lr": 0.75, "min_lr": 0.25, "gamma": 0.5}
    settings = TrainSettings(
        eval_smoothing_factor=smoothing,
        early_stop_tolerance_steps=tolerance,
        early_stop_patience=min_improvement,
        divergence_threshold=threshold,
        optimizer={"optimizer_params": params},
    )
    rule = StopRule(settings, 3)
    references = [
        simulate_stop_rule(losses, smoothing, tolerance, min_improvement, threshold, **params)
        for losses in zip(*loss_rows, strict=True)
    ]
    for row in loss_rows:
        rule.update(np.array(row))
        expected = [next(reference) for reference in references]
        assert list(zip(rule.lr.tolist(), rule.stopped.tolist(), strict=True)) == expected
        assert rule.is_finished == all(stopped for _, stopped in expected)


@pytest.mark.parametrize(("percentage", "finished"), [(49, True), (50, False), (100, False)])
def test_batch_finishes_above_completion_percentage(percentage, finished):
    rule = StopRule(TrainSettings(early_stop_completion_percentage=percentage), 4)
    rule.update(np.array([math.nan, math.nan, 1.0, 1.0]))
    assert rule.is_finished == finished


@given(
    st.lists(st.integers(1, 40).map(lambda n: n / 32), min_size=12, max_size=12),
    st.sampled_from([0.0, 0.05, 0.2]),
    st.sampled_from([0.0, 0.1]),
    st.integers(1, 4),
)
def test_growth_rule_matches_scalar_reference(errors, relative_margin, min_delta, max_stall_count):
    reference, last_improved, depth = errors[0], 0, 1
    while depth < len(errors) and depth - 1 - last_improved < max_stall_count:
        if reference - errors[depth] >= max(min_delta, relative_margin * min(errors[:depth])):
            reference, last_improved = errors[depth], depth
        depth += 1

    rule = GrowthRule(
        TrainSettings(
            stop_train_epsilon_condition=relative_margin,
            stop_train_min_delta=min_delta,
            criterion_minimum_width=max_stall_count,
            max_layer_count=len(errors),
        )
    )
    decision = next(decision for decision in map(rule.update, errors) if decision.stopped)
    assert decision.index + 1 == depth
    assert decision.best_index == errors.index(min(errors[:depth]))


def test_growth_rule_matches_known_values():
    errors = [0.45 - 0.01 * i for i in range(10)] + [0.3110, 0.3114, 0.3116, 0.3082]
    errors += [0.3075 - 0.0007 * i for i in range(11)] + [0.2982, 0.2988, 0.2991, 0.2986, 0.2983]
    decisions = list(map(GrowthRule(TrainSettings(max_layer_count=30)).update, errors))
    assert [decision.stall_count for decision in decisions[10:14]] == [0, 1, 2, 0]
    assert decisions[12].gain == pytest.approx(-0.0006)
    assert [decision.stopped for decision in decisions] == [None] * 29 + ["max_layer_count"]
    assert (decisions[-1].stall_count, decisions[-1].best_index) == (4, 25)


def test_automatic_min_delta_equals_standard_error():
    rule = GrowthRule(TrainSettings(stop_train_min_delta="auto"))
    rule.update(1.0)
    assert [rule.update(0.9, standard_error).stall_count for standard_error in (0.2, 0.05)] == [
        1,
        0,
    ]
