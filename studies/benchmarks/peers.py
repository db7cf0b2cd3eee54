"""Times a peer and prints the result as JSON. Runs in the peers' own environment, on one thread.

python3.11 -m venv .venv-peers    (gmdh needs NumPy 1, which has no build for recent Pythons)
.venv-peers/bin/pip install torch==2.13.0 "numpy<2" gmdh==1.0.3 lightgbm pyoperon
.venv-peers/bin/pip install hydra-core scikit-learn tqdm
.venv-peers/bin/pip install --no-deps --ignore-requires-python torchsonn==0.1.7
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.quickstart import CONFIG, read_quickstart

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)


def run_peer(peer_python: str, peer: str, *arguments) -> dict:
    """Run `benchmark_<peer>` of this module under `peer_python`, and return its result."""
    command = [os.path.abspath(peer_python), "-m", __spec__.name, peer, *map(str, arguments)]  # noqa: PTH100
    environment = (
        os.environ | SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": str(Path(__file__).parents[2])}
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        process = subprocess.run(
            command, cwd=temporary_directory, env=environment, capture_output=True, text=True
        )
    if process.returncode:
        raise SystemExit(process.stderr)
    return json.loads(process.stdout.splitlines()[-1])


def measure_median_seconds(function, repeat_count: int) -> float:
    """Return the median duration of `repeat_count` calls of `function`, after one warm-up call."""
    function()
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def benchmark_torchsonn(table_path: str) -> dict:
    import torch
    from omegaconf import OmegaConf
    from torchsonn import SONN, Trainer

    config = OmegaConf.merge(SONN.default_config(), {"model": {"type": "regressor"}})
    for key, value in CONFIG.items():
        if key != "model.growth":
            OmegaConf.update(config, key, value)
    batches = [[tuple(map(torch.from_numpy, split))] for split in read_quickstart(table_path)]
    loaders = [torch.utils.data.DataLoader(batch, batch_size=None) for batch in batches]
    model, trainer = SONN(config, d_model=8), Trainer(config)
    trainer.set_seed(config.train.seed)
    start_time = time.perf_counter()
    trainer.train(model, *loaders)
    seconds = time.perf_counter() - start_time
    trainer.load_model_checkpoint(model, "cpu")
    predictions, y = trainer.infer(model, loaders[2])
    return {"seconds": seconds, "test_mse": float(((predictions - y) ** 2).mean())}


def benchmark_gmdh(table_path: str) -> dict:
    from gmdh import Mia, PolynomialType

    train, dev, test = read_quickstart(table_path)
    x, y = (np.concatenate(pair).astype(np.float64) for pair in zip(train, dev, strict=True))

    def fit_model():
        return Mia().fit(x, y, k_best=8, polynomial_type=PolynomialType.LINEAR_COV, test_size=1 / 3)

    seconds, model = measure_median_seconds(fit_model, 15), fit_model()
    error = np.mean((model.predict(test[0].astype(np.float64)) - test[1]) ** 2)
    layer_count = len(
        [
            layer_text
            for layer_text in model.get_best_polynomial().split("\n\n")
            if layer_text.strip()
        ]
    )
    return {"seconds": seconds, "test_mse": float(error), "layers": layer_count}


def benchmark_lightgbm(arrays_path: str, min_parameter_count: str) -> dict:
    """Time prediction by trees with `min_parameter_count` parameters: 2 per split, 1 per leaf."""
    from lightgbm import Booster, Dataset

    data = np.load(arrays_path)
    x, y, class_count = data["x"], data["y"], int(data["classes"])
    objective = {0: "regression", 2: "binary"}.get(class_count, "multiclass")
    settings = {
        "objective": objective,
        "num_class": class_count if class_count > 2 else 1,
        "verbose": -1,
    }
    settings |= {"num_threads": 1, "num_leaves": 63, "min_data_in_leaf": 5, "learning_rate": 0.02}
    booster, parameter_count, tree_count = Booster(settings, Dataset(x, y, params=settings)), 0, 0
    while parameter_count < int(min_parameter_count) and not booster.update():
        for tree in booster.dump_model(1, booster.current_iteration() - 1)["tree_info"]:
            parameter_count, tree_count = (
                parameter_count + 3 * tree["num_leaves"] - 2,
                tree_count + 1,
            )
    rows = data["rows"]
    seconds = measure_median_seconds(lambda: booster.predict(rows, num_threads=1), 1)
    return {"seconds": seconds, "parameters": parameter_count, "trees": tree_count}


def benchmark_tuned_lightgbm(arrays_path: str, seconds: str, objective: str = "l2") -> dict:
    """Predict after a random search with five folds. The array `signs` constrains monotonicity."""
    import lightgbm

    data, rng, start_time = np.load(arrays_path), np.random.default_rng(0), time.perf_counter()
    trials = []
    while not trials or time.perf_counter() < start_time + float(seconds):
        settings = {
            "objective": objective,
            "monotone_constraints": data["signs"].tolist() if "signs" in data else [],
            "monotone_constraints_method": str(rng.choice(["basic", "intermediate", "advanced"])),
            "num_leaves": int(2 ** rng.uniform(2, 5.5)),
            "min_data_in_leaf": int(2 ** rng.uniform(1, 5)),
            "learning_rate": 10 ** rng.uniform(-1.4, -0.8),
            "feature_fraction": rng.uniform(0.3, 1),
            "bagging_fraction": rng.uniform(0.6, 1),
            "lambda_l2": 10 ** rng.uniform(-2, 1),
        } | {"bagging_freq": 1, "num_threads": 1, "verbose": -1}
        rows, early_stopping = (
            lightgbm.Dataset(data["x"], data["y"]),
            lightgbm.early_stopping(50, verbose=False),
        )
        errors = lightgbm.cv(settings, rows, 2000, stratified=False, callbacks=[early_stopping])[
            f"valid {objective}-mean"
        ]
        trials.append((errors[-1], len(errors), settings))
    _, tree_count, settings = min(trials, key=lambda trial: trial[0])
    booster = lightgbm.train(settings, lightgbm.Dataset(data["x"], data["y"]), tree_count)
    return {"predictions": booster.predict(data["rows"]).tolist(), "trials": len(trials)}


def benchmark_operon(arrays_path: str, seconds: str) -> dict:
    """Predict with the formula of Operon's Pareto front that has the lowest BIC."""
    from pyoperon.sklearn import SymbolicRegressor

    data = np.load(arrays_path)
    regressor = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,pow,square,sqrt,exp,log,sin,constant,variable",
        objectives=["r2", "length"],
        model_selection_criterion="bayesian_information_criterion",
        optimizer_iterations=5,
        generations=10**6,
        max_evaluations=10**9,
        time_limit=int(seconds),
        n_threads=1,
        random_state=0,
    ).fit(data["x"], data["y"])
    return {
        "predictions": regressor.predict(data["rows"]).tolist(),
        "parameters": regressor.model_.CoefficientsCount,
        "formula": regressor.get_model_string(regressor.model_),
    }


if __name__ == "__main__":
    print(json.dumps(globals()[f"benchmark_{sys.argv[1]}"](*sys.argv[2:])))
