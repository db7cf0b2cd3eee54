"""The coefficients of a formula, and how well the data determine them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Coefficient:
    """A `value` with its standard error and 95% limits, which are None if it is undetermined.

    A `fixed` value was rounded. Its standard error and limits are then those of `free_estimate`,
    the value that it would have without rounding.
    """

    name: str
    value: float
    standard_error: float | None
    lower: float | None
    upper: float | None
    fixed: bool = False
    free_estimate: float | None = None


@dataclass(frozen=True)
class CoefficientTable:
    """The `coefficients` that `equations` name, a `caption` of assumptions, and `warnings`."""

    equations: tuple[str, ...]
    coefficients: tuple[Coefficient, ...]
    caption: str
    warnings: tuple[str, ...]
