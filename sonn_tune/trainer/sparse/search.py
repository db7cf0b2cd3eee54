"""The search for formulas: select a parent, add a candidate to it, and prune the child."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.formula import (
    Factor,
    Formula,
    Parameter,
    Term,
    collect_inputs,
    iterate_terms,
    make_sum,
)
from sonn_tune.trainer.sparse import mutations
from sonn_tune.trainer.sparse.candidates import MAX_INPUT_COUNT, Pool, sample_candidates
from sonn_tune.trainer.sparse.description_length import Archive, Criterion, Entry
from sonn_tune.trainer.sparse.elimination import prune_formula, prune_to_limit
from sonn_tune.trainer.sparse.formula import FREE_ZERO, replace_node, strip_parameters
from sonn_tune.trainer.sparse.levenberg_marquardt import Fit, fit_formula
from sonn_tune.trainer.sparse.rows import MAX_FIT_ROWS, Rows
from sonn_tune.trainer.sparse.score_test import rank_candidates
from sonn_tune.trainer.sparse.stability import sample_probe_inputs

_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER = 256, 64  # that candidates are compared on
_CANDIDATE_COUNT, _FINALIST_COUNT = 1500, 5
_REMOVAL_STEPS, _FINALIST_STEPS, _FIT_STEPS = 3, 5, 15
_MAX_INITIAL_PARAMETERS = 80
# A parent is an initial formula; failing that, any on the Pareto front; failing that, each archived
# formula in order of rank with `_RANK_PROBABILITY`.
_RESTART_PROBABILITY, _PARETO_PROBABILITY, _RANK_PROBABILITY = 0.25, 0.45, 0.3
_LINEAR_RESTART_PROBABILITY = 0.3
_MAX_EXCESS_COST = 2.0  # over the cost of the best formula
_REMOVAL_PROBABILITY = 0.55  # of each further removal from the parent
_REMOVED_INPUT_WEIGHT = 4
_WAVE_REBATE_PROBABILITY = 0.6


class Search:
    """Continues from a child while children improve, and then selects another parent.

    `power_law` replaces the initial power law, whose exponents otherwise start at 0.
    """

    def __init__(
        self,
        rows: Rows,
        criterion: Criterion,
        rng: np.random.Generator,
        power_law: Formula | None = None,
    ) -> None:
        self.all_rows = rows
        self._rows, self._small_sample = rows[:MAX_FIT_ROWS], rows[:_MIN_SAMPLE_ROWS]
        self._criterion, self._rng = criterion, rng
        self.archive = Archive(criterion, rows[MAX_FIT_ROWS:], sample_probe_inputs(rows, rng))
        self._tried_keys: set[int] = set()
        self._improving_child: Fit | None = None
        biases = rows.loss.fit_constant(rows.y, rows.weight)
        self.admit_formula(tuple(make_sum(Term(Parameter(bias))) for bias in biases.tolist()))
        default_power_law, linear = _make_initial_formulas(self._rows, biases)
        self._initial_formulas = [
            self.admit_formula(formula, 2 * _FIT_STEPS).formula
            for formula in (power_law or default_power_law, linear)
        ]
        if power_law:  # Times a factor of either sign, it explains nothing yet and is pruned away.
            self._initial_formulas[0] = power_law

    def list_pareto_front(self) -> list[Entry]:
        """Return the archived entries that have a shorter description than all cheaper ones."""
        entries = [entry for _, entry in sorted(self.archive.by_cost.items())]
        minima = np.minimum.accumulate([entry.length for entry in entries])
        return [
            entry for entry, length in zip(entries, minima, strict=True) if entry.length == length
        ]

    def length_to_loss(self, length: float) -> float:
        """Return the mean loss whose negative log likelihood is `length`."""
        return self._rows.nats_to_loss(length) / len(self._rows)

    def step(self) -> None:
        """Grow one formula. A formula with a singular Hessian is discarded."""
        previous, self._improving_child = self._improving_child, None
        with suppress(np.linalg.LinAlgError):
            self._take_step(previous)

    def _take_step(self, previous: Fit | None) -> None:
        parent = previous.formula if previous else self._select_parent()
        if (formula := self._grow_child(parent, allow_removal=previous is None)) is None:
            return
        child, criterion, threshold = self.admit_formula(formula), self._criterion, math.inf
        if previous:
            threshold = criterion.compute_length(previous) - criterion.compute_penalty(previous)
        if criterion.compute_length(child) < threshold and child.cost < self._get_max_cost():
            self._improving_child = child

    def admit_formula(self, formula: Formula, max_steps: int = _FIT_STEPS) -> Fit:
        """Fit and prune `formula`, and offer it to the archive."""
        fit = fit_formula(formula, self._rows, max_steps)
        if fit.loss < math.inf:
            with suppress(np.linalg.LinAlgError):
                fit = prune_to_limit(self._prune(fit), self._criterion)
                self.archive.add(fit)
        return fit

    def _prune(self, fit: Fit) -> Fit:
        fit = prune_formula(fit, self._criterion)
        if formula := mutations.linearize_activation(fit.formula, self._small_sample):
            linearized = fit_formula(formula, self._rows, _FINALIST_STEPS)
            if self._criterion.compute_length(linearized) < self._criterion.compute_length(fit):
                return self._prune(linearized)
        return fit

    def _get_max_cost(self) -> float:
        """A formula that costs far more than the best one, and is no better, is a poor parent."""
        best = self.archive.get_best()
        return best.cost + _MAX_EXCESS_COST if best else math.inf

    def _select_parent(self) -> Formula:
        rng, max_cost = self._rng, self._get_max_cost()
        entries = [entry for key, entry in sorted(self.archive.by_cost.items()) if key < max_cost]
        if rng.random() < _RESTART_PROBABILITY or not entries:
            return self._initial_formulas[rng.random() < _LINEAR_RESTART_PROBABILITY]
        if rng.random() < _PARETO_PROBABILITY:
            entries = self.list_pareto_front()
            return entries[rng.integers(len(entries))].formula
        entries.sort(key=lambda entry: entry.length)
        return entries[(rng.geometric(_RANK_PROBABILITY) - 1) % len(entries)].formula

    def _grow_child(self, parent: Formula, allow_removal: bool) -> Formula | None:
        """Add the best finalist to `parent`. Return None if it gains too little on a subsample."""
        rng, sample = self._rng, self._sample_rows(parent)
        base, removed_inputs = parent, set[int]()
        while allow_removal and rng.random() < _REMOVAL_PROBABILITY:
            base, inputs = mutations.remove_part(base, self._small_sample, rng)
            removed_inputs |= inputs
        if removed_inputs and rng.random() < 0.5:
            base = fit_formula(base, sample, _REMOVAL_STEPS).formula
        fit = fit_formula(mutations.add_free_parameters(base, self._small_sample, rng), sample, 0)
        if fit.loss == math.inf or not fit.quadratic.is_finite:
            return None
        pools = self._sample_pools(fit, parent, removed_inputs)
        if not (finalists := list(islice(self._fit_finalists(fit, base, pools), _FINALIST_COUNT))):
            return None
        penalty = self._criterion.compute_penalty(fit)
        # Pruning may yet turn a sine with a free frequency into the cheap sine of an angle.
        wave_rebate = penalty * (rng.random() < _WAVE_REBATE_PROBABILITY)
        best, key = min(
            finalists,
            key=lambda f: self._criterion.compute_length(f[0]) - wave_rebate * f[0].wave_cost,
        )
        self._tried_keys.add(key)
        # On a subsample, each free parameter gains half a nat by chance.
        optimism = len(best.program.free) / 2 * (len(sample) < len(self._rows))
        threshold = sample.loss_to_nats(fit.loss) - optimism - penalty
        if removed_inputs:  # After a removal it suffices to match the parent, perhaps more simply.
            parent_nats = sample.loss_to_nats(fit_formula(parent, sample, 0).loss)
            threshold = max(threshold, parent_nats + penalty)
        return best.formula if sample.loss_to_nats(best.loss) < threshold else None

    def _sample_rows(self, parent: Formula) -> Rows:
        free_count = sum(not term.coefficient.fixed for term in iterate_terms(parent))
        row_count = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER * free_count)
        if row_count >= len(self._rows):
            return self._rows
        return self._rows[self._rng.permutation(len(self._rows))[:row_count]]

    def _sample_pools(self, fit: Fit, parent: Formula, removed_inputs: set[int]) -> list[Pool]:
        """Sample candidates, which may reuse terms of `parent` and the best formula's monomials."""
        known_terms = [term for output in parent for term in output.terms]
        best = self.archive.get_best()
        for term in iterate_terms(best.formula if best else ()):
            if all(isinstance(base, int) for base, _ in term.factors):
                known_terms.append(term)
        count = round(_CANDIDATE_COUNT * math.sqrt(min(1, _MIN_SAMPLE_ROWS / len(fit.rows))))
        input_weights = _compute_input_weights(fit, removed_inputs)
        functions = self._criterion.functions
        return sample_candidates(fit.rows, known_terms, input_weights, functions, count, self._rng)

    def _fit_finalists(
        self, fit: Fit, base: Formula, pools: list[Pool]
    ) -> Iterator[tuple[Fit, int]]:
        """Fit the untried candidates in order of score. Yield each with its key."""
        formula = tuple(node.expression for node in fit.program.nodes if node.parent is None)
        rows, release, base_key = fit.rows, self._rng.random() < 0.5, hash(strip_parameters(base))
        penalty = self._criterion.compute_penalty(fit)
        for site, candidate in rank_candidates(fit, pools, penalty, self._rng):
            key = hash((base_key, site.kind, strip_parameters(candidate)))
            if key not in self._tried_keys:
                if release:
                    candidate = mutations.release_parameters(candidate, rows.positive)
                child = replace_node(formula, site.node, site.make_replacement(candidate))
                yield fit_formula(child, rows, _FINALIST_STEPS), key


def _compute_input_weights(fit: Fit, removed_inputs: set[int]) -> Floats:
    """Return sampling weights. Among many inputs, favour those in use or like the residual."""
    input_count = len(fit.rows.x)
    weights = np.ones(input_count)
    if input_count > MAX_INPUT_COUNT:
        chi_squared = len(fit.rows) * _compute_correlations(fit.rows.x, fit.quadratic.residual) ** 2
        weights += np.minimum((chi_squared.max(axis=1) / 3) ** 2, input_count)
        weights[list(collect_inputs(fit.formula))] += input_count / 10
    weights[list(removed_inputs)] *= _REMOVED_INPUT_WEIGHT
    return weights


def _compute_correlations(x: Floats, residual: Floats) -> Floats:
    """Return absolute correlations, (inputs, outputs)."""
    x, residual = (a - a.mean(axis=1, keepdims=True) for a in (x, residual))
    norms = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(residual, axis=1))
    return np.nan_to_num(np.abs(x @ residual.T) / norms)


def _make_initial_formulas(rows: Rows, biases: Floats) -> tuple[Formula, Formula]:
    """Return a power law and a linear model of the inputs most correlated with each output."""
    residual = rows.linearize_loss(np.repeat(biases[:, None], len(rows), axis=1))[1]
    input_count = max(1, min(_MAX_INITIAL_PARAMETERS, len(rows) // 3) // len(biases))
    top_inputs = np.argsort(-_compute_correlations(rows.x, residual), axis=0)[:input_count]
    power_law, linear = [], []
    for bias, inputs in zip(biases.tolist(), map(sorted, top_inputs.T.tolist()), strict=True):
        powers = tuple(Factor(i, FREE_ZERO) for i in inputs if rows.positive[i])
        power_law.append(make_sum(Term(Parameter(bias), powers)))
        slopes = (Term(FREE_ZERO, (Factor(i),)) for i in inputs)
        linear.append(make_sum(Term(Parameter(bias)), *slopes))
    return tuple(power_law), tuple(linear)
