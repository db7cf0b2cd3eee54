"""Ends the search for the coefficients of `model.formula` once independent trials agree."""

from collections.abc import Sequence

from sonn_tune.model.network import Network
from sonn_tune.search.trials import TrialRecord, rank_trials
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TOLERANCE_ATTRIBUTE
from sonn_tune.training.template import check_formula, iter_template_steps

_MIN_AGREEING_COUNT, _MAX_TRIAL_COUNT = 6, 64
# If a smaller fraction agrees, a better minimum may be rarer still, so more trials must run.
_MIN_AGREEING_FRACTION, _MIN_COUNT_AFTER_DISAGREEMENT = 0.75, 16


def count_agreeing_trials(trials: Sequence[TrialRecord]) -> int:
    """Count the `trials` that reached the lowest value, within its numerical tolerance."""
    ranked = rank_trials(trials)
    thresholds = [best.value + best.attributes.get(TOLERANCE_ATTRIBUTE, 0) for best in ranked[:1]]
    return sum(trial.value <= thresholds[0] for trial in ranked)


def has_converged(trials: Sequence[TrialRecord]) -> bool:
    """Return whether enough `trials` agree, or so many have run that more are unlikely to."""
    count, agreeing_count = len(rank_trials(trials)), count_agreeing_trials(trials)
    is_settled = (
        agreeing_count >= _MIN_AGREEING_FRACTION * count or count >= _MIN_COUNT_AFTER_DISAGREEMENT
    )
    return (agreeing_count >= _MIN_AGREEING_COUNT and is_settled) or count >= _MAX_TRIAL_COUNT


def fit_user_formula(problem: Problem) -> Network:
    """Run trials of `model.formula` in this process until they agree, and return the best fit."""
    check_formula(problem)
    trials, networks = list[TrialRecord](), list[Network]()
    while not has_converged(trials):
        config = problem.config.replace_values(train={"seed": len(trials)})
        (step,) = iter_template_steps(problem, config)
        trials.append(TrialRecord(len(trials), "complete", step.value, attributes=step.attributes))
        networks += step.networks
    return networks[rank_trials(trials)[0].number]
