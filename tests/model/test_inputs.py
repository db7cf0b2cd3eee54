import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sonn_tune.model.inputs import Curve
from sonn_tune.model.network import Head, Network


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(0, 100), st.floats(0, 100))
def test_curve_extension_preserves_knot_values(seed, left_margin, right_margin):
    rng = np.random.default_rng(seed)
    knots = rng.lognormal(0, 2, 5).cumsum()
    curve = Curve(0, knots, rng.standard_normal(5))
    extended = curve.extend_range(knots[0] - left_margin, knots[-1] + right_margin)
    assert np.allclose(extended.apply(knots), curve.apply(knots))
    assert extended.knots[0] <= knots[0] and knots[-1] <= extended.knots[-1]
    assert right_margin < 0.01 or knots[-1] < extended.knots[-1]


def test_input_values_do_not_depend_on_the_row_count():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    x[::7] = np.nan
    curves = (
        Curve(2, fill=3.0),
        Curve(0, np.array([-1.0, 1.0])),
        Curve(1),
        Curve(1, positive=True),
    )
    network = Network("regression", curves, (), Head(np.arange(4), np.ones((4, 1)), np.zeros(1)))
    np.testing.assert_array_equal(
        network.compute_input_nodes(x[:20]), network.compute_input_nodes(x)[:, :20]
    )
