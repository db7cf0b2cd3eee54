"""The time of six layers of `grow` on a GPU and on one CPU core, for generated tables.

python -m studies.benchmarks.cuda
"""

import time

import numpy as np

import sonn_tune
from studies.benchmarks.sizes import CONFIGS
from studies.benchmarks.tables import generate_table

SHAPES = [(1000, 20), (100_000, 20), (1_000_000, 20), (10_000, 500)]
WIDE_LAYER_CONFIG = {"model": {"nbest_neurons": 48}, "train": CONFIGS["residual"]["train"]}


def main() -> None:
    for row_count, column_count in [
        SHAPES[0],
        *SHAPES,
    ]:  # The first shape is repeated as a warm-up.
        table = generate_table(row_count, column_count)
        x, y = table.drop(columns="y").to_numpy(np.float32), table.y.to_numpy()
        splits = [
            (x[indices], y[indices])
            for indices in np.split(np.arange(row_count), [int(0.85 * row_count)])
        ]
        for name, config in (CONFIGS | {"48 neurons per layer": WIDE_LAYER_CONFIG}).items():
            line, seconds = f"{row_count} × {column_count}, {name}", []
            for device in ("cpu", "cuda"):
                start_time = time.perf_counter()
                *_, last_layer = sonn_tune.grow(config | {"train.device": device}, *splits)
                seconds.append(time.perf_counter() - start_time)
                line += f" | {device} {seconds[-1]:.2f} s, error {last_layer.dev_error:.3f}"
            print(line, f"| {seconds[0] / seconds[1]:.2f} times as fast", flush=True)


if __name__ == "__main__":
    main()
