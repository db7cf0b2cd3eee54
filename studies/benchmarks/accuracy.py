"""Test error relative to the peers' scores, with one full command per table.

python -m studies.benchmarks.accuracy DATA_DIRECTORY [--tables NAME ...] [--set KEY=VALUE ...]

The command never sees the test rows. With --development SEED neither does this script: it splits
the training rows again. The peers were not scored on that split, so the ratios are approximate.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sonn_tune
from studies.benchmarks.tables import (
    BenchmarkTable,
    compute_geometric_mean,
    load_benchmark_tables,
    run_study,
)

MIN_RATIO = 0.8  # Ratios are clipped to this, so that one large win cannot offset losses.


def measure_split(
    table: BenchmarkTable, train_rows, test_rows, directory: Path, overrides: list[str]
) -> dict:
    result = run_study(table.target, train_rows, None, directory, overrides)
    model_paths = {
        name: directory / f"out/{name}.json" for name in ("model", "ensemble", "sizes/30")
    }
    models = {name: sonn_tune.load(path) for name, path in model_paths.items() if path.exists()}
    metrics = {name: table.score_model(model, test_rows) for name, model in models.items()}
    metrics |= {"parameters": result["parameters"], "seconds": result["seconds"]}
    metrics["trials"] = sum(result["trials"].values())
    if table.task == "regression" and len(table.rows) >= 10_000:
        intervals = models["model"].predict_table(test_rows, interval=0.9)
        is_covered = test_rows[table.target].between(intervals.lower, intervals.upper)
        coverage_by_quintile = is_covered.groupby(
            pd.qcut(intervals.prediction.rank(method="first"), 5)
        ).mean()
        metrics |= {
            "min coverage": coverage_by_quintile.min(),
            "max coverage": coverage_by_quintile.max(),
        }
    return metrics


def measure_table(table: BenchmarkTable, directory: Path, arguments: argparse.Namespace) -> dict:
    splits = table.get_splits(arguments.development)
    overrides = [f"data.time={table.time}"] * bool(table.time) + arguments.set
    overrides += [f"timeout={arguments.seconds / len(splits)}"] * bool(arguments.seconds)
    split_results = pd.DataFrame(
        measure_split(table, *s, directory / str(i), overrides) for i, s in enumerate(splits)
    )
    metrics = split_results.mean().to_dict()
    metrics |= {
        name: table.pool_scores(split_results[name])
        for name in ("model", "ensemble", "sizes/30")
        if name in split_results
    }
    scores = table.peers.score
    peer = "lightgbm" if "lightgbm" in scores else scores.idxmin()
    metrics["ratio"] = table.compute_error_ratio(metrics["model"], scores[peer])
    metrics["floored"] = np.maximum(metrics["ratio"], MIN_RATIO)
    metrics["ensemble floored"] = np.maximum(
        table.compute_error_ratio(metrics["ensemble"], scores[peer]), MIN_RATIO
    )
    return metrics | {"times smaller": table.peers.parameters[peer] / metrics["parameters"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument(
        "--seconds", type=float, default=60, help="the timeout per table; 0 for none"
    )
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--development", type=int, metavar="SEED")
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the studies")
    arguments = parser.parse_args()
    metrics_by_table = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        for table in load_benchmark_tables(arguments.data, arguments.tables):
            directory = (arguments.keep or Path(temporary_directory)) / table.name
            metrics_by_table[table.name] = metrics = measure_table(table, directory, arguments)
            print(table.name, *(f"{k} {v:.4g}" for k, v in metrics.items()), sep=" | ", flush=True)
    frame = pd.DataFrame(metrics_by_table).T
    frame.loc["geometric mean"] = frame.apply(
        lambda column: compute_geometric_mean(column.dropna())
    )
    print(frame.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
