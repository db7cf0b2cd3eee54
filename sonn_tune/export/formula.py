"""Simplifies a model's program for printing: few lines, written in the table's columns."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import exp, inf, isclose

import numpy as np

from sonn_tune.export.algebra import Algebra, Bounds
from sonn_tune.export.expression import Sum, clip, make_call, make_variable
from sonn_tune.export.program import Lines, Program, Stage, build_program
from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.model.model import Model

_MAX_INLINED_SIZE = 32  # The symbols and constants that a line may have after inlining.


@dataclass(frozen=True)
class SimplifiedProgram(Program):
    """A program without guards: it is valid for rows on which no guard applies.

    `inline_inputs` have no line, and are printed where they are read. They include each column
    that is read unchanged: a curve without knots, whose `fill` replaces a missing cell.
    """

    inline_inputs: dict[str, Input]

    @property
    def inputs(self) -> dict[str, Input]:
        return self.inline_inputs | super().inputs


def simplify_program(model: Model) -> SimplifiedProgram:
    return _Simplifier(model).build_program()


class _Simplifier:
    def __init__(self, model: Model) -> None:
        self._model, self._program = model, build_program(model, guarded=False)
        self._is_nonnegative = (model.get_feature_ranges()[:, 0] >= 0).tolist()
        self._algebra = Algebra(cache(self._compute_variable_bounds))
        self._inputs: dict[str, Input] = {}
        self._inline_inputs: dict[str, Input] = {}
        self._lines: Lines = {}
        self._use_counts = Counter(
            n for line in self._program.lines.values() for n in line.variables
        )

    @cached_property
    def _nonlinear_variables(self) -> set[str]:
        """The variables that occur in a product, or with an exponent other than 1."""
        products = (p for line in self._program.lines.values() for p, _ in line.iterate_terms())
        return {atom.name for p in products for atom, power in p if power != 1 or len(p) > 1}

    def build_program(self) -> SimplifiedProgram:
        for stage in self._program.stages:
            for name, source in stage.inputs.items():
                self._add_input(name, source)
            for name, line in stage.lines.items():
                self._add_line(name, line)
        stages = [
            Stage(
                stage.title,
                {name: self._inputs[name] for name in stage.inputs if name in self._inputs},
                {n: self._lines[n] for n in [*stage.inputs, *stage.lines] if n in self._lines},
            )
            for stage in self._program.stages
        ]
        stages = [stage for stage in stages if stage.inputs or stage.lines]
        return SimplifiedProgram(stages, self._program.scores, self._inline_inputs)

    def _add_input(self, name: str, source: Input) -> None:
        if isinstance(source, Curve):
            if not self._add_linear_curve(name, source):
                self._inputs[name] = source
        elif len(source.levels) == 1:
            self._inline_inputs[name] = replace(source, values=np.ones(1))
            self._algebra.substitutions[name] = make_variable(name) * float(source.values[0])
        elif self._use_counts[name] == 1 and not self._model.networks[0].blocks:
            self._inline_inputs[name] = source
        else:
            self._inputs[name] = source

    def _add_linear_curve(self, name: str, curve: Curve) -> bool:
        """Express a linear `curve` in its column. Return False if no cell value gives its fill."""
        slope, intercept, low, high = 1.0, 0.0, -inf, inf
        if curve.knots is not None:
            x, y = (side.tolist() for side in curve.get_breakpoints())
            if len(x) != 2 or y[0] == y[1]:
                return False
            slope = (y[1] - y[0]) / (x[1] - x[0])
            intercept = y[0] - slope * x[0]
            low, high = x if curve.ends == "flat" else (low, high)
        fill_value = ((curve.fill or 0.0) - intercept) / slope
        value = self._add_column(curve, fill_value) if low <= fill_value <= high else None
        if value is None:
            return False
        if curve.knots is None:
            self._algebra.substitutions[name] = value
        elif name in self._nonlinear_variables:  # Its scaling would not fold into the weights.
            self._lines[name] = clip(value, low, high) * slope + intercept
        else:
            if curve.ends == "flat":
                self._lines[name], value = clip(value, low, high), make_variable(name)
            self._algebra.substitutions[name] = value * slope + intercept
        return True

    def _add_column(self, curve: Curve, fill_value: float) -> Sum | None:
        """Return the column or its logarithm, or None if no missing cell can give `fill_value`."""
        if curve.transform not in (None, "log") or (curve.transform and fill_value > 700):
            return None
        name, fill = f"c{curve.feature:07}", exp(fill_value) if curve.transform else fill_value
        existing_input = self._inline_inputs.setdefault(name, Curve(curve.feature, fill=fill))
        if not (
            isinstance(existing_input, Curve)
            and isclose(existing_input.fill or 0.0, fill, rel_tol=1e-6)
        ):
            return None
        value = make_variable(name)
        return self._algebra.simplify(make_call("log", value)) if curve.transform else value

    def _add_line(self, name: str, line: Sum) -> None:
        substitutions = self._algebra.substitutions
        line = self._inline_lines(self._algebra.simplify(line))
        if name in self._program.scores:
            self._lines[name] = line
        elif len(line.terms) == 1 and _count_symbols(line) <= 2:
            substitutions[name] = line
            self._use_counts.update(dict.fromkeys(line.variables, self._use_counts[name] - 1))
        else:
            self._lines[name] = line

    def _inline_lines(self, line: Sum) -> Sum:
        """Inline the shortest of the lines that only `line` reads."""
        inlinable_names = [
            name for name in line.variables if name in self._lines and self._use_counts[name] == 1
        ]
        remaining_size = _MAX_INLINED_SIZE - _count_symbols(line) if inlinable_names else 0
        inliner = Algebra(self._compute_variable_bounds)
        inliner.positive = self._algebra.positive
        for name in (
            sorted(inlinable_names, key=lambda name: _count_symbols(self._lines[name]))
            if remaining_size > 0
            else ()
        ):
            if (remaining_size := remaining_size - _count_symbols(self._lines[name]) + 1) >= 0:
                inliner.substitutions[name] = self._lines.pop(name)
        return inliner.simplify(line) if inliner.substitutions else line

    def _compute_variable_bounds(self, name: str) -> Bounds:
        if name in self._lines:
            return self._algebra.compute_bounds(self._lines[name])
        source = self._inline_inputs.get(name) or self._inputs[name]
        if isinstance(source, Lookup):
            values = [0.0, *source.values.tolist()]
        elif source.knots is not None:
            values = [source.fill or 0.0, *source.get_breakpoints()[1].tolist()]
        else:
            is_nonnegative = name in self._inline_inputs and self._is_nonnegative[source.feature]
            values = [0.0 if is_nonnegative else -inf, inf]
        return min(values), max(values)


def _count_symbols(line: Sum) -> int:
    return sum(len(p) + (abs(c) != 1 or not p) for p, c in line.iterate_terms())
