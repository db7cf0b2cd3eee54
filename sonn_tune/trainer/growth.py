"""The loop that grows a network layer by layer."""

import logging
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Protocol

from torch import Tensor

from sonn_tune.errors import DivergedError, InputError
from sonn_tune.model.network import Network
from sonn_tune.trainer.classic.layer import ClassicGrowth
from sonn_tune.trainer.context import GrownLayer, TrainingContext
from sonn_tune.trainer.device import to_array
from sonn_tune.trainer.growth_rule import GrowthRule
from sonn_tune.trainer.joint.graph import Graph
from sonn_tune.trainer.residual.layer import ResidualGrowth
from sonn_tune.trainer.samples import Sample
from sonn_tune.trainer.sparse.layer import SparseGrowth

logger = logging.getLogger("sonn_tune.trainer")


class Growth(Protocol):
    def add_layer(self) -> GrownLayer | None:
        """Add a layer. Return None if all candidates diverge or exceed `model.max_parameters`."""


GROWTH_MODES: dict[str, Callable[[TrainingContext], Growth]] = {
    "classic": ClassicGrowth,
    "residual": ResidualGrowth,
    "sparse": SparseGrowth,
}


@dataclass(frozen=True)
class Layer:
    """The state of growth after one layer. Errors are relative to that of the optimal constant.

    `dev_error` is the error of this layer. `model` is the best network so far, and `val_error` is
    its error on the val split. `stopped` is the reason why growth ended, or None. `step` counts the
    evaluations of the end-to-end pass, and `final` marks the last item. `rule_inputs` has the
    arguments of `GrowthRule.update` for each layer so far.
    """

    index: int
    dev_error: float
    val_error: float | None
    _build_model: Callable[[], Network] = field(repr=False)
    stopped: str | None = None
    step: int = 0
    final: bool = False
    rule_inputs: tuple[tuple[float, float], ...] = field(default=(), repr=False)

    @property
    def model(self) -> Network:
        return self._build_model()


def grow_network(context: TrainingContext, growth: Growth | None = None) -> Iterator[Layer]:
    """Yield each layer, each end-to-end evaluation (with `stopped` set) and the final state."""
    settings = context.config.train
    monitored = context.val if settings.stop_source == "val" else context.dev
    if monitored is None:
        raise InputError("train.stop_source is val, but there are no val rows. Pass val=(x, y).")
    growth = growth or GROWTH_MODES[context.config.model.growth](context)
    layer, best_network = yield from _iter_layers(context, growth, monitored)
    if settings.end_to_end_steps:
        yield layer  # A replay of the growth rule needs the last layer without the pass.
        ridge = context.compute_ridge(_compute_error(context, best_network, context.dev))
        evaluations = context.refiner.iter_evaluations(
            best_network, settings.end_to_end_steps, ridge, monitored
        )
        best_loss = next(evaluations).loss
        for step, evaluation in enumerate(evaluations, 1):
            if evaluation.loss < best_loss:
                best_loss = evaluation.loss
                layer = _replace_model(context, layer, cache(evaluation.build_network))
            yield (layer := replace(layer, step=step))
        if context.timed_out:
            layer = replace(layer, stopped="timeout")
    yield replace(layer, final=True)


def _iter_layers(
    context: TrainingContext, growth: Growth, monitored: Sample
) -> Generator[Layer, None, tuple[Layer, Network]]:
    """Yield all layers but the last. Return the last layer and the best network."""
    settings, stops_on_val = context.config.train, monitored is not context.dev
    rule = GrowthRule(settings)
    if (grown_layer := growth.add_layer()) is None:
        raise DivergedError("every candidate of the first layer diverged")
    build_best_network, best_row_errors = cache(grown_layer.build_network), None
    layer = Layer(0, grown_layer.error, None, build_best_network)
    while grown_layer is not None:
        build_network = cache(grown_layer.build_network)
        error = grown_layer.error
        row_errors = None
        standard_error = 0.0
        if stops_on_val or settings.stop_train_min_delta == "auto":
            row_errors = _compute_row_errors(context, build_network(), monitored)
            error = float(monitored.compute_mean(row_errors)) if stops_on_val else error
            if best_row_errors is not None:
                standard_error = _compute_standard_error(row_errors - best_row_errors, monitored)
        decision = rule.update(error, standard_error)
        stopped = decision.stopped or ("timeout" if context.timed_out else None)
        layer = replace(
            layer,
            index=decision.index,
            dev_error=grown_layer.error,
            stopped=stopped,
            rule_inputs=(*layer.rule_inputs, (error, standard_error)),
        )
        if decision.is_best or not decision.index:
            build_best_network = build_network
            best_row_errors = row_errors
            layer = _replace_model(context, layer, build_network)
        if logger.isEnabledFor(logging.INFO):
            logger.info("%s%s", decision, _format_gap(context, build_network))
        if stopped:
            return layer, build_best_network()
        yield layer
        grown_layer = growth.add_layer()
    reason = "max_parameters" if context.config.model.max_parameters else "no candidates"
    return replace(layer, index=layer.index + 1, stopped=reason), build_best_network()


def _replace_model(
    context: TrainingContext, layer: Layer, build_network: Callable[[], Network]
) -> Layer:
    """Return `layer` with the result of `build_network` as its model."""
    val_error = (
        None if context.val is None else _compute_error(context, build_network(), context.val)
    )
    return replace(
        layer,
        val_error=val_error,
        _build_model=cache(lambda: context.to_target_units(build_network())),
    )


def _format_gap(context: TrainingContext, build_network: Callable[[], Network]) -> str:
    """Format the dev and val errors for the log. Return "" if there is no val split."""
    if context.val is None:
        return ""
    dev_error, val_error = (
        _compute_error(context, build_network(), rows) for rows in (context.dev, context.val)
    )
    return f"; dev {dev_error:.4f}, val {val_error:.4f}, gap {val_error - dev_error:+.4f}"


def _compute_error(context: TrainingContext, network: Network, rows: Sample) -> float:
    return float(rows.compute_mean(_compute_row_errors(context, network, rows)))


def _compute_row_errors(context: TrainingContext, network: Network, rows: Sample) -> Tensor:
    if network.formula:
        scores = rows.y.new_tensor(network.evaluate_formula(to_array(rows.fixed_inputs)))
    else:
        graph = Graph(network, context.learnable_count, rows.y)
        scores = graph.compute_scores(graph.initial_theta, rows)
    return context.loss.compute_row_losses(scores, rows.y) / context.compute_null_loss(rows)


def _compute_standard_error(row_values: Tensor, rows: Sample) -> float:
    """Return the standard error of the weighted mean of `row_values`."""
    weighted_deviations = (row_values - rows.compute_mean(row_values)) * rows.weight
    return float(weighted_deviations.norm() / rows.weight.sum())
