"""The quickstart versus TorchSONN and gmdh, with no thread settings, then a 100-trial study.

python -m studies.benchmarks.speed DATA_DIRECTORY PEERS_PYTHON    (see peers.py)
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from sonn_tune import grow
from studies.benchmarks.peers import measure_median_seconds, run_peer
from tests.quickstart import CONFIG, read_quickstart


def benchmark_grow(table_path: Path, optimizer: str) -> dict:
    train, dev, (x, y) = read_quickstart(table_path)
    config = CONFIG | {"train.optimizer.name": optimizer}

    def fit_network():
        return list(grow(config, train, dev))[-1].model

    return {
        "seconds": measure_median_seconds(fit_network, 15),
        "test_mse": float(np.mean((fit_network().predict(x) - y) ** 2)),
    }


def time_study(table_path: Path) -> float:
    command = [sys.executable, "-m", "sonn_tune", table_path, "--target", "MedHouseVal"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        start_time = time.perf_counter()
        subprocess.run(
            [*command, "search_space=stopping", "n_trials=100"], cwd=temporary_directory, check=True
        )
        return time.perf_counter() - start_time


def main(directory: str, peer_python: str) -> None:
    table_path = Path(directory, "california.csv").resolve()
    results = {name: benchmark_grow(table_path, name) for name in ("lbfgs", "exact")}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        results |= {
            f"{name} beside a busy core": benchmark_grow(table_path, name)
            for name in ("lbfgs", "exact")
        }
        busy_process.kill()
    results |= {peer: run_peer(peer_python, peer, table_path) for peer in ("gmdh", "torchsonn")}
    for name in ("lbfgs", "exact"):  # A shared machine's speed drifts while the peer runs.
        results[name]["seconds"] = (
            results[name]["seconds"] + benchmark_grow(table_path, name)["seconds"]
        ) / 2
    results["100-trial study"] = {"seconds": time_study(table_path)}
    for name, metrics in results.items():
        print(name, *(f"{key} {value:.4g}" for key, value in metrics.items()), sep=" | ")
    pairs = [(name, "torchsonn") for name in results if name not in ("gmdh", "torchsonn")]
    for name, peer in [*pairs, ("exact", "gmdh")]:
        speedup = results[peer]["seconds"] / results[name]["seconds"]
        print(f"{name}: {speedup:.4g} times faster than {peer}")


if __name__ == "__main__":
    main(*sys.argv[1:])
