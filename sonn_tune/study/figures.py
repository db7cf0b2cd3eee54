"""The standard metrics of model.json, and its predictions for the test rows."""

import io
from typing import Any

import numpy as np
import pyarrow as pa

from sonn_tune.data.dataset import Dataset, Rows
from sonn_tune.data.output import write_csv
from sonn_tune.final.models import FinalModels
from sonn_tune.model.arrays import Floats
from sonn_tune.model.metrics import compute_metric
from sonn_tune.model.schema import Schema

# A larger table is scored on evenly spaced training rows, to stay within the timeout.
_MAX_TRAIN_CELL_COUNT = 2_000_000


def compute_figures(
    dataset: Dataset, final_models: FinalModels, test_predictions: Floats | None
) -> dict[str, Any]:
    """Return `figures` of result.json: the metrics of each non-empty split."""
    rows = dataset.rows
    train_rows = rows.take(np.arange(0, len(rows), 1 + rows.x.size // _MAX_TRAIN_CELL_COUNT))
    validation_rows = Rows(rows.x[:, :0], rows.y, rows.weight).take(final_models.validation_indices)
    splits: dict[str, Any] = {
        "train": (train_rows, final_models.model.predict(train_rows.x)),
        "out_of_fold": (validation_rows, final_models.validation_predictions),
        "test": (dataset.test, test_predictions),
    }
    splits = {name: split for name, split in splits.items() if split[0]}
    if class_count := len(dataset.schema.classes):
        class_weights = np.bincount(rows.y.astype(int), rows.weight, class_count)
        priors = class_weights / class_weights.sum()
        return {
            name: _score_classification(split_rows, predictions, priors)
            for name, (split_rows, predictions) in splits.items()
        }
    return {name: _score_regression(*split) for name, split in splits.items()}


def format_predictions_csv(schema: Schema, test_rows: Rows, predictions: Floats) -> bytes:
    """Return test_predictions.csv: each test row's line number, target and prediction."""
    columns: dict[str, Any] = {
        "row": test_rows.line,
        "actual": test_rows.y,
        "prediction": predictions,
    }
    if schema.classes:
        labels = np.array([*schema.classes, "(not seen in training)"])
        columns["actual"] = labels[test_rows.y.astype(int)]
        columns["prediction"] = labels[predictions.argmax(axis=1)]
        columns |= {f"p_{labels[index]}": predictions[:, index] for index in schema.class_order}
    with io.BytesIO() as stream:
        write_csv([pa.table(columns)], stream)
        return stream.getvalue()


def _score_regression(rows: Rows, predictions: Floats) -> dict[str, Any]:
    """Return the regression metrics. R² is None for a constant target, and MAPE if one is 0."""
    y, weight = rows.y, rows.weight
    rmse = compute_metric("rmse", y, predictions, weight)
    mean_predictions = np.full(len(y), np.average(y, weights=weight))
    standard_deviation = compute_metric("rmse", y, mean_predictions, weight)
    return {
        "rows": len(y),
        "r2": 1 - (rmse / standard_deviation) ** 2 if np.ptp(y) and standard_deviation else None,
        "rmse": rmse,
        "mae": compute_metric("mae", y, predictions, weight),
        "mape": compute_metric("mape", y, predictions, weight) if y.all() else None,
    }


def _score_classification(rows: Rows, predictions: Floats, priors: Floats) -> dict[str, Any]:
    """Return the metrics of `predictions`, and of a baseline that predicts the class `priors`."""

    def score_probabilities(probabilities: Floats) -> dict[str, Any]:
        arguments = rows.y, probabilities, rows.weight
        return {
            "accuracy": 1 - compute_metric("error_rate", *arguments),
            "auc": 1 - compute_metric("one_minus_auc", *arguments) if np.ptp(rows.y) else None,
            "log_loss": compute_metric("log_loss", *arguments),
        }

    return {
        "rows": len(rows),
        **score_probabilities(predictions),
        "commonest_class": score_probabilities(np.broadcast_to(priors, predictions.shape)),
    }
