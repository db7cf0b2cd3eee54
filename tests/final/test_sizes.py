"""The best model of each size, formulas under the default settings, and pruning."""

import json
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import sonn_tune
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.config.study_file import load_study
from sonn_tune.final.context import create_context
from sonn_tune.final.distillation.pruning import Pruner
from sonn_tune.final.formulas.candidates import FormulaSearch
from sonn_tune.model.blocks import Block
from sonn_tune.model.checks import check_network
from sonn_tune.model.families import Family
from sonn_tune.model.inputs import Curve
from sonn_tune.model.network import Head, Network
from sonn_tune.trainer.samples import Examples
from tests.growing import compute_relative_error
from tests.problems import (
    SMALL_SETTINGS,
    make_executor,
    make_final_models,
    make_problem,
    run_trials,
)


def get_size_models(final_models):
    return {
        int(name[6:]): model
        for name, model in final_models.models.items()
        if name.startswith("sizes/")
    }


def make_power_law_data(row_count, max_value, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, max_value, (row_count, 3))
    y = 4.7 * x[:, 0] * x[:, 1] ** 2 / x[:, 2]
    return x, y + noise * y.std() * rng.standard_normal(row_count)


def test_formula_replaces_networks_unless_growth_is_fixed():
    rows = make_power_law_data(300, 3, 0, noise=0.01)
    trials = run_trials(problem := make_problem(*rows), SMALL_SETTINGS)
    final_models = make_final_models(problem, trials)
    assert (
        final_models.model.parameters == 2
        and compute_relative_error(final_models.model, *make_power_law_data(500, 9, 1)) < 1e-4
    )
    assert {model.parameters for model in get_size_models(final_models).values()} == {2}
    pole_prediction, typical_prediction = final_models.model.predict(
        np.array([[2.0, 2.0, 0.0], [2.0, 2.0, 2.0]])
    )
    assert pole_prediction == pytest.approx(typical_prediction, rel=0.1)
    fixed_growth_models = make_final_models(
        make_problem(*rows, fixed_keys=frozenset(["model.growth"])), trials
    )
    assert (
        fixed_growth_models.model.parameters > 10
        and fixed_growth_models.models["sizes/10"].parameters == 2
    )


def test_size_models_respect_limits_and_improve_with_size():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 6))
    y = np.abs(np.sin(3 * x[:, :4] + x[:, 1:5])).sum(axis=1) + x[:, 5]
    problem = make_problem(x[:800], y[:800] + 0.1 * rng.standard_normal(800), folds=1)
    final_models = make_final_models(problem, run_trials(problem, SMALL_SETTINGS))
    assert list(get_size_models(final_models)) == [10, 30, 100, 300]
    assert all(model.parameters <= size for size, model in get_size_models(final_models).items())
    models = (final_models.models["linear"], *get_size_models(final_models).values())
    errors = np.array([compute_relative_error(model, x[800:], y[800:]) for model in models])
    assert (errors[1:] < 1.05 * errors[:-1]).all() and errors[-1] < 0.7 * errors[0]


def test_pruning_retries_a_diverged_round_with_fewer_parameters():
    def prune_once(self, network, threshold, max_count, deadline):
        loss = 800.0 if max_count > 15 else network.loss
        return SimpleNamespace(parameters=network.parameters - max_count, loss=loss)

    pruner = Pruner(parse_trainer_config({}), None, 0.01, 0.1, lambda network: network.loss)
    with patch.object(Pruner, "_prune_once", prune_once):
        pruned = pruner.prune_to_size(
            SimpleNamespace(parameters=136, loss=0.05), 98, 0.25, None, None
        )
    assert (pruned.parameters, pruned.loss) == (98, 0.05)


def test_pruning_removes_unused_inputs_and_knots():
    knots = np.linspace(-1, 1, 9)
    inputs = tuple(Curve(feature, knots, knots.copy()) for feature in range(3))
    weights = np.array([[0.2, -0.3, 0.4, 1.5, 2.0, 0.01]])
    bump = Block(0, Family("bump", 3), np.array([[0, 1, 2]]), weights)
    head = Head(np.arange(4), np.array([[0.5], [1e-4], [1e-4], [2.0]]), np.array([0.3]))
    network = Network("regression", inputs, (bump,), head)
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1000, 3))
    # Without noise, the fit is exact and rounding errors decide the order of the removals.
    y = network.predict(x) + 0.01 * rng.standard_normal(len(x))

    def compute_loss(candidate):
        return float(np.mean((candidate.predict(x) - y) ** 2))

    rows = Examples(x, y[:, None])
    pruned_network = Pruner(parse_trainer_config({}), rows, 0.01, 0.01, compute_loss).prune_by_cost(
        network, 0.03, None
    )
    check_network(pruned_network)
    assert [source.feature for source in pruned_network.inputs] == [0, 1]
    assert (
        pruned_network.parameters <= 20 < 60 < network.parameters
        and compute_loss(pruned_network) < 2e-4
    )


@pytest.mark.parametrize(
    ("keys", "growth"),
    [
        ({"search_space": "compact"}, "sparse"),
        ({"model.max_parameters": 40}, "sparse"),
        ({"model.growth": "sparse"}, "sparse"),
        ({"model.max_parameters": 400}, "residual"),
        ({"model.max_parameters": 40, "model.knots": 3}, "residual"),
        ({"search_space": "compact", "model.ref_functions": ["quadratic"]}, "residual"),
        ({"search_space": "compact", "model.growth": "classic"}, "classic"),
    ],
)
def test_small_models_default_to_sparse_growth(keys, growth):
    study = load_study({"data": {"path": "table.csv", "target": "y"}}, keys)
    study.validate_search_space()
    assert study.build_search_space().complete_params({})[1].config.model.growth == growth


def test_compact_study_writes_all_sizes_and_flags_rows_past_pole(tmp_path):
    rng = np.random.default_rng(0)
    low = rng.uniform(1, 4, 300)
    frame = pd.DataFrame({"low": low, "high": low + rng.uniform(1, 2, 300)})
    frame["y"] = 5.3 / (frame.high - frame.low) + 0.01 * rng.standard_normal(300)
    keys = {"search_space": "compact", "n_trials": 1, "workers": 1, "folds": 1, "report": False}
    result = sonn_tune.tune(frame, target="y", output=str(tmp_path), **keys)
    model_summaries = json.loads((tmp_path / "result.json").read_text())["models"]
    for size in (10, 30, 100, 300):
        assert model_summaries[f"sizes/{size}"]["test_score"] < 0.02
    rows = pd.DataFrame({"low": [2.0, 3.0, 3.5], "high": [3.5, 3.0, 3.0]})
    table = sonn_tune.load(tmp_path / "sizes/10.json").predict_table(rows)
    assert table.prediction[0] == pytest.approx(5.3 / 1.5, rel=0.01)
    assert np.isfinite(table.prediction).all() and table.outside_range.tolist() == [0, 1, 1]
    original_text = (tmp_path / "sizes/30.json").read_text()
    (tmp_path / "sizes/30.json").unlink()
    (tmp_path / ".models.zip").unlink()
    sonn_tune.tune(frame, target="y", output=str(result.output), **keys)
    assert (tmp_path / "sizes/30.json").read_text() == original_text


def test_duplicate_rows_do_not_lower_formula_expected_loss():
    x = np.random.default_rng(0).standard_normal((300, 6))  # Independent of the class.
    row_indices = np.append(np.arange(300), np.tile(np.arange(20), 13))
    problem = make_problem(x[row_indices], 1 * (row_indices < 20), "binary")
    context = create_context(problem, [], make_executor(problem), has_refit_rows=False)
    largest_candidate = max(
        FormulaSearch(context).run_round(6), key=lambda candidate: candidate.parameter_count
    )
    assert context.validation.compute_loss(largest_candidate.scores) < 0.6
    assert largest_candidate.expected_loss > np.log(2)
