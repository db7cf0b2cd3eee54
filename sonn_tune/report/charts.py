"""Builders for plotly figures, as plain dicts: plotly's own classes take seconds to validate."""

import html
from collections.abc import Sequence
from math import ceil, floor
from os.path import commonprefix
from typing import Any

import numpy as np

Figure = dict[str, Any]

BLUE, ORANGE, GREEN, PURPLE = "#2563a8", "#d9772b", "#2f9470", "#7a5bb5"
GREY, CHARCOAL = "#9aa3af", "#1f2933"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, "#b8447c", "#b39b1e", "#3aa6c4", "#6b7280")
MILLISECONDS_PER_DAY = 86_400_000  # The unit of a date axis is the millisecond.
REFERENCE_LINE_STYLE = {"color": GREY, "width": 1, "dash": "dash"}


def build_figure(
    traces: list[Figure], x_axis: Figure, y_axis: Figure, height: int = 330, **layout: Any
) -> Figure:
    axes = {
        "xaxis": add_number_format(x_axis, traces, "x"),
        "yaxis": add_number_format(y_axis, traces, "y"),
    }
    return {"data": traces, "layout": {**axes, "height": height, **layout}}


def build_scatter(x: Any, y: Any, mode: str = "markers", /, **options: Any) -> Figure:
    return {"type": "scatter", "mode": mode, "x": round_values(x), "y": round_values(y), **options}


def build_reference_line(x: Any, y: Any) -> Figure:
    return build_scatter(
        x, y, "lines", line=REFERENCE_LINE_STYLE, hoverinfo="skip", showlegend=False
    )


def build_axis(title: str = "", **options: Any) -> Figure:
    return {"title": {"text": _escape_label(truncate_text(title, 60))}, **options}


def build_category_axis(
    names: Sequence[str], title: str = "", max_length: int = 28, **options: Any
) -> Figure:
    """Label the positions 0, 1, 2... with `names`, so that plotly cannot merge or parse them."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": format_labels(names, max_length)}
    return build_axis(title, showgrid=False, **ticks, **options)


def build_log_axis(title: str, values: Sequence[float], **options: Any) -> Figure:
    """Build a logarithmic axis with full tick labels. By default plotly labels 200 as 2."""
    log_min, log_max = np.log10([min(values) / 1.6, max(values) * 1.6]).tolist()
    mantissas = [(1, 2, 3, 5), (1, 2, 5), (1, 3), (1,)][min(int(log_max - log_min), 3)]
    exponents = range(floor(log_min), ceil(log_max), ceil((log_max - log_min) / 8))
    ticks = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
    labels = {"tickvals": ticks, "ticktext": [format_value(tick, 3) for tick in ticks]}
    return build_axis(title, type="log", range=[log_min, log_max], **labels, **options)


def build_parameter_count_axis(parameter_counts: Sequence[int]) -> Figure:
    positive_counts = [max(1, count) for count in parameter_counts]
    return build_log_axis("Parameters", positive_counts, hoverformat=",d")


def format_rgba(colour: str, opacity: float) -> str:
    """Add `opacity` to a hex `colour`. Unlike a trace's opacity, it accumulates on overlaps."""
    return "rgba({}, {}, {}, {:.2f})".format(*bytes.fromhex(colour[1:]), opacity)


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def abbreviate_names(names: Sequence[str], max_length: int) -> list[str]:
    """Truncate `names` to `max_length`, dropping long common prefixes. Number any duplicates."""
    abbreviations = []
    for name in names:
        others = (other for other in names if other != name and len(name) > max_length)
        prefixes = (commonprefix([name, other]) for other in others)  # noqa: RUF071
        prefix_length = max(map(len, prefixes), default=0)
        if prefix_length > max_length // 2:
            word_start = max(name.rfind(separator, 0, prefix_length) for separator in " _") + 1
            start = max(word_start, prefix_length - max_length // 2)
            name = "…" + name[min(start, len(name) - max_length + 1) :]
        abbreviations.append(truncate_text(name, max_length))
    return [
        f"{name} ({number})" if abbreviations.count(name) > 1 else name
        for number, name in enumerate(abbreviations, 1)
    ]


def format_labels(names: Sequence[str], max_length: int) -> list[str]:
    """Abbreviate `names` and escape them for plotly."""
    return list(map(_escape_label, abbreviate_names(names, max_length)))


def format_value(value: Any, digits: int = 4) -> str:
    """Format a float to `digits` significant digits or a whole number; use `str` otherwise."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 10**digits - 1 <= abs(value) < 1e12 else f"{value:.{digits}g}"


def round_values(values: Any) -> list[float]:
    """Round `values` to 7 digits beyond their common leading digits, to keep the page small."""
    array = np.asarray(values, dtype=float)
    digits = 7 + _count_common_digits(array)
    return [float(f"{value:.{digits}g}") for value in array.tolist()]


def sample_indices(row_count: int, max_count: int) -> np.ndarray:
    """Draw up to `max_count` distinct row indices with a fixed seed."""
    return np.random.default_rng(0).choice(row_count, min(row_count, max_count), replace=False)


def _escape_label(text: str) -> str:
    """Escape user text, because plotly interprets tags and entities in every label."""
    return html.escape(text, quote=False)


def _count_common_digits(values: np.ndarray) -> int:
    """Count the leading digits that all finite `values` share, such as 9 for 1e9 to 1e9 + 1."""
    values = values[np.isfinite(values)]
    value_range = np.ptp(values) if len(values) else 0
    return int(max(0, np.log10(np.abs(values).max() / value_range))) if value_range else 0


def add_number_format(axis: Figure, traces: list[Figure], coordinate: str) -> Figure:
    """Default `axis` to positional notation, unless the magnitude is outside (1e-4, 1e13).

    Thousands are separated only if some value has five digits, so that a year has no comma.
    """
    values = np.array([value for trace in traces for value in trace.get(coordinate, ())])
    if axis.get("type") == "date" or not np.isfinite(values).any():
        return axis
    magnitude = float(np.abs(values[np.isfinite(values)]).max())
    is_positional, has_separator = 1e-4 < magnitude < 1e13, magnitude >= 1e4
    digit_format = f".{4 + _count_common_digits(values)}~{'r' if is_positional else 'g'}"
    return {
        "hoverformat": "," * has_separator + digit_format,
        "exponentformat": "none" if is_positional else "e",
        "separatethousands": has_separator,
    } | axis
