"""Batch prediction on one thread, versus LightGBM models of the sizes in peers.csv.

python -m studies.benchmarks.prediction DATA_DIRECTORY PEERS_PYTHON KEPT_DIRECTORY

KEPT_DIRECTORY is what `accuracy.py --keep` wrote. `predict` reads a DataFrame. LightGBM and the C
export, which is built with `cc -O2`, read an array.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import sonn_tune
from sonn_tune.data.encode import encode_data
from sonn_tune.export import render_model
from sonn_tune.model.model import Model
from studies.benchmarks.peers import measure_median_seconds, run_peer
from studies.benchmarks.tables import BenchmarkTable, compute_geometric_mean, load_benchmark_tables

ROW_COUNT = 20_000


def time_c_export(model: Model, x: np.ndarray) -> float:
    """Time the C export, after checking that it predicts what the model does."""
    schema = model.schema
    feature_indices = [
        next(i for i, f in enumerate(schema.features) if f.column == column)
        for column in schema.feature_columns
    ]
    rows, output_count = np.ascontiguousarray(x[:, feature_indices]), len(schema.classes) or 1
    call = (
        "sonn_predict(row, out + i * SONN_CLASSES)"
        if schema.classes
        else "out[i] = sonn_predict(row)"
    )
    loop = f"for (int i = 0; i < {len(x)}; i++, row += SONN_COLUMNS) {call};"
    source = f"{render_model(model, 'c')}void batch(const double *row, double *out) {{ {loop} }}"
    with tempfile.TemporaryDirectory() as temporary_directory:
        command = [
            "cc",
            "-O2",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-lm",
            "-o",
            f"{temporary_directory}/m.so",
        ]
        subprocess.run(command, input=source, text=True, check=True)
        predict_batch, outputs = (
            ctypes.CDLL(f"{temporary_directory}/m.so").batch,
            np.empty((len(x), output_count)),
        )
    seconds = measure_median_seconds(lambda: predict_batch(rows.ctypes, outputs.ctypes), 5)
    expected = model.predict(x)
    expected = expected[:, schema.class_order] if schema.classes else expected[:, None]
    np.testing.assert_allclose(outputs, expected, rtol=0, atol=1e-6 * expected.std())
    return seconds


def measure_speedups(
    table: BenchmarkTable, peer_python: str, studies_directory: Path
) -> np.ndarray:
    """Return LightGBM's time divided by that of `predict`, and by that of the C export."""
    model = sonn_tune.load(studies_directory / table.name / "0/out/model.json")
    train_rows, schema = table.get_splits()[0][0], model.model.schema
    rows = table.rows.sample(ROW_COUNT, replace=True, random_state=0)
    with threadpool_limits(1):
        seconds = measure_median_seconds(lambda: model.predict(rows), 5)
    y = train_rows[table.target].factorize()[0] if schema.classes else train_rows[table.target]
    with tempfile.TemporaryDirectory() as temporary_directory:
        arrays_path = Path(temporary_directory, "arrays.npz")
        np.savez(
            arrays_path,
            x=encode_data(schema, train_rows),
            y=y,
            rows=encode_data(schema, rows),
            classes=len(schema.classes),
        )
        peer_result = run_peer(
            peer_python, "lightgbm", arrays_path, table.peers.parameters["lightgbm"]
        )
    own_seconds = [seconds, time_c_export(model.model, encode_data(schema, rows))]
    python_time, c_time, peer_time = (
        f"{1e6 * s / ROW_COUNT:.2f} µs" for s in (*own_seconds, peer_result["seconds"])
    )
    comparison = f"against {peer_time} for {peer_result['parameters']} parameters"
    print(f"{table.name}: {python_time} per row, and {c_time} in C, {comparison}", flush=True)
    return peer_result["seconds"] / np.array(own_seconds)


def main(directory: str, peer_python: str, studies_directory: str) -> None:
    ratios = [
        measure_speedups(table, peer_python, Path(studies_directory))
        for table in load_benchmark_tables(Path(directory))
    ]
    for name, speedups in zip(("predict", "C"), np.transpose(ratios).tolist(), strict=True):
        range_text = f"from {min(speedups):.1f} to {max(speedups):.1f}"
        print(f"{name}: {compute_geometric_mean(speedups):.1f} times faster, {range_text}")


if __name__ == "__main__":
    main(*sys.argv[1:])
