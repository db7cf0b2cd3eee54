import numpy as np
import pytest

from sonn_tune.model.inputs import Curve, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.network import Head, Network
from sonn_tune.model.schema import Feature
from sonn_tune.report.effects import plot_partial_dependence
from sonn_tune.report.importance import compute_importances
from sonn_tune.report.perturbation import PerturbationSample
from tests.export.cases import build_neuron, build_regressor, get_case
from tests.random_models import build_random_model, build_schema, draw_random_rows

SLOPES = np.zeros(40)
SLOPES[[3, 21, 39]] = 1.0, -4.0, 2.0
HEAD = Head(np.arange(40), SLOPES[:, None], np.zeros(1))
LINEAR_MODEL = Model(
    build_schema("regression", [Feature(f"c{i}") for i in range(40)]),
    (Network("regression", tuple(map(Curve, range(40))), (), HEAD),),
)
X = np.random.default_rng(0).random((4000, 40))


def test_importance_is_mean_absolute_change_in_target_units():
    importances = compute_importances(PerturbationSample(LINEAR_MODEL, X))
    assert list(importances)[:3] == [21, 39, 3]
    # The expected distance between two independent U(0, 1) variables is 1/3.
    assert list(importances.values())[:4] == pytest.approx(
        [4 / 3, 2 / 3, 1 / 3, 0], rel=0.1, abs=1e-12
    )


def test_partial_dependence_of_linear_model_has_its_slope():
    [panel] = plot_partial_dependence(PerturbationSample(LINEAR_MODEL, X), X, [21])
    [curve] = panel.chart["data"]
    assert panel.feature_name == "c21"
    assert np.diff(curve["y"]) / np.diff(curve["x"]) == pytest.approx(-4, rel=1e-3)


@pytest.mark.parametrize("name", ["exposed-2", "floor", "multiclass-ensemble"])
def test_perturbed_predictions_match_model_predictions(name):
    model = get_case(name).model
    sample = PerturbationSample(model, draw_random_rows(model.schema, 50))
    for feature_index in range(len(model.schema.features)):
        x = sample.x.copy()
        x[:, feature_index] = 2.0
        assert sample.predict_perturbed(feature_index, 2.0).ravel() == pytest.approx(
            model.predict(x).ravel()
        )


def test_partial_dependence_is_within_two_percentage_points_of_exact_mean():
    model = build_random_model(build_schema("multiclass"), ["chebyshev", "bump"])
    model = Model(model.schema, (model.networks[0].rescale_scores(6.0),))
    x = draw_random_rows(model.schema, 6000)
    [panel] = plot_partial_dependence(PerturbationSample(model, x), x, [0])
    for i, value in enumerate(panel.chart["data"][0]["x"]):
        x[:, 0] = value
        plotted_means = [trace["y"][i] for trace in panel.chart["data"]]
        assert plotted_means == pytest.approx(model.predict(x).mean(axis=0), abs=0.02)


def test_partial_dependence_shows_extreme_categories_with_enough_rows():
    category_feature = Feature("code", "category", tuple(f"p{i}" for i in range(70)))
    model = build_regressor(
        [category_feature], [Lookup(0, np.arange(70), np.arange(70.0))], [], {0: 1}
    )
    x = np.repeat(np.arange(70.0), [100] * 60 + [25] * 9 + [3])[:, None]
    [panel] = plot_partial_dependence(PerturbationSample(model, x), x, [0])
    expected_codes = [*range(6), *range(63, 69)]
    assert panel.chart["layout"]["yaxis"]["ticktext"] == [f"p{i}" for i in expected_codes]
    assert panel.chart["data"][0]["x"] == pytest.approx(expected_codes, abs=0.05)
    assert panel.caption.startswith("69 of 70 categories have 20 rows or more")
    assert len(panel.chart["layout"]["xaxis"]["tickvals"]) > 1


def test_importance_ranks_strongest_features_of_wide_model_first():
    weights = np.full(601, 1e-3)
    weights[[1 + 555, 1 + 7]] = 2, -1
    blocks = [build_neuron("linear", range(600), weights, "tanh")]
    model = build_regressor([f"c{i}" for i in range(600)], map(Curve, range(600)), blocks, {600: 1})
    importances = compute_importances(
        PerturbationSample(model, np.random.default_rng(0).random((300, 600)))
    )
    assert list(importances)[:2] == [555, 7]
