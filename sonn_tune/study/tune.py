"""`sonn_tune.tune`. It imports little, so that workers start before the slow imports."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from joblib import cpu_count

from sonn_tune.config.keys import merge_dotted_keys
from sonn_tune.config.study import StudyConfig
from sonn_tune.config.study_file import Study, load_study
from sonn_tune.errors import InputError
from sonn_tune.search.executors.local import ProcessPool
from sonn_tune.study.arguments import Arguments
from sonn_tune.study.progress_display import ProgressDisplay
from sonn_tune.study.result import Result

# Workers import these while the table is read.
PRELOAD_MODULES = ("sonn_tune.training.trial", "sonn_tune.search.worker")
_FORMULA_PRELOAD_MODULES = (
    "sonn_tune.final.formulas.alternative",
    "sonn_tune.search.worker",
)  # No torch.
# With Dask, this machine only builds the final models, and may be a cluster's login node.
_MAX_WORKER_COUNT_WITH_DASK = 4


def tune(
    study: Any,
    frame: Any = None,
    *,
    target: Any = None,
    callbacks: Sequence[Callable[[Any, Any], object]] = (),
    progress: bool = False,
    **keys: Any,
) -> Result:
    """Start, resume or join a study, and write its results to the output directory.

    Args:
        study: The path of a study file, a mapping with the same keys, or a table. A table is a
            path (with `target`), a pandas or polars frame, or a two-dimensional array. In a
            mapping, `data.path` may be an in-memory table.
        frame: If `study` is an in-memory table, the target's values, as in `tune(X, y)`.
            Otherwise, an in-memory table that replaces the study's `data.path`.
        target: The name of the target column, or the target's values.
        callbacks: Functions `(study, trial)`, called with the Optuna study and each finished
            trial.
        progress: Whether to show progress on standard error.
        **keys: Overrides of the study's keys, such as `timeout=30`. `sampler` and `pruner` may be
            Optuna objects. `metric` may be a function `(y, predicted)` for which lower is better.

    Returns:
        A `Result` with the models, the content of `result.json` and the Optuna study.

    Raises:
        InputError: If a key or the table is invalid, or the output directory is another study's.

    Example:
        >>> result = sonn_tune.tune("sklearn:friedman1", target="target", timeout=20)
        >>> result.summary["test_score"]
        >>> predictions = result.predict("new.csv")
    """
    start_time, y = time.time(), None
    if _is_table(study):
        study, frame, y = {}, study, frame
    elif isinstance(study, Mapping):
        study = merge_dotted_keys({}, study)
        data = study.get("data")
        if isinstance(data, Mapping) and _is_table(data.get("path")):
            frame, study["data"] = data["path"], {k: v for k, v in data.items() if k != "path"}
    elif not isinstance(study, str | os.PathLike):
        raise InputError(f"tune takes a path, a mapping or a table, not {type(study).__name__}.")
    if _is_table(target):
        y, target = target, None
    if y is not None:
        target = target or getattr(y, "name", None) or "y"
    if target is not None:
        keys["data.target"] = target
    sampler = keys.pop("sampler") if hasattr(keys.get("sampler"), "sample_relative") else None
    pruner = keys.pop("pruner") if hasattr(keys.get("pruner"), "prune") else None
    metric = keys.pop("metric") if callable(keys.get("metric")) else None
    if pruner:
        keys["pruner.name"] = "none"  # So that the report draws no rungs.
    loaded_study = load_study(study, keys, in_memory=frame is not None)
    arguments = Arguments(
        frame, y, loaded_study.config.data.target, sampler, pruner, metric, callbacks
    )
    return run_study(loaded_study, start_time, arguments, progress)


def run_study(study: Study, start_time: float, arguments: Arguments, progress: bool) -> Result:
    """Start the workers and run `study`. The timeout counts from `start_time`, a `time.time()`."""
    config = study.config
    modules = _FORMULA_PRELOAD_MODULES if config.model.formula else PRELOAD_MODULES
    with (
        ProcessPool(resolve_worker_count(config), modules, config.grace_period) as pool,
        ProgressDisplay(config.name, config.n_trials, progress) as display,
    ):
        from sonn_tune.study.run import run_on_pool

        return run_on_pool(study, arguments, pool, start_time, display)


def resolve_worker_count(config: StudyConfig) -> int:
    """Return the number of local worker processes, resolving `workers: auto`."""
    if config.workers != "auto":
        return config.workers
    if config.train.device != "cpu":
        return 1  # Each process would hold a CUDA context of several hundred MB.
    return min(cpu_count(), _MAX_WORKER_COUNT_WITH_DASK) if config.dask else cpu_count()


def _is_table(value: Any) -> bool:
    return hasattr(value, "columns") or isinstance(value, list) or getattr(value, "shape", ()) != ()
