"""In-memory tables and Python objects that a caller passes to a study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sonn_tune.errors import InputError


@dataclass(frozen=True)
class Arguments:
    """The arguments of `tune` that have no form in a study file.

    `table` includes the target, unless `y` has the target's values and `y_name` its name.
    """

    table: Any = None
    y: Any = None
    y_name: str = "y"
    sampler: Any = None
    pruner: Any = None
    metric: Callable[..., float] | None = None
    callbacks: Sequence[Callable[[Any, Any], object]] = ()

    def build_frame(self) -> Any:
        """Return `table` and `y` as one pandas DataFrame, or None if there is no `table`.

        An array's columns are named x1, x2 and so on.
        """
        if self.table is None:
            return None
        import numpy as np
        import pandas as pd
        import pyarrow as pa

        frame = self.table
        if not hasattr(frame, "columns"):
            if np.ndim(frame) != 2:
                raise InputError(
                    f"The array has shape {np.shape(frame)}. It must have two dimensions: rows, "
                    "then columns."
                )
            frame = pd.DataFrame(frame).infer_objects().rename(columns=lambda i: f"x{i + 1}")
        elif not isinstance(frame, pd.DataFrame):
            frame = pa.table(frame).to_pandas()
        if self.y is None:
            return frame
        if np.shape(self.y) not in ((len(frame),), (len(frame), 1)):
            raise InputError(
                f"y has shape {np.shape(self.y)}, but the table has {len(frame):,} rows. Give one "
                "value for each row."
            )
        if self.y_name in frame:
            raise InputError(
                f"The table has a column {self.y_name!r}, which is also the name of y. Drop it."
            )
        return frame.assign(**{self.y_name: np.asarray(self.y).ravel()})
