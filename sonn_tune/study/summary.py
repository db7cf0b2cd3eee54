"""Summarizes a study as `result.json`, `trials.csv` and the dashboard's note."""

import csv
import io
import math
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from sonn_tune.config.partial_settings import serialize_config
from sonn_tune.data.dataset import Dataset
from sonn_tune.export.text import format_one_line
from sonn_tune.final.models import FinalModels
from sonn_tune.model.coefficients import CoefficientTable
from sonn_tune.model.metrics import get_metric_label, get_metric_name
from sonn_tune.report.scores import ModelScore
from sonn_tune.search.agreement import count_agreeing_trials
from sonn_tune.search.key_effects import estimate_key_effects
from sonn_tune.search.progress import Progress
from sonn_tune.search.trials import TrialRecord
from sonn_tune.study.figures import compute_figures
from sonn_tune.study.inputs import Inputs
from sonn_tune.study.scoring import compute_out_of_fold_score, summarize_scoring
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult

_VERSIONED_PACKAGES = ("sonn-tune", "optuna", "torch", "numpy", "pandas")
_TRIAL_ATTRIBUTES = ("depth", "parameters", "stopped")
_COUNTED_STATES = ("complete", "pruned", "failed", "cut_short", "running")


def build_summary(
    inputs: Inputs,
    final_models: FinalModels,
    scores: dict[str, ModelScore],
    coefficients: CoefficientTable | None,
    trials: Sequence[TrialRecord],
    trial_results: Sequence[TrialResult],
) -> dict[str, Any]:
    """Return the content of result.json.

    `scores` is empty if there are no test rows. `trial_results` are sorted best first.
    """
    best_trial = next(iter(trial_results), None)
    versions = {package: version(package) for package in _VERSIONED_PACKAGES}
    return {
        "format": 1,
        "name": inputs.study.config.name,
        **_summarize_models(inputs.dataset, inputs.problem, final_models, scores),
        **_summarize_coefficients(coefficients),
        "scoring": summarize_scoring(inputs, final_models),
        **_summarize_search(inputs.problem, best_trial, trials),
        "notes": [
            *inputs.dataset.notes,
            *final_models.notes,
            *(coefficients.warnings if coefficients else ()),
            *_list_warnings(best_trial, trials),
        ],
        "versions": {"python": platform.python_version()} | versions,
    }


def _summarize_models(
    dataset: Dataset, problem: Problem, final_models: FinalModels, scores: dict[str, ModelScore]
) -> dict[str, Any]:
    model_summaries = {
        name: {
            "test_score": scores[name].value if scores else None,
            "parameters": model.parameters,
            "networks": len(model.networks),
            "depth": max(network.depth for network in model.networks),
            "neurons": sum(network.neurons for network in model.networks),
        }
        for name, model in final_models.models.items()
    }
    test_predictions = scores["model"].predictions if scores else None
    return {
        "target": dataset.schema.target,
        "task": dataset.schema.task,
        "rows": len(dataset.rows),
        "test_rows": len(dataset.test or ()),
        "metric": get_metric_name(problem.metric),
        "test_score": model_summaries["model"]["test_score"],
        "out_of_fold_score": compute_out_of_fold_score(problem, final_models),
        "parameters": final_models.model.parameters,
        "method": final_models.method,
        "recommended": final_models.recommended,
        "stage_seconds": {
            stage: round(seconds, 2) for stage, seconds in final_models.stage_seconds.items()
        },
        "formula": format_one_line(final_models.model),
        "models": model_summaries,
        "figures": compute_figures(dataset, final_models, test_predictions),
    }


def _summarize_coefficients(table: CoefficientTable | None) -> dict[str, Any]:
    return {
        "coefficients": list(map(asdict, table.coefficients)) if table else [],
        "equations": list(table.equations) if table else [],
        "coefficient_assumptions": table and table.caption,
    }


def _summarize_search(
    problem: Problem, best_trial: TrialResult | None, trials: Sequence[TrialRecord]
) -> dict[str, Any]:
    counts = asdict(Progress.from_trials(trials))
    seconds_by_state = {
        state: sum(trial.seconds for trial in trials if trial.state == state)
        for state in ("complete", "pruned")
    }
    return {
        "validation_score": best_trial and best_trial.value,
        "best_trial": best_trial and best_trial.number,
        "params": trials[best_trial.number].params if best_trial else {},
        "settings": serialize_config(best_trial.config if best_trial else problem.config),
        "trials": {state: counts[state] for state in _COUNTED_STATES},
        "agreeing_trials": count_agreeing_trials(trials) if problem.config.model.formula else None,
        "trial_seconds": round(sum(seconds_by_state.values()), 2),
        "pruned_seconds": round(seconds_by_state["pruned"], 2),
        "key_effects": estimate_key_effects(trials),
    }


def _list_warnings(best_trial: TrialResult | None, trials: Sequence[TrialRecord]) -> list[str]:
    """Return a note if any trial failed, and another if none is complete."""
    errors = [trial.attributes["error"] for trial in trials if "error" in trial.attributes]
    last_message = "".join(errors[-1:]).strip().rpartition("\n")[2].rstrip(".")
    failure_note = f"Trials that failed: {len(errors)}. The last: {last_message}."
    timeout_note = "No trial finished in time. Give the study a longer timeout."
    return [failure_note] * bool(errors) + [timeout_note] * (best_trial is None)


def format_trials_csv(trials: Sequence[TrialRecord]) -> str:
    """Return trials.csv, with Optuna's state names and one column per sampled key."""
    keys = sorted({key for trial in trials for key in trial.params})
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["number", "state", "value", "seconds", "last_step", *_TRIAL_ATTRIBUTES, *keys])
    for trial in trials:
        state = "FAIL" if trial.state in ("failed", "cut_short") else trial.state.upper()
        value = None if math.isnan(trial.value) else trial.value
        row = [trial.number, state, value, round(trial.seconds, 3)]
        row += [
            max(trial.intermediate_values, default=None),
            *map(trial.attributes.get, _TRIAL_ATTRIBUTES),
        ]
        writer.writerow([*row, *map(trial.params.get, keys)])
    return stream.getvalue()


def format_dashboard_note(summary: dict[str, Any]) -> str:
    """Return `summary` as Markdown. It has no text from the table, which could contain markup."""
    label = get_metric_label(summary["metric"])
    lines = ["## Best result", ""]
    if summary["best_trial"] is not None:
        value = summary["validation_score"]
        score_name = "training RMSE" if summary["agreeing_trials"] else f"validation {label}"
        lines += [f"Trial {summary['best_trial']}, with a {score_name} of {value:.4g}.", ""]
    for name, model in summary["models"].items():
        score = "" if model["test_score"] is None else f"test {label} {model['test_score']:.4g}, "
        title = "Linear baseline" if name == "linear" else f"`{name}.json`"
        lines.append(f"- {title}: {score}{model['parameters']:,} parameters")
    lines += ["", "The best trial's settings:", ""] * bool(summary["params"])
    for key, value in summary["params"].items():
        lines.append(f"- `{key}`: {f'{value:.4g}' if isinstance(value, float) else value}")
    return "\n".join(lines)
