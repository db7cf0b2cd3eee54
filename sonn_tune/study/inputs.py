"""Reads a study's table, and resolves the settings that depend on it."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

from sonn_tune.config.data import DataSettings
from sonn_tune.config.dimension import GROWTH_KEY, Entries
from sonn_tune.config.space import SearchSpace
from sonn_tune.config.study_file import Study
from sonn_tune.config.trainer import MODEL_TYPE_BY_TASK
from sonn_tune.data.dataset import Dataset, Rows
from sonn_tune.data.prepare import prepare_dataset
from sonn_tune.errors import InputError
from sonn_tune.model.metrics import REGRESSION_METRICS, Metric, Pinball, get_default_metric
from sonn_tune.model.monotone import resolve_monotone_signs
from sonn_tune.search.fingerprint import Fingerprint
from sonn_tune.search.resuming import restore_stored_defaults
from sonn_tune.study.arguments import Arguments
from sonn_tune.study.metric_function import wrap_metric_function
from sonn_tune.training.automatic import check_target, get_determined_keys
from sonn_tune.training.folds import choose_fold_count
from sonn_tune.training.problem import Problem
from sonn_tune.training.template import check_formula

_NON_RESIDUAL_MIN_RESOURCE, _GENTLE_REDUCTION_FACTOR = 3, 2
# In a smaller table, a model gains noticeably from a quarter more rows.
_MIN_UNREFITTED_ROW_COUNT = 300
_USER_FORMULA_FOLD_COUNT = 20


@dataclass(frozen=True)
class Inputs:
    """Everything that a study's workers and results are computed from."""

    study: Study
    dataset: Dataset
    problem: Problem
    space: SearchSpace
    fingerprint: Fingerprint

    @property
    def refit_rows(self) -> Rows | None:
        """The test rows, if the final models are to be refitted with them after scoring.

        They are if they are the latest rows, or if the default split took them from a small table.
        The coefficients of `model.formula` always use every row of their table.
        """
        rows, settings = self.dataset.learnable_test_rows, self.study.config.data
        if rows is None or not settings.learn_latest:
            return None
        row_count = len(self.dataset.rows) + len(rows)
        is_small = settings.test == "auto" and row_count < _MIN_UNREFITTED_ROW_COUNT
        is_user_formula = self.study.config.model.formula and not settings.test_path
        return rows if rows.time is not None or is_small or is_user_formula else None

    @cached_property
    def refit_rows_digest(self) -> str | None:
        """A hash of `refit_rows`, which the study's fingerprint does not cover."""
        if (rows := self.refit_rows) is None:
            return None
        arrays = (array for array in (rows.x, rows.y, rows.weight) if array is not None)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    @classmethod
    def read(
        cls, study: Study, arguments: Arguments | None = None, stored: Fingerprint | None = None
    ) -> Self:
        """Read the table of `study`. `stored` is its stored fingerprint, or None if it is new."""
        study = restore_stored_defaults(study, stored) if stored else study
        study = _resolve_rungs(study, study.validate_search_space())
        config, arguments = study.config, arguments or Arguments()
        has_legacy_data = stored is not None and stored.has_legacy_data
        dataset = prepare_dataset(
            _resolve_data_settings(study),
            config.seed,
            arguments.build_frame(),
            legacy=has_legacy_data,
            formula=config.model.formula,
        )
        space = study.build_search_space(_resolve_model_type(study, dataset))
        metric = (
            wrap_metric_function(arguments.metric, dataset.schema)
            if arguments.metric
            else _resolve_metric(study, dataset)
        )
        problem = Problem(
            dataset.schema,
            dataset.rows,
            metric,
            seed=config.seed,
            folds=_resolve_fold_count(study, dataset, metric),
            confirm_folds=config.confirm_folds,
            resource=config.pruner.resource,
            reduction_factor=config.pruner.reduction_factor,
            n_rungs=config.pruner.n_rungs,
            fixed_keys=frozenset(space.fixed_settings.values),
            config=space.fixed_settings.config,
            extra_teachers=config.extra_teachers,
            has_sigma=config.data.sigma is not None,
        )
        if study.preset:
            determined_keys = get_determined_keys(problem)
            study, space = (
                replace(study, entries=_drop_entries(study.entries, determined_keys)),
                replace(space, entries=_drop_entries(space.entries, determined_keys)),
            )
        check_target(problem)
        if config.model.formula:
            check_formula(problem)
        resolve_monotone_signs(dataset.schema, config.model.monotone)
        fingerprint = Fingerprint.from_study(study, space, problem, stored)
        return cls(study, dataset, problem, space, fingerprint)


def _drop_entries(entries: Entries, keys: set[str]) -> Entries:
    return {key: entry for key, entry in entries.items() if key not in keys}


def _resolve_rungs(study: Study, space: SearchSpace) -> Study:
    """Return `study` with gentler default rungs, unless the steps are layers of residual growth.

    Only there does the error at the first step predict a trial's final error.
    """
    pruner, growth = study.config.pruner, space.fixed_settings.get_value(GROWTH_KEY)
    if pruner.resource == "layers" and growth == "residual":
        return study
    defaults = {}
    if "reduction_factor" not in pruner.model_fields_set:
        defaults["reduction_factor"] = _GENTLE_REDUCTION_FACTOR
    if pruner.resource == "layers" and not pruner.min_resource:
        defaults["min_resource"] = _NON_RESIDUAL_MIN_RESOURCE
    pruner = pruner.model_copy(update=defaults)
    return replace(study, config=study.config.model_copy(update={"pruner": pruner}))


def _resolve_fold_count(study: Study, dataset: Dataset, metric: Metric) -> int:
    """Resolve `folds: auto`. With `n_trials`, the timeout is only a limit and has no effect."""
    config = study.config
    if config.folds != "auto":
        return config.folds
    timeout = None if config.n_trials else config.effective_timeout
    fold_count = choose_fold_count(dataset.rows, metric, timeout)
    if config.model.formula and fold_count > 1 and dataset.rows.time is None:
        # A refit is cheap, and a category needs nearly all of its few rows.
        return max(fold_count, min(len(dataset.rows), _USER_FORMULA_FOLD_COUNT))
    return fold_count


def _resolve_data_settings(study: Study) -> DataSettings:
    """Return the `data` section, with the regression task if `metric` or `train.loss` needs it."""
    config = study.config
    implies_regression = config.metric in REGRESSION_METRICS or config.train.loss != "auto"
    if config.data.task == "auto" and implies_regression:
        return config.data.model_copy(update={"task": "regression"})
    return config.data


def _resolve_metric(study: Study, dataset: Dataset) -> Metric:
    """Return the study's metric. Raise InputError if it does not apply to the task."""
    metric, is_regression = study.config.metric, dataset.schema.task == "regression"
    if metric == "auto":
        return get_default_metric(dataset.schema.task)
    if (metric in REGRESSION_METRICS) != is_regression:
        valid_metrics = (
            ", ".join(REGRESSION_METRICS)
            if is_regression
            else "log_loss, one_minus_auc or error_rate"
        )
        raise InputError(
            f"metric is {metric}, but {dataset.schema.target} was read as a {dataset.schema.task} "
            f"target. Use {valid_metrics}, or set data.task."
        )
    if metric == "pinball":
        pinball = Pinball(metric)
        pinball.quantile = study.config.train.quantile
        return cast(Metric, pinball)
    return metric


def _resolve_model_type(study: Study, dataset: Dataset) -> str:
    """Return the task's model type. Raise InputError if `model.type` contradicts it."""
    model, inferred_type = study.config.model, MODEL_TYPE_BY_TASK[dataset.schema.task]
    is_mismatch = (model.type == "regressor") != (inferred_type == "regressor")
    if "type" in model.model_fields_set and is_mismatch:
        raise InputError(
            f"model.type is {model.type}, but {dataset.schema.target} was read as a "
            f"{dataset.schema.task} target. Set data.task, or remove model.type."
        )
    return inferred_type
