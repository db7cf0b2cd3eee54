"""Principal components, as a fixed first layer whose neurons replace the inputs."""

from dataclasses import dataclass, replace

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.blocks import Block
from sonn_tune.model.families import Family
from sonn_tune.model.inputs import Curve, Input
from sonn_tune.model.network import Head, Network

_MAX_ROW_COUNT = 5000  # Rows used to estimate the principal axes.
_COMPONENT_DEVIATION = 0.5  # Approximately the standard deviation of a curve's values.
# Relative to the first component. Smaller variances are rounding error.
_MIN_VARIANCE_FRACTION = 1e-10


@dataclass(frozen=True)
class Components:
    """A `block` that reads all `inputs`. The trainer treats its outputs as raw features."""

    inputs: tuple[Input, ...]
    block: Block

    @staticmethod
    def fit(inputs: tuple[Input, ...], x: Floats, component_count: int) -> Components:
        """Fit up to `component_count` whitened components of the standardized `inputs`."""
        x = x[:: 1 + len(x) // _MAX_ROW_COUNT]
        z = np.stack([source.apply(x[:, source.feature]) for source in inputs], axis=1)
        mean, deviation = z.mean(axis=0), np.where(np.ptp(z, axis=0) > 0, z.std(axis=0), 1.0)
        _, singular_values, axes = np.linalg.svd(
            (z - mean) / deviation / len(z) ** 0.5, full_matrices=False
        )
        component_count = min(
            component_count,
            max(
                1,
                int((singular_values**2 > _MIN_VARIANCE_FRACTION * singular_values[0] ** 2).sum()),
            ),
        )
        slopes = (
            _COMPONENT_DEVIATION
            * axes[:component_count]
            / deviation
            / np.maximum(singular_values[:component_count, None], 1e-30)
        )
        reads = np.tile(np.arange(len(inputs)), (component_count, 1))
        weights = np.hstack([-(slopes @ mean)[:, None], slopes])
        return Components(inputs, Block(0, Family("linear", len(inputs)), reads, weights))

    @property
    def features(self) -> tuple[Input, ...]:
        return tuple(map(Curve, range(len(self.block))))

    def compute_values(self, x: Floats) -> Floats:
        component_count = len(self.block)
        head = Head(np.arange(component_count), np.eye(component_count), np.zeros(component_count))
        return self.attach_to(Network("regression", self.features, (), head)).compute_scores(x)

    def attach_to(self, network: Network) -> Network:
        """Convert a `network` over the components into one over the original features."""
        return _shift_node_indices(
            replace(network, inputs=self.inputs), len(self.inputs), self.block
        )

    def detach_from(self, network: Network) -> Network:
        """Remove the component layer from `network`: the inverse of `attach_to`."""
        remainder = replace(network, inputs=self.features, blocks=network.blocks[1:])
        return _shift_node_indices(remainder, -len(self.inputs))


def _shift_node_indices(network: Network, shift: int, *leading_blocks: Block) -> Network:
    blocks = (replace(block, reads=block.reads + shift) for block in network.blocks)
    head = replace(network.head, reads=network.head.reads + shift)
    return replace(network, blocks=(*leading_blocks, *blocks), head=head)
