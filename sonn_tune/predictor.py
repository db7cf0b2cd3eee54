"""Apply a saved model to new tables. This module does not import torch."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sonn_tune.data.columns.labels import Mask
from sonn_tune.data.encode import convert_prediction_data, detect_formats, encode_table
from sonn_tune.data.readers.footer import drop_footer
from sonn_tune.data.readers.options import ReadOptions
from sonn_tune.data.readers.sources import read_chunks
from sonn_tune.data.table import Table, format_names
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats
from sonn_tune.model.file import read_model
from sonn_tune.model.model import Model
from sonn_tune.model.shapley import compute_shapley_values

OUTSIDE_RANGE_COLUMN = "outside_range"


def load(path: Path | str) -> Predictor:
    """Load a saved model for prediction.

    Args:
        path: A model file, such as a study's `model.json`, `ensemble.json` or `compact.json`.

    Returns:
        A `Predictor` for the model.

    Raises:
        InputError: If the file cannot be read or is not a model file.

    Example:
        >>> predictor = sonn_tune.load("runs/concrete/model.json")
        >>> predictions = predictor.predict("new.csv")
    """
    return Predictor(read_model(path))


class Predictor:
    """Predicts with a trained model. `sonn_tune.load` returns one.

    The `data` of each method is the path of a table, a pandas or polars frame, a dict of one row or
    of columns, or an array of all training columns but the target, in order. Named data needs only
    the columns that the model reads.

    The `read_options` of each method are `sheet`, `decimal`, `day_first`, `encoding` and `header`,
    with the meanings of the study keys `data.sheet` and so on.

    Attributes:
        model: The model as plain data.
        classes: A classifier's sorted labels, which are the columns of `predict_proba`.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self._class_order = model.schema.class_order
        self.classes = _parse_labels(model.schema.classes)[self._class_order]
        self._lower_bounds, self._upper_bounds = model.get_checked_ranges().T
        self._used_mask = model.used_features

    def predict(self, data: Any, **read_options: Any) -> NDArray[Any]:
        """Predict a value or a class label for each row.

        Args:
            data: A path, a frame, a dict or an array, as described for the class.
            **read_options: How to read `data`, as described for the class.

        Returns:
            An array of shape (rows,). Labels that are all numbers or booleans have that type.

        Example:
            >>> predictor.predict({"cement": 540, "water": 162, "age": 28})
        """
        if self.model.schema.task == "regression":
            return self._compute_outputs(data, read_options)
        return self.classes[self.predict_proba(data, **read_options).argmax(axis=1)]

    def predict_proba(self, data: Any, **read_options: Any) -> Floats:
        """Predict the probability of each class for each row.

        Args:
            data: A path, a frame, a dict or an array, as described for the class.
            **read_options: How to read `data`, as described for the class.

        Returns:
            An array of shape (rows, classes), with the columns in the order of `classes`.

        Raises:
            InputError: If the model is a regressor.

        Example:
            >>> pd.DataFrame(predictor.predict_proba("new.csv"), columns=predictor.classes)
        """
        if self.model.schema.task == "regression":
            raise InputError("A regression model has no class probabilities. Call predict.")
        return self._compute_outputs(data, read_options)[:, self._class_order]

    def predict_table(
        self,
        data: Any,
        keep: Sequence[str] = (),
        interval: float | None = None,
        explain: bool = False,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Predict the columns that `sonn-tune predict` writes.

        Args:
            data: A path, a frame, a dict or an array, as described for the class.
            keep: The names of columns to copy from `data`, such as an identifier.
            interval: The coverage of a regression interval: 0.8, 0.9, 0.95 or 0.99.
            explain: Whether to add `outside_columns`, `base_value` and each column's Shapley value.
            **read_options: How to read `data`, as described for the class.

        Returns:
            A DataFrame with `prediction`, `outside_range` and the requested columns, and for a
            classifier `p_<class>`. If `data` is a DataFrame, its index is kept.

        Example:
            >>> predictor.predict_table("new.csv", keep=["id"], interval=0.9)
        """
        chunks = self.predict_chunks(data, keep, interval, explain, ReadOptions(**read_options))
        frame = pa.concat_tables(chunks).to_pandas()
        return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) else frame

    def predict_chunks(
        self,
        data: Any,
        keep: Sequence[str],
        interval: float | None,
        explain: bool,
        options: ReadOptions,
    ) -> Iterator[pa.Table]:
        """Yield the result of `predict_table` as Arrow tables, one for each chunk of a file."""
        coverage = None if interval is None else self._find_coverage_key(interval)
        for table, x, flagged_mask in self._encode_chunks(data, options):
            columns = self._build_prediction_columns(self.model.predict(x), coverage)
            outside_mask = (x < self._lower_bounds) | (x > self._upper_bounds)
            outside_mask |= flagged_mask & self._used_mask
            undefined_mask = np.any(
                [network.flag_undefined_rows(x) for network in self.model.networks], 0
            )
            columns[OUTSIDE_RANGE_COLUMN] = outside_mask.any(axis=1) | undefined_mask
            if explain:
                columns |= self._build_explanation_columns(x, outside_mask)
            copied_columns = {c.name: c.cells for c in table.find_columns(keep, "--keep").values()}
            if conflicting_names := [name for name in copied_columns if name in columns]:
                raise InputError(
                    f"--keep cannot copy {format_names(conflicting_names)}: the output has its own "
                    f"column of that name. Rename it in {table.source}."
                )
            yield pa.table(copied_columns | columns)

    def to_sympy(self) -> Any:
        """Convert the model to SymPy.

        Returns:
            A regressor's expression, or a dict of a classifier's probabilities by class.

        Example:
            >>> sympy.latex(predictor.to_sympy())
        """
        from sonn_tune.export.symbolic import build_sympy_expressions

        return build_sympy_expressions(self.model)

    def _compute_outputs(self, data: Any, read_options: dict[str, Any]) -> Floats:
        chunks = self._encode_chunks(data, ReadOptions(**read_options))
        return np.concatenate([self.model.predict(x) for _, x, _ in chunks])

    def _encode_chunks(
        self, data: Any, options: ReadOptions
    ) -> Iterator[tuple[Table, Floats, Mask]]:
        """Yield each chunk of `data` with the results of `encode_table`, and log its notes."""
        schema, used_mask = self.model.schema, self._used_mask
        if isinstance(data, str | os.PathLike):
            levels = {level for feature in schema.features for level in feature.levels}
            # Unused columns help to find the header too. A constant model accepts any header.
            expected_names = schema.feature_columns if used_mask.any() else []
            chunks = drop_footer(read_chunks(os.fspath(data), expected_names, options), levels)
        else:
            chunks = iter([convert_prediction_data(schema, data, used_mask)])
        has_formats = False
        for chunk in chunks:
            # Formats are detected once, so that a short last chunk is not parsed differently.
            if not has_formats:
                schema = detect_formats(
                    schema, chunk, options.decimal, options.day_first, used_mask
                )
                has_formats = len(chunk) > 0
            for note in chunk.notes:
                logging.getLogger(__name__).warning(note)
            yield chunk, *encode_table(schema, chunk, used_mask)

    def _build_prediction_columns(self, outputs: Floats, coverage: str | None) -> dict[str, Any]:
        if self.model.schema.task == "regression":
            if coverage is None:
                return {"prediction": outputs}
            lower, upper = self.model.compute_interval(coverage, outputs)
            return {"prediction": outputs, "lower": lower, "upper": upper}
        labels = [self.model.schema.classes[i] for i in self._class_order]
        probabilities = outputs[:, self._class_order]
        columns = {f"p_{label}": probabilities[:, i] for i, label in enumerate(labels)}
        return {"prediction": pa.array(labels).take(probabilities.argmax(axis=1)), **columns}

    def _build_explanation_columns(self, x: Floats, outside_mask: Mask) -> dict[str, Any]:
        names = np.array([feature.column for feature in self.model.schema.features])
        outside_names = [", ".join(dict.fromkeys(names[row_mask])) for row_mask in outside_mask]
        base_values, effects = compute_shapley_values(self.model, x)
        return {
            "outside_columns": pa.array(outside_names, pa.string()),
            "base_value": base_values,
            **{f"effect_{name}": effect for name, effect in effects.items()},
        }

    def _find_coverage_key(self, coverage: float) -> str:
        """Return the key of `model.intervals` for `coverage`, a fraction or a percentage."""
        if self.model.schema.task != "regression":
            raise InputError("--interval is for regression. A classifier gives probabilities.")
        for key in self.model.intervals:
            if key in (f"{coverage:g}", f"{coverage / 100:g}"):
                return key
        choices = ", ".join(self.model.intervals)
        raise InputError(
            f"The model has no interval with a coverage of {coverage:g}. "
            + (f"Ask for one of {choices}." if choices else "It had too few rows for any.")
        )


def _parse_labels(classes: tuple[str, ...]) -> NDArray[Any]:
    """Parse `classes` as pandas would, so that predictions compare equal to a frame's column."""
    if classes and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in classes):
        return np.array(classes).astype(np.int64)
    if {label.lower() for label in classes} == {"true", "false"}:
        return np.array([label.lower() == "true" for label in classes])
    if classes and all(re.fullmatch(r"-?(0|[1-9]\d{0,9})(\.\d*[1-9]|\.0)?", c) for c in classes):
        return np.array(classes).astype(np.float64)
    return np.array(classes, dtype=object)
