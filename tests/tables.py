"""A small table with every kind of column, and helpers to prepare and compare datasets."""

import numpy as np
import pandas as pd

from sonn_tune.config.data import DataSettings
from sonn_tune.data.prepare import prepare_dataset


def build_mixed_frame(rows=60, seed=0):
    """Return a frame of dates, integers, floats, categories and booleans, with the target `y`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "when": pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(900, size=rows), "D"),
            "size": rng.integers(1, 30, rows),
            "price": rng.normal(500, 900, rows).round(2),
            "café": rng.choice(["crème", "thé", "noir"], rows),
            "ok": rng.random(rows) < 0.5,
            "y": rng.normal(size=rows).round(2),
        }
    )
    frame.loc[[3, 17], ["price", "café"]] = None
    return frame


def prepare_from_source(source, **settings):
    """Prepare `source`, a DataFrame or a path. The default target is `y`."""
    settings = {"target": "y", **settings}
    if isinstance(source, pd.DataFrame):
        return prepare_dataset(DataSettings(**settings), 0, source)
    return prepare_dataset(DataSettings(path=source, **settings), 0)


def prepare_column(cells, **settings):
    """Prepare a table whose column `a` is `cells`, repeated to at least 12 rows."""
    cells = list(cells) * (-(-12 // len(cells)))
    y = np.sin(np.arange(len(cells)))
    frame = pd.DataFrame({"a": cells, "other": np.resize([1, 2, 3], len(y)), "y": y})
    return prepare_from_source(frame, test=0, **settings)


def get_feature_names(dataset):
    return [feature.name for feature in dataset.schema.features]


def assert_same_rows(actual, expected):
    for field in ("x", "y", "weight", "group", "time"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))
