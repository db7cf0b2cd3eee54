"""A network as plain data: inputs, blocks of neurons and a linear head, or inputs and a formula.

Nodes are numbered in that order, the inputs first. A neuron reads only nodes of earlier blocks.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainSerializer

from sonn_tune.model.activations import ACTIVATIONS
from sonn_tune.model.arrays import Floats, Indices, count_printed_weights
from sonn_tune.model.blocks import Block, Level, group_into_levels
from sonn_tune.model.formula import (
    Expression,
    Formula,
    collect_inputs,
    convert_units,
    count_parameters,
    evaluate_formula,
    find_undefined_rows,
    reindex_inputs,
    rescale_outputs,
)
from sonn_tune.model.inputs import Curve, Input
from sonn_tune.model.template import FittedTemplate

# Rows evaluated at once: few enough that a block's intermediate values stay in the cache.
_BATCH_ROWS = 2048
_MAX_VECTORIZED_INPUT_ROWS = 500  # Below it, one call per input costs more than its arithmetic.


def _serialize_tree(node: Any) -> Any:
    """Convert named tuples to JSON objects. Pydantic would write them as unlabelled lists."""
    if hasattr(node, "_fields"):
        return {name: _serialize_tree(child) for name, child in node._asdict().items()}
    return list(map(_serialize_tree, node)) if isinstance(node, tuple) else node


@dataclass(frozen=True)
class Head:
    """`bias + nodes[reads] @ weights`, with one column per output."""

    reads: Indices
    weights: Floats
    bias: Floats


@dataclass(frozen=True)
class Network:
    """A regressor's one output is its prediction or, under the log `link`, the logarithm of that.

    A classifier's outputs are logits: one, for the second class, if it is binary, else one a class.

    A network with a `formula` over its inputs has no blocks, and its head only gives the number of
    outputs. The formula is in the table's units. It is evaluated with input `i` divided by
    `10**input_decades[i]`, so that its guards do not depend on those units. If it was
    fitted from text with named coefficients, `template` has that text and their values.
    """

    task: Literal["regression", "binary", "multiclass"]
    inputs: tuple[Annotated[Input, Field(discriminator="kind")], ...]
    blocks: tuple[Block, ...]
    head: Head
    link: Literal["identity", "log"] = "identity"
    formula: Annotated[tuple[Expression, ...], PlainSerializer(_serialize_tree)] = ()
    input_decades: tuple[int, ...] = ()
    template: FittedTemplate | None = None

    def with_formula(self, formula: Formula, input_decades: tuple[int, ...] = ()) -> Network:
        """Return a network with these inputs, task and link whose outputs are `formula`."""
        head = Head(np.arange(0), np.zeros((0, len(formula))), np.zeros(len(formula)))
        decades = input_decades or (0,) * len(self.inputs)
        return replace(self, head=head, formula=formula, input_decades=decades, template=None)

    @cached_property
    def scaled_formula(self) -> Formula:
        """`formula` for inputs that are divided by `10**input_decades`."""
        return convert_units(self.formula, self.input_decades)

    def evaluate_formula(self, input_values: Floats) -> Floats:
        """Return the (outputs, rows) values before the link, for (inputs, rows) values."""
        return evaluate_formula(self.scaled_formula, self._scale_inputs(input_values))

    def _scale_inputs(self, input_values: Floats) -> Floats:
        return input_values * 10.0 ** -np.array(self.input_decades)[:, None]

    @property
    def parameters(self) -> int:
        """The number of parameters that a reader needs to evaluate the network."""
        if self.template:
            return len(self.template.values)
        other_counts = [
            *(i.parameters for i in self.inputs),
            *(b.exponent_count for b in self.blocks),
        ]
        return (
            count_printed_weights(self._weights)
            + sum(other_counts)
            + count_parameters(self.formula)
        )

    @property
    def max_parameter_count(self) -> int:
        """The maximum of `parameters` after training has changed the weights that are 0."""
        weight_count = count_parameters(self.formula) if self.formula else self._weights.size
        return sum(source.max_parameter_count for source in self.inputs) + weight_count

    @property
    def _weights(self) -> Floats:
        arrays = [
            *(block.parameter_matrix for block in self.blocks),
            self.head.weights,
            self.head.bias,
        ]
        return np.concatenate([array.ravel() for array in arrays])

    @property
    def extrapolates(self) -> bool:
        """Whether some input keeps changing with its feature far outside the training range."""
        curves = (source for source in self.inputs if isinstance(source, Curve))
        return any(curve.knots is None or curve.ends == "straight" for curve in curves)

    @property
    def depth(self) -> int:
        return max((block.layer + 1 for block in self.blocks), default=0)

    @property
    def neurons(self) -> int:
        return sum(map(len, self.blocks))

    @cached_property
    def levels(self) -> list[Level]:
        return group_into_levels(self.blocks, len(self.inputs))

    def compute_scores(self, x: Floats) -> Floats:
        """Return predictions or logits, (rows, outputs), for `x` of shape (rows, features)."""
        x = np.asarray(x)
        scores = np.empty((len(x), len(self.head.bias)))
        for start in range(0, len(x), _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            scores[rows] = self.compute_scores_from_nodes(self.compute_input_nodes(x[rows]))
        return scores

    def compute_input_nodes(self, x: Floats) -> Floats:
        """Return a (nodes, rows) array in which only the inputs' values are set."""
        columns = x.T.astype(np.float64, order="C")
        nodes = np.empty((len(self.inputs) + self.neurons, len(x)))
        plain_inputs: list[tuple[int, int, float]] = []
        for i, source in enumerate(self.inputs):
            if (
                len(x) < _MAX_VECTORIZED_INPUT_ROWS
                and isinstance(source, Curve)
                and source.is_plain
            ):
                plain_inputs.append((i, source.feature, source.fill or 0.0))
            else:
                nodes[i] = source.apply(columns[source.feature])
        if plain_inputs:
            indices, features, fills = map(np.array, zip(*plain_inputs, strict=True))
            cells = columns[features]
            nodes[indices] = np.where(np.isnan(cells), fills[:, None], cells)
        return nodes

    def compute_scores_from_nodes(self, nodes: Floats) -> Floats:
        """Set the neurons' values in `nodes`, from `compute_input_nodes`, and return the scores."""
        for level in self.levels:
            nodes[level.writes] = level.compute_outputs(nodes)
        if self.formula:
            scores = self.evaluate_formula(nodes).T
        else:
            scores = nodes.T @ self.with_full_head().head.weights + self.head.bias
        return ACTIVATIONS["exp"](scores, np) if self.link == "log" else scores

    def predict(self, x: Floats) -> Floats:
        """Return values, (rows,), or a classifier's probabilities, (rows, classes)."""
        return scores_to_predictions(self.task, self.compute_scores(x))

    def flag_undefined_rows(self, x: Floats) -> NDArray[np.bool_]:
        """Flag the rows that take a logarithm, root or reciprocal of a value <= 0."""
        is_undefined = np.zeros(len(x), bool)
        log_nodes = [level.writes for level in self.levels if level.block.activation == "log"]
        for start in range(0, len(x) if self.formula or log_nodes else 0, _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            nodes = self.compute_input_nodes(x[rows])
            if self.formula:
                input_values = self._scale_inputs(nodes)
                is_undefined[rows] = find_undefined_rows(self.scaled_formula, input_values)
            else:
                self.compute_scores_from_nodes(nodes)
                is_clipped = nodes[np.concatenate(log_nodes)] <= ACTIVATIONS["log"](0.0, np)
                is_undefined[rows] = is_clipped.any(axis=0)
        return is_undefined

    def with_full_head(self) -> Network:
        """Return an equivalent network whose head reads every node once."""
        weights = np.zeros((len(self.inputs) + self.neurons, len(self.head.bias)))
        np.add.at(weights, self.head.reads, self.head.weights)
        return replace(self, head=Head(np.arange(len(weights)), weights, self.head.bias))

    def rescale_scores(self, scale: float, shift: float = 0.0) -> Network:
        """Return the network whose scores are `scale * scores + shift`."""
        head = self.head
        if self.link == "log":
            assert not shift
            scale, shift = 1.0, np.log(scale)
        if self.formula:
            template = self.template if (scale, shift) == (1, 0) else None
            formula = rescale_outputs(self.formula, scale, shift)
            return replace(self, formula=formula, template=template)
        return replace(self, head=Head(head.reads, head.weights * scale, head.bias * scale + shift))

    def reorder_outputs(self, order: list[int]) -> Network:
        """Return the network whose output `k` is output `order[k]` of this one."""
        head = replace(self.head, weights=self.head.weights[:, order], bias=self.head.bias[order])
        formula = self.formula and tuple(self.formula[index] for index in order)
        return replace(self, head=head, formula=formula)

    def remove_unused_nodes(self, inputs: bool = True) -> Network:
        """Remove the neurons, and the inputs if `inputs`, that do not affect the output."""
        if self.formula:
            indices = sorted(collect_inputs(self.formula)) if inputs else range(len(self.inputs))
            return replace(
                self,
                inputs=tuple(self.inputs[index] for index in indices),
                formula=reindex_inputs(self.formula, {old: new for new, old in enumerate(indices)}),
                input_decades=tuple(self.input_decades[index] for index in indices),
            )
        is_used = np.zeros(len(self.inputs) + self.neurons, dtype=bool)
        is_used[: len(self.inputs)] = not inputs
        is_read = self.head.weights.any(axis=1)
        is_used[self.head.reads[is_read]] = True
        blocks, end = [], len(is_used)
        for block in reversed(self.blocks):
            end -= len(block)
            pruned_block = block.select_neurons(is_used[end : end + len(block)])
            is_used[
                pruned_block.reads[
                    pruned_block.active_read_mask
                    | ~pruned_block.active_read_mask.any(axis=1, keepdims=True)
                ]
            ] = True
            blocks.append(pruned_block)
        new_indices = np.maximum(np.cumsum(is_used) - 1, 0)  # An unused read may point to any node.
        return Network(
            self.task,
            tuple(source for i, source in enumerate(self.inputs) if is_used[i]),
            tuple(replace(b, reads=new_indices[b.reads]) for b in reversed(blocks) if len(b)),
            Head(new_indices[self.head.reads[is_read]], self.head.weights[is_read], self.head.bias),
            self.link,
        )


def scores_to_predictions(task: str, scores: Floats) -> Floats:
    """Convert `scores` to predicted values or class probabilities."""
    if task == "regression":
        return scores[:, 0]
    logits = np.hstack([np.zeros_like(scores), scores]) if task == "binary" else scores
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)
