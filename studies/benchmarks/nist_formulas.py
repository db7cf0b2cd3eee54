"""Fits NIST's nonlinear regression problems with `model.formula` and no initial values.

python -m studies.benchmarks.nist_formulas SCIENCE_DIRECTORY [--problems NAME ...] [--set KEY=VALUE]

The directory has `nist.csv`, with the formulas and certified results, and the tables in `nist/`.
Each problem is one full command. Run nothing else meanwhile, since it is timed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import sonn_tune

# Residuals near 1e-13 are rounding errors, so a sum of squares also has an absolute tolerance.
RSS_TOLERANCE, RSS_FLOOR, ERROR_TOLERANCE, MAX_SECONDS = 1e-6, 1e-26, 0.02, 10


def measure_problem(problem, table_path: Path, directory: Path, overrides: list[str]) -> dict:
    command = [sys.executable, "-m", "sonn_tune", str(table_path), "--target", "y"]
    command += [f"model.formula={problem.response} = {problem.formula}", f"output={directory}"]
    start_time = time.perf_counter()
    subprocess.run([*command, *overrides], check=True, capture_output=True)
    seconds = time.perf_counter() - start_time
    result, table = json.loads((directory / "result.json").read_text()), pd.read_csv(table_path)
    transform = np.log if problem.response == "log(y)" else np.asarray
    predictions = sonn_tune.load(directory / "model.json").predict(table)
    rss = np.sum((transform(table.y) - transform(predictions)) ** 2)
    coefficients = sorted(result["coefficients"], key=lambda coefficient: coefficient["name"])
    errors = np.array([coefficient["standard_error"] for coefficient in coefficients], float)
    error_deviation = np.abs(errors / json.loads(problem.certified_standard_deviations) - 1).max()
    is_minimum = abs(rss - problem.certified_rss) <= RSS_TOLERANCE * rss + RSS_FLOOR
    return {
        "problem": problem.name,
        "rss_deviation": abs(rss / problem.certified_rss - 1),
        "error_deviation": error_deviation,
        "seconds": seconds,
        "trials": result["trials"]["complete"],
        "agreeing_trials": result["agreeing_trials"],
        "has_better_formula": any("A discovered formula" in note for note in result["notes"]),
        "passed": is_minimum and error_deviation <= ERROR_TOLERANCE and seconds < MAX_SECONDS,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--problems", nargs="*")
    parser.add_argument("--set", nargs="*", default=[], dest="overrides")
    arguments, results = parser.parse_args(), []
    for problem in pd.read_csv(arguments.directory / "nist.csv").itertuples():
        if not arguments.problems or problem.name in arguments.problems:
            table_path = arguments.directory / "nist" / f"{problem.name}.csv"
            with tempfile.TemporaryDirectory() as directory:
                output = Path(directory, "out")
                results.append(measure_problem(problem, table_path, output, arguments.overrides))
    table = pd.DataFrame(results)
    print(table.to_string(index=False, float_format="{:.2g}".format))
    print(f"Passed: {table.passed.sum()} of {len(table)}")


if __name__ == "__main__":
    main()
