"""The model as an ONNX graph in double precision, with one input for each column."""

import json
from functools import reduce
from typing import Any

import numpy as np

from sonn_tune.errors import InputError
from sonn_tune.export.dates import build_date_part
from sonn_tune.export.expression import FUNCTIONS, make_variable
from sonn_tune.export.notes import summarize_model
from sonn_tune.export.program import build_program, lower_curve_argument
from sonn_tune.export.spellings import list_missing_codes, map_exact_labels
from sonn_tune.model.activations import ACTIVATIONS
from sonn_tune.model.inputs import Input, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.schema import Feature, Schema

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise InputError("This format needs ONNX. Run: pip install 'sonn-tune[onnx]'") from error

_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8


def render(model: Model) -> bytes:
    """Render the serialized ONNX model."""
    schema, model_program = model.schema, build_program(model)
    feature_indices = sorted({source.feature for source in model_program.inputs.values()})
    # A constant model still needs one input for its row count.
    required_columns = [schema.features[i].column for i in feature_indices or [0]]
    builder = _GraphBuilder(schema, required_columns[0])
    features = {i: builder.add_feature(schema.features[i]) for i in feature_indices}
    tensors = {
        name: builder.add_input(source, features[source.feature])
        for name, source in model_program.inputs.items()
    }
    for name, line in model_program.lines.items():
        tensors[name] = line.evaluate(tensors, builder)
    outputs = builder.add_outputs([tensors[score] for score in model_program.scores])
    inputs, defaults = _declare_columns(schema, required_columns)
    initializers = builder.constants + defaults
    onnx_model = helper.make_model(
        helper.make_graph(
            builder.nodes, "model", inputs, outputs, initializers, summarize_model(model)
        ),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="sonn-tune",
    )
    metadata = {"target": schema.target, "classes": json.dumps(schema.classes)}
    helper.set_model_props(onnx_model, metadata)
    return onnx_model.SerializeToString()


def _declare_columns(schema: Schema, required_columns: list[str]) -> tuple[list[Any], list[Any]]:
    """Return a graph input for each column, and defaults that make the unread columns optional."""
    types = {
        feature.column: TensorProto.STRING if feature.levels else TensorProto.DOUBLE
        for feature in schema.features
    }
    inputs = [helper.make_tensor_value_info(column, types[column], ["rows"]) for column in types]
    optional_columns = (column for column in types if column not in required_columns)
    return inputs, [helper.make_tensor(name, types[name], [0], []) for name in optional_columns]


class _GraphBuilder:
    """The `Arithmetic` protocol on tensor names. Each tensor has the shape (rows, 1)."""

    def __init__(self, schema: Schema, required_column: str) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._schema, self._used_names = schema, set(schema.feature_columns)
        shape, one = self._add_node("Shape", required_column), numpy_helper.from_array(np.ones(1))
        ones = self._add_node("ConstantOfShape", shape, value=one)
        self._ones = self._add_node("Unsqueeze", ones, [1])

    def add_feature(self, feature: Feature) -> str:
        """Add the nodes that encode `feature`. A missing or unseen category is -1."""
        cell = self._add_node("Unsqueeze", feature.column, [1])
        if feature.levels:
            labels, indices = zip(*map_exact_labels(self._schema, feature).items(), strict=True)
            mapping: dict[str, Any] = {"keys_strings": labels, "values_int64s": indices}
            return self._add_node("LabelEncoder", cell, domain="ai.onnx.ml", **mapping)
        if feature.part:
            cell = build_date_part(feature.part, make_variable("days")).evaluate(
                {"days": cell}, self
            )
        for code in list_missing_codes(self._schema, feature):
            cell = self._add_node("Where", self._add_node("Equal", cell, code), np.nan, cell)
        if feature.imputed_value is not None:
            is_missing = self._add_node("IsNaN", cell)
            cell = self._add_node("Where", is_missing, float(feature.imputed_value), cell)
        return cell

    def add_input(self, source: Input, cell: str) -> str:
        """Add the nodes that apply `source` to `cell`, the tensor of its feature."""
        level_count = len(self._schema.features[source.feature].levels)
        if isinstance(source, Lookup):  # Index -1 gathers the extra entry, which is 0.
            return self._add_node("Gather", source.apply(np.arange(level_count + 1.0)), cell)
        fill = source.fill or 0.0
        if level_count:  # A missing-value indicator of a category.
            is_missing = self._add_node("Less", cell, 0)
            return self._add_node("Where", is_missing, fill, source.get_breakpoints()[1].item())
        value = lower_curve_argument(source, "cell").evaluate({"cell": cell}, self)
        if source.knots is not None:
            x, y = source.get_breakpoints()  # A curve is the sum of one ramp for each segment.
            starts, slopes = np.append(x[0], x[:-1]), np.append(0.0, np.diff(y) / np.diff(x))
            ramps = self._add_node("Sub", self.call_function("clip", value, starts, x), starts)
            value = self._add_node("Add", self._add_node("MatMul", ramps, slopes[:, None]), y[0])
        return self._add_node("Where", self._add_node("IsNaN", cell), fill, value)

    def add_outputs(self, scores: list[str]) -> list[Any]:
        """Add the nodes from `scores` to the graph's outputs, and return the outputs' types."""
        classes, declare_tensor = self._schema.classes, helper.make_tensor_value_info
        zero_logit = [self._add_node("Mul", self._ones, 0.0)] * (self._schema.task == "binary")
        score_matrix = self._add_node("Concat", *zero_logit, *scores, axis=1)
        if not classes:
            prediction = self._add_node("Squeeze", score_matrix, [1], output="prediction")
            return [declare_tensor(prediction, TensorProto.DOUBLE, ["rows"])]
        class_indices = self._add_node("ArgMax", score_matrix, axis=1, keepdims=0)
        labels = np.array(classes, dtype=object)
        prediction = self._add_node("Gather", labels, class_indices, output="prediction")
        probabilities = self._add_node("Softmax", score_matrix, axis=1, output="probabilities")
        return [
            declare_tensor(prediction, TensorProto.STRING, ["rows"]),
            declare_tensor(probabilities, TensorProto.DOUBLE, ["rows", len(classes)]),
        ]

    def call_function(self, name: str, *arguments: Any) -> str:
        if name == "clip":
            return self._add_node("Min", self._add_node("Max", *arguments[:2]), arguments[2])
        if name == "atan":
            return self._add_arctangent(*arguments)
        return self._add_node(name.title(), *arguments)

    def _add_arctangent(self, value: str) -> str:
        """ONNX Runtime's Atan is single precision, so add the tangent of its error to it."""
        rough_angle = self._add_node("Atan", self._add_node("Cast", value, to=TensorProto.FLOAT))
        tensors = {"z": value, "angle": self._add_node("Cast", rough_angle, to=TensorProto.DOUBLE)}
        z, angle = map(make_variable, tensors)
        sine, cosine = (ACTIVATIONS[name](angle, FUNCTIONS) for name in ("sin", "cos"))
        return (angle + (z * cosine - sine) ** 1 / (cosine + z * sine)).evaluate(tensors, self)

    def raise_to_power(self, base: str, exponent: float) -> str:
        return self._add_node("Pow", base, float(exponent))

    def sum_terms(self, terms: list[tuple[list[str], float]]) -> str:
        terms = terms or [([], 0.0)]
        products = [reduce(self._add_product, factors or [self._ones]) for factors, _ in terms]
        weights = np.array([[coefficient] for _, coefficient in terms])
        if len(terms) == 1:
            return products[0] if weights == 1 else self._add_node("Mul", products[0], weights)
        return self._add_node("MatMul", self._add_node("Concat", *products, axis=1), weights)

    def _add_product(self, left: str, right: str) -> str:
        return self._add_node("Mul", left, right)

    def _add_node(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node and return its output's name. Each of `inputs` is a name or a constant."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = self._allocate_name(output)
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _add_constant(self, value: Any) -> str:
        name = self._allocate_name()
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _allocate_name(self, preferred_name: str = "") -> str:
        name = preferred_name or f"t{len(self._used_names)}"
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name
