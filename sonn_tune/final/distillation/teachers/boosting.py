"""The boosting teacher: trees that correct the ensemble."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from sonn_tune.data.dataset import Rows
from sonn_tune.final.distillation.dataset import DistillationSet
from sonn_tune.final.distillation.teachers.trees import grow_trees, predict_trees
from sonn_tune.final.ensemble.candidates import Ensemble
from sonn_tune.final.plan import FinalPlan
from sonn_tune.final.schedule import interpolate_deadline, is_expired
from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.arrays import Floats
from sonn_tune.model.model import Model
from sonn_tune.trainer.objective import build_objective
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult
from sonn_tune.training.trainer_inputs import build_examples, resolve_config

_TREES_PER_ROUND = 8
_FINAL_FIT_COST = 2.2  # The fit to all rows, with its predictions, takes as long as so many folds.
_MIN_RATE = 1e-3  # Relative to the mean target; a log link is undefined for a prediction of 0.


class BoostingTeacher:
    """Boosts up to `plan.tree_count` trees on the inputs of `trial`, and for its loss."""

    name = "boosted trees"

    def __init__(
        self, problem: Problem, trial: TrialResult, ensemble: Ensemble, plan: FinalPlan
    ) -> None:
        self._problem, self._trial, self._ensemble = problem, trial, ensemble
        self._max_round_count, self._round_count = plan.tree_count // _TREES_PER_ROUND, 0

    def fit(self, validation: ValidationSet, deadline: float | None) -> Floats:
        """Select the number of rounds. Stop when `round_index > 8 + 1.5 * best_round`."""
        rows, ensemble, fold_count = self._problem.rows, self._ensemble, len(validation.splits)
        fold_deadline = interpolate_deadline(deadline, fold_count / (fold_count + _FINAL_FIT_COST))
        fold_scores = validation.split_by_fold(ensemble.scores)
        folds = [
            self._run_rounds(
                fold,
                rows.take(train_indices),
                ensemble.fold_models[fold],
                DistillationSet(rows.x[validation_indices], fold_scores[fold]),
            )
            for fold, (train_indices, validation_indices) in enumerate(validation.splits)
        ]
        lowest_loss, best_scores = math.inf, ensemble.scores
        for round_index in range(1, 1 + self._max_round_count):
            scores = np.vstack([next(fold) for fold in folds])
            # Trees that overfit by themselves can still improve a blend.
            if (loss := validation.compute_loss((scores + ensemble.scores) / 2)) < lowest_loss:
                lowest_loss, self._round_count, best_scores = loss, round_index, scores
            if round_index > 8 + 1.5 * self._round_count or is_expired(fold_deadline):
                break
        return best_scores

    def predict(self, rows: DistillationSet, deadline: float | None) -> Floats | None:
        """Return None if no more than half of the selected rounds end by `deadline`."""
        rounds = self._run_rounds(-1, self._problem.rows, self._ensemble.model, rows)
        for round_index, scores in enumerate(rounds, 1):
            if round_index >= self._round_count or is_expired(deadline):
                return scores if 2 * round_index > self._round_count else None
        return None

    def _run_rounds(
        self, fold: int, train_rows: Rows, model: Model, new_rows: DistillationSet
    ) -> Iterator[Floats]:
        """Boost on `train_rows` from the scores of `model`, and yield the scores of `new_rows`."""
        config = resolve_config(self._problem, self._trial.config, 5)
        train, train_count = build_examples(self._problem, config, train_rows), len(train_rows)
        target, x = build_objective(config, train.y), np.vstack([train_rows.x, new_rows.x])
        y = (train.y.T - target.mean) / target.scale
        weight = (
            np.ones(train_count) if train.weight is None else train.weight / train.weight.mean()
        )
        scores = np.vstack([model.compute_scores(train_rows.x), new_rows.scores])
        scores = (scores / model.get_exposure(x) - target.mean) / target.scale
        scores = np.log(scores.clip(_MIN_RATE)) if target.link == "log" else scores
        inputs = self._trial.networks[fold].inputs
        columns = np.array([source.apply(x[:, source.feature]) for source in inputs], np.float32)
        train_columns, new_columns = columns[:, :train_count].copy(), columns[:, train_count:]
        rng = np.random.default_rng([config.train.seed, fold + 1])
        trees = grow_trees(train_columns, y, weight, scores[:train_count].T, target.loss, rng)
        new_scores = scores[train_count:]
        while True:
            new_scores += predict_trees([*islice(trees, _TREES_PER_ROUND)], new_columns)
            rates = target.loss.predict_mean(new_scores) if target.link == "log" else new_scores
            yield model.apply_exposure_and_limits(rates * target.scale + target.mean, new_rows.x)
