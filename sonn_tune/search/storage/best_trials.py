"""Stores and loads the networks of a study's best trials."""

from collections.abc import Sequence

from sonn_tune.config.partial_settings import serialize_config
from sonn_tune.model.file import dump_networks, load_networks
from sonn_tune.search.resuming import parse_stored_config
from sonn_tune.search.storage.artifacts import Artifacts, pack_archive, unpack_archive
from sonn_tune.search.trials import TrialRecord, rank_trials
from sonn_tune.training.records import TrialResult

TOP_TRIAL_COUNT = 8
# A sampler's best trials are similar, and an ensemble gains most from diverse members. So trials
# with other categorical parameters are stored too, if their value is within this ratio of the best.
_MAX_DIVERSE_TRIAL_COUNT, _MAX_DIVERSE_VALUE_RATIO = 12, 1.3


def save_result(
    artifacts: Artifacts, result: TrialResult, new_trial: TrialRecord, trials: Sequence[TrialRecord]
) -> None:
    """Store the networks of `result` if `new_trial` ranks high enough among `trials`.

    Call it before completing the trial, so that no selected trial lacks its networks.
    """
    complete_trials = [trial for trial in trials if trial.state == "complete"]
    if new_trial in _select_trials([*complete_trials, new_trial]):
        metadata = {"settings": serialize_config(result.config), "seconds": result.seconds}
        archive = pack_archive(metadata, {"networks": dump_networks(result.networks)})
        artifacts.put(_get_artifact_name(new_trial), archive)
        # `new_trial` evicts no other trial yet, since its worker may die before completing it.
        selected_names = {*map(_get_artifact_name, _select_trials(complete_trials))}
        evicted_names = {*map(_get_artifact_name, complete_trials)} - selected_names
        artifacts.remove(evicted_names & artifacts.list_names())


def load_results(
    artifacts: Artifacts, trials: Sequence[TrialRecord], device: str = "cpu"
) -> list[TrialResult]:
    """Return the stored results of `trials`, best first, with `train.device` set to `device`."""
    results = []
    for trial in _select_trials(trials):
        # Another command may have evicted the archive since `trials` was read.
        if archive := artifacts.get(_get_artifact_name(trial)):
            metadata, members = unpack_archive(archive)
            config = parse_stored_config(metadata["settings"]).replace_values(
                train={"device": device}
            )
            networks, seconds = load_networks(members["networks"]), metadata["seconds"]
            results.append(TrialResult(trial.number, trial.value, config, networks, seconds))
    return results


def _select_trials(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Return the top trials, followed by the best of each other categorical configuration."""
    selected: list[TrialRecord] = []
    # A replayed trial has no networks, and ranks behind the trial whose layers it reused. A paired
    # trial with the value of its source has the same networks.
    value_by_number = {trial.number: trial.value for trial in trials}
    distinct_trials = [
        trial
        for trial in trials
        if "replay_of" not in trial.attributes
        and trial.value != value_by_number.get(trial.attributes.get("paired_with", -1))
    ]
    for trial in rank_trials(distinct_trials):
        is_diverse = all(trial.categorical_params != other.categorical_params for other in selected)
        if len(selected) < TOP_TRIAL_COUNT or (
            is_diverse and trial.value <= _MAX_DIVERSE_VALUE_RATIO * selected[0].value
        ):
            selected.append(trial)
        if len(selected) == TOP_TRIAL_COUNT + _MAX_DIVERSE_TRIAL_COUNT:
            break
    return selected


def _get_artifact_name(trial: TrialRecord) -> str:
    return f"trial {trial.number}"
