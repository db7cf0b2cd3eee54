"""`sonn-tune` with trials that only sleep, for tests and benchmarks of storage and crashes.

    python -m tests.sleeping STUDY.yaml [KEY=VALUE ...]

A trial has `train.max_layer_count` layers, and sleeps `train.steps` - 1 milliseconds in each.
It diverges if `train.divergence_threshold` < 1. With `train.seed` 13 it raises ZeroDivisionError,
with 14 it runs out of memory, and with 66 it exits its process.
"""

import math
import os
import time
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from sonn_tune.errors import DivergedError
from sonn_tune.final.models import FinalModels
from sonn_tune.model.inputs import Curve
from sonn_tune.model.model import Model
from sonn_tune.model.network import Head, Network
from sonn_tune.study import hooks, tune
from sonn_tune.training.records import Step

MODULE_NAME = "tests.sleeping"


def run_trial(problem, config, deadline):
    """Yield steps whose values fall towards `1 + |log10(train.ridge_alpha)|`."""
    train = config.train
    if train.divergence_threshold < 1:
        raise DivergedError("every candidate diverged")
    if train.seed == 13:
        raise ZeroDivisionError("a fault in the trainer")
    if train.seed == 14:
        np.empty(2**59)
    if train.seed == 66:
        os._exit(66)
    min_value, stop_reason = 1 + abs(math.log10(train.ridge_alpha)), "max_layers"
    parameter_count = config.model.nbest_neurons
    for layer in range(1, train.max_layer_count + 1):
        time.sleep((train.steps - 1) / 1000)
        value = min_value + 1 / layer
        attributes = {"depth": layer, "parameters": parameter_count, "dev_errors": [value] * layer}
        if deadline is not None and time.time() > deadline:
            stop_reason = "timeout"
            break
        yield Step(layer, value, True, attributes)
    yield Step(
        layer,
        value,
        False,
        attributes | {"stopped": stop_reason},
        (make_linear_network(problem, value),),
    )


def make_linear_network(problem, bias=0.0):
    """Return the network `x[0] + bias`. `Executor.map` passes `problem`."""
    head = Head(np.array([0]), np.array([[1.0]]), np.array([bias]))
    return Network("regression", (Curve(0),), (), head)


def build_final_models(problem, trials, executor, refit_rows):
    """Return models whose bias is the best trial's value. A worker builds their network."""
    biases = [(trials[0].networks[0].head.bias[0] if trials else 0.0,)]
    model = Model(problem.schema, tuple(executor.map(make_linear_network, biases)))
    predictions = model.predict(problem.rows.x[:5])
    return FinalModels(
        dict.fromkeys(("model", "ensemble", "compact"), model)
        | {"linear": Model(problem.schema, (make_linear_network(problem),))},
        "slept",
        np.arange(5),
        predictions,
        expected_loss=biases[0][0] or math.inf,
    )


def patch_training():
    """Return a context in which trials only sleep, and workers do not import torch."""
    stack = ExitStack()
    stack.enter_context(
        patch.object(hooks, "HOOKS", hooks.TrainerHooks(run_trial, build_final_models))
    )
    stack.enter_context(patch.object(tune, "PRELOAD_MODULES", (MODULE_NAME,)))
    return stack


if __name__ == "__main__":
    from sonn_tune.cli import main
    from tests import sleeping  # Workers import its functions by this name, not __main__.

    with sleeping.patch_training():
        main()
