"""Conformance cases for the exporters: models with rows on which to compare against `predict`."""

import datetime
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd

import sonn_tune
from sonn_tune.model.blocks import Block
from sonn_tune.model.families import Family
from sonn_tune.model.formula import ONE, Expression, Factor, Parameter, Term, make_sum
from sonn_tune.model.inputs import Curve, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.network import Head, Network
from sonn_tune.model.parser import parse_template
from sonn_tune.model.schema import Feature, Schema
from sonn_tune.predictor import Predictor
from sonn_tune.trainer.template.network import build_template_network
from sonn_tune.trainer.template.problem import TemplateProblem
from tests.random_formulas import make_fixed, make_network
from tests.random_models import (
    FAMILIES,
    TASKS,
    build_random_model,
    build_schema,
    build_special_name_schema,
    draw_random_rows,
)


@dataclass(frozen=True)
class Case:
    model: Model
    rows: list[dict]

    @property
    def classes(self):
        return sorted(self.model.schema.classes)

    def assert_outputs(self, outputs, tolerance=1e-6):
        """Compare values or probabilities; for values, `tolerance` is in standard deviations."""
        predictor, frame = Predictor(self.model), pd.DataFrame(self.rows, dtype=object)
        expected = predictor.predict_proba(frame) if self.classes else predictor.predict(frame)
        scale = expected.std() if expected.ndim == 1 else 1
        np.testing.assert_allclose(outputs, expected, rtol=0, atol=tolerance * scale + 1e-12)

    def assert_predictions(self, predictions, probabilities):
        """Check a regressor's `predictions`, or a classifier's labels and `probabilities`."""
        self.assert_outputs(probabilities if self.classes else predictions)
        if self.classes:
            assert list(predictions) == [self.classes[k] for k in np.argmax(probabilities, axis=1)]


def build_case(model, row_count=8):
    """Build a case with random rows, and one more row for each missing code and imputed feature."""
    features, rows = model.schema.features, []
    for encoded_row in draw_random_rows(model.schema, row_count).tolist():
        cells = [None if np.isnan(value) else value for value in encoded_row]
        pairs = zip(features, cells, strict=True)
        rows.append(
            {f.column: f.levels[int(c)] if f.levels and c is not None else c for f, c in pairs}
        )
    for feature in features:
        rows[0][feature.column] = "unseen" if feature.levels else 1e4
    # Each of these rows differs from a row inside the training range in one cell.
    base_row = {f.column: f.levels[0] if f.levels else 50.0 for f in features}
    for feature in features:
        cells = [*feature.missing_codes, *[None] * feature.impute]
        rows += [base_row | {feature.column: cell} for cell in cells]
    return Case(model, rows)


def build_text_cells_case():
    """Text cells with units, decimal commas, missing-value codes and misspelt categories."""
    timestamps = [datetime.datetime(2023, 3, 5, 18, 30), "2022-11-30", "2023-06-01T07:15:00", None]
    columns = {
        Feature("plain"): ["61.5", " 40 ", "NA", "-200", "?", "-", "4e1", "5000%"],
        Feature("coded"): [-200, 30.5, None, 71, 22, -200.0, 55, 80],
        Feature("weight", unit="kg", decimal=","): ["33,5 kg", "70kg", "", "gone", "n/a", "41,25"],
        Feature("flag", boolean=True): ["yes", "No", "TRUE", "maybe", None, "false"],
        Feature("colour", "category", ("Red", "Aa", "aa", "na", "b*", "no", "x")): (
            ["Red", " red. ", "Aa", "aa", "NA", "na", "b*", "bb", "FALSE", "gone", "AA"]
        ),
        Feature("size", "category", ("1.0", "02", "2.5", "9")): [1, 2, 2.5, 4, None, 9, -200],
        **{
            Feature("when", "date", part=p): timestamps
            for p in ("days", "month", "weekday", "hour")
        },
    }
    schema = replace(build_schema("regression", columns), missing=("-200", "gone"))
    rows = [{f.column: cells[i % len(cells)] for f, cells in columns.items()} for i in range(11)]
    model = build_random_model(schema)
    [network] = model.networks
    inputs = [Curve(3, fill=0.5) if source.feature == 3 else source for source in network.inputs]
    return Case(replace(model, networks=(replace(network, inputs=tuple(inputs)),)), rows)


def build_typed_cells_case():
    """Typed cells, with dates from three centuries that include leap days."""
    days = [
        *np.arange(-25_000, 48_000, 997.3).round(1).tolist(),
        11_016,
        11_017,
        47_540,
        47_541,
        19_500,
    ]
    epoch = datetime.datetime(1970, 1, 1)
    columns = {
        Feature("coded"): [-200.0, 30.5, None, 71.0],
        Feature("flag", boolean=True): [True, False, None],
        Feature("colour", "category", ("Red", "None", "it's")): ["Red", None, "it's", "x", "gone"],
        **{
            Feature("when", "date", part=part): [
                None,
                *(epoch + datetime.timedelta(d) for d in days),
            ]
            for part in ("days", "month", "weekday", "hour")
        },
    }
    schema = replace(build_schema("regression", columns), missing=("-200", "gone"))
    rows = [{f.column: cells[i % len(cells)] for f, cells in columns.items()} for i in range(81)]
    model = build_random_model(schema)
    network = model.networks[0]
    inputs = [Curve(1, fill=0.5) if source.feature == 1 else source for source in network.inputs]
    inputs = [
        Lookup(2, np.arange(3), np.array([1, -1, 0.5])) if s.feature == 2 else s for s in inputs
    ]
    return Case(replace(model, networks=(replace(network, inputs=tuple(inputs)),)), rows)


def build_random_case(task, families=("chebyshev",), **options):
    return build_case(
        build_random_model(add_missing_rules(build_schema(task)), families, **options)
    )


def add_missing_rules(schema):
    """Give the first three features codes only, codes and imputation, and imputation only."""
    first, second, third, *others = schema.features
    features = (
        replace(first, missing_codes=(-999.0, 9999.0), typical=31.5),
        replace(second, missing_codes=(-99.9,), typical=47.25, impute=True),
        replace(third, typical=63.0, impute=True),
    )
    return replace(schema, features=(*features, *others))


def build_imputed_case(name):
    """Build the case `name` with every numeric and date feature imputed, and 30.5 as a code."""
    case = get_case(name)
    typical_values = {None: 44.5, "days": 19_412.25, "month": 7.0, "weekday": 2.0, "hour": 9.5}
    features = tuple(
        replace(feature, typical=typical_values[feature.part], impute=True, missing_codes=(30.5,))
        if feature.kind != "category"
        else feature
        for feature in case.model.schema.features
    )
    model = replace(case.model, schema=replace(case.model.schema, features=features))
    return Case(model, case.rows)


def build_special_names_case(task):
    return build_case(build_random_model(build_special_name_schema(task)))


def build_large_logits_case(task):
    """Logits in the thousands, which overflow an unshifted softmax."""
    model = build_random_model(build_schema(task))
    return build_case(replace(model, networks=(model.networks[0].rescale_scores(3000.0),)))


def build_wide_case():
    schema = build_schema("multiclass", [Feature(f"column {i}") for i in range(330)])
    families = [Family("bump", 64), Family("polyquad", 24), Family("chebyshev", 3, 12, 5)]
    return build_case(build_random_model(schema, families, layers=1), 3)


def build_constant_case():
    network = Network("regression", (), (), Head(np.arange(0), np.zeros((0, 1)), np.array([-2.5])))
    return build_case(Model(build_schema("regression"), (network,)))


def build_limited_case():
    """Limits that clip some of the predictions."""
    model = build_random_model(build_schema("regression"), networks=2)
    limits = np.quantile(model.predict(draw_random_rows(model.schema, 8)), [0.3, 0.7])
    return build_case(replace(model, limits=tuple(limits.tolist())))


def build_neuron(family, reads, weights=(), activation=None, clamp=None):
    arrays = np.array([reads]), np.array([weights], dtype=float)
    return Block(0, Family(family, len(reads)), *arrays, activation, clamp=clamp)


def build_regressor(features, inputs, blocks, head, bias=0.0, link="identity", **options):
    """Build a regressor of `y`. `head` maps node indices to their weights."""
    schema = Schema(
        tuple(Feature(f) if isinstance(f, str) else f for f in features), "y", "regression"
    )
    weights = np.array([*head.values()], dtype=float)[:, None]
    head = Head(np.array([*head]), weights, np.array([bias]))
    network = Network("regression", tuple(inputs), tuple(blocks), head, link)
    ranges = np.array([(0, len(f.levels)) if f.levels else (20.0, 85.0) for f in schema.features])
    return Model(schema, (network,), ranges=ranges, **options)


def build_log_inputs(count):
    return [Curve(i, fill=np.log(40.0), transform="log") for i in range(count)]


def build_power_law(**options):
    """Build the model 3.0012*a*b^2/c."""
    blocks = [build_neuron("linear", range(3), [np.log(1.5), 1, 2, -1], "exp")]
    return build_regressor(
        "abc", build_log_inputs(3), blocks, {3: 2.0008}, limits=(0.0, None), **options
    )


def build_linear_case():
    features = ["age", "net pay", Feature("sex", "category", ("F", "M", "X + Y"))]
    inputs = [
        Curve(0, fill=41.0),
        Curve(1, fill=50.0),
        Lookup(2, np.arange(3), np.array([2, -1, 3.5])),
    ]
    return build_case(build_regressor(features, inputs, [], {0: 0.25, 1: -1.5, 2: 1}, 7.0))


def build_sparse_case():
    """Every activation, products, a clamp, an indicator, straight ends and weights of 0."""
    knots = np.array([20.0, 40.0, 85.0])
    inputs = [
        *build_log_inputs(2),
        Curve(2, fill=50.0),
        Lookup(3, np.array([1]), np.ones(1)),
        Curve(1, np.log(knots), np.array([0.2, -1, 0.5]), 0.1, "log", "straight"),
        Curve(0, knots[::2], ends="straight"),
    ]
    blocks = [
        build_neuron("linear", [0, 1, 2], [-1.3, 1.5, -1, 0], "exp"),
        build_neuron("linear", [2, 3], [np.pi / 2, 0.11, 0.7], "sin"),
        build_neuron("linear", [6, 3], [2.5, 1, 0.3], "log"),
        build_neuron("product", [7, 7, 8], clamp=(0.1, 1.2)),
        build_neuron("linear", [4, 5, 2], [0.3, 0.5, -2, 0.01]),
        build_neuron("product", [10, 6]),
    ]
    features = [*"abc", Feature("kind", "category", ("u", "v"))]
    return build_case(
        build_regressor(features, inputs, blocks, {9: 2.1, 11: -0.4, 10: 1, 7: 0}, 0.6)
    )


def build_category_indicator_case():
    """An indicator input of a categorical feature, which is on for missing and unseen cells."""
    feature = Feature("kind", "category", ("u", "v"))
    model = build_regressor([feature], [Curve(0, np.zeros(1), np.array([-0.5]), 2.0)], [], {0: 3.0})
    return Case(model, [{"kind": cell} for cell in ("u", None, "v", "unseen", "NA")])


def build_guarded_case():
    """sqrt(a)/(b - c), at the pole and outside the domain of each logarithm."""
    blocks = [
        build_neuron("linear", [1, 2], [0, 1, -1], "log"),
        build_neuron("linear", [0, 3], [0, 0.5, -1], "exp"),
        build_neuron("linear", [3], [0, -9], "exp"),
        build_neuron("linear", [5], [0, 1], "log"),
        build_neuron("linear", [4], [0, 1], "log"),
    ]
    model = build_regressor(
        "abc",
        [*build_log_inputs(1), Curve(1), Curve(2, fill=2.5, positive=True)],
        blocks,
        {6: 1, 7: 1},
    )
    rows = [(4, 3, 1), (0, 3, 1), (-2, 3, 1), (4, 3, 3), (4, 1, 3), (None, None, None)]
    rows += [(4, 3, 0), (4, 3, -1), (4, 3, 1e-9)]
    return Case(model, [dict(zip("abc", row, strict=True)) for row in rows])


def build_formula_case(task):
    """A formula per output, with every activation, real exponents and a scaled input."""
    a, b, c = (Factor(index) for index in range(3))
    offset = make_sum(Term(ONE, (b,)), Term(Parameter(15.5)))
    wave = Expression("sin", (Term(Parameter(0.11), (c,)), Term(make_fixed(np.pi / 2))))
    decay = Expression("exp", (Term(Parameter(-0.02), (a,)),))
    saturation = Expression("tanh", (Term(Parameter(0.013), (c,)),))
    terms = [
        Term(Parameter(3.1), (Factor(0, make_fixed(0.5)), Factor(offset, Parameter(-0.7)))),
        Term(Parameter(-2.3), (Factor(wave, make_fixed(2)), Factor(decay))),
        Term(ONE, (Factor(Expression("log", (Term(ONE, (b,)),))), Factor(saturation))),
    ]
    outputs = [make_sum(term) for term in terms] if task == "multiclass" else [make_sum(*terms)]
    network = replace(make_network(tuple(outputs), (0, 2, 0)), task=task)
    network = replace(network, inputs=tuple(Curve(index, fill=40.0) for index in range(3)))
    schema = build_schema(task, [Feature(name) for name in "abc"])
    case = build_case(Model(schema, (network,), ranges=np.array([[20.0, 85.0]] * 3)))
    return replace(case, rows=[*case.rows, {"a": -2, "b": 30, "c": 5}, {"a": 4, "b": -50, "c": 0}])


def build_template_case(text):
    """A fitted template, with rows at its poles and on both sides of them."""
    features = (*map(Feature, "abc"), Feature("kind", "category", ("u", "v", "w")))
    x = np.random.default_rng(0).uniform(20, 85, (9, 4))
    x[:, 3] = np.arange(9) % 3
    columns = {feature.name: column for feature, column in zip(features, x.T, strict=True)}
    problem = TemplateProblem(parse_template(text, columns), columns, np.zeros(9))
    network = build_template_network(problem, np.linspace(0.7, 2.3, len(problem.names)), features)
    ranges = np.array([[20.0, 85.0]] * 3 + [[0, 2]])
    case = build_case(Model(Schema(features, "y", "regression"), (network,), ranges=ranges))
    edge_rows = [{"a": a, "b": 30, "c": 25, "kind": "v"} for a in (0, 30, -3)]
    return replace(case, rows=[*case.rows[1:], *edge_rows, edge_rows[1] | {"kind": "unseen"}])


def build_exposure_case(network_count):
    model = build_random_model(build_schema("regression"), networks=network_count)
    networks = tuple(replace(network, link="log") for network in model.networks)
    schema = replace(model.schema, features=(*model.schema.features, Feature("years")), exposure=4)
    return build_case(Model(schema, networks, limits=(0.0, None)))


def build_one_limit_case(limit_index):
    model = build_limited_case().model
    return build_case(
        replace(model, limits=[(model.limits[0], None), (None, model.limits[1])][limit_index])
    )


def build_components_case():
    """A wide block without an activation, like a block of principal components."""
    rng, names = np.random.default_rng(0), [f"nm {i}" for i in range(120)]
    blocks = [build_neuron("linear", range(120), rng.normal(size=121) / 300) for _ in range(2)]
    blocks.append(build_neuron("linear", [120, 121], [0.1, 0.4, -0.3], "tanh"))
    inputs = [Curve(i, fill=50.0) for i in range(120)]
    return build_case(build_regressor(names, inputs, blocks, {120: 0.5, 122: 2}))


def build_trained_case(task, growth):
    schema = build_schema(task, [Feature(name) for name in "abcd"])
    x = draw_random_rows(schema, 300, seed=1)
    a, b, c, _ = (np.nan_to_num(x, nan=50).T - 50) / 30
    y = np.sin(a) * b + c**2
    y = np.digitize(y, [0.3, 1][: len(schema.classes) - 1]) if schema.classes else y + 1000
    x = np.nan_to_num(x, nan=50) if growth == "classic" else x
    model_type = {"regression": "regressor", "binary": "binary", "multiclass": "multi-class"}[task]
    config = {"model": {"type": model_type, "growth": growth}, "train": {"max_layer_count": 3}}
    *_, last_layer = sonn_tune.grow(config, train=(x[:200], y[:200]), dev=(x[200:], y[200:]))
    rows = pd.DataFrame(x[:8], columns=list("abcd")).replace(np.nan, None).to_dict("records")
    return Case(Model(schema, (last_layer.model,)), rows)


TEMPLATES = {
    "functions": "p*atan(q/(a - b)) + abs(c - 50)/9 + tan(a/70)*cos(r*b) - log10(b)*sinh(c/90)",
    "powers": "top[kind]/(1 + (50*k[kind]/a)^n) + ((b - 52)/40)^7 - t*(c - 120)^-3 + 2^(m*b/99)",
}
CASES = {
    **{f"{t}-{f}": partial(build_random_case, t, [f]) for t in TASKS for f in FAMILIES},
    **{f"{task}-classic": partial(build_trained_case, task, "classic") for task in TASKS},
    **{f"{task}-residual": partial(build_trained_case, task, "residual") for task in TASKS},
    **{
        f"{task}-ensemble": partial(build_random_case, task, ["chebyshev", "bump"], networks=3)
        for task in TASKS
    },
    **{f"{task}-special-names": partial(build_special_names_case, task) for task in TASKS},
    **{f"{task}-large-logits": partial(build_large_logits_case, task) for task in TASKS[1:]},
    "wide": build_wide_case,
    "constant": build_constant_case,
    "limited": build_limited_case,
    "floor": partial(build_one_limit_case, 0),
    "ceiling": partial(build_one_limit_case, 1),
    "text-cells": build_text_cells_case,
    "typed-cells": build_typed_cells_case,
    "linear": build_linear_case,
    "sparse": build_sparse_case,
    "guarded": build_guarded_case,
    **{f"sparse-formula-{task}": partial(build_formula_case, task) for task in TASKS},
    **{f"sparse-template-{k}": partial(build_template_case, v) for k, v in TEMPLATES.items()},
    "components": build_components_case,
    "category-indicator": build_category_indicator_case,
    "exposed-1": partial(build_exposure_case, 1),
    "exposed-2": partial(build_exposure_case, 2),
    **{
        f"{name}-imputed": partial(build_imputed_case, name)
        for name in ("typed-cells", "text-cells", "linear", "sparse", "exposed-1")
    },
}
# For the formats that take typed cells. Families differ only in arithmetic, so one task suffices.
TYPED_CASE_NAMES = [
    *(name for name in CASES if not name.startswith(("text-cells", "binary", "multiclass"))),
    *(f"{t}-{name}" for t in TASKS[1:] for name in ("ensemble", "special-names", "large-logits")),
]


@cache
def get_case(name):
    return CASES[name]()


def execute_source(source):
    namespace = {}
    exec(compile(source, "exported.py", "exec"), namespace)
    return namespace
