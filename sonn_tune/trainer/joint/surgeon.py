"""Optimal brain surgeon: prunes weights, neurons, knots and category levels of low saliency."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.inputs import Curve, Lookup
from sonn_tune.model.network import Network
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.device import multiply_transposed, to_array
from sonn_tune.trainer.joint.graph import Graph
from sonn_tune.trainer.joint.levenberg_marquardt import sample_class_pairs
from sonn_tune.trainer.joint.parameter_scales import compute_parameter_scales

_JACOBIAN_ROW_COUNT = 3000
_MAX_HEAD_ROW_COUNT = 10_000
# The Hessian is approximated as block diagonal, with blocks of this size.
_HESSIAN_BLOCK_SIZE = 500
_MAX_LEVEL_COUNT = 300  # Levels are pruned individually only if they fit in one Hessian block.
_DAMPING = 0.004  # Relative to the loss. It keeps updates in the range of the quadratic model.


class Removal(NamedTuple):
    """The constraint `weights . step[indices] = change`, which removes `saved_count` parameters.

    Parameters at `dependent_indices` are removed with it, so they cannot compensate for it.
    Parameters at `zeroed_indices` are set to 0.
    """

    indices: tuple[int, int, int]
    weights: tuple[float, float, float]
    change: float
    saved_count: float
    dependent_indices: tuple[int, ...] = ()
    zeroed_indices: tuple[int, ...] = ()


def prune_parameters(
    context: TrainingContext, network: Network, complexity_penalty: float, max_count: int
) -> Network:
    """Prune up to about `max_count` parameters, where the loss increase is small.

    A parameter is pruned if it adds under `complexity_penalty` times the excess loss, which is the
    loss above that of a perfect fit. The others get a second-order correction, but no refit.
    """
    graph = Graph(network, context.learnable_count, context.train.y)
    jacobian, loss = _linearize_loss(context, graph)
    theta, node_removals = to_array(graph.initial_theta), list(_iter_node_removals(graph))
    damping = _DAMPING * loss / to_array(compute_parameter_scales(graph)) ** 2
    cumulative_counts = np.cumsum([len(indices) for indices, _ in node_removals])
    parameter_count = cumulative_counts[-1]
    block_count = -(-parameter_count // _HESSIAN_BLOCK_SIZE)
    block_indices = (cumulative_counts - 1) * block_count // parameter_count
    removal_fraction, removed_knots = max_count / parameter_count, set[int]()
    for block_index in np.unique(block_indices):
        block_entries = [
            node_entry
            for node_entry, node_block_index in zip(node_removals, block_indices, strict=True)
            if node_block_index == block_index
        ]
        active_indices = np.concatenate([indices for indices, _ in block_entries])
        block_jacobian = jacobian[torch.as_tensor(active_indices)]
        hessian = (
            multiply_transposed(block_jacobian, block_jacobian).double().cpu()
            + torch.as_tensor(damping[active_indices]).diag()
        )
        covariance = torch.linalg.inv(hessian).numpy()
        removals = [removal for _, removals in block_entries for removal in removals]
        step, applied = _apply_removals(
            covariance,
            active_indices,
            removals,
            complexity_penalty * loss,
            removal_fraction * len(active_indices),
        )
        theta[active_indices] += step
        theta[[i for removal in applied for i in removal.zeroed_indices]] = 0
        removed_knots |= {removal.indices[0] for removal in applied if not removal.zeroed_indices}
    refitted_theta = _refit_head(context, graph, graph.initial_theta.new_tensor(theta))
    return _drop_unused_entries(graph.build_network(refitted_theta), graph, removed_knots)


def _refit_head(context: TrainingContext, graph: Graph, theta: torch.Tensor) -> torch.Tensor:
    """Refit the head in `theta` by least squares to the scores before pruning.

    This is needed because a bump's output grows exponentially when one of its inputs is removed.
    """
    rows = context.train[:_MAX_HEAD_ROW_COUNT]
    old_scores = graph.compute_scores(graph.initial_theta, rows)
    new_scores, network_pass = graph.forward(theta, rows)
    weight = context.loss.compute_curvature(old_scores, rows.y) * rows.weight
    sqrt_weight = (weight / weight.mean()).sqrt()
    head_inputs = network_pass.get_head_inputs() * sqrt_weight
    gram = multiply_transposed(head_inputs, head_inputs).double()
    cross = ((old_scores - new_scores) * sqrt_weight) @ head_inputs.T
    gram.diagonal().mul_(1 + 1e-4).add_(0.1)
    for head, output_cross in zip(theta[graph.head_span].view(len(cross), -1), cross, strict=True):
        is_nonzero = head != 0
        head[is_nonzero] += torch.linalg.solve(
            gram[is_nonzero][:, is_nonzero], output_cross[is_nonzero].double()
        ).to(head)
    return theta


def _linearize_loss(context: TrainingContext, graph: Graph) -> tuple[torch.Tensor, float]:
    """Return the weighted Jacobian, (parameters, rows), and the excess loss."""
    rows, loss = context.train, context.loss
    scores = graph.compute_scores(graph.initial_theta, rows)
    curvature, weight = loss.compute_curvature(scores, rows.y), rows.weight / rows.weight.sum()
    squared_gradient = loss.compute_gradient(scores, rows.y).square().sum(0)
    excess_loss = squared_gradient / (curvature + 0.01 * curvature.mean())
    # Importance sampling by curvature ensures that rare classes are represented.
    weighted_curvature = curvature * weight
    sampling_rate = _JACOBIAN_ROW_COUNT / weighted_curvature.sum()
    probabilities = (weighted_curvature * sampling_rate).clamp(max=1)
    is_sampled = weight.new_tensor(context.rng.random(len(rows))) < probabilities
    sampled_indices = is_sampled.nonzero()[:, 0]
    rows = rows[sampled_indices]
    scores, network_pass = graph.forward(graph.initial_theta, rows)
    score_gradient = (weighted_curvature / probabilities)[sampled_indices].sqrt()[None]
    if len(scores) > 1:
        uniform = weight.new_tensor(context.rng.random((2, len(rows))))
        score_gradient = score_gradient * sample_class_pairs(loss.predict_mean(scores), uniform)
    return network_pass.compute_jacobian(score_gradient), float(excess_loss @ weight) / 2 + 1e-12


def _iter_node_removals(graph: Graph) -> Iterator[tuple[Indices, list[Removal]]]:
    """Yield each node's parameter indices, head weights included, and its possible removals."""
    network, theta = graph.network, to_array(graph.initial_theta)
    all_indices = np.arange(len(theta))
    head_indices = all_indices[graph.head_span].reshape(len(network.head.bias), -1)
    node_entries: dict[int, tuple[list[int], list[Removal]]] = {}
    start = 0
    for node, (source, table) in enumerate(zip(network.inputs, graph.value_tables, strict=False)):
        if isinstance(source, Curve) and source.knots is not None:
            indices = list(range(start, start + len(source.knots)))
            node_entries[node] = indices, list(_iter_knot_removals(source.knots, indices, theta))
        elif len(table) <= _MAX_LEVEL_COUNT:
            indices = list(range(start, start + len(table) - 1))
            node_entries[node] = indices, _list_weight_removals("lookup", indices, theta)
        start += len(table)
    for stage in graph.stages:
        neuron_indices = all_indices[stage.span].reshape(len(stage.block), -1).tolist()
        for node, indices in zip(stage.output_nodes.tolist(), neuron_indices, strict=True):
            node_entries[node] = (
                [index for index in indices if theta[index]],
                _list_weight_removals(stage.block.family.name, indices, theta),
            )
    nodes_read_by_neurons = {
        node for block in network.blocks for node in block.reads[block.active_read_mask].tolist()
    }
    head_indices_by_node = dict(
        zip(network.head.reads.tolist(), head_indices.T.tolist(), strict=False)
    )
    yield head_indices[:, -1], []
    for node in range(graph.input_count + network.neurons):
        indices, removals = node_entries.get(node, ([], []))
        head_weight_indices = [
            index for index in head_indices_by_node.get(node, ()) if theta[index]
        ]
        exclusive_indices = () if node in nodes_read_by_neurons else tuple(indices)
        for index in head_weight_indices:
            dependent_indices = exclusive_indices * (len(head_weight_indices) == 1)
            saved_count = 1 + len(exclusive_indices) / len(head_weight_indices)
            removals.append(
                _build_zeroing_removal(index, -theta[index], saved_count, dependent_indices)
            )
        yield np.array(indices + head_weight_indices, np.int64), removals


def _build_zeroing_removal(
    index: int, change: float, saved_count: float, dependent_indices: tuple[int, ...] = ()
) -> Removal:
    return Removal(
        (index,) * 3,
        (1.0, 0.0, 0.0),
        change,
        saved_count,
        dependent_indices,
        (index, *dependent_indices),
    )


def _list_weight_removals(family: str, indices: list[int], theta: Floats) -> list[Removal]:
    if family != "bump":
        return [
            _build_zeroing_removal(index, -theta[index], 1) for index in indices if theta[index]
        ]
    # The exponent is linear in the squared sharpness, so to first order half the change zeroes it.
    index_pairs = zip(indices, indices[len(indices) // 2 :], strict=False)
    return [
        _build_zeroing_removal(sharpness, -theta[sharpness] / 2, 2, (centre,) * bool(theta[centre]))
        for centre, sharpness in index_pairs
        if theta[sharpness]
    ]


def _iter_knot_removals(knots: Floats, indices: list[int], theta: Floats) -> Iterator[Removal]:
    """Yield removals that put an interior knot's value on the line between its neighbours."""
    fractions = np.diff(knots)[:-1] / (knots[2:] - knots[:-2])
    for index, fraction in zip(indices[1:-1], fractions.tolist(), strict=True):
        knot_indices, weights = (index, index - 1, index + 1), (1.0, fraction - 1, -fraction)
        yield Removal(knot_indices, weights, -float(theta[list(knot_indices)] @ weights), 2)


def _apply_removals(
    covariance: Floats,
    active_indices: Indices,
    removals: list[Removal],
    max_saliency: float,
    max_count: float,
) -> tuple[Floats, list[Removal]]:
    """Apply `removals` greedily while their saliency is below `max_saliency`.

    Return the compensating step of the parameters at `active_indices`, and the applied removals.
    """
    step, applied = np.zeros(len(active_indices)), list[Removal]()
    if not removals:
        return step, applied
    local_indices = dict(zip(active_indices.tolist(), range(len(active_indices)), strict=True))
    indices = np.array(
        [[local_indices[index] for index in removal.indices] for removal in removals]
    )
    weights, changes, saved_counts = (
        np.array([removal[field] for removal in removals], float) for field in (1, 2, 3)
    )
    removal_covariances = covariance[indices[:, :, None], indices[:, None, :]]
    variances = np.einsum("ri,rij,rj->r", weights, removal_covariances, weights)
    # The covariance under the constraints so far is `covariance - factors.T @ factors`.
    factors = np.empty((2 * len(active_indices), len(active_indices)))
    constraint_count = 0
    is_removed = np.zeros(len(active_indices), bool)

    def add_constraint(constrained: Indices, coefficients: Floats, change: float) -> None:
        nonlocal constraint_count
        column = (
            coefficients @ covariance[constrained]
            - factors[:constraint_count, constrained] @ coefficients @ factors[:constraint_count]
        )
        variance = coefficients @ column[constrained]
        if variance > 1e-9 * covariance[constrained[0], constrained[0]]:
            step[:] += column * (change - coefficients @ step[constrained]) / variance
            factors[constraint_count] = column / variance**0.5
            variances[:] -= (factors[constraint_count][indices] * weights).sum(axis=1) ** 2
            constraint_count += 1

    def compute_saliencies() -> Floats:
        remaining_changes = changes - (step[indices] * weights).sum(axis=1)
        is_valid = ~is_removed[indices[:, 0]] & (variances > 0)
        return np.where(
            is_valid, remaining_changes**2 / (2 * np.abs(variances) * saved_counts + 1e-300), np.inf
        )

    while max_count > 0 and (saliencies := compute_saliencies()).min() < max_saliency:
        removal = removals[best_index := int(saliencies.argmin())]
        if dependent_indices := [
            local_indices[index]
            for index in removal.dependent_indices
            if not is_removed[local_indices[index]]
        ]:
            for index in dependent_indices:
                add_constraint(np.array([index]), np.ones(1), 0.0)
            is_removed[dependent_indices] = True
            continue  # With these parameters fixed, another removal may have a lower saliency.
        add_constraint(indices[best_index], weights[best_index], removal.change)
        is_removed[indices[best_index, 0]], max_count = True, max_count - removal.saved_count
        applied.append(removal)
    return step, applied


def _drop_unused_entries(network: Network, graph: Graph, removed_knots: set[int]) -> Network:
    """Delete `removed_knots` and the zero-valued category levels from the inputs of `network`."""
    inputs, start = list(network.inputs), 0
    for index, (source, table) in enumerate(zip(inputs, graph.value_tables, strict=False)):
        if isinstance(source, Curve) and source.knots is not None and source.values is not None:
            is_retained = [start + knot not in removed_knots for knot in range(len(source.knots))]
            inputs[index] = replace(
                source, knots=source.knots[is_retained], values=source.values[is_retained]
            )
        elif isinstance(source, Lookup):
            # A lookup needs two levels to remain learnable.
            level_count = max(2, np.count_nonzero(source.values))
            retained_indices = np.sort(np.argsort(source.values == 0, kind="stable")[:level_count])
            inputs[index] = replace(
                source,
                levels=source.levels[retained_indices],
                values=source.values[retained_indices],
            )
        start += len(table)
    return replace(network, inputs=tuple(inputs))
