"""Start-up time and joint refinement speed, relative to this machine's lower bounds.

python -m studies.benchmarks.floors DATA_DIRECTORY
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna
import torch
from threadpoolctl import threadpool_limits

from sonn_tune.config.load import parse_trainer_config
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.growth import grow_network
from sonn_tune.trainer.inputs.curves import choose_inputs
from sonn_tune.trainer.samples import Examples
from studies.benchmarks.peers import measure_median_seconds
from studies.benchmarks.tables import generate_table
from tests.quickstart import read_quickstart


def time_python_command(*arguments: str) -> float:
    return measure_median_seconds(
        lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 5
    )


def measure_first_trial_latency() -> float:
    with tempfile.TemporaryDirectory() as temporary_directory:
        generate_table(1000, 8).to_csv(Path(temporary_directory, "table.csv"), index=False)
        command = [sys.executable, "-m", "sonn_tune", "table.csv", "--target", "y", "timeout=5"]
        start_time = time.time()
        subprocess.run(command, cwd=temporary_directory, check=True, capture_output=True)
        study = optuna.load_study(
            study_name="table", storage=f"sqlite:///{temporary_directory}/runs/table/study.db"
        )
        return (
            min(t.datetime_start.timestamp() for t in study.trials if t.datetime_start) - start_time
        )


def measure_refinement(table_path: Path) -> None:
    """Print the GFLOP/s of Levenberg-Marquardt, counting only the Gram matrix and Cholesky."""
    train, dev, _ = (Examples(x, y[:, None]) for x, y in read_quickstart(table_path))
    train_settings = {"max_layer_count": 6, "end_to_end_steps": 0, "marquardt_limit": 4000}
    config = parse_trainer_config({"train": train_settings})
    context = TrainingContext(config, choose_inputs(train, (), config), train, dev)
    network = context.from_target_units(list(grow_network(context))[-1].model)

    def run_steps():
        return context.refiner.refine_network(network, 5, context.compute_ridge(0.2), None)

    parameter_count = len(run_steps().theta)
    row_count = min(len(train), 5 * parameter_count)
    operation_count = 5 * (row_count * parameter_count**2 + parameter_count**3 / 3)
    achieved_flops = operation_count / measure_median_seconds(run_steps, 3)
    matrix = torch.randn(2000, 2000)
    matmul_flops = 2 * 2000**3 / measure_median_seconds(lambda: matrix @ matrix, 5)
    print(
        f"{parameter_count} parameters: {achieved_flops / 1e9:.0f} GFLOP/s, "
        f"{achieved_flops / matmul_flops:.2f} of torch.matmul"
    )


def main(directory: str) -> None:
    help_seconds, pandas_seconds = (
        time_python_command("-m", "sonn_tune", "--help"),
        time_python_command("-c", "import pandas"),
    )
    print(f"--help: {help_seconds:.2f} s, {help_seconds / pandas_seconds:.2f} of importing pandas")
    first_trial_seconds = statistics.median(measure_first_trial_latency() for _ in range(3))
    imports = "import os, torch, pandas, optuna"
    import_seconds, import_only_seconds = (
        time_python_command("-c", code) for code in (imports, f"{imports}; os._exit(0)")
    )
    print(
        f"first trial: {first_trial_seconds:.2f} s, "
        f"{first_trial_seconds / import_seconds:.2f} of a command with the three imports"
    )
    print(
        f"  and {first_trial_seconds / import_only_seconds:.2f} of that command "
        "without Python's shutdown"
    )
    torch.set_num_threads(1)
    with threadpool_limits(1):
        measure_refinement(Path(directory, "california.csv"))


if __name__ == "__main__":
    main(*sys.argv[1:])
