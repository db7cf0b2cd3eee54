"""The schema of a model's training table: its features, target and missing-value rules."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.arrays import Floats

Task = Literal["regression", "binary", "multiclass"]
DecimalMark = Literal[".", ","]
DatePart = Literal["days", "month", "weekday", "hour"]

# Texts that denote a missing cell in any column, after surrounding whitespace is stripped.
MISSING_TEXTS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "NaT")
# Texts that also do so in numeric and date columns, in any letter case. Elsewhere they are labels.
MISSING_NUMBER_TEXTS = (
    *("na", "n/a", "n.a.", "nan", "null", "none", "-", "--", "–", "—", ".", "\\n"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
BOOLEANS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


@dataclass(frozen=True)
class Feature:
    """One column of the matrix that networks read, and the table column that it comes from.

    In the matrix, a category is its index in `levels`, and a missing cell or an unseen category
    is NaN. A date gives one feature per `part`: `days` since 1970-01-01 with a fraction for the
    time, `month` 1 to 12, `weekday` 0 (Monday) to 6, `hour` 0 to 24 with a fraction.

    Five fields record the column's format in the training table: the `decimal` mark; a `unit`
    suffix; `boolean` if it held only `BOOLEANS` (any other word is then missing); `day_first` for
    dates such as 01/02/2024 (None if no date showed the order); and `duration`, read as seconds.

    `typical` is the median of the training rows, or their most frequent level.
    A number in `missing_codes` is a missing cell. `impute` marks a feature that had no missing cell
    in training: a missing cell is then read as `typical`, and its row is flagged.
    """

    column: str
    kind: Literal["number", "category", "date"] = "number"
    levels: tuple[str, ...] = ()
    part: DatePart | None = None
    decimal: DecimalMark = "."
    unit: str = ""
    boolean: bool = False
    day_first: bool | None = None
    duration: bool = False
    typical: float | None = None
    missing_codes: tuple[float, ...] = ()
    impute: bool = False

    @property
    def missing_level(self) -> int | None:
        """The index of the level "None", if any. pandas reads it as NaN, so a NaN maps to it."""
        return self.levels.index("None") if "None" in self.levels else None

    @property
    def name(self) -> str:
        return f"{self.column} ({self.part})" if self.part else self.column

    @property
    def imputed_value(self) -> float | None:
        """The value that a missing cell is read as, or None if the cell stays missing."""
        return self.typical if self.impute and self.kind != "category" else None

    def resolve_missing(self, values: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Replace `missing_codes` with NaN and then, if `impute` is set, NaN with `typical`.

        Return the values and a mask of the imputed cells. `values` is not modified. A category is
        never imputed, because a lookup has its own output for a missing cell.
        """
        if self.missing_codes:
            values = np.where(np.isin(values, self.missing_codes), np.nan, values)
        if self.imputed_value is None:
            return values, np.zeros(values.shape, dtype=bool)
        imputed_mask = np.isnan(values)
        return np.where(imputed_mask, self.imputed_value, values), imputed_mask


@dataclass(frozen=True)
class Schema:
    """The features and the target of a model.

    `classes` holds the labels as the training table spelt them, in the order of class indices.
    `missing` holds the user's codes for a missing cell, which match after `normalize_label`.
    `exposure` is the index of the feature that the expected target is proportional to.
    `columns` lists every column of the training table except the target, in order.
    """

    features: tuple[Feature, ...]
    target: str
    task: Task
    classes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    exposure: int | None = None
    columns: tuple[str, ...] = ()

    @property
    def feature_columns(self) -> list[str]:
        """The distinct source columns of `features`, in order."""
        return list(dict.fromkeys(feature.column for feature in self.features))

    @property
    def class_order(self) -> list[int]:
        """The class indices sorted by label: numerically if all labels are numbers."""
        indices = range(len(self.classes))
        try:
            return sorted(indices, key=lambda index: float(self.classes[index]))
        except ValueError:
            return sorted(indices, key=lambda index: self.classes[index])


def normalize_label(text: str) -> str:
    """Return the normalized form of a label: `red` for `Red.`, and `1` for `01` or `1.0`.

    A cell matches the level that it equals or else the first level with the same normalized form.
    """
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
    if match := re.fullmatch(r"(-?)0*(\d+)(?:[.,](\d*?)0*)?", key):
        return f"{match[1]}{match[2]}.{match[3] or ''}".rstrip(".")
    return BOOLEANS.get(key, key)
