"""How margin and window affect repeatability: depth and test error over seeds and row orders.

python studies/repeatability.py

Each run shuffles the same 4,000 rows again before they are split into train and dev, and samples
its own candidates. The test rows stay the same.
"""

from itertools import product

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1

from sonn_tune import grow

RUN_COUNT = 20
MARGINS = {
    "relative 0.001": {},
    "relative 0.01": {"stop_train_epsilon_condition": 0.01},
    "min_delta auto": {"stop_train_min_delta": "auto"},
}
MODEL = {"growth": "classic", "ref_functions": ["quadratic"], "max_neuron_models": 60}


def main() -> None:
    x, y = make_friedman1(14_000, noise=1.0, random_state=0)
    runs = []
    for (margin, margin_settings), window, seed in product(
        MARGINS.items(), (1, 2, 5), range(RUN_COUNT)
    ):
        train, dev = np.split(np.random.default_rng(seed).permutation(4000), [3000])
        settings = margin_settings | {"criterion_minimum_width": window, "seed": seed}
        *_, last_layer = grow(
            {"model": MODEL, "train": settings}, (x[train], y[train]), (x[dev], y[dev])
        )
        error = np.sqrt(np.mean((last_layer.model.predict(x[4000:]) - y[4000:]) ** 2))
        runs.append(
            {
                "margin": margin,
                "window": window,
                "depth": last_layer.model.depth,
                "test RMSE": error,
            }
        )
    print(
        pd.DataFrame(runs).groupby(["margin", "window"], sort=False).agg(["mean", "std"]).round(3)
    )


if __name__ == "__main__":
    main()
