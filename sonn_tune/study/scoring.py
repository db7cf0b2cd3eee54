"""States which rows model.json was fitted to, and which score that leaves."""

from typing import Any

from sonn_tune.final.models import FinalModels
from sonn_tune.model.metrics import compute_metric, get_metric_label
from sonn_tune.study.inputs import Inputs
from sonn_tune.training.folds import build_scoring_splits
from sonn_tune.training.problem import Problem


def summarize_scoring(inputs: Inputs, final_models: FinalModels) -> dict[str, Any]:
    """Return `scoring` of result.json. Its `score` is the key of the score to quote."""
    dataset, validation_name = inputs.dataset, _get_validation_name(inputs.problem)
    is_refitted = bool(final_models.scored)
    refit_row_count = len(dataset.learnable_test_rows or ()) if is_refitted else 0
    fitted_row_count = len(dataset.rows) + refit_row_count
    if dataset.test is None:
        description = _describe_validation_score(inputs, final_models, validation_name)
    elif is_refitted:
        description = (
            f"Each test score is from a fit to the other {len(dataset.rows):,} rows. The saved "
            f"models were then refitted to all {fitted_row_count:,}, so do not score them on these."
        )
    else:
        description = f"The {len(dataset.test):,} test rows took no part in fitting or selection."
    return {
        "fitted_rows": fitted_row_count,
        "score": "out_of_fold_score" if dataset.test is None else "test_score",
        "refitted_with_test_rows": is_refitted,
        "validation": validation_name,
        "description": description,
    }


def compute_out_of_fold_score(problem: Problem, final_models: FinalModels) -> float | None:
    """Score the validation predictions of `final_models`. Return None if there are none."""
    if not (rows := problem.rows.take(final_models.validation_indices)):
        return None
    return compute_metric(problem.metric, rows.y, final_models.validation_predictions, rows.weight)


def _get_validation_name(problem: Problem) -> str:
    splits = build_scoring_splits(problem)
    if len(splits) == 1:
        return "holdout"
    if problem.rows.time is not None:
        return "forward-chaining"
    is_leave_one_out = all(len(indices) == 1 for _, indices in splits)
    return "leave-one-out" if is_leave_one_out else f"{len(splits)}-fold"


def _describe_validation_score(
    inputs: Inputs, final_models: FinalModels, validation_name: str
) -> str:
    problem = inputs.problem
    description = f"All {len(problem.rows):,} rows are training rows, so there is no test score."
    if (score := compute_out_of_fold_score(problem, final_models)) is None:
        return description
    description += f" The {validation_name} {get_metric_label(problem.metric)} is {score:.4g}."
    if problem.config.model.formula:
        return description
    caveat = "It took part in selecting the model, so it may understate the error on new rows."
    return f"{description} {caveat}"
