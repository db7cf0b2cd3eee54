import numpy as np
import pytest

from sonn_tune.model.schema import Schema
from sonn_tune.report.fit_charts import plot_predictions


def test_confusion_matrix_sorts_classes_and_counts_unseen_class():
    schema = Schema((), "grade", "multiclass", ("10", "2", "3"))
    y, probabilities = np.array([0, 0, 0, 1, 2, -1.0]), np.eye(3)[[0, 0, 1, 1, 0, 2]]
    figure = plot_predictions(schema, y, probabilities)["confusion"]
    assert figure["layout"]["yaxis"]["ticktext"] == ["2", "3", "10", "(not seen in training)"]
    assert figure["data"][0]["text"] == [
        ["1", "", ""],
        ["", "", "1"],
        ["1", "", "2"],
        ["", "1", ""],
    ]


def test_binary_calibration_uses_later_class_in_sorted_order():
    schema = Schema((), "sick", "binary", ("yes", "no"))
    y, probabilities = np.array([0, 0, 0, 1, 1, 1.0]), np.array([[0.9, 0.1]] * 4 + [[0.3, 0.7]] * 2)
    figure = plot_predictions(schema, y, probabilities)["calibration"]
    assert figure["layout"]["xaxis"]["title"]["text"].endswith("of yes")
    assert figure["data"][1]["x"] == pytest.approx([0.3, 0.9])
    assert figure["data"][1]["y"] == [0, 0.75]
