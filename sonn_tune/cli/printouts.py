"""Formats the final output of the study commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sonn_tune.export.coefficients import format_table
from sonn_tune.model.coefficients import Coefficient
from sonn_tune.model.metrics import compute_metric, get_metric_label
from sonn_tune.study.output_directory import RESULT_FILE_NAMES
from sonn_tune.study.result import Result

if TYPE_CHECKING:
    from sonn_tune.final.models import FinalModels
    from sonn_tune.study.existing_study import StudyStatus
    from sonn_tune.study.inputs import Inputs

_MODEL_LABELS = {"linear": "linear baseline"}
_TASK_LABELS = {"binary": "binary classification", "multiclass": "classification"}


def format_result(result: Result) -> str:
    """Return the summary that `run` and `report` print."""
    summary, directory = result.summary, result.output
    task = _TASK_LABELS.get(summary["task"], "regression")
    row_counts = f"{summary['rows']:,} training rows, {summary['test_rows']:,} test rows"
    file_names = [name for name in RESULT_FILE_NAMES if (directory / name).exists()]
    if directory.is_relative_to(Path.cwd()):
        directory = directory.relative_to(Path.cwd())
    is_user_formula = summary["settings"]["model"]["formula"] is not None
    lines = [
        f"{summary['name']}: {task} of {summary['target']}; {row_counts}",
        *(f"Note: {note}" for note in summary["notes"]),
        "",
        *(
            []
            if is_user_formula and not summary["test_rows"]
            else [*_format_score_table(summary), ""]
        ),
        *_format_formula(summary),
        f"model.json is {summary['method']}.",
        summary["scoring"]["description"],
        *_format_trial_statistics(summary),
        *_format_key_effects(summary["key_effects"]),
        f"Files in {directory}: {', '.join(file_names)}",
    ]
    return "\n".join(lines)


def format_refit_result(inputs: Inputs, final_models: FinalModels, model_path: Path) -> str:
    """Return the notes and the out-of-fold score that `refit` prints."""
    dataset, metric = inputs.dataset, inputs.problem.metric
    rows = dataset.rows.take(final_models.validation_indices)
    score = compute_metric(metric, rows.y, final_models.validation_predictions, rows.weight)
    return "\n".join(
        [
            *(f"Note: {note}" for note in (*dataset.notes, *final_models.notes)),
            f"Wrote {model_path}: {final_models.model.parameters:,} parameters from "
            f"{len(dataset.rows):,} rows, with an out-of-fold {get_metric_label(metric)} "
            f"of {_format_score(score)}.",
        ]
    )


def format_status(study_name: str, n_trials: int | None, status: StudyStatus) -> str:
    """Return the four lines that `status` prints."""
    progress = status.progress
    counts = {
        "complete": progress.complete,
        "pruned": progress.pruned,
        "running": progress.running - status.lost_trial_count,
        "lost with their workers": status.lost_trial_count,
        "waiting": progress.waiting,
        "failed": progress.failed,
        "cut short": progress.cut_short,
    }
    best_score = (
        f"{status.value_label} {progress.best_value or 0:.4g} (trial {progress.best_trial})"
    )
    hosts = ", ".join(f"{count} on {host}" for host, count in status.worker_counts_by_host.items())
    return "\n".join(
        [
            f"Study:   {study_name} in {status.storage}",
            f"Trials:  {progress.finished_count}{f' of {n_trials}' if n_trials else ''} done "
            f"({_format_state_counts(counts)})",
            f"Best:    {'none yet' if progress.best_trial is None else best_score}",
            f"Workers: {hosts or 'none'}",
        ]
    )


def _format_formula(summary: dict[str, Any]) -> list[str]:
    """Return the formula of model.json if it is short, and the table of its coefficients."""
    formula, equations = summary["formula"], summary["equations"]
    coefficients = [Coefficient(**fields) for fields in summary["coefficients"]]
    is_user_formula = summary["settings"]["model"]["formula"] is not None
    if not coefficients or not (formula or is_user_formula):
        return [f"  {formula}", ""] if formula else []
    is_named = not formula or formula.startswith(equations[0])
    lines = [*([] if is_named else [formula, ""]), *equations, "", *format_table(coefficients)]
    return [*(line and f"  {line}" for line in lines), "", summary["coefficient_assumptions"]]


def _format_score_table(summary: dict[str, Any]) -> list[str]:
    heading = f"test {get_metric_label(summary['metric'])}" * bool(summary["test_rows"])
    lines = [f"  {'':16}{heading:>18}{'parameters':>18}{'neurons':>10}"]
    for name, model in summary["models"].items():
        score = "" if model["test_score"] is None else _format_score(model["test_score"])
        sizes = f"{model['parameters']:>18,}{model['neurons']:>10,}"
        lines.append(f"  {_MODEL_LABELS.get(name, f'{name}.json'):16}{score:>18}{sizes}")
    return lines


def _format_trial_statistics(summary: dict[str, Any]) -> list[str]:
    counts = {state.replace("_", " "): count for state, count in summary["trials"].items()}
    lines = [f"Trials: {_format_state_counts(counts)}."]
    if count := summary["agreeing_trials"]:
        score = _format_score(summary["validation_score"])
        lines[0] += f" From independent starts, {count} reached the lowest training RMSE, {score}."
    elif summary["best_trial"] is not None:
        label = get_metric_label(summary["metric"])
        score = _format_score(summary["validation_score"])
        lines[0] += (
            f" The best had a validation {label} of {score} (trial {summary['best_trial']})."
        )
    if counts["pruned"] and counts["complete"]:
        pruned_mean = summary["pruned_seconds"] / counts["pruned"]
        complete_mean = (summary["trial_seconds"] - summary["pruned_seconds"]) / counts["complete"]
        lines.append(
            f"A pruned trial took {pruned_mean:,.2f} s on average, "
            f"a complete one {complete_mean:,.2f} s."
        )
    return lines


def _format_key_effects(effects: dict[str, Any]) -> list[str]:
    """Return the verdict, meaning and findings of each stop-rule key that was searched."""
    lines = []
    for name, effect in effects.items():
        if effect["ranges"]:
            lines += [f"  {name} {effect['verdict']}.", f"      It is {effect['meaning']}."]
            lines += [f"      {finding}." for finding in effect["findings"]]
    header = "Stop rules, from pairs of networks that differ in one key (± is a 95% interval):"
    return ["", header, *lines, ""] if lines else []


def _format_state_counts(counts: dict[str, int]) -> str:
    """Join the non-zero `counts`, and always those of complete and pruned trials."""
    return ", ".join(
        f"{count} {state}"
        for state, count in counts.items()
        if count or state in ("complete", "pruned")
    )


def _format_score(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= value < 1e12 else f"{value:.4g}"
