"""The input and the output of one formula search job."""

from collections.abc import Sequence
from dataclasses import dataclass

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.final.candidate import RefitJob
from sonn_tune.model.network import Network


@dataclass(frozen=True)
class FormulaJobConfig:
    """A search of `layer_count` layers within each of the decreasing `size_limits`."""

    config: TrainerConfig
    size_limits: Sequence[int]
    initial_networks: Sequence[Network]
    layer_count: int


@dataclass(frozen=True)
class FormulaResult:
    """A formula fitted to all rows, and the same formula fitted to each fold.

    `complexity` counts its parameters and operations, which were all chosen on the searched rows.
    `method` says how it was found. `refit_job` is None if sparse growth refits it.
    """

    network: Network
    fold_networks: tuple[Network, ...]
    description_length: float
    complexity: float
    method: str = "a formula, found term by term"
    refit_job: RefitJob | None = None
