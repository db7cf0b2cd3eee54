"""Refits the selected models to all rows, once they have been scored on the test rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sonn_tune.data.dataset import Rows
from sonn_tune.final.candidate import Candidate, Component, combine_components
from sonn_tune.final.context import BuildContext
from sonn_tune.final.schedule import interpolate_deadline, is_expired
from sonn_tune.model.model import Model
from sonn_tune.model.network import Network
from sonn_tune.training.problem import Problem

# The fraction of the remaining time that one refit may take, unless it is the last of its worker.
_MAX_REFIT_TIME_FRACTION = 0.5


def refit_to_all_rows(
    context: BuildContext, candidates: dict[str, Candidate], test_rows: Rows
) -> dict[str, Model]:
    """Return the model of each candidate with its parameters fitted to all rows.

    No structure is selected again, so the test score of a candidate describes its refitted model.
    Single networks come first, so that only members of the ensemble can miss the deadline.
    """
    by_size = sorted(candidates.values(), key=lambda candidate: len(candidate.components))
    distinct = {
        id(component.network): component
        for candidate in by_size
        for component in candidate.components
    }
    worker_count = min(context.executor.worker_count, len(distinct))
    batches = [[*distinct.values()][index::worker_count] for index in range(worker_count)]
    with context.schedule.run_stage("all_rows") as deadline:
        calls = [(test_rows, batch, deadline) for batch in batches]
        results = context.executor.map(_refit_batch_job, calls)
    refitted = {
        id(component.network): network
        for batch, networks in zip(batches, results, strict=True)
        for component, network in zip(batch, networks, strict=True)
    }
    problem, models = _append_rows(context.problem, test_rows), {}
    for candidate in dict.fromkeys(by_size):
        components = [replace(c, network=refitted[id(c.network)]) for c in candidate.components]
        model = combine_components(problem, components)
        models[candidate] = replace(model, intervals=candidate.model.intervals)
    return {name: models[candidate] for name, candidate in candidates.items()}


def _refit_batch_job(
    problem: Problem, test_rows: Rows, components: Sequence[Component], deadline: float | None
) -> list[Network]:
    """Refit each network in turn. Those after the first stay unchanged once `deadline` passes."""
    problem, networks = _append_rows(problem, test_rows), []
    for index, component in enumerate(components):
        network = component.network
        if index == 0 or not is_expired(deadline):
            fraction = 1.0 if index == len(components) - 1 else _MAX_REFIT_TIME_FRACTION
            network = component.refit_job(
                problem, network, interpolate_deadline(deadline, fraction)
            )
        networks.append(network)
    return networks


def _append_rows(problem: Problem, rows: Rows) -> Problem:
    """Return `problem` with `rows` appended, except for those of a class that it does not have."""
    known_rows = rows.take(np.flatnonzero(rows.y >= 0)) if problem.schema.classes else rows
    return replace(problem, rows=problem.rows.concatenate(known_rows))
