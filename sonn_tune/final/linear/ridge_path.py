"""Selects the ridge penalty and the features of a linear model by cross-validation."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from sonn_tune.final.linear.glm import GeneralizedLinearModel
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.metrics import compute_metric, get_default_metric
from sonn_tune.model.monotone import find_violations
from sonn_tune.model.network import Network
from sonn_tune.trainer.inputs.columns import Columns
from sonn_tune.trainer.objective import build_objective
from sonn_tune.training.automatic import list_valid_links
from sonn_tune.training.folds import build_scoring_splits
from sonn_tune.training.problem import Problem
from sonn_tune.training.trainer_inputs import (
    build_examples,
    get_categorical_indices,
    mask_exposure,
    resolve_config,
)

# From strong to weak, so that each fit starts from the previous solution. The unit is one row.
_PENALTIES = 10.0 ** np.array([4, 3, 2.5, 2, 1.5, 1, 0.5, 0, -0.5, -1, -2, -3, -5])
_MAX_STEPS_WITHOUT_IMPROVEMENT = 3
_COARSE_PATH_ROWS_PER_PARAMETER = 25  # With more rows than this, every third penalty is tried.
_MAX_CELL_COUNT, _MIN_SAMPLE_ROW_COUNT = 3_000_000, 2000  # More rows hardly change the fit.
# With fewer rows per feature than this, subsets of the top-ranked features are tried too.
_SUBSET_ROWS_PER_FEATURE, _SUBSET_SIZES = 4, (1, 2, 4, 8, 16, 32)


def fit_linear_model(
    problem: Problem, max_parameters: int | None
) -> tuple[Network, tuple[Network, ...], float]:
    """Return the model for all rows, the model for each scoring split, and the selected penalty."""
    splits, (row_count, total_count) = build_scoring_splits(problem), problem.rows.x.shape
    feature_counts = [total_count]
    if row_count < _SUBSET_ROWS_PER_FEATURE * total_count:
        feature_counts += [count for count in _SUBSET_SIZES if count < total_count]
    folds = [_RidgePath(problem, indices, max_parameters, feature_counts) for indices, _ in splits]
    fold_rows = [problem.rows.take(indices) for _, indices in splits]
    validation_rows = problem.rows.take(np.concatenate([indices for _, indices in splits]))
    metric = get_default_metric(problem.schema.task) if problem.schema.classes else problem.metric
    penalties = _get_penalties(problem, max_parameters)

    results: list[tuple[float, int, int, tuple[Network, ...]]] = []
    for feature_count in feature_counts:
        errors: list[float] = []
        paths = (fold.fit_path(fold.get_features(feature_count), penalties) for fold in folds)
        for networks in zip(*paths, strict=True):
            pairs = zip(networks, fold_rows, strict=True)
            predicted = np.concatenate(
                [problem.build_model([n]).predict(rows.x) for n, rows in pairs]
            )
            errors.append(
                compute_metric(metric, validation_rows.y, predicted, validation_rows.weight)
            )
            results.append((errors[-1], feature_count, len(errors) - 1, networks))
            if len(errors) - np.argmin(errors) > _MAX_STEPS_WITHOUT_IMPROVEMENT:
                break
    _, feature_count, penalty_index, fold_networks = min(results, key=lambda result: result[0])

    path = _RidgePath(problem, np.arange(row_count), max_parameters, [feature_count])
    last_penalties = penalties[max(0, penalty_index - 1) : penalty_index + 1]
    *_, network = path.fit_path(path.get_features(feature_count), last_penalties)
    return network, fold_networks, float(penalties[penalty_index])


def refit_linear_model(problem: Problem, network: Network, penalty: float) -> Network:
    """Fit the features that `network` reads to all rows of `problem`, under `penalty`."""
    features = list(dict.fromkeys(source.feature for source in network.inputs))
    path = _RidgePath(problem, np.arange(len(problem.rows)), None, [])
    *_, refitted = path.fit_path(features, penalty * np.array([10.0, 1.0]))
    return refitted


def fit_constant_model(problem: Problem, indices: Indices) -> Network:
    """Fit a model without features to the rows of `problem` at `indices`."""
    (network,) = _RidgePath(problem, indices, None, []).fit_path([], np.ones(1))
    return network


def _get_penalties(problem: Problem, max_parameters: int | None) -> Floats:
    column_count = sum(len(feature.levels) or 1 for feature in problem.schema.features)
    output_count = max(1, len(problem.schema.classes) - 1)
    parameter_count = min(column_count * output_count, max_parameters or np.inf)
    is_coarse = len(problem.rows) > _COARSE_PATH_ROWS_PER_PARAMETER * parameter_count
    return _PENALTIES[::3] if is_coarse else _PENALTIES


class _RidgePath:
    """Fits linear models to the rows at `indices`, with any of `feature_counts` features."""

    def __init__(
        self,
        problem: Problem,
        indices: Indices,
        max_parameters: int | None,
        feature_counts: Sequence[int],
    ) -> None:
        rng, total_count = np.random.default_rng(problem.seed), problem.rows.x.shape[1]
        config = problem.config.replace_values(model={"growth": "residual"})
        if config.model.link == "auto" and "identity" in list_valid_links(problem, config):
            config = config.replace_values(model={"link": "identity"})
        config = resolve_config(problem, config)
        sample_size = max(_MIN_SAMPLE_ROW_COUNT, _MAX_CELL_COUNT // total_count)
        sample = problem.rows.take(rng.permutation(indices)[:sample_size])
        self._rows = mask_exposure(problem, build_examples(problem, config, sample))
        self._problem, self._max_parameters = problem, max_parameters
        self._objective = build_objective(config, self._rows.y)
        subset_sizes = [count for count in feature_counts if count < total_count]
        rank_count = max([*subset_sizes, min(max_parameters or 0, total_count)])
        columns = Columns(self._rows, get_categorical_indices(problem), rng)
        self._ranked_features = columns.select_features(rank_count) if rank_count else []

    def get_features(self, feature_count: int) -> Sequence[int]:
        """Return the `feature_count` top-ranked features."""
        if feature_count == self._rows.x.shape[1] and not self._max_parameters:
            return range(feature_count)
        return self._ranked_features[:feature_count]

    def fit_path(self, features: Sequence[int], penalties: Floats) -> Iterator[Network]:
        """Yield a model for each penalty, without monotone features of the wrong sign."""

        @cache
        def get_model(dropped: frozenset[int]) -> GeneralizedLinearModel:
            remaining = [feature for feature in features if feature not in dropped]
            return GeneralizedLinearModel(
                self._problem.schema, self._rows, remaining, self._objective, self._max_parameters
            )

        for penalty in penalties:
            dropped = frozenset[int]()
            network = get_model(dropped).fit(penalty)
            while violating_features := find_violations(network, self._problem.monotone_signs):
                dropped |= {*violating_features}
                network = get_model(dropped).fit(penalty)
            yield network
