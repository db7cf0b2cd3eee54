"""The benchmark tables, split as their directory's README.md prescribes, and studies on them."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class BenchmarkTable:
    """A benchmark table. `peers` has each peer's test `score` and `parameters`."""

    name: str
    target: str
    task: str
    rows: pd.DataFrame
    peers: pd.DataFrame
    split_method: str = "random"
    time: str = ""

    def get_splits(
        self, development_seed: int | None = None
    ) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
        """Return (training rows, test rows) for one holdout or five folds.

        With `development_seed`, split the first training set again, so no test row is used.
        """
        protocol_splits = self._split_rows(self.rows, 0)
        return (
            protocol_splits
            if development_seed is None
            else self._split_rows(protocol_splits[0][0], development_seed)
        )

    def _split_rows(self, rows: pd.DataFrame, seed: int) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
        if self.split_method != "last":
            rows = rows.iloc[np.random.default_rng(seed).permutation(len(rows))]
        if self.split_method == "folds":
            fold_indices = np.arange(len(rows)) % 5
            return [(rows[fold_indices != k], rows[fold_indices == k]) for k in range(5)]
        train_count = int(0.8 * len(rows))
        return [(rows[:train_count], rows[train_count:])]

    def pool_scores(self, scores: list[float]) -> float:
        """Combine fold `scores`: the root mean square of RMSEs, or the mean of log losses."""
        power = 2 if self.task == "regression" else 1
        return float(np.mean(np.power(scores, power)) ** (1 / power))

    def score_model(self, model, rows: pd.DataFrame) -> float:
        """Return the RMSE or the log loss of `model` on `rows`."""
        y = rows[self.target].to_numpy()
        if self.task == "regression":
            return float(np.sqrt(np.mean((model.predict(rows) - y) ** 2)))
        true_class_probabilities = (model.predict_proba(rows) * (y[:, None] == model.classes)).sum(
            axis=1
        )
        return float(-np.log(np.maximum(true_class_probabilities, 1e-15)).mean())

    def compute_error_ratio(self, own_score: float, peer_score: float) -> float:
        """Return the ratio of RMSEs, or the square root of the ratio of log losses."""
        return (
            own_score / peer_score if self.task == "regression" else (own_score / peer_score) ** 0.5
        )


def load_benchmark_tables(
    directory: Path, names: list[str] | None = None
) -> Iterator[BenchmarkTable]:
    peers = pd.read_csv(directory / "peers.csv")
    manifest = pd.read_csv(directory / "MANIFEST.csv", keep_default_na=False).set_index("file")
    for name in names or peers.table.unique():
        entry = manifest.loc[f"{name}.csv"]
        csv_options = {
            "na_values": ["?", "", "NA"],
            "keep_default_na": False,
            "skipinitialspace": True,
        }
        rows = pd.read_csv(directory / f"{name}.csv", **csv_options)
        rows = rows.drop(columns=entry.columns_to_drop.split())
        table_peers = peers[peers.table == name].set_index("peer")
        split_fields = entry.get("split", "random"), entry.get("time", "")
        yield BenchmarkTable(name, entry.target, entry.task, rows, table_peers, *split_fields)


def generate_table(row_count: int, column_count: int) -> pd.DataFrame:
    """Generate a target of smooth terms, a step and a pure interaction, with noise of SD 0.25."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (row_count, column_count))
    y = np.sin(3 * x[:, 0] + x[:, 1]) + x[:, 1] ** 2 + (x[:, 2] > 0.3) + 2 * x[:, -2] * x[:, -1]
    return pd.DataFrame(x).add_prefix("x").assign(y=y + 0.25 * rng.standard_normal(row_count))


def run_study(target: str, train_rows, test_rows, directory: Path, overrides: list[str]) -> dict:
    """Run a study in `directory`. Return its `result.json`, with the command's `seconds` added."""
    directory.mkdir(parents=True, exist_ok=True)
    train_rows.to_csv(directory / "visible.csv", index=False)
    if test_rows is not None:
        test_rows.to_csv(directory / "test.csv", index=False)
    command = [sys.executable, "-m", "sonn_tune", "visible.csv", "--target", target]
    command += [
        "data.test=0" if test_rows is None else "data.test=test.csv",
        "output=out",
        *overrides,
    ]
    start_time = time.perf_counter()
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    seconds = time.perf_counter() - start_time
    if process.returncode:
        raise SystemExit(process.stderr)
    return json.loads((directory / "out/result.json").read_text()) | {"seconds": seconds}


def compute_geometric_mean(values) -> float:
    return float(np.exp(np.mean(np.log(np.asarray(values, dtype=float)))))
