"""Generates formula candidates, continuing from those of the trials if they have any."""

import math
import time
from dataclasses import replace
from functools import partial
from itertools import chain

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.final.candidate import Candidate, Component
from sonn_tune.final.context import BuildContext
from sonn_tune.final.formulas.curves import search_curves
from sonn_tune.final.formulas.optimism import estimate_excess_loss
from sonn_tune.final.formulas.records import FormulaJobConfig, FormulaResult
from sonn_tune.final.models import SIZE_LIMITS
from sonn_tune.final.refit import refit_network_job
from sonn_tune.final.schedule import interpolate_deadline
from sonn_tune.final.small_tables import get_max_formula_size
from sonn_tune.training.automatic import resolve_loss_and_link
from sonn_tune.training.problem import Problem

_DEFAULT_MAX_PARAMETERS = 30  # Applies unless the study itself uses sparse growth.
_MAX_INITIAL_NETWORK_COUNT = 8
# Of the final stage's time. Only a table that follows a curve of one feature uses any of it.
_MAX_CURVE_TIME_FRACTION = 0.6
# The settings that sparse growth inherits from a study with another growth.
_INHERITED_KEYS = {
    "model": {"link", "allow_negative", "functions"},
    "train": {"loss", "tweedie_power", "quantile", "seed"},
}


class FormulaSearch:
    """Keeps the formula with the shortest description length within each size limit.

    The first round also tries the standard curves, which compete by the same description length.
    """

    def __init__(self, context: BuildContext) -> None:
        self._context, self._results, self._next_seed = context, list[FormulaResult](), 0
        trials = [trial for trial in context.trials if trial.config.model.growth == "sparse"]
        networks = [network for trial in trials for network in trial.networks]
        self._initial_networks = networks[:_MAX_INITIAL_NETWORK_COUNT]
        self._config = trials[0].config if trials else _get_sparse_config(context.problem.config)
        limit = self._config.model.max_parameters or SIZE_LIMITS[-2]
        limit = int(min(limit, get_max_formula_size(context.problem)))
        self._size_limits = [limit, *(size for size in reversed(SIZE_LIMITS) if size < limit)]
        self._curve: FormulaResult | None = None

    def run_round(self, layer_count: int) -> list[Candidate]:
        """Continue the search, and return the best formulas that have a finite validation loss."""
        context = self._context
        seeds = range(self._next_seed, self._next_seed + context.plan.formula_job_count)
        with context.schedule.run_stage("formulas") as deadline:
            if not self._next_seed:
                start_time = time.time()
                self._add_standard_curve()
                curve_seconds = time.time() - start_time
                deadline = deadline and min(
                    deadline + curve_seconds, context.executor.deadline or 0
                )
            networks = self._initial_networks
            job = FormulaJobConfig(self._config, self._size_limits, networks, layer_count)
            batches = context.executor.map(_search_job, [(job, seed, deadline) for seed in seeds])
        results = sorted(chain(self._results, *batches), key=lambda each: each.description_length)
        best_by_identity: dict[int, FormulaResult] = {}
        for limit in self._size_limits:
            if fitting := [result for result in results if result.network.parameters <= limit]:
                best_by_identity[id(fitting[0])] = fitting[0]
        self._results, self._next_seed = list(best_by_identity.values()), seeds.stop
        self._initial_networks = [each.network for each in results[:_MAX_INITIAL_NETWORK_COUNT]]
        candidates = map(self._create_candidate, self._list_offered_results())
        return [candidate for candidate in candidates if math.isfinite(candidate.expected_loss)]

    def _list_offered_results(self) -> list[FormulaResult]:
        """Return the results, and the standard curve even if it has a longer description.

        Its validation loss then decides, but without the credit for having been in a short list.
        """
        curve = self._curve
        if curve is None or any(result is curve for result in self._results):
            return self._results
        return [*self._results, replace(curve, complexity=curve.network.parameters)]

    def _add_standard_curve(self) -> None:
        """Add the best standard curve, if there is one, to the results and the warm starts."""
        context, problem = self._context, self._context.problem
        validation, config = context.validation, problem.config
        is_plain_regression = not problem.schema.classes and problem.schema.exposure is None
        # Curves are fitted by least squares, which the study's own settings may rule out.
        allows_least_squares = (
            config.train.loss in ("auto", "squared") and config.model.link != "log"
        )
        if not is_plain_regression or not allows_least_squares or problem.metric == "pinball":
            return
        relative_loss = 1.0
        if context.trials:
            scores = validation.predict_scores(context.trials[0].networks)
            relative_loss = validation.compute_default_loss(scores) / (problem.rows.y.var() or 1.0)
        deadline = interpolate_deadline(context.executor.deadline, _MAX_CURVE_TIME_FRACTION)
        call = self._config, self._size_limits[0], relative_loss, deadline
        (curves,) = context.executor.map(search_curves, [call])
        self._initial_networks = [*(each.network for each in curves), *self._initial_networks]
        # Under another loss, the lengths are not comparable, and the validation loss decides.
        has_squared_loss = resolve_loss_and_link(problem, self._config).train.loss == "squared"
        self._results += curves if has_squared_loss else []
        self._curve = curves[0] if curves else None

    def _create_candidate(self, result: FormulaResult) -> Candidate:
        validation = self._context.validation
        scores = validation.predict_scores(result.fold_networks)
        # A refit may release rounded coefficients, but the formula must still fit in its file.
        limit = min(each for each in self._size_limits if each >= result.network.parameters)
        config = self._config.replace_values(model={"max_parameters": limit})
        refit_job = partial(refit_network_job, config=config, relative_loss=0.0)
        return Candidate(
            validation,
            [Component(result.network, result.refit_job or refit_job)],
            scores,
            result.method,
            estimate_excess_loss(validation, result, scores),
            is_formula=True,
        )


def _search_job(
    problem: Problem, job: FormulaJobConfig, seed: int, deadline: float | None
) -> list[FormulaResult]:
    from sonn_tune.final.formulas.search import search_formulas

    return search_formulas(problem, job, seed, deadline)


def _get_sparse_config(config: TrainerConfig) -> TrainerConfig:
    """Return settings of sparse growth that have the loss and the link of `config`."""
    if config.model.growth == "sparse":
        return config
    settings = config.model_dump(include=_INHERITED_KEYS)
    limit = min(config.model.max_parameters or _DEFAULT_MAX_PARAMETERS, _DEFAULT_MAX_PARAMETERS)
    settings["model"] |= {"growth": "sparse", "max_parameters": limit}
    return TrainerConfig.model_validate(settings)
