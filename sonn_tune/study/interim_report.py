"""`sonn-tune report`: the results of the trials so far, without training a network."""

from dataclasses import replace

from sonn_tune.config.study_file import Study
from sonn_tune.errors import InputError
from sonn_tune.final.build import build_interim_models
from sonn_tune.search.storage import best_trials
from sonn_tune.search.storage.final_models import BuildRecord
from sonn_tune.study.existing_study import copy_missing_networks, open_study
from sonn_tune.study.inputs import Inputs
from sonn_tune.study.output_directory import claim_directory
from sonn_tune.study.outputs import RunOutcome, start_report_baseline, write_results
from sonn_tune.study.result import Result
from sonn_tune.study.stored_models import NewModels, load_stored_models

_BASELINE_SECONDS = 4.0


def write_interim_report(study: Study) -> Result:
    """Write the results of `study`, with interim models if it has no final ones."""
    study = replace(study, config=study.config.model_copy(update={"report": True}))
    with open_study(study) as store:
        fingerprint = store.load_fingerprint()
        inputs = Inputs.read(study, stored=fingerprint)
        changes = fingerprint.list_score_changes(inputs.fingerprint) if fingerprint else []
        store.reject_changes(changes)
        claim_directory(study, store.id, str(store.database.address))
        copy_missing_networks(study, store)
        trials, new_models = store.get_trial_records(), None
        trial_results = best_trials.load_results(store.artifacts, trials)
        stored_models = load_stored_models(inputs, store)
        if not stored_models and not trial_results:
            raise InputError(f"No trial of {study.config.name} is complete yet. Try again later.")
        if trial_results and (not stored_models or stored_models.record.seconds == 0):
            record = BuildRecord([trial_results[0].number], seconds=0)
            new_models = NewModels(build_interim_models(inputs.problem, trial_results), record)
        baseline = start_report_baseline(inputs, _BASELINE_SECONDS)
        return write_results(inputs, store, RunOutcome(trials, trial_results, new_models, baseline))
