"""`sonn_tune.grow`: the growth loop on the caller's arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sonn_tune.config.keys import flatten_keys, merge_dotted_keys
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.config.trainer import TASK_BY_MODEL_TYPE, ModelSettings, TrainerConfig
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats, has_large_offset
from sonn_tune.model.inputs import Curve
from sonn_tune.model.monotone import resolve_monotone_signs
from sonn_tune.model.schema import Feature, Schema
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.growth import Layer, grow_network
from sonn_tune.trainer.inputs.curves import choose_inputs
from sonn_tune.trainer.samples import Examples, encode_targets
from sonn_tune.trainer.threads import limit_to_one_thread

Split = Sequence[ArrayLike]

# In standard deviations. Past this offset, the terms of a polynomial in raw values cancel.
_MAX_RAW_OFFSET = 1000
_MAX_CLASS_COUNT = 1000


def grow(
    config: Mapping[str, Any] | TrainerConfig, train: Split, dev: Split, val: Split | None = None
) -> Iterator[Layer]:
    """Grow a network layer by layer. Stop iterating to end growth early.

    Args:
        config: The `model` and `train` settings, as nested sections or dotted keys.
            `model.monotone` refers to columns by their index, from 0.
        train: `(x, y)` or `(x, y, weight)`, on which the coefficients are fitted. `x` is
            (rows, features). For a classifier, `y` holds class indices from 0.
        dev: The same arrays for early stopping, the selection of survivors and the depth.
        val: Optional arrays whose error is reported. With `train.stop_source: val`, they
            determine the depth and end the end-to-end pass.

    Returns:
        An iterator with one `Layer` per layer. Each has `index`, `dev_error`, `val_error` and
        `model`, the best network so far. The last has `final` and `stopped` set, and its model
        includes the end-to-end pass.

    Raises:
        InputError: If a setting or an array is invalid.

    Example:
        >>> import numpy as np
        >>> import sonn_tune
        >>> x = np.random.default_rng(0).uniform(-1, 1, (600, 3))
        >>> y = x[:, 0] * x[:, 1]
        >>> train, dev = (x[:400], y[:400]), (x[400:], y[400:])
        >>> *_, last_layer = sonn_tune.grow({"train.max_layer_count": 2}, train, dev)
        >>> last_layer.model.predict(x).shape
        (600,)
    """
    settings = parse_trainer_config(
        merge_dotted_keys({}, flatten_keys(config)) if isinstance(config, Mapping) else config
    )
    splits = _validate_splits(settings.model, train, dev, val)
    _check_monotone(settings.model, splits[0].x.shape[1])
    with limit_to_one_thread():
        layers = grow_network(_build_context(settings, *splits))
    # The thread limit applies per layer, so the caller's code between layers is unaffected.
    single_threaded_layers = iter(limit_to_one_thread()(lambda: next(layers, None)), None)
    return (layer for layer in single_threaded_layers if layer.final or not layer.stopped)


def _build_context(
    config: TrainerConfig, train: Examples, dev: Examples, val: Examples | None
) -> TrainingContext:
    """Choose the inputs. Classic growth keeps the caller's units, as TorchSONN does."""
    if config.model.growth != "classic":
        return TrainingContext(config, choose_inputs(train, (), config), train, dev, val)
    inputs = tuple(_build_raw_input(feature, column) for feature, column in enumerate(train.x.T))
    # A numeric clamp is in the target's units, so those must stay.
    is_clamp_automatic = config.model.output_clamp_value == "auto"
    standardize = is_clamp_automatic and has_large_offset(train.y, _MAX_RAW_OFFSET)
    return TrainingContext(config, inputs, train, dev, val, standardize=standardize)


def _build_raw_input(feature: int, column: Floats) -> Curve:
    """Return the identity input, or a linear map to [-1, 1] if `column` has a large offset."""
    if not has_large_offset(column, _MAX_RAW_OFFSET):
        return Curve(feature)
    return Curve(feature, np.array([column.min(), column.max()], np.float64), ends="straight")


def _check_monotone(model_settings: ModelSettings, feature_count: int) -> None:
    """Raise InputError if `model.monotone` is invalid for `feature_count` columns."""
    names = tuple(map(str, range(feature_count))) if model_settings.monotone else ()
    schema = Schema(tuple(map(Feature, names)), "y", TASK_BY_MODEL_TYPE[model_settings.type])
    resolve_monotone_signs(schema, model_settings.monotone)


def _validate_splits(
    model_settings: ModelSettings, train: Split, dev: Split, val: Split | None
) -> tuple[Examples, Examples, Examples | None]:
    """Check that the splits are consistent, and return them with encoded targets."""
    user_splits = {"train": train, "dev": dev} | ({} if val is None else {"val": val})
    splits = {
        name: _validate_split(name, split, model_settings) for name, split in user_splits.items()
    }
    if len(column_counts := {split.x.shape[1] for split in splits.values()}) > 1:
        raise InputError(
            f"The splits have {sorted(column_counts)} columns. Pass the same features in each."
        )
    class_count = 0
    if model_settings.type != "regressor":
        labels = np.concatenate([split.y for split in splits.values()])
        is_binary = model_settings.type == "binary"
        class_count = 2 if is_binary else model_settings.num_classes or int(labels.max()) + 1
        if class_count > _MAX_CLASS_COUNT or not np.isin(labels, np.arange(class_count)).all():
            raise InputError(
                f"Under model.type: {model_settings.type}, y must hold class indices from 0 to "
                f"{min(class_count, _MAX_CLASS_COUNT) - 1}. "
                "Encode the labels, or use SONNClassifier."
            )
    task = TASK_BY_MODEL_TYPE[model_settings.type]
    examples = {
        name: Examples(split.x, encode_targets(task, split.y, class_count), split.weight)
        for name, split in splits.items()
    }
    return examples["train"], examples["dev"], examples.get("val")


def _validate_split(name: str, split: Split, model_settings: ModelSettings) -> Examples:
    """Check the types, shapes and values of the split `name`, and return it as `Examples`."""
    arrays = [np.asarray(array) for array in split]
    if len(arrays) not in (2, 3) or any(array.dtype.kind not in "biuf" for array in arrays):
        raise InputError(f"{name} must be (x, y) or (x, y, weight), as numeric arrays.")
    x, y, *weight = arrays[0], *(array.astype(np.float64).ravel() for array in arrays[1:])
    if x.ndim != 2 or not x.size or any(len(column) != len(x) for column in (y, *weight)):
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise InputError(
            f"{name} has shapes {shapes}. x must be (rows, features) and y must be (rows,)."
        )
    are_features_valid = (
        np.isfinite(x).all() if model_settings.growth == "classic" else not np.isinf(x).any()
    )
    if not are_features_valid or not np.isfinite(y).all():
        raise InputError(f"{name} contains NaN or infinity. Impute or remove those values.")
    if weight and not (np.isfinite(weight[0]).all() and weight[0].min() >= 0 and weight[0].any()):
        raise InputError(f"The weights of {name} must be finite, non-negative and not all zero.")
    return Examples(x, y, *weight)
