"""The time that pruning saves, and its effect on the score.

python -m studies.benchmarks.pruning same DATA_DIRECTORY TABLE ...
    The same 40 random trials with and without the default pruner.
python -m studies.benchmarks.pruning resources DATA_DIRECTORY TABLE ... [--seconds S] [--seeds N]
    Each resource, and no pruning, at equal time. The table `generated` has 500,000 rows.

The protocol's test rows are not used.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from studies.benchmarks.tables import (
    compute_geometric_mean,
    generate_table,
    load_benchmark_tables,
    run_study,
)

OVERRIDE_BY_RESOURCE = {name: f"pruner.resource={name}" for name in ("layers", "rows", "steps")}


def run_table_study(directory: Path, name: str, overrides: list[str]) -> dict:
    if name == "generated":
        rows = generate_table(550_000, 20)
        target, split = "y", (rows[:500_000], rows[500_000:])
    else:
        (table,) = load_benchmark_tables(directory, [name])
        target, split = table.target, table.get_splits(0)[0]
        overrides = [f"data.task={table.task}", *overrides]
    with tempfile.TemporaryDirectory() as temporary_directory:
        return run_study(target, *split, Path(temporary_directory), ["report=false", *overrides])


def compare_same_trials(arguments: argparse.Namespace) -> None:
    ratios = {}
    for name in arguments.tables:
        overrides = ["sampler.name=random", "n_trials=40"]
        pruned, unpruned = (
            run_table_study(arguments.data, name, overrides + pruner_overrides)
            for pruner_overrides in ([], ["pruner.name=none"])
        )
        ratios[name] = {
            key: pruned[key] / unpruned[key] for key in ("trial_seconds", "validation_score")
        }
        print(name, ratios[name], flush=True)
    print(
        "with pruning over without:",
        pd.DataFrame(ratios).apply(compute_geometric_mean, axis=1),
        sep="\n",
    )


def compare_resources(arguments: argparse.Namespace) -> None:
    records = []
    for name in arguments.tables:
        for resource, override in (OVERRIDE_BY_RESOURCE | {"none": "pruner.name=none"}).items():
            for seed in range(arguments.seeds):
                result = run_table_study(
                    arguments.data, name, [override, f"seed={seed}", f"timeout={arguments.seconds}"]
                )
                trial_count = result["trials"]["complete"] + result["trials"]["pruned"]
                scores = {key: result[key] for key in ("validation_score", "test_score")}
                records.append(
                    {"table": name, "resource": resource, "trials": trial_count} | scores
                )
    print(
        pd.DataFrame(records)
        .groupby(["table", "resource"])
        .agg(["mean", "std"])
        .round(4)
        .to_string()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["same", "resources"])
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    (compare_same_trials if arguments.benchmark == "same" else compare_resources)(arguments)


if __name__ == "__main__":
    main()
