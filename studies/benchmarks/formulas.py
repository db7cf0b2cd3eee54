"""Recovery of known laws, short formulas versus Operon's, and model sizes, with full commands.

python -m studies.benchmarks.formulas DATA_DIRECTORY [--parts NAME ...] [--only NAME ...]
    [--every N]

`laws` and `default-laws` run the compact and the default study on the laws of laws.csv. `tables`
runs the compact one with 30 parameters on the tables of short_formulas.csv. `minute` runs the
default one on the tables of peers.csv, for sizes/30.json and the size of model.json. `nist` runs
the default one, without the formula, on the problems of science/nist.csv. `srsd` runs the compact
one on the laws of science/srsd.csv.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import sympy

import sonn_tune
from studies.benchmarks.science import measure_nist_problem, measure_srsd_law
from studies.benchmarks.tables import (
    BenchmarkTable,
    compute_geometric_mean,
    load_benchmark_tables,
    run_study,
)

OVERRIDES_BY_PART = {
    "laws": ["search_space=compact", "timeout=10", "workers=1"],
    "default-laws": ["timeout=20"],
    "tables": ["search_space=compact", "model.max_parameters=30", "timeout=20"],
    "minute": ["timeout=60"],
    "nist": ["timeout=15"],
    "srsd": ["search_space=compact", "timeout=10", "workers=1"],
}
SCIENCE_MEASURES = {"nist": measure_nist_problem, "srsd": measure_srsd_law}
ROW_COUNT = 1000
TRAIN_RANGE_FRACTION = 0.75
RELATIVE_NOISE = 0.01
MAX_SOLVED_ERROR = 0.01
MIN_RATIO = 0.8


def generate_law_tables(formula: str, ranges: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return noisy training rows from the lower part of each range, and exact rows outside it."""
    bounds_by_column = {
        name: bounds for name, *bounds in (entry.split(":") for entry in ranges.split())
    }
    symbols = {name: sympy.Symbol(name) for name in bounds_by_column}
    namespace = symbols | {"arcsin": sympy.asin, "arccos": sympy.acos}
    law = sympy.lambdify(list(symbols.values()), sympy.parse_expr(formula, namespace))
    low, high = np.array(list(bounds_by_column.values()), float).T
    rng = np.random.default_rng(0)
    # The protocol draws a second set too, which advances the generator.
    train_points = rng.uniform(0, TRAIN_RANGE_FRACTION, (2, ROW_COUNT, len(low)))[0]
    full_range_points = rng.uniform(0, 1, (20 * ROW_COUNT, len(low)))
    frames = []
    for unit_points in (
        train_points,
        full_range_points[(full_range_points > TRAIN_RANGE_FRACTION).any(axis=1)][:ROW_COUNT],
    ):
        x = low + unit_points * (high - low)
        frames.append(pd.DataFrame(x, columns=list(bounds_by_column)).assign(target=law(*x.T)))
    frames[0].target += rng.normal(0, RELATIVE_NOISE * frames[0].target.std(), ROW_COUNT)
    return frames[0], frames[1]


def measure_law(law, directory: Path, overrides: list[str]) -> dict:
    train_rows, extrapolation_rows = generate_law_tables(law.formula, law.ranges)
    result = run_study("target", train_rows, extrapolation_rows, directory, overrides)
    residuals = (
        sonn_tune.load(directory / "out/model.json").predict(extrapolation_rows)
        - extrapolation_rows.target
    )
    error = np.clip(np.sqrt(np.mean(residuals**2)) / extrapolation_rows.target.std(), 1e-3, 1)
    return {"error": error, "parameters": result["parameters"], "seconds": result["seconds"]}


def measure_table(
    operon_scores: pd.Series, table: BenchmarkTable, directory: Path, overrides: list[str]
) -> dict:
    ((train_rows, test_rows),) = table.get_splits()
    result = run_study(
        table.target, train_rows, test_rows, directory, [f"data.task={table.task}", *overrides]
    )
    metrics = {"parameters": result["parameters"], "seconds": result["seconds"]}
    metrics["times smaller"] = table.peers.parameters["lightgbm"] / result["parameters"]
    for name in ("model", "sizes/10", "sizes/30", "sizes/100", "sizes/300"):
        score = table.score_model(sonn_tune.load(directory / f"out/{name}.json"), test_rows)
        metrics[f"{name}/lightgbm"] = table.compute_error_ratio(
            score, table.peers.score["lightgbm"]
        )
        if table.name in operon_scores and name in ("model", "sizes/30"):
            metrics[f"{name}/operon"] = max(MIN_RATIO, score / operon_scores[table.name])
    return metrics


def measure_cases(cases: Iterable, measure: Callable, directory: Path, jobs: int) -> pd.DataFrame:
    def measure_case(case) -> tuple[str, dict]:
        metrics = measure(case, directory / case.name)
        print(
            case.name, *(f"{k} {value:.4g}" for k, value in metrics.items()), sep=" | ", flush=True
        )
        return case.name, metrics

    with ThreadPoolExecutor(jobs) as pool:
        return pd.DataFrame(dict(pool.map(measure_case, cases))).T


def run_part(part: str, arguments: argparse.Namespace, directory: Path) -> None:
    data_directory, overrides = arguments.data, OVERRIDES_BY_PART[part] + arguments.set

    def select_cases(cases: Iterable) -> list:
        named_cases = [case for case in cases if case.name in (arguments.only or [case.name])]
        return named_cases[arguments.first :: arguments.every]

    jobs = arguments.jobs if "workers=1" in overrides else 1
    if part in SCIENCE_MEASURES:
        science_directory = data_directory / "science"
        cases = select_cases(pd.read_csv(science_directory / f"{part}.csv").itertuples())
        measure = partial(SCIENCE_MEASURES[part], data=science_directory, overrides=overrides)
        is_solved = measure_cases(cases, measure, directory, jobs).solved
        print(f"{part}: solved {is_solved.sum():g} of {len(cases)}, {is_solved.mean():.0%}")
        return
    if part.endswith("laws"):
        laws = select_cases(pd.read_csv(data_directory / "laws.csv").itertuples())
        results = measure_cases(laws, partial(measure_law, overrides=overrides), directory, jobs)
        print(
            f"{part}: error {compute_geometric_mean(results.error):.4f}, solved "
            f"{(results.error <= MAX_SOLVED_ERROR).mean():.0%}, "
            f"median parameters {results.parameters.median():g}"
        )
        return
    operon_scores = (
        pd.read_csv(data_directory / "short_formulas.csv")
        .query("peer == 'operon'")
        .set_index("table")
    )
    tables = select_cases(
        load_benchmark_tables(
            data_directory, list(operon_scores.index) if part == "tables" else None
        )
    )
    results = measure_cases(
        tables, partial(measure_table, operon_scores.score, overrides=overrides), directory, 1
    )
    print(
        f"{part}:",
        *(f"{k} {compute_geometric_mean(results[k].dropna()):.4g}" for k in results),
        sep=" | ",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--parts", nargs="+", choices=OVERRIDES_BY_PART, default=list(OVERRIDES_BY_PART)
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run only these laws or tables")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run every Nth case")
    parser.add_argument("--first", type=int, default=0, help="the index of the first case")
    parser.add_argument("--jobs", type=int, default=1, help="concurrent one-worker studies")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the studies")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in arguments.parts:
            run_part(part, arguments, (arguments.keep or Path(temporary_directory)) / part)


if __name__ == "__main__":
    main()
