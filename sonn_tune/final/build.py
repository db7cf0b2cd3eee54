"""Runs the final stage: plans it, generates candidates and selects the model files."""

from collections.abc import Sequence
from dataclasses import replace

from sonn_tune.data.dataset import Rows
from sonn_tune.errors import InputError
from sonn_tune.final.all_rows import refit_to_all_rows
from sonn_tune.final.candidate import Candidate
from sonn_tune.final.context import BuildContext, create_context
from sonn_tune.final.distillation.candidates import distill_ensemble
from sonn_tune.final.ensemble.candidates import build_ensemble
from sonn_tune.final.ensemble.members import get_fold_components
from sonn_tune.final.ensemble.selection import Blend, select_blend
from sonn_tune.final.executor import Executor
from sonn_tune.final.formulas.candidates import FormulaSearch
from sonn_tune.final.formulas.preference import is_relative_law, promote_formula
from sonn_tune.final.formulas.user_formula import build_user_formula_models
from sonn_tune.final.linear.candidates import fit_linear_candidates
from sonn_tune.final.models import BASELINE_NAME, FinalModels
from sonn_tune.final.monotone import grow_monotone_candidates
from sonn_tune.final.plan import FORMULA_ROUND_OVERHEAD
from sonn_tune.final.schedule import get_remaining_seconds
from sonn_tune.final.selection import (
    find_keys_excluding_formulas,
    rank_candidates,
    recommend_file,
    select_files,
)
from sonn_tune.final.small_tables import has_few_rows, select_supported_candidates
from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.network import scores_to_predictions
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult

# A formula can make networks unnecessary only with at most this fraction of their loss.
_MAX_FORMULA_LOSS_RATIO = 0.9


def build_final_models(
    problem: Problem,
    trials: Sequence[TrialResult],
    executor: Executor,
    refit_rows: Rows | None = None,
) -> FinalModels:
    """Build the models of a study from its best `trials`, which are sorted by value.

    With `refit_rows`, the selected models are then refitted to those rows too.
    """
    if problem.config.model.formula:
        return build_user_formula_models(problem, trials, executor, refit_rows)
    context = create_context(problem, trials, executor, refit_rows is not None)
    candidates, ensemble, baseline = _generate_candidates(context)
    candidates, ensemble, support_notes = select_supported_candidates(context, candidates, ensemble)
    ranking = promote_formula(rank_candidates(candidates))
    files = select_files(ranking, ensemble)
    recommended, notes = recommend_file(ranking, files)
    selected = files | {BASELINE_NAME: baseline}
    models, scored = {name: candidate.model for name, candidate in selected.items()}, {}
    if refit_rows is not None:
        models, scored = refit_to_all_rows(context, selected, refit_rows), models
    return FinalModels(
        models,
        files["model"].method,
        context.validation.indices,
        scores_to_predictions(problem.schema.task, files["ensemble"].scores),
        files["model"].expected_loss,
        recommended,
        (*support_notes, *notes),
        scored,
        context.schedule.durations,
    )


def build_interim_models(problem: Problem, trials: Sequence[TrialResult]) -> FinalModels:
    """Return the networks of the best trial as models, without training."""
    if not trials:
        raise InputError("No trial is complete yet. Ask again once one is.")
    if problem.config.model.formula:
        return build_user_formula_models(problem, trials)
    validation = ValidationSet(problem)
    scores = validation.predict_scores(trials[0].networks)
    method = "the best network so far, fitted to most training rows"
    components = get_fold_components(problem, trials[0], validation.compute_relative_loss(scores))
    last_fold = [replace(components[-1], weight=1.0)]
    single = Candidate(validation, last_fold, scores, method)
    ensemble = Candidate(validation, components, scores, method)
    return FinalModels(
        {"model": single.model, "ensemble": ensemble.model, "compact": single.model},
        method,
        validation.indices,
        scores_to_predictions(problem.schema.task, scores),
        single.expected_loss,
    )


def _generate_candidates(
    context: BuildContext,
) -> tuple[list[Candidate], Candidate | None, Candidate]:
    """Return all single networks, the ensemble if one was built, and the linear baseline."""
    validation, plan = context.validation, context.plan
    linear = fit_linear_candidates(context)
    candidates = [linear.baseline, *linear.smaller]
    formula_search, formulas = FormulaSearch(context), []
    is_sparse = context.problem.config.model.growth == "sparse"
    if context.problem.config.model.monotone:  # Sparse growth cannot enforce monotonicity.
        candidates += grow_monotone_candidates(context)
    elif not is_sparse and _has_time_for_formulas(context):  # Sparse growth has the later rounds.
        formulas = formula_search.run_round(plan.first_formula_layer_count)
    trial_scores = [validation.predict_scores(trial.networks) for trial in context.trials]
    blend = select_blend(validation, [*trial_scores, linear.baseline.scores])
    if _are_networks_needed(context, formulas, blend):
        ensemble = build_ensemble(context, trial_scores, blend, linear)
        students, best_ensemble = distill_ensemble(context, ensemble)
        return [*candidates, *formulas, *students], best_ensemble, linear.baseline
    context.schedule.pending = plan.formula_stages
    for stage, _ in plan.formula_stages:
        is_allowed = stage == "formulas" and not context.problem.config.model.monotone
        if is_allowed and (is_sparse or _has_time_for_formulas(context)):
            formulas = formula_search.run_round(plan.formula_layer_count)
    return [*candidates, *formulas], None, linear.baseline


def _has_time_for_formulas(context: BuildContext) -> bool:
    """Return whether a round can end in time. The linear stage measures the table's cost."""
    required_seconds = FORMULA_ROUND_OVERHEAD * context.schedule.durations["linear"]
    return get_remaining_seconds(context.schedule.deadline) > required_seconds


def _are_networks_needed(context: BuildContext, formulas: list[Candidate], blend: Blend) -> bool:
    """Return False if the trials have no weight in `blend`, or add nothing to a better formula.

    On few rows, only a study that excludes formulas needs networks.
    """
    problem, validation = context.problem, context.validation
    if problem.config.model.growth == "sparse" or not blend.weights[:-1].any():
        return False
    if find_keys_excluding_formulas(problem) or problem.config.model.monotone:
        return True
    if has_few_rows(problem):
        return False
    if not formulas:
        return True
    if any(is_relative_law(formula, blend.scores) for formula in formulas):
        return False
    best = min(formulas, key=lambda formula: formula.expected_loss)
    threshold = _MAX_FORMULA_LOSS_RATIO * validation.compute_loss(blend.scores)
    return best.expected_loss >= threshold or validation.is_blend_better(blend.scores, best.scores)
