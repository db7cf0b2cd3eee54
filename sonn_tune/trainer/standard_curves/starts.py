"""Bounds and initial values of a standard curve's coefficients, which follow from their names."""

import math
import re

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.parser import parse_template
from sonn_tune.trainer.standard_curves.catalog import POSITIVE_STEMS
from sonn_tune.trainer.template.fit import refine_fit
from sonn_tune.trainer.template.problem import TemplateProblem

_MAX_PERIOD_RATIO = 1.25  # Of a period to the range of `x`.
_MAX_PERIODOGRAM_ROWS, _MAX_FREQUENCY_COUNT, _FREQUENCIES_PER_CYCLE = 400, 4000, 5


def get_stem(name: str) -> str:
    return name.rstrip("0123456789")


def compute_bounds(names: list[str], x: Floats) -> dict[str, tuple[float, float]]:
    """Bound positions to the range of `x`, and widths and periods to what its spacing resolves."""
    low, high, spacing = x.min(), x.max(), np.median(np.diff(np.unique(x)))
    span = high - low
    bounds = dict.fromkeys(POSITIVE_STEMS, (0.0, math.inf)) | {
        "m": (low, high),
        "x": (low - span, high + span),
        "w": (spacing / 2, span),
        "P": (2 * spacing, _MAX_PERIOD_RATIO * span),
    }
    return {name: bounds[get_stem(name)] for name in names if get_stem(name) in bounds}


def find_wave(x: Floats, residuals: Floats, weights: Floats) -> tuple[float, float]:
    """Return the period and the phase at the maximum of the periodogram of `residuals`."""
    min_period, max_period = compute_bounds(["P"], x)["P"]
    x, residuals, weights = (a[:_MAX_PERIODOGRAM_ROWS] for a in (x, residuals, weights))
    center = np.average(x, weights=weights)
    step = 1 / (_FREQUENCIES_PER_CYCLE * max_period)
    frequencies = (1 / max_period + step * np.arange(1, _MAX_FREQUENCY_COUNT))[:, None]
    frequencies = frequencies[: max(1, np.searchsorted(frequencies[:, 0], 1 / min_period))]
    angles = (2 * np.pi * frequencies * (x - center)).astype(np.float32)
    signal = weights * (residuals - np.average(residuals, weights=weights))
    sines, cosines = np.sin(angles) @ signal, np.cos(angles) @ signal
    best = int(np.hypot(sines, cosines).argmax())
    phase = math.atan2(cosines[best], sines[best]) - 2 * np.pi * frequencies[best, 0] * center
    return float(1 / frequencies[best, 0]), math.remainder(phase, 2 * np.pi)


def solve_linearized_ratio(text: str, x: Floats, y: Floats, weights: Floats) -> dict[str, float]:
    """Fit the rational function `text` after multiplying through by its denominator (Levy 1959)."""
    numerator, denominator = re.split(r"/\(1 \+ ", text)
    template = parse_template(f"{numerator} - y*({denominator}", ["x", "y"])
    problem = TemplateProblem(template, {"x": x, "y": y}, y, weights)
    values = refine_fit(problem, np.zeros(len(problem.names))).values
    return dict(zip(problem.names, values.tolist(), strict=True))
