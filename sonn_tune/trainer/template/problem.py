"""A template on given rows, as a function of its coefficients, with their derivatives."""

from collections.abc import Callable, Mapping
from functools import cached_property
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.activations import ACTIVATIONS
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.formula import Expression, collect_inputs
from sonn_tune.model.template import Template

Bounds = Mapping[str, tuple[float, float]]
# Given the output's derivative by a subexpression, adds its derivatives by the coefficients in it.
Backward = Callable[[Any], None]

# Stands in for 0 in a logarithm or a divisor, so that `(K/x)^n` has its limit where `x` is 0.
_TINY = 1e-150


class TemplateProblem:
    """The weighted least-squares problem of fitting `template` to `y`.

    `columns` has the values of each column that the template reads, and level indices for a
    category. A vector of coefficient values has one entry per coefficient and category present:
    entry `j` belongs to the variable `variable_indices[j]` and the level `levels[j]`, or -1.
    Methods take a batch of such vectors, of shape (batch, entries).
    """

    def __init__(
        self,
        template: Template,
        columns: Mapping[str, Floats],
        y: Floats,
        weights: Floats | None = None,
        bounds: Bounds | None = None,
        category_levels: Mapping[str, Indices] | None = None,
    ) -> None:
        self.template, self.y, self.bounds = template, np.asarray(y, float), bounds or {}
        self.columns = {name: np.asarray(columns[name], float) for name in template.columns}
        self.weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
        self.root_weights = np.sqrt(self.weights)
        self._category_levels = dict(category_levels or {})
        # For each coefficient, the entry that each row reads. It has length 1 without categories.
        self.row_entries: dict[int, Indices] = {}
        entries: list[tuple[int, int]] = []
        for index, (_, is_coefficient, column) in enumerate(template.variables):
            if is_coefficient:
                cells = self.columns[column].astype(np.intp) if column else np.array([-1])
                levels = np.unique(cells)
                levels = self._category_levels.setdefault(column, levels) if column else levels
                self.row_entries[index] = len(entries) + np.searchsorted(levels, cells)
                entries += [(index, level) for level in levels.tolist()]
        self.variable_indices, self.levels = np.array(entries, np.intp).reshape(-1, 2).T
        self.names = [template.variables[index].name for index in self.variable_indices]
        limits = [self.bounds.get(name, (-inf, inf)) for name in self.names]
        self.lower, self.upper = np.array(limits, float).reshape(-1, 2).T

    def select_rows(self, indices: Indices) -> TemplateProblem:
        """Return the problem on the rows `indices`, with the same entries."""
        columns = {name: column[indices] for name, column in self.columns.items()}
        y, weights = self.y[indices], self.weights[indices]
        return TemplateProblem(
            self.template, columns, y, weights, self.bounds, self._category_levels
        )

    @cached_property
    def is_linear(self) -> NDArray[np.bool_]:
        """A mask of entries in which the template is jointly linear."""
        linear_variables: set[int] = set()
        for index in self.row_entries:
            if _compute_degree(self.template.expression, linear_variables | {index}) <= 1:
                linear_variables.add(index)
        return np.isin(self.variable_indices, list(linear_variables))

    def predict(self, values: Floats) -> Floats:
        """Return the (rows,) predictions for one vector of `values`."""
        return self.evaluate(values[None], np.zeros(len(values), bool))[0][0]

    def compute_loss(self, values: Floats) -> float:
        """Return the weighted sum of squares, or infinity if the template is undefined on a row."""
        with np.errstate(all="ignore"):
            loss = float(self.weights @ (self.y - self.predict(values)) ** 2)
        return loss if np.isfinite(loss) else inf

    @np.errstate(all="ignore")
    def evaluate(
        self, values: Floats, is_selected: NDArray[np.bool_] | None = None
    ) -> tuple[Floats, Floats]:
        """Return the predictions, (batch, rows), and their Jacobian, (batch, entries, rows).

        The Jacobian has only the entries in `is_selected`, if that is given. The mask must have
        all the categories of a coefficient or none.
        """
        is_selected = np.ones(len(self.names), bool) if is_selected is None else is_selected
        inputs = [
            values[:, self.row_entries[index]] if is_coefficient else self.columns[name]
            for index, (name, is_coefficient, _) in enumerate(self.template.variables)
        ]
        slopes: dict[int, Any] = dict.fromkeys(self.variable_indices[is_selected].tolist(), 0.0)
        predictions, backward = _differentiate(self.template.expression, inputs, slopes)
        if backward:
            backward(1.0)
        jacobian = np.zeros((len(values), is_selected.sum(), len(self.y)))
        positions = np.cumsum(is_selected) - 1
        for index, slope in slopes.items():
            entries = positions[self.row_entries[index]]
            if len(entries) == 1:
                jacobian[:, entries[0]] = slope
            else:
                jacobian[:, entries, np.arange(len(self.y))] = slope
        return np.broadcast_to(predictions, (len(values), len(self.y))), jacobian


def _compute_degree(base: int | Expression, variables: set[int]) -> float:
    """Return the degree of `base` as a polynomial in `variables`, or infinity if it is none."""
    if not collect_inputs([base]) & variables:
        return 0
    if isinstance(base, int):
        return 1
    if base.activation:
        return inf
    return max(
        sum(
            degree if exponent.value == 1 or not degree else inf
            for inner, exponent in term.factors
            for degree in [_compute_degree(inner, variables)]
        )
        for term in base.terms
    )


def _differentiate(
    base: int | Expression, inputs: list[Any], slopes: dict[int, Any]
) -> tuple[Any, Backward | None]:
    """Evaluate `base`. Also return its reverse pass, or None if it reads no key of `slopes`."""
    if isinstance(base, int):

        def add_slope(slope: Any) -> None:
            slopes[base] = slopes[base] + slope

        return inputs[base], add_slope if base in slopes else None
    total: Any = None
    dependents = []
    for (coefficient, _), factors in base.terms:
        powers = [] if coefficient == 1 and factors else [np.float64(coefficient)]
        for inner, (exponent, _) in factors:
            operand, inner_backward = _differentiate(inner, inputs, slopes)
            operand = operand + _TINY if exponent < 1 else operand
            if inner_backward:
                dependents.append((inner_backward, operand, exponent, powers, len(powers)))
            powers.append(operand if exponent == 1 else operand**exponent)
        product = prod(powers[1:], start=powers[0])
        total = product if total is None else total + product
    total = total + _TINY if base.activation in ("log", "log10") else total
    activation = ACTIVATIONS[base.activation] if base.activation else None
    value = activation.value(total, np) if activation else total

    def backward(slope: Any) -> None:
        slope = slope * activation.slope(total, value, np) if activation else slope
        for inner_backward, operand, exponent, powers, index in dependents:
            others = powers[:index] + powers[index + 1 :]
            others += [] if exponent == 1 else [exponent * powers[index] / (operand + _TINY)]
            inner_backward(prod(others, start=slope))

    return value, backward if dependents else None
