"""Upgrades of stored models from format versions 1 and 2."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from sonn_tune.model.activations import ActivationName
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.formula import WHOLE_POWERS, Expression, Factor, Parameter, Term, make_sum
from sonn_tune.model.inputs import Curve
from sonn_tune.model.network import Network

_MAX_FIXED_VALUE = 1000  # Every float above 2**52 is an integer, without having been rounded.
_PRODUCT = ("product", None)  # family and activation


def upgrade_version_1(document: dict[str, Any]) -> None:
    """Convert `document` from version 1 to version 2 in place."""
    for coverage, width in document.get("intervals", {}).items():
        document["intervals"][coverage] = {"predictions": [0], "half_widths": [width]}
    for block in (block for network in document["networks"] for block in network["blocks"]):
        bound = block.pop("bound", None)
        block |= (
            {"clamp": (-bound, bound)} if type(bound) in (int, float) else {"activation": bound}
        )


def recover_formula(network: Network) -> Network:
    """Convert a formula that is encoded as neurons, as in version 2, to `Network.formula`.

    Return any other network unchanged.
    """
    if network.formula or not _is_encoded_formula(network):
        return network
    nodes: list[tuple[Factor, ...]] = [(Factor(index),) for index in range(len(network.inputs))]

    def make_terms(reads: Indices, weights: Floats, bias: float) -> tuple[Term, ...]:
        pairs = [(bias, ()), *zip(weights, (nodes[index] for index in reads), strict=True)]
        return tuple(Term(_make_parameter(weight), factors) for weight, factors in pairs if weight)

    for block in network.blocks:
        reads, weights = block.reads[0], block.weights[0]
        if block.family.name == "linear":
            terms = make_terms(reads, weights[1:], weights[0])
            nodes.append(_make_factors(block.activation, terms))
            continue
        product: list[Factor] = []
        for index, count in Counter(reads.tolist()).items():
            base = nodes[index][0].base
            is_plain = nodes[index] == (Factor(base),) and count in WHOLE_POWERS
            product += [Factor(base, _make_parameter(count))] if is_plain else nodes[index] * count
        nodes.append(tuple(product))
    head = network.head
    columns = zip(head.weights.T, head.bias, strict=True)
    formula = tuple(make_sum(*make_terms(head.reads, *column)) for column in columns)
    return replace(network, blocks=()).with_formula(formula)


def _is_encoded_formula(network: Network) -> bool:
    """Whether `network` is a tree of single `linear` and `product` neurons over unscaled inputs."""
    has_raw_inputs = all(
        not source.parameters and not (isinstance(source, Curve) and source.transform)
        for source in network.inputs
    )
    has_plain_blocks = all(
        len(block) == 1
        and block.clamp is None
        and (block.family.name == "linear" or (block.family.name, block.activation) == _PRODUCT)
        for block in network.blocks
    )
    # Only neurons of inputs were shared. Expanding deeper sharing could take exponential space.
    input_count = len(network.inputs)
    read_counts = Counter(i for block in network.blocks for i in np.unique(block.reads).tolist())
    is_tree = all(
        read_counts[index] <= 1 or (block.reads < input_count).all()
        for index, block in enumerate(network.blocks, input_count)
    )
    return has_raw_inputs and has_plain_blocks and is_tree


def _make_factors(activation: ActivationName | None, terms: tuple[Term, ...]) -> tuple[Factor, ...]:
    """Return a neuron as factors. The `exp` of a weighted sum of logarithms is a power law."""
    powers = []
    for exponent, factors in terms if activation == "exp" else ():
        match factors:
            case [Factor(Expression("log", [Term((1, _), [Factor(base, (1, _))])]), (1, _))]:
                powers += [Factor(base, exponent)] * (exponent.value not in WHOLE_POWERS)
    is_power_law = terms and len(powers) == len(terms)
    return tuple(powers) if is_power_law else (Factor(Expression(activation, terms)),)


def _make_parameter(value: float) -> Parameter:
    """Version 2 had no flag: a multiple of 0.5, or a phase of π/2, was fixed."""
    is_round = abs(value) <= _MAX_FIXED_VALUE and 2 * value % 1 == 0
    return Parameter(float(value), fixed=bool(is_round or value == math.pi / 2))
