"""Monotonicity constraints: resolve them to features, and verify that a network satisfies them."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats
from sonn_tune.model.inputs import Curve, Input
from sonn_tune.model.network import Network
from sonn_tune.model.schema import Schema

Direction = Literal["increasing", "decreasing"]
SIGNS: dict[Direction, int] = {"increasing": 1, "decreasing": -1}
DIRECTIONS = {sign: direction for direction, sign in SIGNS.items()}

_INCREASING_ACTIVATIONS = (None, "tanh", "exp", "log")


def resolve_monotone_signs(schema: Schema, columns: Mapping[str, Direction]) -> dict[int, int]:
    """Map the feature index of each of `columns` to 1 if the score must increase with it, or -1.

    A column without a feature is omitted, because no prediction depends on it.
    """
    if columns and schema.task == "multiclass":
        raise InputError(
            "model.monotone is for regression and for two classes, but the target has more. "
            "Remove the key or, for a quantity, make the task regression."
        )
    # A column maps to its first feature, which for a date is `days`.
    indices = {feature.column: index for index, feature in reversed([*enumerate(schema.features)])}
    # A binary network outputs the logit of class index 1, which may sort first.
    class_sign = -1 if schema.class_order == [1, 0] else 1
    for name in columns:
        _check_column(schema, name, indices.get(name))
    return {indices[name]: class_sign * SIGNS[columns[name]] for name in columns if name in indices}


def _check_column(schema: Schema, name: str, feature_index: int | None) -> None:
    if feature_index is None and name not in schema.columns:
        suggestions = get_close_matches(name, schema.columns, 1, 0.4)
        reason = "which is not a column to predict from. "
        reason += f"Did you mean {suggestions[0]!r}?" if suggestions else "Correct the name."
    elif feature_index is not None and schema.features[feature_index].kind == "category":
        reason = "whose categories have no order. Give it as numbers, or remove it from the key."
    elif feature_index is not None and feature_index == schema.exposure:
        reason = "the exposure, which predictions are proportional to. Remove it from the key."
    else:
        return
    raise InputError(f"model.monotone names {name!r}, {reason}")


def find_violations(network: Network, signs: Mapping[int, int]) -> list[int]:
    """List the features in `signs` for which the weights' signs do not prove monotonicity."""
    return [f for f, sign in signs.items() if _propagate_directions(network, f)[int(sign > 0)]]


def _propagate_directions(network: Network, feature: int) -> NDArray[np.bool_]:
    """Return whether the score may increase, and whether it may decrease, with `feature`."""
    if network.formula:  # A formula is not analysed, so it may move either way.
        return np.full(2, any(source.feature == feature for source in network.inputs))
    directions = np.zeros((2, len(network.inputs) + network.neurons), dtype=bool)
    for node, source in enumerate(network.inputs):
        if source.feature == feature:
            directions[:, node] = _get_input_directions(source)
    for level in network.levels:
        block, operands = level.block, directions[:, level.block.reads]
        if block.family.name == "linear" and block.activation in _INCREASING_ACTIVATIONS:
            directions[:, level.writes] = _combine_directions(operands, block.weights[:, 1:])
        else:
            directions[:, level.writes] = (operands & block.active_read_mask).any(axis=(0, 2))
    return _combine_directions(directions[:, network.head.reads], network.head.weights[:, 0])


def _get_input_directions(source: Input) -> tuple[bool, bool]:
    if not isinstance(source, Curve) or source.transform not in _INCREASING_ACTIVATIONS:
        return True, True
    increments = np.ones(1) if source.knots is None else np.diff(source.get_breakpoints()[1])
    return bool((increments > 0).any()), bool((increments < 0).any())


def _combine_directions(terms: NDArray[np.bool_], weights: Floats) -> NDArray[np.bool_]:
    return np.any(terms & (weights > 0) | terms[::-1] & (weights < 0), axis=-1)
