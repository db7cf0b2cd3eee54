"""The job that refits a trained network or formula to the rows of a problem."""

from contextlib import suppress

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.errors import DivergedError
from sonn_tune.model.network import Network
from sonn_tune.training.problem import Problem


def refit_network_job(
    problem: Problem,
    network: Network,
    deadline: float | None,
    *,
    config: TrainerConfig,
    relative_loss: float,
    seed: int = 0,
) -> Network:
    """Refit `network` under `config`, or return it unchanged if that diverges.

    `relative_loss` is its loss on new rows over that of the best constant, and sets the penalty.
    """
    from sonn_tune.training.fit import refit_network
    from sonn_tune.training.trainer_inputs import build_examples, resolve_config

    config = resolve_config(problem, config, 2, seed)
    with suppress(DivergedError):
        rows = build_examples(problem, config, problem.rows)
        return refit_network(config, network, rows, relative_loss, deadline)
    return network
