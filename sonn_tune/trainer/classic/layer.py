"""Classic growth (GMDH): every candidate is fitted to the target, and survivors are frozen."""

from bisect import bisect
from collections import deque
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, groupby

import numpy as np
import torch
from torch import Tensor

from sonn_tune.errors import InputError
from sonn_tune.model.blocks import Block
from sonn_tune.model.network import Head, Network
from sonn_tune.trainer.candidates.selection import select_by_criterion, select_by_novelty
from sonn_tune.trainer.classic.candidates import Candidates, ScaledTarget
from sonn_tune.trainer.classic.classification_criterion import compute_cross_entropy
from sonn_tune.trainer.classic.head import fit_head
from sonn_tune.trainer.classic.pool import Pool
from sonn_tune.trainer.context import GrownLayer, TrainingContext

# Selection by novelty compares this many of the best candidates, on as many dev rows as fit in
# `_MAX_CELL_COUNT`.
_MAX_COMPARED_COUNT = 4096
_MAX_CELL_COUNT = 1 << 23
_CHUNK_ROW_COUNT = 1 << 14  # Rows evaluated at once.


class ClassicGrowth:
    def __init__(self, context: TrainingContext) -> None:
        self._context, self._settings = context, context.config.train
        self._target = ScaledTarget.from_context(context)
        features = torch.cat([context.train.fixed_inputs, context.dev.fixed_inputs], dim=1)
        self._feature_pool = Pool.from_values(0, features, len(context.train))
        self._pool = replace(self._feature_pool, z=features.new_empty(0))
        older_layer_count = context.config.model.shortcut.prev_layers or 0
        self._layer_pools: deque[Pool] = deque(
            maxlen=None if older_layer_count == "all" else 1 + older_layer_count
        )
        self._blocks: list[Block] = []
        self._node_count, self._layer_index = len(features), 0

    @torch.inference_mode()
    def add_layer(self) -> GrownLayer | None:
        """Add a layer. Return None if all candidates diverge or exceed `model.max_parameters`."""
        context, model_settings = self._context, self._context.config.model
        shortcut = (
            [self._feature_pool]
            if model_settings.shortcut.raw_features or not self._layer_pools
            else []
        )
        pool = self._pool = Pool.concatenate([*self._layer_pools, *shortcut], self._pool)
        families = [
            Candidates(context, entry, pool, self._target, self._layer_index)
            for entry in model_settings.ref_functions
        ]
        criteria = torch.cat([self._compute_criteria(family) for family in families])
        selected = self._select_survivors(families, criteria)
        if not len(selected):
            return None
        errors = criteria[selected]
        error = float(errors.mean() if self._settings.layer_err_criterion == "avg" else errors[0])
        self._layer_pools.append(self._add_survivors(families, selected, pool))
        self._layer_index += 1
        build_network = cache(
            partial(self._build_network, tuple(self._blocks), self._layer_pools[-1])
        )
        max_parameters = model_settings.max_parameters
        if (
            not max_parameters
            or (parameter_count := build_network().remove_unused_nodes().max_parameter_count)
            <= max_parameters
        ):
            return GrownLayer(error, build_network)
        if self._layer_index == 1:
            raise InputError(
                f"The first layer has {parameter_count} parameters, more than "
                "model.max_parameters allows. Raise that limit, or choose a smaller family."
            )
        return None

    def _compute_criteria(self, candidates: Candidates) -> Tensor:
        context, criterion_type = self._context, self._settings.criterion_type
        error_weight = {"validate": 1.0, "bias": 0.0}.get(
            criterion_type, self._settings.error_alpha
        )
        error = (
            candidates.compute_squared_error()
            if context.task == "regression"
            else compute_cross_entropy(context, candidates)
        )
        if error_weight < 1:
            error = error_weight * error + (1 - error_weight) * candidates.compute_bias_criterion()
        return error / context.null_loss

    def _select_survivors(self, families: list[Candidates], criteria: Tensor) -> Tensor:
        """Return the survivors' indices into the concatenated candidates, best first."""
        context, method = self._context, self._settings.neuron_selection_method
        survivor_count = context.config.model.nbest_neurons
        ranked = select_by_criterion(
            criteria, survivor_count if method == "plain" else _MAX_COMPARED_COUNT
        )
        if method == "plain" or not len(ranked):
            return ranked
        rows = len(context.train) + context.dev.get_spaced_indices(_MAX_CELL_COUNT // len(ranked))
        sorted_indices, order = ranked.sort()
        groups = _group_by_family(families, sorted_indices)
        outputs = torch.cat(
            [
                candidates.compute_outputs(batch, rows)
                for candidates, indices in groups
                for batch in indices.split(64)
            ]
        )
        threshold = None if method == "omp" else self._settings.neuron_selection_orth_threshold
        selected = select_by_novelty(outputs[order.argsort()], survivor_count, threshold)
        return ranked[sorted(selected)]

    def _add_survivors(self, families: list[Candidates], selected: Tensor, pool: Pool) -> Pool:
        """Append the `selected` candidates to the network in order, and return their pool."""
        groups = _group_by_family(families, selected)
        family_nodes = {}
        for family in {candidates.family: None for candidates, _ in groups}:
            family_nodes[family] = pool.nodes
            if (adapter := pool.build_adapter(family, self._layer_index)) is not None:
                family_nodes[family] = self._append_block(adapter) + np.arange(len(adapter))
        first_node = self._node_count
        for candidates, indices in groups:
            self._append_block(
                candidates.build_block(indices, self._layer_index, family_nodes[candidates.family])
            )
        values = pool.z.new_empty(len(selected), pool.z.shape[1])
        for start in range(0, values.shape[1], _CHUNK_ROW_COUNT):
            chunk = slice(start, start + _CHUNK_ROW_COUNT)
            outputs = [candidates.compute_outputs(indices, chunk) for candidates, indices in groups]
            torch.cat(outputs, out=values[:, chunk])
        return Pool.from_values(first_node, values, len(self._context.train))

    def _append_block(self, block: Block) -> int:
        """Append `block` to the network, and return the index of its first node."""
        self._blocks.append(block)
        self._node_count += len(block)
        return self._node_count - len(block)

    def _build_network(self, blocks: tuple[Block, ...], last_pool: Pool) -> Network:
        context = self._context
        reads_whole_layer = (
            context.config.model.use_output_projection or context.task == "multiclass"
        )
        if reads_whole_layer or context.task == "binary":
            head = fit_head(context, last_pool, len(last_pool.nodes) if reads_whole_layer else 1)
        else:
            head = Head(last_pool.nodes[:1], np.ones((1, 1)), np.zeros(1))
        return Network(context.task, context.inputs, blocks, head).remove_unused_nodes(inputs=False)


def _group_by_family(
    families: list[Candidates], selected: Tensor
) -> list[tuple[Candidates, Tensor]]:
    """Split `selected` into consecutive groups of one family, with indices local to that family."""
    offsets = list(accumulate((len(family.reads) for family in families), initial=0))
    groups = groupby(selected.tolist(), lambda index: bisect(offsets, index) - 1)
    return [
        (families[i], selected.new_tensor([index - offsets[i] for index in group]))
        for i, group in groups
    ]
