"""Consistency checks of a model that its types cannot express. Each raises ValueError."""

import numpy as np

from sonn_tune.model.blocks import Block
from sonn_tune.model.formula import collect_inputs, iterate_parameters
from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.network import Network
from sonn_tune.model.schema import Schema

# Above every value that the settings allow, and low enough to list a family's terms quickly.
_MAX_DIM, _MAX_DEGREE, _MAX_TERMS = 100_000, 32, 300_000
_MAX_LEVEL = 10_000_000
_MAX_DECADE = 308  # of a float


def check_model(model: Model) -> None:
    schema = model.schema
    _check_schema(schema)
    _check_condition(len(model.networks) > 0, "it has no network")
    for interval in model.intervals.values():
        predictions, widths = interval.predictions, interval.half_widths
        is_valid = (
            predictions.ndim == 1
            and predictions.size
            and predictions.shape == widths.shape
            and (np.diff(predictions) > 0).all()
        )
        _check_condition(
            is_valid and (widths >= 0).all(), "an interval is negative or out of order"
        )
    low, high = model.bounds
    is_ordered = low <= high and (schema.task == "regression" or model.limits is None)
    _check_condition(is_ordered, "its limits are reversed, or set for a classifier")
    has_valid_shape = model.ranges is None or model.ranges.shape == (len(schema.features), 2)
    _check_condition(has_valid_shape, "its ranges do not match its features")
    is_known = schema.exposure is None or 0 <= schema.exposure < len(schema.features)
    _check_condition(is_known, "schema.exposure is not a feature index")
    output_count = len(schema.classes) if schema.task == "multiclass" else 1
    for network in model.networks:
        check_network(network)
        _check_condition(network.task == schema.task, "a network's task is not the schema's")
        _check_condition(
            len(network.head.bias) == output_count, f"a head does not have {output_count} outputs"
        )
        for source in network.inputs:
            _check_condition(
                source.feature < len(schema.features), f"feature {source.feature} does not exist"
            )
            if isinstance(source, Lookup):
                feature = schema.features[source.feature]
                is_known = bool((source.levels < len(feature.levels)).all())
                _check_condition(
                    is_known, f"a lookup lists a level that {feature.column!r} does not have"
                )


def check_network(network: Network) -> None:
    _check_condition(
        network.link == "identity" or network.task == "regression", "a classifier has a link"
    )
    for source in network.inputs:
        _check_input(source)
    node_count = len(network.inputs)
    for block in network.blocks:
        _check_block(block, node_count)
        node_count += len(block)
    head = network.head
    _check_condition(
        head.reads.ndim == head.bias.ndim == 1, "a head's reads or bias are not a flat list"
    )
    _check_condition((head.reads < node_count).all(), "a head reads a node that does not exist")
    is_valid = head.weights.shape == (len(head.reads), len(head.bias))
    _check_condition(is_valid, "a head's weights do not match its reads and bias")
    if network.formula:
        _check_formula(network)


def _check_formula(network: Network) -> None:
    formula, head, input_count = network.formula, network.head, len(network.inputs)
    has_weights = network.blocks or head.reads.size or head.bias.any()
    _check_condition(not has_weights, "a network with a formula also has blocks or head weights")
    is_sum_per_output = [output.activation for output in formula] == [None] * len(head.bias)
    _check_condition(is_sum_per_output, f"a formula is not {len(head.bias)} sums, one per output")
    for index in collect_inputs(formula):
        _check_condition(
            0 <= index < input_count, f"a formula reads input {index}, which does not exist"
        )
    decades = network.input_decades
    is_valid = len(decades) == input_count and all(abs(d) <= _MAX_DECADE for d in decades)
    _check_condition(
        is_valid, f"input_decades must be {input_count} integers within ±{_MAX_DECADE}"
    )
    values = [parameter.value for parameter in iterate_parameters(network.scaled_formula)]
    _check_condition(
        np.isfinite(values).all(), "a formula's coefficients overflow under input_decades"
    )


def _check_schema(schema: Schema) -> None:
    class_count = len(schema.classes)
    is_valid = {
        "regression": class_count == 0,
        "binary": class_count == 2,
        "multiclass": class_count >= 2,
    }[schema.task]
    _check_condition(is_valid, f"a {schema.task} model has {class_count} classes")
    _check_condition(len(set(schema.classes)) == class_count, "a class is listed twice")
    _check_condition(len(schema.features) > 0, "it has no features")
    for feature in schema.features:
        is_valid = (feature.kind == "date") == (feature.part is not None)
        _check_condition(is_valid, f"the kind and part of {feature.column!r} do not agree")
        is_distinct = len(set(feature.levels)) == len(feature.levels)
        _check_condition(is_distinct, f"{feature.column!r} lists a level twice")


def _check_input(source: Input) -> None:
    _check_condition(source.feature >= 0, f"feature {source.feature} does not exist")
    if isinstance(source, Curve):
        if source.knots is None:
            return
        is_increasing = (
            source.knots.ndim == 1 and source.knots.size and (np.diff(source.knots) > 0).all()
        )
        _check_condition(is_increasing, "a curve's knots are not increasing")
        is_valid = source.values is None or source.values.shape == source.knots.shape
        _check_condition(is_valid, "a curve does not have one value for each knot")
    else:
        is_valid = source.levels.ndim == 1 and source.values.shape == source.levels.shape
        _check_condition(is_valid, "a lookup does not have one value for each level")
        _check_condition((source.levels < _MAX_LEVEL).all(), "a lookup's level is out of range")


def _check_block(block: Block, node_count: int) -> None:
    family, block_name = block.family, f"a block of layer {block.layer}"
    _check_condition(block.layer >= 0, f"{block_name} is out of range")
    is_in_range = (
        1 <= family.dim <= _MAX_DIM and 1 <= family.degree <= _MAX_DEGREE and family.centers > 0
    )
    if is_in_range and family.name not in ("linear", "bump", "rbf", "product"):
        is_in_range = (family.dim * min(family.degree, max(family.cross, 2))) ** 2 <= 2 * _MAX_TERMS
    _check_condition(is_in_range, f"the family of {block_name} has options out of range")
    _check_condition(
        block.reads.shape[1:] == (family.dim,), f"the reads of {block_name} do not fit its family"
    )
    _check_condition(
        (block.reads < node_count).all(), f"{block_name} reads a node that does not come before it"
    )
    is_valid = block.weights.shape == (len(block), family.weight_count)
    _check_condition(is_valid, f"the weights of {block_name} do not fit its family")
    if family.name == "rbf":
        shape = (len(block), family.centers * (family.dim + 1))
        is_valid = block.fixed is not None and block.fixed.shape == shape
    else:
        is_valid = block.fixed is None or block.fixed.shape[:-1] == (len(block),)
    _check_condition(is_valid, f"the centres of {block_name} do not fit its family")
    _check_condition(
        not block.clamp or block.clamp[0] <= block.clamp[1], f"{block_name} has a reversed clamp"
    )


def _check_condition(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)
