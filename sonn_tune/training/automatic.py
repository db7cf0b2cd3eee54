"""Resolves `auto` settings from the target and the metric."""

from typing import Any

import numpy as np

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.errors import InputError
from sonn_tune.model.metrics import DEVIANCE_POWERS
from sonn_tune.training.problem import Problem

_LOSS_BY_METRIC = {
    "mae": "absolute",
    "mape": "absolute",
    "pinball": "quantile",
    "poisson_deviance": "poisson",
    "gamma_deviance": "gamma",
    "tweedie_deviance": "tweedie",
}
_DEVIANCE_LOSSES = ("poisson", "gamma", "tweedie")
# The skewness of a lognormal target whose 90% range spans a factor of four.
_LOG_LINK_SKEWNESS = 1.5
# Below this coefficient of variation the logarithm is nearly affine, so it cannot reduce the skew.
_MIN_RELATIVE_DEVIATION = 0.05


def list_valid_links(problem: Problem, config: TrainerConfig) -> list[str]:
    """Return the links that are valid for the target and the loss, the preferred one first."""
    y = problem.rows.y
    if problem.schema.classes or config.model.growth == "classic":
        return ["identity"]
    if _resolve_loss(problem, config) in _DEVIANCE_LOSSES or problem.metric in DEVIANCE_POWERS:
        return ["log"]
    if config.model.growth == "sparse":
        return ["identity"]  # Formulas can express products directly.
    # The median of a mostly zero target has no logarithm.
    if y.min() < 0 or (_resolve_loss(problem, config) != "squared" and not y.all()):
        return ["identity"]
    if y.std() < _MIN_RELATIVE_DEVIATION * y.mean():
        return ["identity"]
    skewness = np.mean(((y - y.mean()) / (y.std() or 1.0)) ** 3)
    return ["log", "identity"] if skewness > _LOG_LINK_SKEWNESS else ["identity", "log"]


def get_determined_keys(problem: Problem) -> set[str]:
    """Return the keys that presets do not search, because `problem` allows only one value."""
    is_determined = {
        "model.link": len(list_valid_links(problem, problem.config)) == 1,
        "model.ends": problem.rows.time is None,
    }
    return {key for key, determined in is_determined.items() if determined}


def resolve_loss_and_link(problem: Problem, config: TrainerConfig) -> TrainerConfig:
    """Return `config` with `auto` resolved in `train.loss` and `model.link`.

    Under a log link, a deviance replaces squared error: it estimates the same mean more stably.
    """
    link = (
        list_valid_links(problem, config)[0] if config.model.link == "auto" else config.model.link
    )
    train_overrides: dict[str, Any] = {"loss": _resolve_loss(problem, config)}
    if config.train.loss == "auto" and train_overrides["loss"] == "squared" and link == "log":
        # Zeros indicate counts or claims, whose variance grows at most linearly with the mean.
        train_overrides["loss"] = "tweedie" if problem.rows.y.all() else "poisson"
    return config.replace_values(model={"link": link}, train=train_overrides)


def check_target(problem: Problem) -> None:
    """Raise InputError if the metric, the loss or the link is undefined for some target value."""
    y, config, metric = problem.rows.y, problem.config, problem.metric
    requested = {"metric": metric, "train.loss": config.train.loss, "model.link": config.model.link}
    for key, value in requested.items():
        is_negative = y.min() < 0 and (
            value in DEVIANCE_POWERS or value in (*_DEVIANCE_LOSSES, "log")
        )
        if is_negative or (value in ("mape", "gamma", "gamma_deviance") and not y.all()):
            raise InputError(
                f"{key} is {value}, which is not defined where {problem.schema.target} is "
                f"{'negative' if is_negative else 0}, as it is in some rows. "
                f"Set another {key}."
            )


def is_mean_objective(problem: Problem) -> bool:
    """Return whether the loss estimates the conditional mean, rather than a quantile."""
    return _resolve_loss(problem, problem.config) not in ("absolute", "huber", "quantile")


def _resolve_loss(problem: Problem, config: TrainerConfig) -> str:
    if config.train.loss != "auto":
        return config.train.loss
    return (
        "squared"
        if config.model.growth == "classic"
        else _LOSS_BY_METRIC.get(problem.metric, "squared")
    )
