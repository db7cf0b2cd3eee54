"""The model file: round trips, upgrades of older versions, and validation."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonn_tune import InputError, load
from sonn_tune.export.text import format_one_line
from sonn_tune.model.file import dump_networks, dumps, load_networks, read_model
from sonn_tune.model.formula import Parameter, iterate_parameters
from sonn_tune.model.inputs import Curve
from sonn_tune.model.network import Head
from tests.export.cases import build_neuron, build_regressor, get_case
from tests.random_models import (
    FAMILIES,
    TASKS,
    build_random_model,
    build_schema,
    build_special_name_schema,
    draw_random_rows,
)

NETWORK_MODEL = build_random_model(build_schema("multiclass"), ("chebyshev", "rbf"), layers=2)
FORMULA_MODEL = get_case("sparse-formula-multiclass").model

# A file as version 1 wrote it. Every later release must read it, and predict the same.
VERSION_1 = """{"format": "sonn-tune model", "version": 1,
 "schema": {"target": "y", "task": "regression", "classes": [], "missing": ["-200"], "features": [
  {"column": "a", "kind": "number", "levels": [], "part": null, "decimal": ".", "unit": "",
   "boolean": false, "day_first": null},
  {"column": "b", "kind": "category", "levels": ["u", "v"]}]},
 "networks": [{"task": "regression",
  "inputs": [{"feature": 0, "knots": [0, 4], "values": null, "fill": 0.25, "kind": "curve"},
             {"feature": 1, "levels": [1], "values": [3], "kind": "lookup"}],
  "blocks": [{"layer": 0, "family": {"name": "linear_cov", "dim": 2}, "reads": [[0, 1]],
              "weights": [[1, 0, 0, 2]], "bound": null, "fixed": null}],
  "head": {"reads": [2], "weights": [[10]], "bias": [0.5]}}],
 "intervals": {"0.9": 2}}"""


def write_and_read(directory, text):
    (directory / "model.json").write_text(text, encoding="utf-8")
    return read_model(directory / "model.json")


def dump_with_edit(model, path, value):
    """Return the JSON of `model` with the entry at the keys `path` set to `value`."""
    document = container = json.loads(dumps(model))
    for key in path[:-1]:
        container = container[key]
    container[path[-1]] = value
    return json.dumps(document)


def iterate_paths(value, path=()):
    """Yield the key paths in the JSON `value`, to at most two items of each list."""
    children = {dict: lambda: value.items(), list: lambda: list(enumerate(value))[:2]}
    for key, child in children.get(type(value), tuple)():
        yield (*path, key)
        yield from iterate_paths(child, (*path, key))


@pytest.mark.parametrize(
    "model",
    [
        *(
            build_random_model(build_special_name_schema(task), FAMILIES, networks=2)
            for task in TASKS
        ),
        FORMULA_MODEL,
    ],
)
def test_round_trip_is_exact(tmp_path, model):
    x = draw_random_rows(model.schema, 20)
    loaded = write_and_read(tmp_path, dumps(model))
    assert (loaded.schema, dumps(loaded)) == (model.schema, dumps(model))
    assert loaded.networks[0].formula == model.networks[0].formula
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    networks = load_networks(dump_networks(model.networks))
    np.testing.assert_array_equal(replace(model, networks=networks).predict(x), model.predict(x))


def test_bias_only_network_round_trips(tmp_path):
    head = Head(np.arange(0), np.empty((0, 3)), np.zeros(3))
    network = replace(NETWORK_MODEL.networks[0], head=head).remove_unused_nodes()
    loaded = write_and_read(tmp_path, dumps(replace(NETWORK_MODEL, networks=(network,))))
    np.testing.assert_allclose(loaded.predict(np.ones((1, 4))), 1 / 3)


def test_version_1_file_predicts_unchanged(tmp_path):
    write_and_read(tmp_path, VERSION_1)
    (tmp_path / "new.csv").write_text("a,b\n3,v\n3,u\n-200,v\n")
    predictions = load(tmp_path / "model.json").predict(tmp_path / "new.csv")
    assert predictions.tolist() == [40.5, 10.5, 25.5]


def test_version_2_formula_is_recovered_from_its_neurons(tmp_path):
    blocks = [
        build_neuron("linear", [0], [0, 1], "log"),
        build_neuron("linear", [2], [1.5, 1]),
        build_neuron("linear", [4], [0, 1], "log"),
        build_neuron("linear", [3, 5], [0, 1.37, -1], "exp"),
        build_neuron("product", [1, 1, 6]),
    ]
    model = build_regressor(
        "abc", [Curve(index, fill=40.0) for index in range(3)], blocks, {7: 2.7e20}
    )
    loaded = write_and_read(tmp_path, dump_with_edit(model, ["version"], 2))
    assert format_one_line(loaded) == "y = 2.7e+20*a^1.37*b^2/(1.5 + c)"
    assert loaded.parameters == model.parameters
    free = {p for p in iterate_parameters(loaded.networks[0].formula) if not p.fixed}
    assert free == {Parameter(2.7e20), Parameter(1.37)}
    x = np.array([[2, -3, 4], [-2, 3, 4], [2, 3, -1.5], [np.nan, 3, -9], [1e200, 1, 1]])
    np.testing.assert_allclose(loaded.predict(x), model.predict(x), rtol=1e-12)
    assert loaded.networks[0].flag_undefined_rows(x).tolist() == [False, True, True, True, False]


NETWORK = ("networks", 0)
FIRST_TERM = (*NETWORK, "formula", 0, "terms", 0)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("version",), 4, "newer sonn-tune"),
        (("version",), "1", "its version is '1'"),
        (("format",), "other", "not a sonn-tune model"),
        (("networks",), [], "no network"),
        (("schema", "classes"), ["a", "b"], "2 outputs"),
        (("schema", "features", 3, "levels"), ["a"], "lists a level"),
        ((*NETWORK, "surprise"), 1, "networks.0.surprise"),
        ((*NETWORK, "inputs", 0, "feature"), 9, "feature 9 does not exist"),
        ((*NETWORK, "inputs", 0, "knots", 0), 1e9, "knots are not increasing"),
        ((*NETWORK, "inputs", 0, "fill"), float("nan"), "finite"),
        ((*NETWORK, "blocks", 0, "reads", 0, 0), 5, "does not come before it"),
        ((*NETWORK, "blocks", 0, "reads", 0, 0), -1, "from 0 up"),
        ((*NETWORK, "blocks", 0, "weights"), [[1.0]], "do not fit its family"),
        ((*NETWORK, "blocks", 0, "family", "degree"), 10**9, "out of range"),
        ((*NETWORK, "blocks", 1, "fixed"), None, "centres"),
        ((*NETWORK, "head", "reads", 0), 99, "does not exist"),
        ((*NETWORK, "head", "bias", 0), float("inf"), "finite"),
    ],
)
def test_inconsistent_network_is_rejected_with_the_cause(tmp_path, path, value, message):
    with pytest.raises(InputError, match=rf"model\.json.*{message}"):
        write_and_read(tmp_path, dump_with_edit(NETWORK_MODEL, path, value))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ((*FIRST_TERM, "factors", 0, "base"), 3, "reads input 3"),
        ((*FIRST_TERM, "coefficient", "value"), float("nan"), "finite"),
        ((*NETWORK, "formula", 0, "activation"), "exp", "not 3 sums"),
        ((*NETWORK, "head", "bias", 0), 1.0, "also has blocks or head weights"),
        ((*NETWORK, "input_decades"), [0], "input_decades must be 3 integers"),
    ],
)
def test_inconsistent_formula_is_rejected_with_the_cause(tmp_path, path, value, message):
    with pytest.raises(InputError, match=rf"model\.json.*{message}"):
        write_and_read(tmp_path, dump_with_edit(FORMULA_MODEL, path, value))


@pytest.mark.parametrize("text", ["", "[]", "[" * 100_000, dumps(NETWORK_MODEL)[:900]], ids=len)
def test_invalid_json_is_rejected(tmp_path, text):
    with pytest.raises(InputError, match=r"model\.json"):
        write_and_read(tmp_path, text)
    with pytest.raises(InputError, match="stored network"):
        load_networks(text.encode())
    with pytest.raises(InputError, match="Cannot read"):
        read_model(tmp_path / "none.json")


EDITS = [
    (model, path)
    for model in (NETWORK_MODEL, FORMULA_MODEL)
    for path in iterate_paths(json.loads(dumps(model)))
]


@settings(derandomize=True, max_examples=800, deadline=None)
@given(
    st.integers(0, len(EDITS) - 1),
    st.sampled_from([None, True, -1, 0, 1, 7, 10**30, 0.5, "", "date", [], [[]], [1], [[0]], {}]),
)
def test_edited_file_is_rejected_or_predicts_probabilities(tmp_path_factory, edit_index, value):
    model, path = EDITS[edit_index]
    try:
        loaded = write_and_read(tmp_path_factory.getbasetemp(), dump_with_edit(model, path, value))
    except InputError:
        return
    np.testing.assert_allclose(loaded.predict(draw_random_rows(model.schema, 5)).sum(axis=1), 1)
