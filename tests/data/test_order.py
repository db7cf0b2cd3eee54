"""A sensor log is split by row order, and a sorted table is not."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from tests.tables import prepare_from_source


def make_sensor_log():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(lfilter([1], [1, -0.95], rng.normal(size=(1000, 4)), axis=0))
    return frame.add_prefix("x").assign(y=frame[0] * frame[1] + rng.normal(size=1000))


def make_parameter_sweep():
    x = np.linspace(1, 2, 1000)
    return pd.DataFrame({"x": x, "square": x**2, "wave": np.sin(20 * x), "y": np.cos(30 * x)})


def make_species_table(species_count, seed):
    """Return rows sorted by species, whose measurements differ mainly between species."""
    rng = np.random.default_rng(seed)
    species = np.sort(rng.integers(species_count, size=400))
    scales = rng.permutation(np.geomspace(2, 22, species_count))[species]
    sizes = scales[:, None] * rng.lognormal(0, 0.1, (400, 3))
    frame = pd.DataFrame(sizes, columns=["length", "width", "height"])
    return frame.assign(species=species, y=0.5 * frame["length"] * frame["width"])


def is_tested_on_last_rows(dataset):
    return dataset.rows.line.max() < dataset.test.line.min()


def test_log_is_tested_on_last_rows_unless_order_or_group_is_set():
    log = make_sensor_log()
    dataset = prepare_from_source(log)
    assert is_tested_on_last_rows(dataset) and "data.order=none" in dataset.notes[0]
    assert (np.diff(dataset.rows.time) > 0).all()
    assert not is_tested_on_last_rows(prepare_from_source(log, order="none"))
    assert not is_tested_on_last_rows(
        prepare_from_source(log.assign(g=np.arange(1000) % 9), group="g")
    )


@pytest.mark.parametrize(
    "period",
    [
        np.repeat(["before", "after"], 500),
        pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(1000) // 6, "D"),
    ],
    ids=["phase", "date"],
)
def test_log_with_period_column_is_time_series(period):
    assert is_tested_on_last_rows(prepare_from_source(make_sensor_log().assign(period=period)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("species_count", [8, 40])
@pytest.mark.parametrize("label_format", ["{}", "species {}"])
@pytest.mark.parametrize("sort_columns", [["species"], ["species", "length"]])
def test_table_sorted_by_category_is_split_randomly(
    seed, species_count, label_format, sort_columns
):
    frame = make_species_table(species_count, seed).sort_values(sort_columns, kind="stable")
    dataset = prepare_from_source(frame.assign(species=frame["species"].map(label_format.format)))
    assert dataset.rows.time is None and dataset.rows.group is None


@pytest.mark.parametrize(
    "frame",
    [
        make_sensor_log().sample(frac=1, random_state=0),
        make_sensor_log().sort_values("y"),
        make_sensor_log().sort_values("x0"),
        make_sensor_log().round(-1),
        make_sensor_log().assign(y=np.repeat(["a", "b", "c", "d"], 250)),
        make_parameter_sweep(),
    ],
    ids=["shuffled", "by target", "by feature", "runs of settings", "classes", "sweep"],
)
def test_other_orders_are_time_only_on_request(frame):
    assert prepare_from_source(frame).rows.time is None
    assert is_tested_on_last_rows(prepare_from_source(frame, order="time"))
