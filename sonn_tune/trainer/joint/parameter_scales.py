"""The characteristic scale of each parameter, for learning rates and damping."""

import torch
from torch import Tensor

from sonn_tune.trainer.joint.graph import Graph

# Relative to a neuron weight: curve values, regression head weights and logit head weights.
_TABLE_SCALE = 0.2
_VALUE_SCALE = 0.3
_LOGIT_SCALE = 1.5


def compute_parameter_scales(graph: Graph) -> Tensor:
    """Return the step scale of each parameter of `graph`."""
    scales = torch.ones_like(graph.initial_theta)
    scales[: graph.table_entry_count] = _TABLE_SCALE
    scales[graph.head_span] = _VALUE_SCALE if graph.task == "regression" else _LOGIT_SCALE
    for stage in graph.stages:
        if stage.block.family.name == "bump":
            # The steps of a bump's centre and width are proportional to its width.
            sharpness = (
                graph.initial_theta[stage.span]
                .view(len(stage.block), 2, -1)[:, 1]
                .abs()
                .clamp(min=1)
            )
            scales[stage.span] = torch.stack([1 / sharpness, sharpness], dim=1).view(-1)
    return scales
