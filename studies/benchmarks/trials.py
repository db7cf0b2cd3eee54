"""The CPU time and the error of trials with typical settings, on one core and four folds.

python -m studies.benchmarks.trials run DATA_DIRECTORY OUTPUT.csv TABLE ... [--checkout DIRECTORY]
    Append one row per trial to OUTPUT.csv. `--checkout` measures another version of the product.
python -m studies.benchmarks.trials compare OUTPUT.csv BASELINE.csv
    Print the ratios to the baseline, and the time of the first rung over that of a complete trial.

The protocol's test rows are not used: `holdout_error` is that of a development split.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from studies.benchmarks.tables import compute_geometric_mean, load_benchmark_tables

# The defaults and one portfolio entry of each kind, spelled out so that versions are comparable.
SETTINGS = {
    "default": {},
    "adam": {
        "model": {"ref_functions": [{"bump": {"dim": 5}}], "nbest_neurons": 40, "knots": 17},
        "train": {
            "marquardt_limit": 0,
            "joint_lr": 0.009,
            "ridge_alpha": 0.2,
            "max_layer_count": 30,
        },
    },
    "marquardt": {"model": {"nbest_neurons": 6, "knots": 5}, "train": {"ridge_alpha": 10.0}},
    "evidence": {"train": {"penalty": "evidence"}},
}
KEY_COLUMNS = ["table", "settings", "seed"]


def iter_measurements(arguments: argparse.Namespace) -> Iterator[dict]:
    """Run each trial to its end, and yield its times, errors and parameter count."""
    sys.path.insert(0, str(arguments.checkout))
    import torch
    from threadpoolctl import threadpool_limits

    from sonn_tune.config.study_file import load_study
    from sonn_tune.config.trainer import TrainerConfig
    from sonn_tune.study.arguments import Arguments
    from sonn_tune.study.inputs import Inputs
    from sonn_tune.training.jobs import run_trial

    torch.set_num_threads(1)
    threadpool_limits(1)
    for table in load_benchmark_tables(arguments.data, arguments.tables):
        for seed in arguments.seeds:
            rows = pd.concat(table.get_splits(seed)[0])
            keys = {"data.target": table.target, "data.task": table.task, "data.test": 0.2}
            study = load_study({}, keys | {"folds": 4, "seed": seed}, in_memory=True)
            inputs = Inputs.read(study, Arguments(rows))
            problem, holdout = inputs.problem, inputs.dataset.test
            # A worker runs many trials, so its first one is not typical.
            next(run_trial(problem, TrainerConfig.model_validate({}), None))
            for name in arguments.settings:
                config = TrainerConfig.model_validate(SETTINGS[name])
                start_time = time.process_time()
                steps = run_trial(problem, config, None)
                next(steps)
                first_rung_seconds = time.process_time() - start_time
                *_, final_step = steps
                seconds = time.process_time() - start_time
                predictions = np.array([each.predict(holdout.x) for each in final_step.networks])
                yield dict(zip(KEY_COLUMNS, (table.name, name, seed), strict=True)) | {
                    "seconds": seconds,
                    "first_rung_seconds": first_rung_seconds,
                    "validation_error": final_step.value ** (1 if predictions.ndim == 2 else 0.5),
                    "holdout_error": np.mean([compute_error(p, holdout.y) for p in predictions]),
                    "ensemble_error": compute_error(predictions.mean(axis=0), holdout.y),
                    "parameters": final_step.attributes["parameters"],
                }


def compute_error(predictions: np.ndarray, y: np.ndarray) -> float:
    """Return the RMSE, or the square root of the log loss."""
    if predictions.ndim == 1:
        return float(np.sqrt(np.mean((predictions - y) ** 2)))
    probabilities = predictions[np.arange(len(y)), y.astype(int)]
    return float(np.sqrt(-np.log(np.maximum(probabilities, 1e-15)).mean()))


def run_trials(arguments: argparse.Namespace) -> None:
    for measurement in iter_measurements(arguments):
        is_new_file = not arguments.output.exists()
        pd.DataFrame([measurement]).to_csv(
            arguments.output, mode="a", header=is_new_file, index=False
        )


def compare_results(arguments: argparse.Namespace) -> None:
    results, baseline = (
        pd.read_csv(path).groupby(KEY_COLUMNS).last()
        for path in (arguments.output, arguments.baseline)
    )
    ratios = (results / baseline).dropna().drop(columns="first_rung_seconds")
    ratios["first_rung_fraction"] = results.first_rung_seconds / results.seconds
    for level in ("table", "settings"):
        print(ratios.groupby(level).agg(compute_geometric_mean).round(3).to_string(), end="\n\n")
    print(ratios.apply(compute_geometric_mean).round(3).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    run = commands.add_parser("run")
    run.add_argument("data", type=Path)
    run.add_argument("output", type=Path)
    run.add_argument("tables", nargs="+")
    run.add_argument("--checkout", type=Path, default=Path.cwd())
    run.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    run.add_argument("--seeds", nargs="+", type=int, default=[1])
    run.set_defaults(command=run_trials)
    compare = commands.add_parser("compare")
    compare.add_argument("output", type=Path)
    compare.add_argument("baseline", type=Path)
    compare.set_defaults(command=compare_results)
    arguments = parser.parse_args()
    arguments.command(arguments)


if __name__ == "__main__":
    main()
