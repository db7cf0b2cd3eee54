"""Fits the linear head of a classic network."""

from dataclasses import replace

import numpy as np
import torch

from sonn_tune.model.inputs import Curve
from sonn_tune.model.network import Head, Network
from sonn_tune.trainer.candidates.optimizers import solve_normal_equations
from sonn_tune.trainer.classic.pool import Pool
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.joint.refinement import Refiner

_MAX_STEP_COUNT = 25  # Newton's method on a logistic loss converges in fewer steps.
_RIDGE = 0.1  # Keeps the weights finite for separable classes.


def fit_head(context: TrainingContext, pool: Pool, node_count: int) -> Head:
    """Fit a head over the first `node_count` nodes of `pool`.

    Regression uses least squares. Classification uses Newton steps with early stopping on dev.
    """
    z, train_row_count = pool.z[:node_count], len(context.train)
    train = replace(context.train, fixed_inputs=z[:, :train_row_count])
    if context.task == "regression":
        terms = torch.cat([train.fixed_inputs, torch.ones_like(train.y)]).double()
        weighted_terms = terms * train.weight
        parameters = (
            solve_normal_equations(weighted_terms @ terms.T, weighted_terms @ train.y.double().T)
            .cpu()
            .numpy()
        )
        weights, bias = parameters[:-1], parameters[-1]
    else:
        bias = context.loss.fit_constant(train.y, train.weight).cpu().numpy()
        head = Head(np.arange(len(z)), np.zeros((len(z), len(bias))), bias)
        initial_network = Network(context.task, tuple(map(Curve, range(len(z)))), (), head)
        refiner = Refiner(
            context.config.train,
            context.loss,
            train.shuffle_rows(context.rng),
            0,
            context.deadline,
            {},
        )
        evaluations = refiner.iter_evaluations(
            initial_network,
            _MAX_STEP_COUNT,
            _RIDGE / train_row_count,
            replace(context.dev, fixed_inputs=z[:, train_row_count:]),
        )
        evaluation = min(evaluations, key=lambda evaluation: evaluation.loss)
        head = evaluation.build_network().head
        weights, bias = head.weights, head.bias
    gain, offset = pool.gain[:node_count], pool.offset[:node_count]
    return Head(pool.nodes[:node_count], weights * gain[:, None], bias + offset @ weights)
