"""Renumber a classifier's classes into the order of `predict`'s output columns."""

from dataclasses import replace

from sonn_tune.model.model import Model
from sonn_tune.model.network import Network


def sort_classes(model: Model) -> Model:
    """Return a model with the same predictions whose `schema.classes` are sorted."""
    order = model.schema.class_order
    if order == sorted(order):
        return model
    schema = replace(model.schema, classes=tuple(model.schema.classes[k] for k in order))
    networks = tuple(_permute_outputs(network, order) for network in model.networks)
    return replace(model, schema=schema, networks=networks)


def _permute_outputs(network: Network, order: list[int]) -> Network:
    if network.task == "binary":  # Swapping two classes negates the logit.
        return network.rescale_scores(-1.0)
    return network.reorder_outputs(order)
