"""A table encoded as numeric arrays."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.schema import Schema

_ARRAY_FIELDS = ("x", "y", "weight", "group", "time", "line")


@dataclass(frozen=True)
class Rows:
    """Encoded rows: a (rows, features) matrix, and the targets as values or class indices.

    A test row whose class is absent from the training rows has class -1. If `has_duplicate_groups`,
    each `group` is one row and its duplicates. `line` is each row's number in its source table.
    """

    x: Floats
    y: Floats
    weight: Floats | None = None
    group: Indices | None = None
    time: Floats | None = None
    has_duplicate_groups: bool = False
    line: Indices | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: Indices) -> Rows:
        """Return the rows at `indices`."""
        arrays = {name: getattr(self, name) for name in _ARRAY_FIELDS}
        return replace(
            self, **{name: array[indices] for name, array in arrays.items() if array is not None}
        )

    def concatenate(self, other: Rows) -> Rows:
        """Append the `other` rows, renumbering their groups so that none is shared."""
        if self.group is not None and other.group is not None:
            other = replace(other, group=other.group + self.group.max() + 1)
        pairs = {name: (getattr(self, name), getattr(other, name)) for name in _ARRAY_FIELDS}
        arrays = {
            name: None if first is None or second is None else np.concatenate([first, second])
            for name, (first, second) in pairs.items()
        }
        return replace(self, **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Dataset:
    """The training rows, the test rows, and notes for the user on how the table was prepared.

    `is_suspect_test_row` masks the test rows that appear to hold a missing-value code or an error.
    """

    schema: Schema
    rows: Rows
    test: Rows | None = None
    notes: tuple[str, ...] = ()
    is_suspect_test_row: NDArray[np.bool_] | None = None

    @property
    def learnable_test_rows(self) -> Rows | None:
        """The test rows that `data.learn_latest` may train on. Scores use all of `test`."""
        if self.test is None or self.is_suspect_test_row is None:
            return self.test
        return self.test.take(np.flatnonzero(~self.is_suspect_test_row))
