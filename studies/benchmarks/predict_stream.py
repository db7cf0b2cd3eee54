"""Time and peak memory of reading a CSV file and of `sonn-tune predict`, at two file sizes.

    python -m studies.benchmarks.predict_stream [--rows 100000 1000000] [--columns 20]

Every figure comes from a separate process, start-up included. `pandas.read_csv` on the same file
is the baseline. If predicting streams, its memory is about the same at both sizes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from sonn_tune.model.blocks import Block
from sonn_tune.model.families import Family
from sonn_tune.model.file import dumps
from sonn_tune.model.inputs import Curve, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.network import Head, Network
from sonn_tune.model.schema import Feature, Schema

LEVELS = tuple(f"site {i}" for i in range(1_000))
NEURON_COUNT = 32
JOBS = {
    "pandas.read_csv": "import pandas; pandas.read_csv(table)",
    "read for a study": (
        "from sonn_tune.config.data import DataSettings; "
        "from sonn_tune.data.prepare import prepare_dataset; "
        "prepare_dataset(DataSettings(path=table, target='y'), 0)"
    ),
    "sonn-tune predict": (
        "from sonn_tune.cli import main; "
        "sys.argv[1:] = ['predict', model, table, '-o', table + '.out']; main()"
    ),
}


def write_table(path: Path, row_count: int, column_count: int) -> None:
    """Write a CSV of floats with six decimals, one column of 1,000 categories, and a target."""
    rng = np.random.default_rng(0)
    cells = {f"x{i}": rng.normal(size=row_count).round(6) for i in range(column_count - 1)}
    cells["site"] = pa.array(LEVELS).take(rng.integers(len(LEVELS), size=row_count))
    cells["y"] = rng.normal(size=row_count).round(6)
    pyarrow.csv.write_csv(pa.table(cells), path)


def build_random_model(column_count: int) -> Model:
    """Build a model with random weights, which cost as much to evaluate as trained ones."""
    rng = np.random.default_rng(0)
    features = [Feature(f"x{i}") for i in range(column_count - 1)]
    features.append(Feature("site", "category", LEVELS))
    inputs = [Curve(i, np.linspace(-5, 5, 9)) for i in range(column_count - 1)]
    inputs.append(Lookup(column_count - 1, np.arange(len(LEVELS)), rng.normal(size=len(LEVELS))))
    family = Family("chebyshev", cross=3)
    input_indices = rng.integers(column_count, size=(NEURON_COUNT, 2))
    block = Block(
        0, family, input_indices, rng.normal(size=(NEURON_COUNT, family.weight_count)), "tanh"
    )
    node_count = column_count + NEURON_COUNT
    head = Head(np.arange(node_count), rng.normal(size=(node_count, 1)), np.zeros(1))
    network = Network("regression", tuple(inputs), (block,), head)
    return Model(Schema(tuple(features), "y", "regression"), (network,))


def measure_job(job: str, table: Path, model: Path) -> tuple[float, float]:
    """Run `job` in a subprocess. Return its duration in seconds and its peak RSS in MB."""
    code = f"import sys; table, model = sys.argv[1:]; {job}"
    start_time, peak_memory = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-c", code, table, model], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_memory = max(peak_memory, process.memory_info().rss)
        time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"Failed: {job}")
    return time.perf_counter() - start_time, peak_memory / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--columns", type=int, default=20)
    arguments = parser.parse_args()
    print("| Rows | File, MB | Job | Seconds | Peak MB | Time over pandas | Memory over pandas |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        table, model = Path(directory, "table.csv"), Path(directory, "model.json")
        model.write_text(dumps(build_random_model(arguments.columns)), encoding="utf-8")
        for row_count in arguments.rows:
            write_table(table, row_count, arguments.columns)
            results = {name: measure_job(job, table, model) for name, job in JOBS.items()}
            base_seconds, base_peak_memory = results["pandas.read_csv"]
            for name, (seconds, peak_memory) in results.items():
                print(
                    f"| {row_count:,} | {table.stat().st_size / 1e6:.0f} | {name} | {seconds:.2f} "
                    f"| {peak_memory:.0f} | {seconds / base_seconds:.2f} "
                    f"| {peak_memory / base_peak_memory:.2f} |"
                )


if __name__ == "__main__":
    main()
