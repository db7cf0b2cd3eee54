"""The symmetries of a template: its equivalent sets of values, and its interchangeable terms."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain, permutations, product
from math import pi, remainder
from typing import Any

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import Parameter, Term, collect_inputs, iterate_factors, make_sum
from sonn_tune.trainer.template.problem import TemplateProblem
from sonn_tune.trainer.template.solver import refine_starts

_TOLERANCE = 1e-6  # Of a prediction, relative to the predictions' range.
_SPLIT_SIZE = 0.5
_ALIAS_STEPS = 20  # An alias may have another phase.


@np.errstate(all="ignore")
def normalize_values(problem: TemplateProblem, values: Floats) -> Floats:
    """Return values with the same predictions, in the conventional one of their equivalent forms.

    A width is positive, a frequency is the lowest of its aliases, a phase is within ±π, and
    interchangeable terms are in ascending order of their first nonlinear coefficient, or of its
    inverse if it divides.
    """
    normalizer, entries = _Normalizer(problem, values), np.flatnonzero(~problem.is_linear).tolist()
    has_waves = any(
        not isinstance(base, int) and base.activation in ("sin", "cos")
        for base, _ in iterate_factors([problem.template.expression])
    )
    phases = [entry for entry in entries if has_waves and normalizer.is_phase(entry)]
    for entry in (entry for entry in entries if entry not in phases):
        if has_waves:
            normalizer.remove_alias(entry)
        for partner in (entry, *phases):  # A frequency changes sign with its phase.
            if normalizer.values[entry] < 0:
                normalizer.accept_if_equivalent(
                    {i: -normalizer.values[i] for i in (entry, partner)}
                )
    for entry in phases:
        normalizer.wrap_phase(entry)
    for groups in _find_interchangeable_terms(problem):
        normalizer.sort_terms(groups)
    return normalizer.values


@np.errstate(all="ignore")
def draw_split_starts(
    problem: TemplateProblem, values: Floats, rng: np.random.Generator, count: int
) -> Floats:
    """Return `count` starts in which one term is split in two, in place of an interchangeable one.

    That separates two peaks which `values` covers with a single wide one. There are no starts
    unless the template has interchangeable terms.
    """
    pairs = [
        [np.isin(problem.variable_indices, group) for group, _ in pair]
        for groups in _find_interchangeable_terms(problem)
        for pair in permutations(groups, 2)
    ]
    starts = np.tile(values, (count * bool(pairs), 1))
    # The change of each entry that would alter the predictions by their standard deviation.
    scales = problem.y.std() / problem.evaluate(values[None])[1][0].std(axis=1)
    for start in starts:
        is_source, is_target = pairs[rng.integers(len(pairs))]
        shift = np.nan_to_num(scales[is_source], posinf=0) * rng.normal(
            0, _SPLIT_SIZE, is_source.sum()
        )
        start[is_source], start[is_target] = values[is_source] + shift, values[is_source] - shift
    return starts.clip(problem.lower, problem.upper)


class _Normalizer:
    """Tries changes of `values`, and keeps those that leave the predictions as they are."""

    def __init__(self, problem: TemplateProblem, values: Floats) -> None:
        self._problem, self.values, self._predictions = problem, values, problem.predict(values)

    def accept_if_equivalent(self, changes: Mapping[int, float], max_steps: int = 0) -> None:
        """Apply `changes`, by entry, and let the others adapt for up to `max_steps` steps."""
        problem, candidate = self._problem, self.values.copy()
        candidate[list(changes)] = list(changes.values())
        is_inside = ((problem.lower <= candidate) & (candidate <= problem.upper)).all()
        if is_inside and (candidate != self.values).any():
            candidate = refine_starts(problem, candidate[None], max_steps)[0][0]
            self.values = candidate if self._is_equivalent(candidate) else self.values

    def is_phase(self, entry: int) -> bool:
        return self._is_equivalent(self.values + 2 * pi * (np.arange(len(self.values)) == entry))

    def _is_equivalent(self, values: Floats) -> bool:
        error = np.abs(self._problem.predict(values) - self._predictions).max()
        return bool(error <= _TOLERANCE * np.ptp(self._predictions))

    def remove_alias(self, entry: int) -> None:
        """Try `entry` as a frequency and as a period, in radians and in turns, on each column."""
        gaps = (np.diff(np.unique(column)) for column in self._problem.columns.values())
        sampling_rates = [turn / gap.min() for gap in gaps if gap.size for turn in (2 * pi, 1)]
        for rate, power in product(sampling_rates, (1, -1)):
            frequency = self.values[entry] ** power
            if rate / 2 < abs(frequency) < np.inf:
                alias = np.float64(remainder(frequency, rate)) ** power
                self.accept_if_equivalent({entry: float(alias)}, _ALIAS_STEPS)

    def wrap_phase(self, entry: int) -> None:
        self.accept_if_equivalent({entry: remainder(self.values[entry], 2 * pi)})
        values = self.values  # Half a turn is kept only if it makes an amplitude positive.
        self.accept_if_equivalent({entry: remainder(values[entry] + pi, 2 * pi)})
        if (np.sign(self.values) - np.sign(values))[self._problem.is_linear].sum() <= 0:
            self.values = values

    def sort_terms(self, groups: list[tuple[list[int], int]]) -> None:
        indices = self._problem.variable_indices
        entries = [np.flatnonzero(np.isin(indices, group)).tolist() for group, _ in groups]
        keys = [np.median(self.values[indices == group[0]]) ** power for group, power in groups]
        sources = [entry for index in np.argsort(keys) for entry in entries[index]]
        self.accept_if_equivalent(dict(zip(chain(*entries), self.values[sources], strict=True)))


def _find_interchangeable_terms(problem: TemplateProblem) -> list[list[tuple[list[int], int]]]:
    """Return the sets of terms that differ only in the names of their coefficients.

    Terms with the same nonlinear coefficients, such as a sine and a cosine, count as one. Each is
    given as those variables, and -1 if the first of them divides, or else 1.
    """
    nonlinear_variables = set(problem.variable_indices[~problem.is_linear].tolist())
    terms_by_variables: dict[tuple[int, ...], list[Term]] = defaultdict(list)
    for term in problem.template.expression.terms:
        if variables := collect_inputs([make_sum(term)]) & nonlinear_variables:
            terms_by_variables[tuple(sorted(variables))].append(term)

    def erase_names(node: Any) -> Any:
        if isinstance(node, int) and node in problem.row_entries:
            return "coefficient", problem.template.variables[node].category_column
        is_branch = isinstance(node, tuple) and not isinstance(node, Parameter)
        return tuple(map(erase_names, node)) if is_branch else node

    groups_by_structure = defaultdict(list)
    for group, terms in terms_by_variables.items():
        factors = iterate_factors([make_sum(*terms)])
        is_divisor = any(base == group[0] and exponent.value < 0 for base, exponent in factors)
        structure = len(group), erase_names(tuple(terms))
        groups_by_structure[structure].append((list(group), -1 if is_divisor else 1))
    return [groups for groups in groups_by_structure.values() if len(groups) > 1]
