"""Candidates of residual growth that are fitted to the residual by least squares."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.blocks import Block
from sonn_tune.model.families import Family
from sonn_tune.trainer.candidates.centres import fit_centres
from sonn_tune.trainer.candidates.fit import find_best_mix, fit_candidates
from sonn_tune.trainer.candidates.moments import compute_moments
from sonn_tune.trainer.candidates.selection import SHORTLIST_FACTOR, select_by_criterion
from sonn_tune.trainer.candidates.tuples import sample_tuples, sample_weighted_tuples
from sonn_tune.trainer.device import to_array
from sonn_tune.trainer.joint.regularization import compute_degree_penalty
from sonn_tune.trainer.joint.terms import compute_weighted_sum

_RIDGE_ROW_COUNT = 3.0  # A weak prior, in equivalent rows. Joint steps refit the survivors.


@dataclass(frozen=True)
class Residual:
    """The node values, the Newton step of the scores and the row weights, on a sample of rows.

    The step is `scale * target`, with `target` of unit RMS. `importance` holds the sampling weights
    of the nodes.
    """

    nodes: Tensor
    target: Tensor
    weight: Tensor
    scale: float
    importance: Floats

    def select_nodes(self, node_indices: Indices) -> Residual:
        """Return the residual with only the nodes at `node_indices`."""
        if len(node_indices) == len(self.nodes):
            return self
        return replace(
            self, nodes=self.nodes[node_indices], importance=self.importance[node_indices]
        )


def fit_residual_candidates(
    family: Family,
    train: Residual,
    monitored: Residual,
    config: TrainerConfig,
    rng: np.random.Generator,
) -> Block:
    """Return the best fits to the residual, scaled to the nearly linear range of tanh."""
    input_tuples = _select_input_tuples(family, train, config.model.max_neuron_models, rng)
    reads = torch.as_tensor(input_tuples, device=train.nodes.device)
    fixed = fit_centres(family, train.nodes, reads, rng)
    moments = monitored_moments = compute_moments(
        family, train.nodes, reads, fixed, train.target, train.weight
    )
    if monitored is not train:
        monitored_moments = compute_moments(
            family, monitored.nodes, reads, fixed, monitored.target, monitored.weight
        )
    penalty = (
        moments.gram.new_tensor(compute_degree_penalty(family)).diag()
        * _RIDGE_ROW_COUNT
        / len(train.weight)
    )
    if len(train.target) > 1:
        mix = find_best_mix(moments, penalty)
        moments = moments.project_targets(mix)
        monitored_moments = monitored_moments.project_targets(mix)
    weights = fit_candidates(moments, monitored_moments, penalty, config.train)
    gain = moments.target_moment.view(-1) - moments.compute_loss(weights)
    shortlist = select_by_criterion(-gain, SHORTLIST_FACTOR * config.model.nbest_neurons)
    reads, weights = reads[shortlist], weights[shortlist].to(train.nodes)
    fixed = None if fixed is None else fixed[shortlist]

    output = compute_weighted_sum(family, train.nodes[reads.T], weights, fixed)
    mean = output.mean(1, keepdim=True)
    deviation = (output - mean).square().mean(1, keepdim=True).sqrt()
    weights = (weights - mean * weights.new_tensor(family.constant_weights)) / (
        2 * deviation + 1e-6
    )
    fixed_array = None if fixed is None else to_array(fixed)
    return Block(0, family, to_array(reads), to_array(weights), "tanh", fixed_array)


def _select_input_tuples(
    family: Family, train: Residual, max_count: int | None, rng: np.random.Generator
) -> Indices:
    """Return input tuples. If pairs must be sampled, half of them come from `screen_pairs`."""
    node_count = len(train.nodes)
    if family.dim != 2 or max_count is None or node_count * (node_count - 1) <= 2 * max_count:
        return sample_tuples(node_count, family.dim, max_count, rng)
    screened_pairs = screen_pairs(train.nodes, train, (max_count + 1) // 2, rng)
    return np.unique(
        np.vstack(
            [screened_pairs, sample_weighted_tuples(train.importance, 2, max_count // 2, rng)]
        ),
        axis=0,
    )


def screen_pairs(
    nodes: Tensor, train: Residual, pair_count: int, rng: np.random.Generator
) -> Indices:
    """Return the `pair_count` pairs of `nodes` whose product correlates most with the residual."""
    z = nodes - nodes.mean(1, keepdim=True)
    z /= z.norm(dim=1, keepdim=True) + 1e-6
    projected_target = (
        train.target.new_tensor(rng.standard_normal(len(train.target))) @ train.target
    )
    correlations = (
        ((z * (projected_target * train.weight)) @ z.T).abs_().add_(1e-20).triu_(1).view(-1)
    )
    return np.stack(np.divmod(to_array(correlations.topk(pair_count).indices), len(nodes)), axis=1)
