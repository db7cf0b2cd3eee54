"""Models with random weights and matching rows, so that tests of output_count need no training."""

from typing import get_args

import numpy as np

from sonn_tune.model.blocks import Block
from sonn_tune.model.families import Family, FamilyName
from sonn_tune.model.inputs import Curve, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.network import Head, Network
from sonn_tune.model.schema import Feature, Schema

TASKS = ("regression", "binary", "multiclass")
FAMILIES = get_args(FamilyName)
SPECIAL_NAMES = (
    '=HYPERLINK("x") + 1',
    "it's \"quoted\" \\ '''",
    "</script><img src=x onerror=throw(1)> &amp; <b>",
    "größe 温度 µ² 😀",
    "``` $x_1^2$ %{y} {{ 7 }} #& ~\\input{x}",
    "two\nlines\x07",
    "@a*?\t[1]",
    "-1+1",
    "{=1}",
    "<r>&</r>",
    "mailto:nobody",
)


def build_schema(task, features=None, classes=3):
    if features is None:
        numeric_features = [Feature(name) for name in ("cement", "water", "age")]
        features = (*numeric_features, Feature("kind", "category", ("a", "b", "A 2", "7")))
    class_count = {"regression": 0, "binary": 2}.get(task, classes)
    order = np.roll(range(class_count), 1)
    return Schema(tuple(features), "strength", task, tuple(f"class {k}" for k in order))


def build_special_name_schema(task):
    features = [Feature(name) for name in SPECIAL_NAMES[1:]] + [
        Feature(SPECIAL_NAMES[0], "category", SPECIAL_NAMES)
    ]
    classes = {"regression": (), "binary": SPECIAL_NAMES[1:3], "multiclass": SPECIAL_NAMES}[task]
    return Schema(tuple(features), " | ".join(SPECIAL_NAMES), task, classes)


def draw_random_rows(schema, row_count, seed=0):
    """Draw an encoded matrix with 10% missing cells and some values outside the knots' range."""
    rng = np.random.default_rng(seed)
    x = rng.normal(50, 30, (row_count, len(schema.features))).round(3)
    for column, feature in zip(x.T, schema.features, strict=True):
        if feature.kind == "category":
            column[:] = rng.integers(len(feature.levels), size=row_count)
    return np.where(rng.random(x.shape) < 0.1, np.nan, x)


def build_random_model(schema, families=("chebyshev",), layers=3, width=2, networks=1, seed=0):
    rng = np.random.default_rng(seed)
    families = [Family(f, centers=4) if isinstance(f, str) else f for f in families]
    members = (_build_network(schema, families, layers, width, rng) for _ in range(networks))
    return Model(schema, tuple(members))


def _build_network(schema, families, layers, width, rng):
    inputs = [source for i, f in enumerate(schema.features) for source in _build_inputs(i, f, rng)]
    blocks, node_count = [], len(inputs)
    for layer in range(layers):
        for family in families:
            reads = np.array(
                [rng.choice(node_count, family.dim, replace=False) for _ in range(width)]
            )
            weights = rng.normal(size=(width, family.weight_count)) / family.weight_count**0.5
            centres = rng.uniform(-1, 2, (width, family.centers * (family.dim + 1)))
            fixed = centres if family.name == "rbf" else None
            activation, clamp = None if layer in (1, 2) else "tanh", {1: (-0.3, 0.4)}.get(layer)
            blocks.append(Block(layer, family, reads, weights, activation, fixed, clamp))
        node_count += width * len(families)
    output_count = len(schema.classes) if schema.task == "multiclass" else 1
    weights = rng.normal(size=(node_count, output_count)) * 2 / node_count**0.5
    head = Head(np.arange(node_count), weights, rng.normal(size=output_count))
    return Network(schema.task, tuple(inputs), tuple(blocks), head)


def _build_inputs(index, feature, rng):
    if feature.kind == "category":
        levels = rng.permutation(len(feature.levels))[: max(1, len(feature.levels) - 1)]
        return [Lookup(index, levels, rng.uniform(-1, 1, len(levels)))]
    date_ranges = {"days": (19_000, 19_700), "month": (1, 12), "weekday": (0, 6), "hour": (0, 23)}
    low, high = date_ranges.get(feature.part, (20.0, 85.0))
    knots = np.sort([low, *rng.uniform(low, high, 4), high])
    return [
        [Curve(index, knots, rng.uniform(-1, 1, 6), fill=0.3), Curve(index, knots[:1])],
        [Curve(index, knots[[0, -1]], rng.uniform(-1, 1, 2), fill=-0.2)],
        [Curve(index, knots)],
    ][index % 3]
