"""The left-to-right layout of a network, which the page renders as SVG."""

from dataclasses import dataclass, field

import numpy as np

from sonn_tune.export.program import list_node_names
from sonn_tune.model.arrays import Floats
from sonn_tune.model.network import Network
from sonn_tune.model.schema import Schema
from sonn_tune.report.charts import abbreviate_names, truncate_text

_WIDTH, _FEATURE_X, _OUTPUT_X, _TOP_MARGIN = 1060, 190, 910, 34
_MAX_FEATURE_NODE_COUNT = 24


@dataclass
class DiagramNode:
    """`contribution` is the node's direct effect on the output, relative to the largest one."""

    label: str
    x: float
    y: float
    contribution: float = 0.0
    sources: list[DiagramNode] = field(default_factory=list)


@dataclass(frozen=True)
class NetworkDiagram:
    width: int
    height: int
    feature_nodes: list[DiagramNode]
    neuron_nodes: list[DiagramNode]
    output_node: DiagramNode
    x_by_layer: dict[int, float]


def build_network_diagram(
    schema: Schema, network: Network, ranked_features: list[int], x: Floats
) -> NetworkDiagram:
    """Lay out `network` with `ranked_features` first, measuring contributions on the rows `x`.

    Features beyond `_MAX_FEATURE_NODE_COUNT` share the last feature node.
    """
    used_features = dict.fromkeys(source.feature for source in network.inputs)
    features = [*{i: None for i in ranked_features if i in used_features} | used_features]
    names = [schema.features[index].name for index in features[:_MAX_FEATURE_NODE_COUNT]]
    labels = abbreviate_names(names, 26)
    if len(features) > _MAX_FEATURE_NODE_COUNT:
        labels[-1] = f"{len(features) - _MAX_FEATURE_NODE_COUNT + 1:,} more"
    neuron_layers = [block.layer for block in network.blocks for _ in block.reads]
    height = min(600, 23 * max(12, len(labels), *np.bincount(neuron_layers or [0]).tolist()))
    feature_nodes = [
        DiagramNode(label, _FEATURE_X, y)
        for label, y in zip(labels, _compute_y_positions(len(labels), height), strict=True)
    ]
    node_by_feature = {
        feature: feature_nodes[min(rank, _MAX_FEATURE_NODE_COUNT - 1)]
        for rank, feature in enumerate(features)
    }
    nodes = [node_by_feature[source.feature] for source in network.inputs]

    layers = sorted(set(neuron_layers))
    x_positions = np.linspace(_FEATURE_X, _OUTPUT_X, len(layers) + 2)[1:-1].round(1).tolist()
    x_by_layer = dict(zip(layers, x_positions, strict=True))
    y_positions = {}
    for layer in layers:
        # Layers are staggered, so that an edge does not appear to end at a neuron that it passes.
        offset = 0.2 + 0.6 * (layer * 0.382 % 1)
        y_positions[layer] = iter(_compute_y_positions(neuron_layers.count(layer), height, offset))
    symbols = iter(list_node_names(schema, network)[len(nodes) :])
    for block in network.blocks:
        function_name = ", then ".join(filter(None, [block.family.name, block.activation]))
        for source_indices in block.reads:
            sources = list({id(nodes[i]): nodes[i] for i in source_indices}.values())
            source_names = ", ".join(node.label.partition(": ")[0] for node in sources)
            label = f"{next(symbols)}: {function_name}, of {truncate_text(source_names, 120)}"
            y = next(y_positions[block.layer])
            nodes.append(DiagramNode(label, x_by_layer[block.layer], y, sources=sources))

    contributions = _compute_contributions(network, x)
    for index, contribution in zip(network.head.reads, contributions, strict=True):
        nodes[index].contribution = max(nodes[index].contribution, contribution)
    neuron_nodes = nodes[len(network.inputs) :]
    output_node = DiagramNode(
        truncate_text(schema.target, 18),
        _OUTPUT_X,
        _compute_y_positions(1, height)[0],
        sources=[node for node in feature_nodes + neuron_nodes if node.contribution],
    )
    return NetworkDiagram(
        _WIDTH, height + _TOP_MARGIN + 8, feature_nodes, neuron_nodes, output_node, x_by_layer
    )


def _compute_y_positions(node_count: int, height: int, offset: float = 0.5) -> list[float]:
    """Space `node_count` nodes evenly over `height`, shifted by `offset` of their spacing."""
    return [round(_TOP_MARGIN + height * (i + offset) / node_count, 1) for i in range(node_count)]


def _compute_contributions(network: Network, x: Floats) -> list[float]:
    """Return the standard deviation of each head term on `x`, relative to the largest."""
    head, node_values = network.head, network.compute_input_nodes(x)
    network.compute_scores_from_nodes(node_values)  # Fills in the neurons' rows of `node_values`.
    deviations = node_values[head.reads].std(axis=1) * np.linalg.norm(head.weights, axis=1)
    return (deviations / (deviations.max(initial=0.0) or 1.0)).tolist()
