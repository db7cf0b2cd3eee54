"""Monotonicity constraints, enforced through the signs of the parameters.

A monotone feature enters through a non-decreasing curve. Only the head and `linear` neurons read
that curve, with weights of the feature's sign, and such a neuron has a non-negative head weight.
Since tanh is odd, the last constraint loses no generality.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sonn_tune.model.arrays import Floats
from sonn_tune.model.blocks import Block
from sonn_tune.model.inputs import Curve
from sonn_tune.model.network import Network
from sonn_tune.trainer.device import to_array
from sonn_tune.trainer.joint.graph import Graph


def compute_node_signs(
    network: Network, signs: Mapping[int, int], keep_zeros: bool = False
) -> Floats:
    """Return the required sign of the weights on each node, or 0 if they are unconstrained.

    `signs` maps features to 1 or -1. With `keep_zeros`, zero weights stay zero and are ignored.
    """
    required_signs = np.zeros(len(network.inputs) + network.neurons)
    for node, source in enumerate(network.inputs if signs else ()):
        # A missing-value indicator has one knot and is not ordered.
        if isinstance(source, Curve) and (source.knots is None or len(source.knots) > 1):
            required_signs[node] = signs.get(source.feature, 0)
    for level in network.levels if signs else ():
        is_active = level.block.active_read_mask | (not keep_zeros)
        required_signs[level.writes] = (required_signs[level.block.reads] * is_active).any(axis=1)
    return required_signs


def zero_violating_slopes(candidates: Block, required_signs: Floats) -> Block:
    """Return the `linear` `candidates` with slopes that violate `required_signs` set to 0."""
    weights = candidates.weights.copy()
    weights[:, 1:][weights[:, 1:] * required_signs[candidates.reads] < 0] = 0
    return replace(candidates, weights=weights)


def project_head(
    weights: Floats, bias: Floats, head_inputs: Tensor, required_signs: Floats
) -> tuple[Floats, Floats]:
    """Return the head `weights` and `bias` with `required_signs` whose output changes least.

    `head_inputs` holds the values of the nodes, followed by the constant 1.
    """
    head_inputs = head_inputs.double()
    gram = head_inputs @ head_inputs.T
    gram.diagonal().add_(1.0)
    cone = Cone(head_inputs.new_tensor([*required_signs, 0]))
    head = head_inputs.new_tensor(np.append(weights, bias))
    projected = to_array(cone.project_parameters(head, torch.linalg.cholesky_ex(gram).L))
    return projected[:-1, None], projected[-1:]


@dataclass(frozen=True)
class Cone:
    """The vectors with `signs` (0 is unconstrained) that are non-decreasing on `curve_spans`."""

    signs: Tensor
    curve_spans: tuple[slice, ...] = ()

    @classmethod
    def from_graph(cls, graph: Graph, feature_signs: Mapping[int, int]) -> Self | None:
        """Return the cone in which `graph` is monotone, or None if nothing is constrained."""
        required_signs = compute_node_signs(graph.network, feature_signs, graph.keep_zeros)
        if not required_signs.any():
            return None
        signs = np.zeros(len(graph.initial_theta))
        for stage in graph.stages:
            if stage.block.family.name == "linear":
                weight_signs = signs[stage.span].reshape(len(stage.block), -1)
                weight_signs[:, 1:] = required_signs[stage.block.reads]
        signs[graph.head_span][:-1] = required_signs[graph.network.head.reads]
        offsets = np.cumsum([0, *map(len, graph.value_tables)]).tolist()
        # A table's last entry is for missing cells.
        curve_spans = (
            slice(offsets[i], offsets[i + 1] - 1)
            for i in range(len(offsets) - 1)
            if required_signs[i]
        )
        return cls(graph.initial_theta.new_tensor(signs), tuple(curve_spans))

    def clamp_parameters(self, theta: Tensor) -> Tensor:
        """Return a nearby vector that is exactly feasible. A feasible `theta` is unchanged."""
        theta = theta.masked_fill(theta * self.signs < 0, 0.0)
        for span in self.curve_spans:
            values = theta[span]
            theta[span] = (values.cummax(0).values + values.flip(0).cummin(0).values.flip(0)) / 2
        return theta

    def project_parameters(self, theta: Tensor, factor: Tensor) -> Tensor:
        """Return the feasible minimizer of a quadratic loss with unconstrained minimum `theta`.

        `factor` is the Hessian's Cholesky factor. The dual problem is non-negative least squares.
        """
        slack = self._constraint_matrix @ theta.double()
        if not (slack < 0).any():
            return theta
        from scipy.optimize import nnls  # Slow to import, and rarely needed.

        factor = factor.double()
        normals = torch.linalg.solve_triangular(factor, self._constraint_matrix.T, upper=False)
        # If rounding makes the dual problem singular, only the clamping applies.
        with suppress(RuntimeError, ValueError):
            dual_factor = torch.linalg.cholesky(normals.T @ normals)
            violation = -slack[:, None]
            dual_target = torch.linalg.solve_triangular(dual_factor, violation, upper=False)[:, 0]
            multipliers = slack.new_tensor(
                nnls(dual_factor.T.cpu().numpy(), dual_target.cpu().numpy())[0]
            )
            correction = torch.linalg.solve_triangular(
                factor.T, normals @ multipliers[:, None], upper=True
            )
            is_active = (self.signs != 0) & self._constraint_matrix[multipliers > 0].any(0)
            theta = (theta + correction[:, 0].to(theta)).masked_fill(is_active, 0.0)
        return self.clamp_parameters(theta)

    @cached_property
    def _constraint_matrix(self) -> Tensor:
        """The matrix C for which the cone is `C @ theta >= 0`."""
        identity = torch.eye(len(self.signs), dtype=torch.float64, device=self.signs.device)
        differences = (identity[span].diff(dim=0) for span in self.curve_spans)
        return torch.cat([self.signs.double().diag()[self.signs != 0], *differences])
