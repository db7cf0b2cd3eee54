"""Error on the concrete table under `model.monotone`, versus LightGBM's under the same constraints.

python -m studies.benchmarks.monotone DATA_DIRECTORY PEERS_PYTHON [--development SEED]

LightGBM is tuned for as much CPU time as the study has on two cores. `violations` is the fraction
of test rows whose prediction moves against a constraint anywhere along that column's range.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sonn_tune
from studies.benchmarks.peers import run_peer
from studies.benchmarks.tables import load_benchmark_tables, run_study

SIGNS = {"water": -1, "age": 1, "cement": 1}


def compute_violation_rate(model, rows: pd.DataFrame) -> float:
    signed_differences = []
    for column, sign in SIGNS.items():
        values = np.linspace(rows[column].min(), rows[column].max(), 30)
        predictions = [model.predict(rows.assign(**{column: value})) for value in values]
        signed_differences.append(sign * np.diff(predictions, axis=0))
    return float((np.vstack(signed_differences) < -1e-9).any(axis=0).mean())


def score_lightgbm(
    peer_python: str, train_rows, test_rows, target: str, directory: Path, seconds: float
) -> float:
    x = train_rows.drop(columns=target)
    signs = [SIGNS.get(column, 0) for column in x]
    np.savez(
        directory / "arrays.npz", x=x, y=train_rows[target], rows=test_rows[x.columns], signs=signs
    )
    peer_result = run_peer(peer_python, "tuned_lightgbm", directory / "arrays.npz", seconds)
    error = float(np.sqrt(np.mean((peer_result["predictions"] - test_rows[target]) ** 2)))
    print(f"LightGBM: RMSE {error:.3f} after {peer_result['trials']} trials")
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("python")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--peer-seconds", type=float, help="by default, twice --seconds")
    parser.add_argument("--development", type=int, metavar="SEED", help="split the training rows")
    arguments = parser.parse_args()
    (table,) = load_benchmark_tables(arguments.data, ["concrete"])
    ((train_rows, test_rows),) = table.get_splits(arguments.development)
    overrides = [f"model.monotone.{c}={'in' if s > 0 else 'de'}creasing" for c, s in SIGNS.items()]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, seconds = (
            Path(temporary_directory),
            arguments.peer_seconds or 2 * arguments.seconds,
        )
        overrides.append(f"timeout={arguments.seconds}")
        result = run_study(table.target, train_rows, None, directory, overrides)
        model_names = [name for name in result["models"] if name != "linear"]
        models = {name: sonn_tune.load(directory / f"out/{name}.json") for name in model_names}
        peer_error = score_lightgbm(
            arguments.python, train_rows, test_rows, table.target, directory, seconds
        )
    for name, model in models.items():
        error, violation_rate = (
            table.score_model(model, test_rows),
            compute_violation_rate(model, test_rows),
        )
        metrics_text = (
            f"RMSE {error:.3f}, ratio {error / peer_error:.3f}, {model.model.parameters} parameters"
        )
        print(f"{name}: {metrics_text}, violations {violation_rate:.0%}")


if __name__ == "__main__":
    main()
