"""Small synthetic datasets and helpers for the trainer's tests."""

import numpy as np

from sonn_tune import grow
from sonn_tune.config.keys import merge_dotted_keys

CLASSIC = {"model.growth": "classic", "train.max_layer_count": 4}
RESIDUAL = {"train.max_layer_count": 4, "model.nbest_neurons": 6, "train.end_to_end_steps": 4}


def make_regression_data(row_count=900, feature_count=5, noise=0.1, seed=0):
    """Return uniform features and a target with an interaction, a square and a linear term."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (row_count, feature_count))
    y = np.sin(3 * x[:, 0] * x[:, 1]) + x[:, 2] ** 2 + 0.5 * x[:, 3]
    return x, y + noise * rng.standard_normal(row_count)


def make_classification_data(class_count, row_count=900):
    """Return the data of `make_regression_data` with the target binned into equal `class_count`."""
    x, y = make_regression_data(row_count)
    return x, np.digitize(y, np.quantile(y, np.arange(1, class_count) / class_count))


def split_into_thirds(*arrays):
    """Split `arrays` into interleaved train, dev and val splits."""
    return [tuple(array[offset::3] for array in arrays) for offset in range(3)]


def collect_layers(keys, splits=None, **overrides):
    """Run `grow` with the dotted `keys` on `splits`, and return all layers."""
    return list(
        grow(
            merge_dotted_keys({}, keys | overrides),
            *(splits or split_into_thirds(*make_regression_data())),
        )
    )


def compute_relative_error(model, x, y):
    """Return the mean squared error of `model` over the variance of `y`."""
    return np.mean((model.predict(x) - y) ** 2) / y.var()
