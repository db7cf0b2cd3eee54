"""Adapts a metric function that follows scikit-learn's conventions."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.metrics import Metric, MetricFunction, get_default_metric
from sonn_tune.model.schema import Schema


def wrap_metric_function(function: Callable[..., float], schema: Schema) -> Metric:
    """Return a metric that scores with `function`. Training uses the task's default metric."""
    metric = MetricFunction(get_default_metric(schema.task))
    metric.name = f"{getattr(function, '__name__', 'metric')}()"
    accepts_weights = "sample_weight" in inspect.signature(function).parameters
    metric.function = partial(_call_metric_function, function, accepts_weights, schema.class_order)
    return cast(Metric, metric)


def _call_metric_function(
    function: Callable[..., float],
    accepts_weights: bool,
    class_order: list[int],
    y: Floats,
    predictions: Floats,
    weight: Floats,
) -> float:
    """Call `function` with the classes indexed in the sorted order of their labels.

    In a binary task, it receives only the probability of the second class.
    """
    if class_order:
        y = np.append(np.argsort(class_order), -1)[y.astype(int)]  # -1 is an unseen class.
        predictions = predictions[:, class_order[1] if len(class_order) == 2 else class_order]
    return float(function(y, predictions, **({"sample_weight": weight} if accepts_weights else {})))
