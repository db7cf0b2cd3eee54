"""Scores the final models, and writes the result files to the output directory."""

import json
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from sonn_tune.background import run_in_background
from sonn_tune.export.markdown import render_formula_page
from sonn_tune.final.coefficients.table import build_coefficient_table
from sonn_tune.final.models import BASELINE_NAME, FinalModels
from sonn_tune.model.coefficients import CoefficientTable
from sonn_tune.predictor import Predictor
from sonn_tune.report.report_data import BoostingResult, ReportData
from sonn_tune.report.scores import ModelScore, score_models
from sonn_tune.search.storage.faults import StorageError
from sonn_tune.search.storage.study_store import StudyStore
from sonn_tune.search.trials import TrialRecord
from sonn_tune.study.figures import format_predictions_csv
from sonn_tune.study.inputs import Inputs
from sonn_tune.study.output_directory import (
    ARCHIVE_FILE_NAME,
    RESULT_FILE_NAMES,
    lock_directory,
    write_result_files,
)
from sonn_tune.study.result import Result
from sonn_tune.study.stored_models import NewModels, store_best_models
from sonn_tune.study.summary import build_summary, format_dashboard_note, format_trials_csv
from sonn_tune.training.records import TrialResult

# Gradient boosting bins all columns, at about this rate, before it can be interrupted.
_BINNED_COLUMNS_PER_SECOND = 1000


@dataclass(frozen=True)
class RunOutcome:
    """The trials and models at the end of a command.

    `trial_results` are the stored results, best first. `new_models` is None if the command built
    none. The report omits a `baseline` that is not done by `baseline_deadline`.
    """

    trials: list[TrialRecord]
    trial_results: list[TrialResult]
    new_models: NewModels | None
    baseline: Future[BoostingResult | None]
    baseline_deadline: float | None = None


def start_report_baseline(inputs: Inputs, seconds: float) -> Future[BoostingResult | None]:
    """In the background, import the report's slow modules and fit gradient boosting.

    The result is None if there is no report, no test row, or too many columns for `seconds`.
    """

    def fit_baseline() -> BoostingResult | None:
        if not inputs.study.config.report:
            return None
        import_module("sonn_tune.report.page")
        import_module("sonn_tune.search.dashboard")
        test_rows = inputs.dataset.test
        if not test_rows or test_rows.x.shape[1] > _BINNED_COLUMNS_PER_SECOND * max(seconds, 1):
            return None
        from sonn_tune.report.boosting import fit_boosting

        return fit_boosting(inputs.problem, test_rows.x, seconds)

    return run_in_background(fit_baseline)


def write_results(inputs: Inputs, store: StudyStore, outcome: RunOutcome) -> Result:
    """Write the model files and result.json together, and then the other result files."""
    study, dataset, directory = inputs.study, inputs.dataset, inputs.study.output_directory
    with lock_directory(directory):
        final_models, archive = store_best_models(inputs, store, outcome.new_models)
        metric = inputs.problem.metric
        scores = score_models(final_models, metric, dataset.test) if dataset.test else {}
        coefficients = _build_coefficient_table(inputs, final_models)
        summary = build_summary(
            inputs, final_models, scores, coefficients, outcome.trials, outcome.trial_results
        )
        contents = {f"{name}.json": text for name, text in final_models.file_texts.items()}
        contents["result.json"] = json.dumps(summary, indent=2, ensure_ascii=False) + "\n"
        write_result_files(directory, {**contents, ARCHIVE_FILE_NAME: archive})
        for name in {*RESULT_FILE_NAMES} - {*contents, "trials.csv"}:
            (directory / name).unlink(missing_ok=True)  # It describes an earlier model.
        formulas = render_formula_page(
            final_models.model, final_models.models.get(BASELINE_NAME), coefficients
        )
        write_result_files(directory, {"formula.md": formulas})
        try:
            if study.config.report:
                page = _build_report_page(
                    inputs, outcome, final_models, scores, coefficients, summary
                )
                write_result_files(directory, {"report.html": page})
        finally:
            if dataset.test:
                predictions = scores["model"].predictions
                table = format_predictions_csv(dataset.schema, dataset.test, predictions)
                write_result_files(directory, {"test_predictions.csv": table})
            write_result_files(directory, {"trials.csv": format_trials_csv(outcome.trials)})
    if study.config.report and outcome.baseline.done():
        with suppress(StorageError):
            dashboard = import_module("sonn_tune.search.dashboard")
            dashboard.write_note(store, format_dashboard_note(summary))
    predictors = {
        name: Predictor(final_models.files[name]) for name in ("model", "ensemble", "compact")
    }
    return Result(directory, summary, **predictors, address=store.database.address, name=store.name)


def _build_coefficient_table(inputs: Inputs, final_models: FinalModels) -> CoefficientTable | None:
    """Return the coefficients of model.json, with errors from the rows it was fitted to."""
    problem = inputs.problem
    if final_models.scored and inputs.refit_rows is not None:
        problem = replace(problem, rows=problem.rows.concatenate(inputs.refit_rows))
    return build_coefficient_table(problem, final_models.model)


def _build_report_page(
    inputs: Inputs,
    outcome: RunOutcome,
    final_models: FinalModels,
    scores: dict[str, ModelScore],
    coefficients: CoefficientTable | None,
    summary: dict[str, Any],
) -> str:
    """Wait for the baseline until its deadline, and return the HTML of the report."""
    from sonn_tune.report.page import render_report

    config, baseline, boosting = inputs.study.config, outcome.baseline, None
    deadline = outcome.baseline_deadline
    if wait([baseline], deadline and max(0.0, deadline - time.time())).done:
        if error := baseline.exception():
            note = f"Gradient boosting is left out, since it failed: {error!r}"
            final_models = final_models.add_note(note)
        else:
            boosting = baseline.result()
    last_step = max(
        (step for trial in outcome.trials for step in trial.intermediate_values), default=0
    )
    report_data = ReportData(
        name=config.name,
        dataset=inputs.dataset,
        metric=inputs.problem.metric,
        final_models=final_models,
        scores=scores,
        boosting=boosting,
        trials=tuple(trial for trial in outcome.trials if trial.state != "waiting"),
        resource=config.pruner.resource,
        rungs=config.pruner.get_rungs(last_step),
        settings=summary["params"],
        key_effects=summary["key_effects"],
        figures=summary["figures"],
        coefficients=coefficients,
        agreeing_trial_count=summary["agreeing_trials"],
        scoring=summary["scoring"],
    )
    return render_report(report_data)
