"""On very few rows, keeps only the candidates that predict clearly better than a constant.

Among many candidates, some fit a few rows of noise by chance, even in cross-validation.
"""

import math
from collections.abc import Sequence

from sonn_tune.final.candidate import Candidate
from sonn_tune.final.context import BuildContext
from sonn_tune.final.linear.candidates import fit_constant_candidate
from sonn_tune.training.folds import MAX_LEAVE_ONE_OUT_ROW_COUNT
from sonn_tune.training.problem import Problem

# The log likelihood ratio over the constant that a candidate needs.
_MIN_EVIDENCE_NATS = 3.0


def has_few_rows(problem: Problem) -> bool:
    """Return whether `problem` has so few rows that this module's rules apply."""
    return len(problem.rows) <= MAX_LEAVE_ONE_OUT_ROW_COUNT


def get_max_formula_size(problem: Problem) -> float:
    """Return the most parameters that a discovered formula may have, which may be infinite.

    At least two degrees of freedom remain, so that a fit to all rows but one still has an error.
    """
    row_count = len(problem.rows)
    return min(row_count - 2, row_count // 2 + 1) if has_few_rows(problem) else math.inf


def select_supported_candidates(
    context: BuildContext, candidates: Sequence[Candidate], ensemble: Candidate | None
) -> tuple[list[Candidate], Candidate | None, tuple[str, ...]]:
    """Return those of `candidates` and `ensemble` that the rows support, and notes.

    If the rows support none of `candidates`, the result is the constant model.
    """
    if not has_few_rows(context.problem):
        return [*candidates], ensemble, ()
    constant = fit_constant_candidate(context)
    if supported := [each for each in candidates if _is_supported(each, constant)]:
        return supported, ensemble if ensemble and _is_supported(ensemble, constant) else None, ()
    note = (
        f"On {len(context.problem.rows)} rows, no model predicts clearly better than a constant, "
        "so model.json is that constant. Add rows or, if you know the form, set model.formula."
    )
    return [constant], None, (note,)


def _is_supported(candidate: Candidate, constant: Candidate) -> bool:
    """Return whether the expected loss of `candidate` is clearly below that of `constant`."""
    validation = candidate.validation
    row_count = len(validation.rows)
    if validation.problem.schema.classes:
        return row_count * (constant.expected_loss - candidate.expected_loss) > _MIN_EVIDENCE_NATS
    # The likelihood has an estimated noise level, and a fit uses up two degrees of freedom.
    max_loss_ratio = math.exp(-2 * _MIN_EVIDENCE_NATS / max(row_count - 2, 1))
    return candidate.expected_loss < max_loss_ratio * constant.expected_loss
