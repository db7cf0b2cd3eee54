"""Operon on NIST's problems and on the SRSD laws, with the scoring of `formulas`.

python -m studies.benchmarks.operon DATA_DIRECTORY PEERS_PYTHON [--every N]    (see peers.py)

Operon computes in single precision, so each column is first divided by its median magnitude.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from studies.benchmarks import science
from studies.benchmarks.peers import run_peer

NIST_SECONDS, SRSD_SECONDS = 15, 10


def run_operon(python: str, train: pd.DataFrame, test: pd.DataFrame, target: str, seconds: int):
    """Return the predictions for `test`, the parameter count and the formula's text."""
    scales = train.abs().median().replace(0, 1)
    x, rows = ((frame / scales).drop(columns=target).to_numpy() for frame in (train, test))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "arrays.npz")
        np.savez(path, x=x, y=train[target].to_numpy() / scales[target], rows=rows)
        result = run_peer(python, "operon", path, seconds)
    return scales[target] * np.array(result["predictions"]), result["parameters"], result["formula"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("python")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run every Nth SRSD law")
    arguments = parser.parse_args()
    directory, python = arguments.data / "science", arguments.python

    def measure_problem(problem) -> dict:
        rows = science.read_nist_rows(problem, directory)
        predictions, parameter_count, text = run_operon(python, rows, rows, "y", NIST_SECONDS)
        metrics = science.score_nist_fit(problem, predictions - rows.y, parameter_count, text)
        return metrics | {"accurate": metrics["rmse/certified"] <= science.MAX_RMSE_RATIO}

    def measure_law(law) -> dict:
        train, test = science.generate_srsd_tables(law)
        predictions, parameter_count, _ = run_operon(python, train, test, "target", SRSD_SECONDS)
        metrics = science.score_srsd_fit(predictions, test.target, parameter_count)
        return metrics | {"accurate": metrics["error"] <= science.SRSD_MAX_ERROR}

    for part, measure, step in (
        ("nist", measure_problem, 1),
        ("srsd", measure_law, arguments.every),
    ):
        cases = pd.read_csv(directory / f"{part}.csv")[::step]
        with ThreadPoolExecutor(2) as pool:
            results = pd.DataFrame(pool.map(measure, cases.itertuples()), index=cases.name)
        print(results.to_string(float_format="{:.4g}".format))
        print(
            f"{part}: solved {results.solved.sum():g} of {len(cases)}; "
            f"{results.accurate.sum()} are accurate, whatever their size"
        )


if __name__ == "__main__":
    main()
