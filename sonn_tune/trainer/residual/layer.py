"""Residual growth: each layer fits the residual, then all parameters are optimized jointly."""

import math
from dataclasses import replace

import numpy as np
import torch

from sonn_tune.config.trainer import FamilySettings
from sonn_tune.model.arrays import Floats
from sonn_tune.model.blocks import Block
from sonn_tune.model.network import Head, Network
from sonn_tune.trainer.candidates.tuples import build_family
from sonn_tune.trainer.context import GrownLayer, TrainingContext
from sonn_tune.trainer.device import to_array
from sonn_tune.trainer.joint.kernels import evaluate_blocks
from sonn_tune.trainer.joint.refinement import Evaluation
from sonn_tune.trainer.monotone import compute_node_signs, project_head, zero_violating_slopes
from sonn_tune.trainer.residual.initialization import (
    RANDOMLY_INITIALIZED_FAMILIES,
    initialize_candidates,
)
from sonn_tune.trainer.residual.proposals import Residual, fit_residual_candidates, screen_pairs
from sonn_tune.trainer.residual.survivors import select_survivors
from sonn_tune.trainer.samples import Sample

# Candidates are scored on a fraction of the train rows: between one and two times a minimum size.
_SAMPLE_FRACTION = 0.25
_BASE_ROW_COUNT, _ROWS_PER_SURVIVOR = 1500, 75
# Randomly initialized candidates per family: the default if `model.max_neuron_models` is null, a
# bound on the size of their Gram matrix, and the minimum per survivor.
_DEFAULT_CANDIDATE_COUNT, _MAX_CANDIDATE_COUNT, _CANDIDATES_PER_SURVIVOR = 200, 1000, 3
# With fewer rows, scoring all candidates would take longer than the joint steps.
_ALL_CANDIDATES_ROW_COUNT = 20_000
_MIN_BUDGET_LAYER_COUNT = 8  # `model.max_parameters` is divided over at least this many layers.
# With more inputs, random tuples rarely contain a purely interacting pair.
_PAIR_SCREENING_THRESHOLD = 24
# Steps on the head and curves before the first layer, and the relative error that their penalty
# assumes.
_INITIAL_STEP_COUNT = 2
_INITIAL_ERROR = 0.3
# Otherwise confidently misclassified rows would dominate the Newton step.
_MIN_RELATIVE_CURVATURE = 0.1
_MIN_IMPORTANCE = 0.3  # Relative to the mean, since an input may matter only in an interaction.
# Used if all inputs are monotone and no `linear` family is configured.
_FALLBACK_FAMILY = FamilySettings(name="linear", dim=16)


class ResidualGrowth:
    """Grows from the network `start`, in the units of `context`, or else from a constant."""

    def __init__(self, context: TrainingContext, start: Network | None = None) -> None:
        self._context, self._config = context, context.config
        initial_network = start.with_full_head() if start else context.build_constant_network()
        self._has_layer = self._has_discarded_layer = False
        self._evaluation = self._refine_network(
            initial_network, _INITIAL_STEP_COUNT, _INITIAL_ERROR
        )

    @torch.inference_mode()
    def add_layer(self) -> GrownLayer | None:
        """Add a layer to the best network so far.

        Return None if no candidate reduces the loss within the parameter budget.
        """
        network = self._evaluation.build_network()
        residual = self._compute_residual(self._context.train)
        node_signs = compute_node_signs(network, self._config.model.monotone_signs)
        blocks = [block for block in self._propose_candidates(residual, node_signs) if len(block)]
        extended_network = (
            self._add_survivors(network, blocks, residual, node_signs) if blocks else None
        )
        if extended_network is None and (self._has_layer or not blocks):
            return None
        # After a discarded layer, growth is probably over, so a layer must help at once. The
        # evidence criterion restarts with each layer, so its earlier value is not comparable.
        has_baseline = self._has_discarded_layer and self._config.train.penalty == "fixed"
        evaluation = self._refine_network(
            extended_network or network,
            self._config.train.refine_steps,
            self._relative_error,
            self._evaluation.loss if has_baseline else None,
        )
        self._has_discarded_layer = self._has_layer and not evaluation.loss <= self._evaluation.loss
        if not self._has_discarded_layer:
            self._evaluation, self._has_layer = evaluation, True
        return GrownLayer(evaluation.loss / self._context.null_loss, evaluation.build_network)

    @property
    def _relative_error(self) -> float:
        return self._evaluation.loss / self._context.null_loss

    def _refine_network(
        self,
        network: Network,
        step_count: int,
        relative_error: float,
        baseline_loss: float | None = None,
    ) -> Evaluation:
        context = self._context
        return context.refiner.refine_network(
            network,
            step_count,
            context.compute_ridge(relative_error),
            context.dev,
            baseline_loss=baseline_loss,
        )

    def _compute_residual(self, rows: Sample) -> Residual:
        """Return the Newton step of the scores on a random slice of `rows`."""
        graph, theta, loss = self._evaluation.graph, self._evaluation.theta, self._context.loss
        min_size = _BASE_ROW_COUNT + _ROWS_PER_SURVIVOR * self._config.model.nbest_neurons
        sample_size = int(np.clip(_SAMPLE_FRACTION * len(rows), min_size, 2 * min_size))
        start = int(self._context.rng.integers(max(1, len(rows) - sample_size)))
        rows = rows[start : start + sample_size]
        scores, network_pass = graph.forward(theta, rows)
        descent, curvature = (
            -loss.compute_gradient(scores, rows.y),
            loss.compute_curvature(scores, rows.y),
        )
        curvature = curvature.clamp(min=_MIN_RELATIVE_CURVATURE * curvature.mean() + 1e-6)
        weight = curvature * (rows.weight + 1e-9)
        weight /= weight.mean()
        target = descent / curvature
        scale = float((target.square().sum(0) * weight).mean().sqrt()) + 1e-12

        nodes, input_span = network_pass.get_node_values(), slice(graph.input_count)
        input_gradient = network_pass.compute_input_gradient(descent)
        effect = to_array(input_gradient.norm(dim=1) * nodes[input_span].std(1, correction=0))
        importance = np.ones(len(nodes))
        importance[input_span] = _MIN_IMPORTANCE + effect / (effect.mean() + 1e-30)
        return Residual(nodes, target / scale, weight, scale, importance)

    def _propose_candidates(self, train: Residual, node_signs: Floats) -> list[Block]:
        """Return one block of candidates per family, for the residual `train`."""
        context = self._context
        config = self._config
        input_count = self._evaluation.graph.input_count
        monitored = self._compute_residual(context.dev) if config.train.uses_dev_loss else train
        squared_residuals = to_array(train.target.square().sum(0) * train.weight.square())
        input_values = train.nodes[:input_count].cpu().numpy()
        importance = train.importance[:input_count].copy()
        if input_count > _PAIR_SCREENING_THRESHOLD:
            best_pair = screen_pairs(train.nodes[:input_count], train, 1, context.rng)
            importance[best_pair] += input_count / 4
        entries = [*config.model.ref_functions]
        entries += [
            entry.model_copy(update={"dim": 2})
            for entry in entries
            if entry.name == "bump" and entry.pairs and min(entry.dim, input_count) > 2
        ]
        candidate_count = self._choose_candidate_count(len(entries))

        def propose_block(entry: FamilySettings) -> Block:
            # Only `linear` neurons can be constrained, so no other family reads a monotone node.
            nodes = np.flatnonzero((node_signs == 0) | (entry.name == "linear"))
            if entry.name in RANDOMLY_INITIALIZED_FAMILIES:
                nodes = nodes[nodes < input_count]
                family = build_family(entry, len(nodes))
                sample = input_values[nodes], squared_residuals, importance[nodes]
                block = initialize_candidates(
                    family, candidate_count, len(context.train), *sample, context.rng
                )
            else:
                rows = train.select_nodes(nodes)
                monitored_rows = rows if monitored is train else monitored.select_nodes(nodes)
                block = fit_residual_candidates(
                    build_family(entry, len(nodes)), rows, monitored_rows, config, context.rng
                )
            block = replace(block, reads=nodes[block.reads])
            return zero_violating_slopes(block, node_signs) if entry.name == "linear" else block

        if node_signs[:input_count].all():
            entries = [entry for entry in entries if entry.name == "linear"] or [_FALLBACK_FAMILY]
        return [propose_block(entry) for entry in entries]

    def _choose_candidate_count(self, family_count: int) -> int:
        """Return the number of randomly initialized candidates for each of the families."""
        settings = self._config.model
        max_count = min(
            settings.max_neuron_models or _DEFAULT_CANDIDATE_COUNT, _MAX_CANDIDATE_COUNT
        )
        fraction = max(1 / family_count, len(self._context.train) / _ALL_CANDIDATES_ROW_COUNT)
        min_count = _CANDIDATES_PER_SURVIVOR * settings.nbest_neurons
        return min(max_count, max(math.ceil(fraction * max_count), min_count))

    def _add_survivors(
        self, network: Network, blocks: list[Block], residual: Residual, node_signs: Floats
    ) -> Network | None:
        """Return `network` with the best of `blocks` added, or None if none is selected."""
        parameter_budget = math.inf
        if max_parameters := self._config.model.max_parameters:
            max_cost = max(block.parameter_matrix.shape[1] for block in blocks) + len(
                residual.target
            )
            parameter_budget = min(
                max_parameters - network.max_parameter_count,
                max(max_parameters // _MIN_BUDGET_LAYER_COUNT, max_cost),
            )
        survivors = select_survivors(
            blocks, residual, node_signs, self._config.model.nbest_neurons, parameter_budget
        )
        if not survivors.blocks:
            return None
        head = np.vstack([network.head.weights - survivors.correction[:-1], survivors.weights])
        bias = network.head.bias - survivors.correction[-1]
        if node_signs.any():
            new_nodes = evaluate_blocks(survivors.blocks, residual.nodes)
            head_inputs = torch.cat([residual.nodes, new_nodes, torch.ones_like(new_nodes[:1])])
            new_signs = [node_signs[block.reads].any(axis=1) for block in survivors.blocks]
            head, bias = project_head(
                head,
                bias,
                head_inputs * residual.weight.sqrt(),
                np.concatenate([node_signs, *new_signs]),
            )
        new_blocks = [replace(block, layer=network.depth) for block in survivors.blocks]
        return replace(
            network,
            blocks=(*network.blocks, *new_blocks),
            head=Head(np.arange(len(head)), head, bias),
        )
