"""Report data of synthetic studies."""

from dataclasses import replace

import numpy as np

from sonn_tune.config.keys import KEY_ALIASES
from sonn_tune.data.dataset import Dataset, Rows
from sonn_tune.final.intervals import compute_intervals
from sonn_tune.final.models import FinalModels
from sonn_tune.model.model import Model
from sonn_tune.report.report_data import BoostingResult, ReportData
from sonn_tune.report.scores import score_models
from sonn_tune.search.key_effects import estimate_key_effects
from sonn_tune.search.trials import TrialRecord
from sonn_tune.study.figures import compute_figures
from tests.export.cases import build_log_inputs, build_neuron, build_regressor
from tests.random_models import build_random_model, draw_random_rows


def generate_noisy_rows(model, row_count, seed):
    """Generate random features, with targets that are sampled around the output of `model`."""
    rng, x = np.random.default_rng(seed), draw_random_rows(model.schema, row_count, seed)
    outputs = model.predict(x)
    if outputs.ndim == 1:
        return Rows(x, outputs + rng.normal(0, 0.3, row_count))
    class_indices = (outputs.cumsum(axis=1) < rng.random((row_count, 1))).sum(axis=1)
    return Rows(x, class_indices.astype(float))


def generate_trials(trial_count):
    """Yield trials that are pruned at layer 3 or 6, or complete at layer 9 like the first."""
    rng = np.random.default_rng(0)
    for number in range(trial_count):
        depth = int(rng.choice([3, 6, 9])) if number else 9
        curve = {layer: 0.3 + rng.random() * 0.1 + 0.4 / layer for layer in range(1, depth + 1)}
        dev_errors = [error * 0.97**layer for layer, error in curve.items()]
        attributes = {"parameters": int(rng.integers(40, 900)), "dev_errors": dev_errors}
        params = {KEY_ALIASES["margin"]: rng.random() / 100}
        state = "complete" if depth == 9 else "pruned"
        yield TrialRecord(number, state, curve[depth], curve, attributes, params)


def build_power_law_report(names, exponents, row_count=120):
    """Return the report of a power law with 3% noise, over three decades of each feature."""
    count, rng = len(names), np.random.default_rng(0)
    blocks = [build_neuron("linear", range(count), [0, *exponents], "exp")]
    model = build_regressor(names, build_log_inputs(count), blocks, {count: 2.0})
    x = 10 ** rng.uniform(0, 3, (row_count, count))
    predictions = model.predict(x)
    rows = Rows(x, predictions * (1 + 0.03 * rng.standard_normal(row_count)))
    model = replace(model, intervals=compute_intervals(rows.y, predictions, np.ones(row_count), 1))
    final_models = FinalModels({"model": model}, "a formula", np.arange(row_count), predictions)
    return ReportData("law", Dataset(model.schema, rows), "rmse", final_models)


def build_report_data(schema, trial_count=12, row_count=600, **network_options):
    model, compact = (
        build_random_model(schema, **network_options),
        build_random_model(schema, layers=1),
    )
    train_rows = generate_noisy_rows(model, row_count, seed=1)
    test_rows = generate_noisy_rows(model, row_count // 4, seed=2)
    validation_indices = np.arange(100)
    predictions = model.predict(train_rows.x[validation_indices])
    baseline = Model(schema, build_random_model(schema, layers=0).networks[:1])
    models = {"model": model, "ensemble": model, "compact": compact, "linear": baseline}
    final_models = FinalModels(models, "refitted", validation_indices, predictions)
    notes = (f"Left out {schema.features[1].name}.",)
    dataset = Dataset(schema, train_rows, test_rows, notes=notes)
    metric = "rmse" if schema.task == "regression" else "log_loss"
    trials = list(generate_trials(trial_count))
    return ReportData(
        name=schema.target,
        dataset=dataset,
        metric=metric,
        final_models=final_models,
        scores=score_models(final_models, metric, test_rows),
        boosting=BoostingResult(compact.predict(test_rows.x), 20_000, row_count, converged=True),
        trials=tuple(trials),
        figures=compute_figures(dataset, final_models, model.predict(test_rows.x)),
        rungs=(3, 6, 12),
        settings={"train.eval_smoothing_factor": 0.123456, "model.growth": schema.target},
        key_effects=estimate_key_effects(trials),
    )
