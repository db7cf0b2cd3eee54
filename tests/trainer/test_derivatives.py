import numpy as np
import pytest
import torch

from sonn_tune.model.losses import CrossEntropy, LogLink, Quantile, Squared, Tweedie
from sonn_tune.trainer.inputs.curves import is_learnable
from sonn_tune.trainer.joint.graph import Graph
from sonn_tune.trainer.joint.levenberg_marquardt import sample_class_pairs
from sonn_tune.trainer.joint.regularization import build_regularization
from sonn_tune.trainer.samples import Examples, get_value_table, to_sample
from tests.growing import (
    CLASSIC,
    RESIDUAL,
    collect_layers,
    make_classification_data,
    split_into_thirds,
)

REFERENCE_TENSOR = torch.zeros((), dtype=torch.float64)
FAMILIES = [{"linear": {"dim": 3}}, "cubic", {"chebyshev": {"cross": 3}}, {"rbf": {"centers": 3}}]
REGRESSION_LOSSES = [Squared(), Quantile(0.8, 0.1), *map(LogLink, map(Tweedie, (1, 1.5, 2)))]


def compute_reference_scores(graph, theta, rows):
    """Compute the scores of `graph` with differentiable torch operations."""
    entry_index = rows.entry_index.long()
    nodes = dict(
        enumerate(
            [*theta[entry_index].lerp(theta[entry_index + 1], rows.fraction), *rows.fixed_inputs]
        )
    )
    for stage in graph.stages:
        block, weights = stage.block, theta[stage.span].view(len(stage.block), -1)
        for i, node in enumerate(stage.output_nodes.tolist()):
            fixed = [] if block.fixed is None else block.fixed[i].tolist()
            nodes[node] = block.compute_output(
                [nodes[n] for n in block.reads[i]], weights[i], fixed, torch
            )
    head = theta[graph.head_span].view(len(graph.network.head.bias), -1)
    return head[:, :-1] @ torch.stack([nodes[n] for n in graph.network.head.reads]) + head[:, -1:]


@pytest.mark.parametrize(
    "keys",
    [
        *(
            RESIDUAL | {"model.ref_functions": [family]}
            for family in [*FAMILIES, {"bump": {"dim": 4}}]
        ),
        RESIDUAL
        | {"model.ref_functions": ["quadratic", {"linear": {"dim": 3}}, {"bump": {"dim": 3}}]},
        CLASSIC | {"model.ref_functions": ["legendre", "quadratic", "linear"]},
    ],
)
def test_scores_gradient_and_jacobian_match_autograd(keys):
    x, y = make_classification_data(3)
    is_classic = "model.growth" in keys
    if not is_classic:
        x[::7, 1] = np.nan
    small_network_keys = {
        "model.type": "multi-class",
        "model.nbest_neurons": 2,
        "train.end_to_end_steps": 0,
    }
    network = collect_layers(keys | small_network_keys, split_into_thirds(x, y))[-1].model
    learnable_count = 0 if is_classic else sum(map(is_learnable, network.inputs))
    x = 1.05 * x[:15]
    rows = to_sample(
        Examples(x, np.eye(3)[y[:15]]), network.inputs, learnable_count, REFERENCE_TENSOR
    )
    graph = Graph(network, learnable_count, REFERENCE_TENSOR)
    theta = graph.initial_theta
    score_gradient = torch.tensor(np.random.default_rng(0).standard_normal((3, 15)))

    scores, network_pass = graph.forward(theta, rows)
    np.testing.assert_allclose(scores.T, network.compute_scores(x), atol=1e-6)
    np.testing.assert_allclose(
        graph.build_network(theta).compute_scores(x), network.compute_scores(x)
    )
    expected = torch.autograd.functional.jacobian(
        lambda theta: (compute_reference_scores(graph, theta, rows) * score_gradient).sum(0), theta
    ).T
    assert (
        sum(len(get_value_table(source)) for source in network.inputs[:learnable_count])
        == graph.table_entry_count
    )
    np.testing.assert_allclose(network_pass.compute_jacobian(score_gradient), expected, atol=1e-6)
    np.testing.assert_allclose(
        network_pass.compute_gradient(score_gradient), expected.sum(1), atol=1e-5
    )


def test_penalty_hessian_matches_autograd():
    network = collect_layers(RESIDUAL)[0].model
    graph = Graph(network, len(network.inputs), REFERENCE_TENSOR)
    penalty = build_regularization(graph, 0.5)
    hessian = torch.zeros(2 * [len(graph.initial_theta)], dtype=torch.float64)
    penalty.add_to_hessian(hessian)
    np.testing.assert_allclose(
        hessian,
        torch.autograd.functional.hessian(
            lambda theta: penalty.compute_value_and_gradient(theta)[0], graph.initial_theta
        ),
    )


def test_penalty_summaries_match_dense_hessian():
    network = collect_layers(RESIDUAL)[0].model
    penalty = build_regularization(Graph(network, len(network.inputs), REFERENCE_TENSOR), 0.5)
    hessian = torch.zeros(2 * [len(penalty.ridge)], dtype=torch.float64)
    penalty.add_to_hessian(hessian)
    is_penalized = penalty.ridge > 0
    expected = hessian[is_penalized][:, is_penalized].logdet()
    assert penalty.compute_log_determinant() == pytest.approx(float(expected))
    matrix = torch.tensor(np.random.default_rng(0).random(hessian.shape))
    matrix = matrix + matrix.T
    np.testing.assert_allclose(
        penalty.compute_product_diagonal(matrix), (matrix @ hessian).diagonal(), atol=1e-9
    )


def test_class_pairs_estimate_softmax_hessian():
    probabilities = torch.tensor([0.6, 0.3, 0.08, 0.02])
    predicted = probabilities[:, None].expand(-1, 200_000)
    uniform = torch.rand(2, 200_000, generator=torch.Generator().manual_seed(0))
    directions = sample_class_pairs(predicted, uniform)
    estimate = (
        (directions * CrossEntropy().compute_curvature(predicted.log(), None))
        @ directions.T
        / 200_000
    )
    np.testing.assert_allclose(
        estimate, probabilities.diag() - probabilities.outer(probabilities), atol=2e-3
    )


@pytest.mark.parametrize(
    ("loss", "outputs"),
    [(CrossEntropy(), 1), (CrossEntropy(), 3), *((loss, 1) for loss in REGRESSION_LOSSES)],
)
def test_loss_gradient_matches_autograd_for_tensors_and_arrays(loss, outputs):
    rng = np.random.default_rng(0)
    scores, y = rng.normal(size=(outputs, 9)), rng.dirichlet([1, 1, 1], 9).T[:outputs]
    tensor = torch.tensor(scores, requires_grad=True)
    loss.compute_row_losses(tensor, torch.tensor(y)).sum().backward()
    np.testing.assert_allclose(loss.compute_gradient(scores, y), tensor.grad, atol=1e-9)
    np.testing.assert_allclose(loss.compute_gradient(tensor.detach(), torch.tensor(y)), tensor.grad)
