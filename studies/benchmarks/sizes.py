"""How time and memory scale with the size of a generated table, through each interface.

python -m studies.benchmarks.sizes grow|command|million
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import sonn_tune
from studies.benchmarks.tables import generate_table

SHAPES = [(n, 20) for n in (1000, 10_000, 100_000, 1_000_000)] + [(10_000, n) for n in (5, 50, 500)]
FIXED_DEPTH = {"max_layer_count": 6, "criterion_minimum_width": 6}
CONFIGS = {
    "residual": {"train": FIXED_DEPTH},
    "classic": {"model": {"growth": "classic", "max_neuron_models": 200}, "train": FIXED_DEPTH},
}


def benchmark_grow() -> None:
    """Time six layers. The error is relative, and noise alone accounts for about 0.04."""
    for row_count, column_count in [
        SHAPES[0],
        *SHAPES,
    ]:  # The first shape is repeated as a warm-up.
        table = generate_table(row_count, column_count)
        x, y = table.drop(columns="y").to_numpy(np.float32), table.y.to_numpy()
        train_count = int(0.85 * row_count)
        line = f"{row_count} × {column_count}"
        for name, config in CONFIGS.items():
            start_time = time.perf_counter()
            *_, last_layer = sonn_tune.grow(
                config, (x[:train_count], y[:train_count]), (x[train_count:], y[train_count:])
            )
            seconds = time.perf_counter() - start_time
            line += f" | {name} {seconds:.2f} s, error {last_layer.dev_error:.3f}"
        start_time = time.perf_counter()
        sonn_tune.SONNRegressor(CONFIGS["residual"]).fit(table.drop(columns="y"), table.y)
        print(line, f"| estimator {time.perf_counter() - start_time:.2f} s", flush=True)


def measure_study(name: str, table: pd.DataFrame, timeout: int | None) -> None:
    """Print a study's time, peak worker memory and scores. Without `timeout`, run one trial."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        table.to_csv(Path(temporary_directory, "table.csv"), index=False, float_format="%.6g")
        command = [
            sys.executable,
            "-m",
            "sonn_tune",
            "table.csv",
            "--target",
            "y",
            f"timeout={timeout}" if timeout else "n_trials=1",
        ]
        start_time, peak_memory = time.perf_counter(), 0
        process = psutil.Popen(
            command, cwd=temporary_directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak_memory = max(
                    [
                        peak_memory,
                        *(worker.memory_info().rss for worker in process.children(recursive=True)),
                    ]
                )
            time.sleep(0.05)
        elapsed_seconds = time.perf_counter() - start_time
        result = json.loads(Path(temporary_directory, "runs/table/result.json").read_text())
    scores = ", ".join(
        f"{key} {model['test_score']:.4g}" for key, model in result["models"].items()
    )
    print(
        f"{name}: {elapsed_seconds:.1f} s of {timeout}, "
        f"worker peak {peak_memory / 1e6:.0f} MB, {scores}",
        flush=True,
    )
    print(
        f"  {result['parameters']} parameters, {result['method']}, trials {result['trials']}",
        flush=True,
    )


def benchmark_commands() -> None:
    """Run full studies on tables of extreme shapes."""
    measure_study("200 × 3", generate_table(200, 5).drop(columns=["x3", "x4"]), 10)
    measure_study("10,000 × 500", generate_table(10_000, 500), 20)
    measure_study("57 × 4,000", generate_table(57, 4000), 12)
    measure_study("200 × 4,999", generate_table(200, 4999).eval("y = y + 3 * x77"), 12)
    table, rng = generate_table(20_000, 10), np.random.default_rng(1)
    category_indices = rng.integers(1000, size=len(table))
    effects = rng.standard_normal(1000)[category_indices]
    measure_study(
        "1,000 values",
        table.assign(text=[f"v{v}" for v in category_indices], y=table.y + effects),
        20,
    )
    centres, cluster_indices = rng.standard_normal((130, 16)), rng.integers(130, size=20_000)
    points = pd.DataFrame(
        centres[cluster_indices] + 0.7 * rng.standard_normal((20_000, 16))
    ).add_prefix("x")
    classification_table = points.assign(y=[chr(65 + c % 26) for c in cluster_indices])
    measure_study("26 classes", classification_table, 20)
    measure_study("26 classes, one trial", classification_table, None)
    measure_study("300 × 5, one trial", generate_table(300, 5), None)


def benchmark_million_rows() -> None:
    measure_study("1,000,000 × 20", generate_table(1_000_000, 20), 120)


if __name__ == "__main__":
    benchmarks = {
        "grow": benchmark_grow,
        "command": benchmark_commands,
        "million": benchmark_million_rows,
    }
    benchmarks[sys.argv[1]]()
