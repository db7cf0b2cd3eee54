"""One formula search, as a worker runs it."""

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.data.dataset import Rows
from sonn_tune.data.splits import Split
from sonn_tune.final.formulas.records import FormulaJobConfig, FormulaResult
from sonn_tune.final.plan import FORMULA_FIRST_SIZE_WEIGHT, FORMULA_SMALLER_SIZES_WEIGHT
from sonn_tune.final.schedule import Schedule
from sonn_tune.model.network import Network
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.sparse.description_length import Entry
from sonn_tune.trainer.sparse.layer import SparseGrowth
from sonn_tune.training.fit import refit_network
from sonn_tune.training.folds import build_scoring_splits
from sonn_tune.training.problem import Problem
from sonn_tune.training.trainer_inputs import build_examples, build_inputs, resolve_config


def search_formulas(
    problem: Problem, job: FormulaJobConfig, seed: int, deadline: float | None
) -> list[FormulaResult]:
    """Search within each size limit that the best formula so far exceeds.

    A single holdout is excluded from the search. With several folds the table is small, so all
    rows are searched.
    """
    config, splits = resolve_config(problem, job.config, 4, seed), build_scoring_splits(problem)
    searched_rows = problem.rows.take(splits[0][0]) if len(splits) == 1 else problem.rows
    rows = build_examples(problem, config, searched_rows)
    inputs, initial_networks = build_inputs(problem, config, rows), job.initial_networks
    first_limit, *later_limits = job.size_limits
    phases = [
        (str(limit), FORMULA_SMALLER_SIZES_WEIGHT / len(later_limits)) for limit in later_limits
    ]
    schedule = Schedule([(str(first_limit), FORMULA_FIRST_SIZE_WEIGHT), *phases], deadline)
    results: list[FormulaResult] = []
    for index, limit in enumerate(job.size_limits):
        if results and results[-1].network.parameters <= limit:
            continue
        with schedule.run_stage(str(limit)) as size_deadline:
            size_config = config.replace_values(model={"max_parameters": limit})
            context = TrainingContext(size_config, inputs, rows, deadline=size_deadline)
            growth = SparseGrowth(context, initial_networks)
            for _ in range(job.layer_count // (1 + 3 * index)):
                if context.timed_out or not growth.add_layer():
                    break
        entries = [entry for each in job.size_limits[index:] if (entry := growth.get_best(each))]
        networks = [
            context.to_target_units(growth.build_network(entry.formula)) for entry in entries
        ]
        if entries:
            entry = entries[0]._replace(length=growth.get_table_length(entries[0]))
            results.append(_fit_folds(problem, size_config, splits, networks[0], entry))
        small_networks = [network for network in initial_networks if network.parameters < limit / 2]
        initial_networks = [*networks[1:], *networks[:1], *small_networks]
    return results


def _fit_folds(
    problem: Problem, config: TrainerConfig, splits: list[Split], network: Network, entry: Entry
) -> FormulaResult:
    """Complete the result with the fits that the search did not make."""

    def refit_formula(rows: Rows) -> Network:
        return refit_network(config, network, build_examples(problem, config, rows), 0.0, None)

    if len(splits) == 1:
        network, fold_networks = refit_formula(problem.rows), [network]
    else:
        fold_networks = [refit_formula(problem.rows.take(indices)) for indices, _ in splits]
    return FormulaResult(network, tuple(fold_networks), entry.length, entry.cost)
