"""The quickstart: ten classic layers on California. Imports only NumPy, for peer benchmarks."""

import numpy as np

CONFIG = {
    "model.growth": "classic",
    "model.ref_functions": ["linear_cov"],
    "model.output_clamp_value": 1000,
    "model.nbest_neurons": 8,
    "model.max_neuron_models": 28,
    "train.max_layer_count": 10,
    "train.steps": 500,
    "train.eval_step_interval": 5,
    "train.early_stop_patience": 1e-4,
    "train.early_stop_tolerance_steps": 3,
    "train.optimizer.name": "lbfgs",
    "train.optimizer.optimizer_params": {"lr": 0.1, "min_lr": 0.01, "history_size": 10},
}


def read_quickstart(path):
    """Return the train, dev and test splits of the CSV file at `path`, each as (x, y)."""
    rows = np.loadtxt(path, delimiter=",", skiprows=1, dtype=np.float32)
    rows = rows[np.random.default_rng(0).permutation(len(rows))]
    x, y, boundaries = rows[:, :-1], rows[:, -1], [len(rows) // 2, 3 * len(rows) // 4]
    x = ((x - x[: boundaries[0]].mean(axis=0)) / x[: boundaries[0]].std(axis=0)).clip(-5, 5)
    return list(zip(np.split(x, boundaries), np.split(y, boundaries), strict=True))
