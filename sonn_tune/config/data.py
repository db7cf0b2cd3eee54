"""The `data` section."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, field_validator

from sonn_tune.config.section import Section
from sonn_tune.model.schema import DecimalMark, Task

BUNDLED_PREFIX = "sklearn:"


def _coerce_to_string(value: Any) -> Any:
    """Convert numbers and paths: YAML parses the column name 2024 as a number."""
    return str(value) if isinstance(value, int | float) or hasattr(value, "__fspath__") else value


def _coerce_to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Text = Annotated[str, BeforeValidator(_coerce_to_string)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_coerce_to_list)]


class DataSettings(Section):
    """The table, and how to read and split it."""

    path: Text | None = None
    """A text, xlsx, Parquet, Feather or ARFF file, or `sklearn:<name>`. Omit for a DataFrame."""
    target: Text
    """The column to predict."""
    drop: Texts = ()
    """Columns to exclude from the features."""
    task: Literal["auto", Task] = "auto"
    """The type of target. With `auto`, the summary reports the inferred type."""
    test: float | str = "auto"
    """The test set: a fraction of the table, a second file, or 0 for none. `auto` is 0.2, or 0
    for a table of under 50 rows."""
    group: Text | None = None
    """A column of group labels. Each group stays on one side of every split."""
    time: Text | None = None
    """A column of dates or numbers. Every split then scores on later rows."""
    order: Literal["auto", "time", "none"] = "auto"
    """Without `time` or `group`: whether row order is time order. `auto` detects a log."""
    learn_latest: bool = True
    """With `time`, or for a small table: after scoring the models, refit them with the test rows
    included."""
    weight: Text | None = None
    """A column of sample weights, used in fits and scores."""
    sigma: Text | None = None
    """A column of each target's standard deviation. Rows get the weight `1/sigma²`, and the
    standard errors of a formula's coefficients follow from it."""
    exposure: Text | None = None
    """A column that the expected target is proportional to, such as years insured."""
    duplicates: Literal["together", "independent"] = "together"
    """Whether duplicate rows stay on one side of every split, or are split independently."""
    outliers: Literal["remove", "keep"] = "remove"
    """Whether training ignores codes such as 9999 and entry errors. All test rows are scored."""
    missing: Texts = ()
    """Additional missing-value codes, such as -200."""
    categories: Texts = ()
    """Columns to read as categorical, regardless of their content."""
    sheet: Text | None = None
    """A workbook's sheet, by name or 1-based index. By default, the first with the target."""
    header: bool = True
    """Whether the file has a header row. If not, the columns are named 1, 2, 3 and so on."""
    decimal: DecimalMark | None = None
    """The decimal mark, if the file is ambiguous, as with 1,234."""
    day_first: bool | None = None
    """Whether 01/02/2024 is 1 February, if the file is ambiguous."""
    encoding: str | None = None
    """A text file's encoding, if it is not UTF-8, UTF-16 or the target name's code page."""

    @property
    def test_path(self) -> str | None:
        """The file of test rows, or None if they come from the table."""
        return self.test if isinstance(self.test, str) and self.test != "auto" else None

    @field_validator("test", mode="before")
    @classmethod
    def _validate_test(cls, value: Any) -> Any:
        if hasattr(value, "__fspath__") or (isinstance(value, str) and value):
            return str(value)
        if isinstance(value, int | float) and 0 <= value < 1:
            return float(value)
        raise ValueError("give a fraction from 0 to below 1, such as 0.2, or a file, or auto")

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, value: str | None) -> str | None:
        try:
            return value and codecs.lookup(value).name
        except LookupError:
            raise ValueError("give an encoding that Python knows, such as cp1251") from None
