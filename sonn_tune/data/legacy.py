"""The data preparation of studies stored with `Fingerprint.data_version` 1.

Their trials were trained on rows prepared by these rules, so resuming them needs the same rows.
The rules apply to training rows only: every test row is scored, as in any other study.

Besides the outlier rule here, `prepare(legacy=True)` turns off what version 2 added: imputation,
the test for a table sorted by a category, rows of units, unnamed columns and zero-padded codes.
"""

import numpy as np

from sonn_tune.data.cleaning import is_measurement
from sonn_tune.data.columns.features import FeatureColumns
from sonn_tune.data.outliers import find_outliers
from sonn_tune.data.roles import LabelledTable
from sonn_tune.model.arrays import Indices


def remove_all_outliers(
    table: LabelledTable, features: FeatureColumns, train_indices: Indices
) -> tuple[FeatureColumns, Indices]:
    """Skip training rows with an outlying target, and set outlying feature cells to NaN."""
    removed_count = 0
    if table.target.task == "regression":
        is_outlier = find_outliers(table.rows.y[train_indices])
        train_indices, removed_count = train_indices[~is_outlier], int(is_outlier.sum())
    cleaned_features = []
    for feature, values in features:
        cleaned_values = values
        if is_measurement(table, feature):
            outlier_indices = train_indices[find_outliers(values[train_indices])]
            if len(outlier_indices):
                cleaned_values = values.copy()
                cleaned_values[outlier_indices] = np.nan
                removed_count += len(outlier_indices)
        cleaned_features.append((feature, cleaned_values))
    if removed_count:
        table.notes.append(
            "This study was started by an earlier release, which did not learn from "
            f"{removed_count:,} outlying training values, whether or not they are real. It keeps "
            "that rule. Start a study with another name to learn from rare values."
        )
    return cleaned_features, train_indices
