"""User settings for the properties of a file that cannot be detected."""

from dataclasses import dataclass

from sonn_tune.model.schema import DecimalMark


@dataclass(frozen=True)
class ReadOptions:
    """The options of `predict`, which a study takes from the `data` keys of the same names."""

    sheet: str | None = None
    decimal: DecimalMark | None = None
    day_first: bool | None = None
    encoding: str | None = None
    header: bool = True
    skip_units: bool = True  # False only for the studies of `data/legacy.py`
