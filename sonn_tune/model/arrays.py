"""NumPy arrays as pydantic fields, which are serialized as JSON lists."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator


def _validate_floats(value: Any) -> NDArray[np.float64]:
    array = np.asarray(value)
    if array.dtype.kind not in "if" or not np.isfinite(array).all():
        raise ValueError("expected finite numbers")
    return array.astype(np.float64)


def _validate_indices(value: Any) -> NDArray[np.int64]:
    array = np.asarray(value)
    if array.size and (array.dtype.kind != "i" or array.min() < 0):
        raise ValueError("expected integers from 0 up")
    return array.astype(np.int64)


_LIST_SERIALIZER = PlainSerializer(lambda array: array.tolist())

Floats = Annotated[NDArray[np.float64], PlainValidator(_validate_floats), _LIST_SERIALIZER]
Indices = Annotated[NDArray[np.int64], PlainValidator(_validate_indices), _LIST_SERIALIZER]


def count_printed_weights(weights: NDArray[np.float64]) -> int:
    """Count the `weights` other than 0 and ±1, which a printed formula does not show as numbers."""
    return int(np.count_nonzero((weights != 0) & (np.abs(weights) != 1)))


def has_large_offset(values: Floats, ratio: float) -> bool:
    """Return whether `values` vary, with a mean over `ratio` standard deviations from 0."""
    mean, deviation = values.mean(dtype=np.float64), values.std(dtype=np.float64)
    return bool(values.min() < values.max() and ratio * deviation < abs(mean))
