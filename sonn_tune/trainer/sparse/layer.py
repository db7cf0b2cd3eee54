"""Sparse growth: a layer is a few steps of the search, and gives the best formula so far."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sonn_tune.model.formula import Formula, reindex_inputs
from sonn_tune.model.inputs import Curve, Input
from sonn_tune.model.losses import Squared
from sonn_tune.model.migration import recover_formula
from sonn_tune.model.network import Network
from sonn_tune.trainer.context import GrownLayer, TrainingContext
from sonn_tune.trainer.device import to_array
from sonn_tune.trainer.samples import Sample
from sonn_tune.trainer.sparse.description_length import Entry
from sonn_tune.trainer.sparse.envelope import fit_envelope
from sonn_tune.trainer.sparse.formula import strip_parameters
from sonn_tune.trainer.sparse.levenberg_marquardt import fit_formula
from sonn_tune.trainer.sparse.noise import reweight_rows, weight_by_envelope
from sonn_tune.trainer.sparse.problem import make_criterion, make_rows
from sonn_tune.trainer.sparse.refit import refit_formula
from sonn_tune.trainer.sparse.rows import MAX_FIT_ROWS, Rows
from sonn_tune.trainer.sparse.search import Search
from sonn_tune.trainer.sparse.units import Units

_STEPS_PER_LAYER, _TRAILING_STEPS = 8, 2

# Candidates fail by overflowing, or by taking the logarithm of a negative value.
_ignore_float_errors = np.errstate(all="ignore")


class SparseGrowth:
    """`starts` are warm starts: networks that sparse growth gave on any rows of the table.

    For a target that spans many decades, a second search, the scout, weights all decades alike. It
    runs until some formula fits closely enough to show how the noise depends on the target.
    """

    @_ignore_float_errors
    def __init__(self, context: TrainingContext, starts: Sequence[Network] = ()) -> None:
        self._context, self._networks = context, dict[Formula, Network]()
        self._rows = rows = _convert_sample(context, context.train)
        self._criterion = make_criterion(context)
        self._envelope = fit_envelope(rows, self._criterion.functions)
        self._search, self._scout = self._start_search(rows), None
        if self._envelope and type(rows.loss) is Squared:
            self._scout = self._start_search(weight_by_envelope(rows, self._envelope.magnitudes))
        # The first is admitted even after the deadline, so that a result is never lost.
        formulas = (
            self._convert_start(s) for i, s in enumerate(starts) if not (i and context.timed_out)
        )
        structures = set()
        for formula in filter(None, formulas):
            if (structure := strip_parameters(formula)) not in structures:
                structures.add(structure)
                self._update_noise_model(formula)
                for search in filter(None, [self._search, self._scout]):
                    search.admit_formula(formula)
        self._update_searches()

    @_ignore_float_errors
    def add_layer(self) -> GrownLayer | None:
        """Without dev rows, the error is the loss that corresponds to the description length."""
        context = self._context
        # The search with the shorter description takes most of the steps.
        searches = sorted(filter(None, [self._search, self._scout]), key=_get_best_length)
        for step_index in range(_STEPS_PER_LAYER):
            if not context.timed_out:
                searches[-(step_index < _TRAILING_STEPS)].step()
        self._update_searches()
        if (best := self.get_best()) is None:
            return None
        if context.dev is context.train:
            loss = self._search.length_to_loss(best.length)
        else:
            dev_rows = _convert_sample(context, context.dev, self._rows.units)
            loss = fit_formula(best.formula, dev_rows, 0).loss / len(dev_rows)
        error = loss * self._rows.loss_scale / context.null_loss
        return GrownLayer(error, partial(self.build_network, best.formula))

    def get_best(self, max_parameters: float = np.inf) -> Entry | None:
        """Return the shortest description within `max_parameters`, or None if there is none."""
        return self._search.archive.get_best(max_parameters - (self._context.link == "log"))

    def get_table_length(self, entry: Entry) -> float:
        """Return the description length of `entry` in the table's units."""
        rows = self._rows[:MAX_FIT_ROWS]
        return entry.length + rows.loss_to_nats(rows.loss_scale) - rows.loss_to_nats(1.0)

    @_ignore_float_errors
    def build_network(self, formula: Formula) -> Network:
        """Fit an entry's `formula` to all training rows, of which the search may have used some."""
        if formula not in self._networks:
            context, rows = self._context, self._rows
            network = context.build_constant_network().with_formula(
                rows.wrap_signed_divisors(rows.to_table_units(formula)), rows.units.input_decades
            )
            self._networks[formula] = refit_formula(context, network)
        return self._networks[formula]

    def _start_search(self, rows: Rows) -> Search:
        power_law = self._envelope.formula if self._envelope else None
        return Search(rows, self._criterion, self._context.rng, power_law)

    def _update_searches(self) -> None:
        """Reconsider the noise model, and pass the scout's best formula to the main search."""
        if best := self._search.archive.get_best():
            self._update_noise_model(best.formula)
        if self._scout and (best := self._scout.archive.get_best()):
            self._update_noise_model(best.formula)
            self._search.admit_formula(best.formula)

    def _update_noise_model(self, formula: Formula) -> None:
        """Continue under the noise model of `formula`, if it is a law and the best so far."""
        fit = fit_formula(formula, self._search.all_rows, 0)
        envelope = self._envelope.magnitudes if self._envelope else None
        rows = reweight_rows(fit.rows, fit.state.scores, envelope)
        if rows is None or rows is fit.rows:
            return
        search = self._start_search(rows)
        search.admit_formula(formula)
        if _get_best_length(search) < _get_best_length(self._search):
            for previous in filter(None, [self._search, self._scout]):
                for entry in previous.list_pareto_front():
                    search.admit_formula(entry.formula)
            self._search, self._scout = search, None

    def _convert_start(self, network: Network) -> Formula | None:
        """Return the formula in the search's inputs and units, or None if it is undefined there."""
        indices = {_identify_input(source): i for i, source in enumerate(self._context.inputs)}
        keys = list(map(_identify_input, network.inputs))
        if not indices.keys() >= set(keys):
            return None
        formula = self._context.from_target_units(recover_formula(network)).formula
        formula = reindex_inputs(formula, {i: indices[key] for i, key in enumerate(keys)})
        return self._rows.to_scaled_units(formula) if self._rows.is_in_domain(formula) else None


@_ignore_float_errors
def refit_sparse_network(context: TrainingContext, network: Network) -> Network:
    """Fit a network of sparse growth to the training rows of `context`, which has its inputs."""
    if not network.inputs:
        return network
    network = context.from_target_units(recover_formula(network))
    return context.to_target_units(refit_formula(context, network))


def _get_best_length(search: Search) -> float:
    return best.length if (best := search.archive.get_best()) else np.inf


def _convert_sample(context: TrainingContext, sample: Sample, units: Units | None = None) -> Rows:
    x, y, weight = map(to_array, (sample.fixed_inputs, sample.y, sample.weight))
    return make_rows(context, x, y, weight, units)


def _identify_input(source: Input) -> tuple[object, ...]:
    """Return a key for what `source` reads, which ignores the value that fills a missing cell."""
    points = source.knots if isinstance(source, Curve) else source.levels
    return source.feature, source.kind, None if points is None else tuple(points)
