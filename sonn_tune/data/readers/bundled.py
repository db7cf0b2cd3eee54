"""`sklearn:<name>`: the datasets that scikit-learn ships or generates."""

import pandas as pd

from sonn_tune.config.data import BUNDLED_PREFIX
from sonn_tune.data.table import Table, convert_to_table, format_names
from sonn_tune.errors import InputError

STORED_DATASETS = ("breast_cancer", "diabetes", "digits", "iris", "wine")
# The standard deviation of the noise that each generator adds to the target or to the points.
GENERATOR_NOISE = {
    "friedman1": 1.0,
    "friedman2": 50.0,
    "friedman3": 0.05,
    "moons": 0.25,
    "circles": 0.1,
}
_GENERATED_ROW_COUNT = 2_000


def read_bundled_table(path: str) -> Table:
    """Load the dataset `path`, or generate it with a fixed seed. The target column is `target`."""
    name = path.removeprefix(BUNDLED_PREFIX)
    known_names = (*STORED_DATASETS, *GENERATOR_NOISE)
    if name not in known_names:
        choices = format_names([BUNDLED_PREFIX + known_name for known_name in known_names])
        raise InputError(f"data.path: there is no table {path!r}. Choose one of {choices}.")
    from sklearn import datasets

    if name in STORED_DATASETS:
        options = {"scaled": False} if name == "diabetes" else {}
        return convert_to_table(
            getattr(datasets, f"load_{name}")(as_frame=True, **options).frame, path
        )
    generate_dataset = getattr(datasets, f"make_{name}")
    x, y = generate_dataset(_GENERATED_ROW_COUNT, noise=GENERATOR_NOISE[name], random_state=0)
    frame = pd.DataFrame(x, columns=[f"x{i + 1}" for i in range(x.shape[1])])
    return convert_to_table(frame.assign(target=y), path)
