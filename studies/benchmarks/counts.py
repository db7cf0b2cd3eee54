"""Poisson deviance on doctor_visits, versus LightGBM's with that objective on the same rows.

python -m studies.benchmarks.counts FIELD_DIRECTORY PEERS_PYTHON
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import mean_poisson_deviance

from studies.benchmarks.peers import run_peer
from studies.benchmarks.tables import load_benchmark_tables, run_study

PEER_SECONDS = 40


def main(directory: str, peer_python: str) -> None:
    (table,) = load_benchmark_tables(Path(directory), ["doctor_visits"])
    ((train_rows, test_rows),) = table.get_splits()
    x, target = pd.get_dummies(table.rows.drop(columns=table.target)).astype(float), table.target
    with tempfile.TemporaryDirectory() as temporary_directory:
        result = run_study(
            target, train_rows, test_rows, Path(temporary_directory), ["metric=poisson_deviance"]
        )
        arrays_path = Path(temporary_directory, "arrays.npz")
        np.savez(
            arrays_path,
            x=x.loc[train_rows.index],
            y=train_rows[target],
            rows=x.loc[test_rows.index],
        )
        peer_result = run_peer(peer_python, "tuned_lightgbm", arrays_path, PEER_SECONDS, "poisson")
    peer_deviance = mean_poisson_deviance(test_rows[target], peer_result["predictions"])
    print(
        f"ours {result['test_score']:.3f}; LightGBM {peer_deviance:.3f} "
        f"after {peer_result['trials']} trials"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
