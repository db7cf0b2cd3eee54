"""The scaling that brings the inputs and the target to a moderate magnitude for the search."""

import math
from typing import NamedTuple

import numpy as np

from sonn_tune.model.arrays import Floats, has_large_offset
from sonn_tune.model.formula import Formula, convert_units, rescale_outputs

# A column within this many decades of 1, or of another column's scale, uses that scale. Columns in
# one unit then usually share a scale, so that the search can fix the coefficients of `a - b`.
_MAX_DECADE_DISTANCE = 4
# In standard deviations. A larger offset is removed, since `offset * (1 + small)**p` would fit any
# additive term, in a form that hides it.
_MAX_OFFSET_RATIO = 100


class Units(NamedTuple):
    """Input `i` is divided by `10**input_decades[i]`.

    The target, less `target_offset`, is divided by `10**target_decade`.
    """

    input_decades: tuple[int, ...]
    target_decade: int = 0
    target_offset: float = 0.0

    @property
    def is_identity(self) -> bool:
        return not (self.target_decade or self.target_offset or any(self.input_decades))

    def scale_formula(self, formula: Formula) -> Formula:
        """Convert `formula` from the table's units to these."""
        shifted = rescale_outputs(formula, 1.0, -self.target_offset)
        return convert_units(shifted, self.input_decades, self.target_decade)

    def unscale_formula(self, formula: Formula) -> Formula:
        """Convert `formula` from these units to the table's."""
        converted = convert_units(formula, [-d for d in self.input_decades], -self.target_decade)
        return rescale_outputs(converted, 1.0, self.target_offset)


def choose_units(x: Floats, y: Floats | None) -> Units:
    """Scale each row of `x`, (inputs, rows), by its median nonzero magnitude.

    The target `y` is scaled by its standard deviation. It is None if it has no unit.
    """
    deviation, offset = 1.0, 0.0
    if y is not None and y.min() < y.max():
        deviation = float(y.std()) or 1.0
        offset = float(y.min()) if has_large_offset(y, _MAX_OFFSET_RATIO) else 0.0
    magnitudes = [np.median(np.abs(row[row != 0])) if row.any() else 1.0 for row in x]
    decades: list[int] = []
    for exponent in map(math.log10, [*magnitudes, deviation]):
        nearby = (d for d in (0, *decades) if abs(d - exponent) <= _MAX_DECADE_DISTANCE)
        decades.append(next(nearby, round(exponent)))
    return Units(tuple(decades[:-1]), decades[-1], offset)
