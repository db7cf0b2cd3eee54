"""The selector: fills every model file from one ranking of all candidates."""

import math
from collections.abc import Sequence

from sonn_tune.final.candidate import Candidate
from sonn_tune.final.models import SIZE_LIMITS
from sonn_tune.training.problem import Problem

# Expected losses within this fraction of the lowest count as equal, since validation rows cannot
# resolve so small a difference.
_TIE_TOLERANCE = 0.01


def rank_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Sort by expected loss. Those that tie with the lowest loss come first, the smallest first."""
    finite = [candidate for candidate in candidates if math.isfinite(candidate.expected_loss)]
    threshold = (1 + _TIE_TOLERANCE) * min((c.expected_loss for c in finite), default=0.0)
    return sorted(
        finite or candidates,
        key=lambda c: (max(c.expected_loss, threshold), c.parameter_count, c.expected_loss),
    )


def select_files(ranking: Sequence[Candidate], ensemble: Candidate | None) -> dict[str, Candidate]:
    """Return the candidate for each model file, by the name of the file without `.json`."""
    allowed = [candidate for candidate in ranking if not find_excluding_keys(candidate)]
    model = (allowed or ranking)[0]
    standard_error = model.validation.compute_relative_standard_error(model.scores)
    threshold = (1 + max(standard_error, _TIE_TOLERANCE)) * model.expected_loss
    near_best = [candidate for candidate in allowed if candidate.expected_loss <= threshold]
    is_ensemble_better = ensemble is not None and ensemble.expected_loss <= model.expected_loss
    files = {
        "model": model,
        "ensemble": ensemble if ensemble and is_ensemble_better else model,
        "compact": min([model, *near_best], key=lambda candidate: candidate.parameter_count),
    }
    for limit in SIZE_LIMITS:
        if fitting := [candidate for candidate in ranking if candidate.parameter_count <= limit]:
            files[f"sizes/{limit}"] = fitting[0]
    return files


def recommend_file(
    ranking: Sequence[Candidate], files: dict[str, Candidate]
) -> tuple[str, tuple[str, ...]]:
    """Return the file of the best-ranked single network, and a note unless that is `model`."""
    name = next(name for best in ranking for name in files if files[name] is best)
    keys = find_excluding_keys(files[name])
    if name == "model" or not keys:
        return "model", ()
    ratio = files[name].expected_loss / (files["model"].expected_loss or 1.0)
    if files[name].validation.problem.metric == "rmse":
        ratio **= 0.5
    gain = f"{1 - ratio:.0%} less error than" if ratio < 0.995 else "the same error as"
    note = (
        f"{name}.json is expected to have {gain} model.json, with {files[name].parameter_count:,} "
        f"parameters against {files['model'].parameter_count:,}. The study's {' and '.join(keys)} "
        "excluded it from model.json."
    )
    return name, (note,)


def find_excluding_keys(candidate: Candidate) -> list[str]:
    """Return the keys of the study whose values forbid `candidate` in model.json."""
    problem = candidate.validation.problem
    keys = find_keys_excluding_formulas(problem) if candidate.is_formula else []
    if candidate.parameter_count > (problem.config.model.max_parameters or math.inf):
        keys.append("model.max_parameters")
    return keys


def find_keys_excluding_formulas(problem: Problem) -> list[str]:
    """Return the fixed keys that ask for a kind of network that a formula is not."""
    if problem.config.model.growth == "sparse":
        return []
    return sorted(problem.fixed_keys & {"model.growth", "model.ref_functions"})
