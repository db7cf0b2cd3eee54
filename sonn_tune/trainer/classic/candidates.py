"""One family's candidates in a classic layer, fitted on train and evaluated on dev."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from sonn_tune.config.trainer import FamilySettings
from sonn_tune.model.arrays import Indices
from sonn_tune.model.blocks import Block
from sonn_tune.model.families import Family
from sonn_tune.trainer.candidates.centres import fit_centres
from sonn_tune.trainer.candidates.fit import find_best_mix, fit_candidates
from sonn_tune.trainer.candidates.moments import Moments, compute_moments
from sonn_tune.trainer.candidates.optimizers import solve_normal_equations
from sonn_tune.trainer.candidates.selection import SHORTLIST_FACTOR
from sonn_tune.trainer.candidates.tuples import build_family, sample_tuples
from sonn_tune.trainer.classic.pool import Pool
from sonn_tune.trainer.context import TrainingContext
from sonn_tune.trainer.device import to_array
from sonn_tune.trainer.joint.terms import compute_weighted_sum

_MAX_CELL_COUNT = 1 << 18
# Deep polynomials diverge on rare rows, so `auto` clamps outputs to the target range, extended by
# this fraction of it.
_CLAMP_MARGIN = 0.1
# Survivors are nearly collinear, so least squares gives terms such as (a - b)² huge coefficients,
# and each layer squares the deviation of an unusual row. `auto` therefore also puts a Gaussian
# prior of this precision on the standardized nonlinear coefficients of layers after the first.
_NONLINEAR_PRECISION = 20.0


@dataclass(frozen=True)
class ScaledTarget:
    """The standardized values or class indicators `y`, (outputs, train rows then dev rows).

    A neuron's output is `mean + scale * fit`. `weight` is None if the row weights are uniform.
    """

    y: Tensor
    weight: Tensor | None
    mean: float
    scale: float
    clamp: tuple[float, float]

    @staticmethod
    def from_context(context: TrainingContext) -> ScaledTarget:
        train, dev = context.train, context.dev
        mean = train.compute_mean(train.y)
        y = torch.cat([train.y, dev.y], dim=1).sub_(mean[:, None])
        scale = float(train.compute_mean(y[:, : len(train)].square()).sum()) ** 0.5 or 1.0
        weight = torch.cat([train.weight, dev.weight])
        nonuniform_weight = weight if weight.max() > weight.min() else None
        output_mean = float(mean) if len(mean) == 1 else 0.0
        return ScaledTarget(
            y.div_(scale), nonuniform_weight, output_mean, scale, _compute_clamp_bounds(context)
        )


def _compute_clamp_bounds(context: TrainingContext) -> tuple[float, float]:
    if (limit := context.config.model.output_clamp_value) != "auto":
        return -limit, limit
    # A combination of class indicators can be negative.
    y = context.train.y
    low, high = float(y.min()) if len(y) == 1 else -1.0, float(y.max())
    return low - _CLAMP_MARGIN * (high - low), high + _CLAMP_MARGIN * (high - low)


class Candidates:
    """The candidates of the family `entry` over the nodes of `pool`, fitted on construction."""

    def __init__(
        self,
        context: TrainingContext,
        entry: FamilySettings,
        pool: Pool,
        target: ScaledTarget,
        layer: int,
    ) -> None:
        self._is_stabilized = layer > 0 and context.config.model.output_clamp_value == "auto"
        self._context, self._pool, self._target = context, pool, target
        self.family: Family = build_family(entry, len(pool.nodes))
        self._x, self._train_row_count = pool.get_family_inputs(self.family), len(context.train)
        reads = sample_tuples(
            len(pool.nodes), self.family.dim, context.config.model.max_neuron_models, context.rng
        )
        self.reads = torch.as_tensor(reads, device=self._x.device)
        self.fixed = fit_centres(
            self.family, self._x[:, : self._train_row_count], self.reads, context.rng
        )

        train_moments = self._compute_moments(slice(self._train_row_count))
        self._mix = find_best_mix(train_moments, None) if len(target.y) > 1 else None
        self._scaled_weights = self._fit_weights(train_moments)
        constant = self._scaled_weights.new_tensor(self.family.constant_weights)
        self._weights = torch.add(constant * target.mean, self._scaled_weights, alpha=target.scale)

    def compute_squared_error(self) -> Tensor:
        """Return each candidate's mean squared dev error, in the target's units.

        Moments ignore the clamp and lose errors below rounding, so the best are rescored on rows.
        """
        shortlist_size = SHORTLIST_FACTOR * self._context.config.model.nbest_neurons
        if len(self.reads) <= shortlist_size:
            return self._compute_row_error(slice(None))
        errors = self._dev_moments.compute_loss(self._scaled_weights) * self._target.scale**2
        shortlist = errors.nan_to_num(torch.inf).topk(shortlist_size, largest=False).indices
        return errors.index_copy_(0, shortlist, self._compute_row_error(shortlist))

    def compute_bias_criterion(self) -> Tensor:
        """Return the mean squared dev difference between the fits to even and odd train rows."""
        even_weights, odd_weights = (
            self._fit_weights(self._compute_moments(slice(parity, self._train_row_count, 2)))
            for parity in (0, 1)
        )
        difference = (even_weights - odd_weights)[..., None] * self._target.scale
        return (difference.mT @ self._dev_moments.gram @ difference).view(-1)

    def compute_outputs(
        self, indices: Tensor | slice, rows: Tensor | slice = slice(None)
    ) -> Tensor:
        """Return the clamped outputs, (candidates, rows), of the candidates at `indices`."""
        reads = self.reads[indices].T
        xs = self._x[:, rows].index_select(0, reads.reshape(-1)).view(*reads.shape, -1)
        fixed = None if self.fixed is None else self.fixed[indices]
        values = compute_weighted_sum(self.family, xs, self._weights[indices].to(xs), fixed)
        return values.clamp_(*self._target.clamp)

    def build_block(self, indices: Tensor, layer: int, node_indices: Indices) -> Block:
        """Return the candidates at `indices` as a block. `node_indices` maps pool to network."""
        reads, weights = to_array(self.reads[indices]), to_array(self._weights[indices])
        transform = self._pool.build_weight_transform(self.family, reads)
        weights = (transform @ weights[..., None])[..., 0]
        fixed = None if self.fixed is None else to_array(self.fixed[indices])
        return Block(
            layer, self.family, node_indices[reads], weights, None, fixed, self._target.clamp
        )

    def _compute_row_error(self, indices: Tensor | slice) -> Tensor:
        dev, chunk_size = self._context.dev, max(256, _MAX_CELL_COUNT // len(self.reads[indices]))
        error_sum = self._scaled_weights.new_zeros(1)
        for start in range(0, len(dev), chunk_size):
            pool_chunk = slice(
                self._train_row_count + start, self._train_row_count + start + chunk_size
            )
            dev_chunk = slice(start, start + chunk_size)
            squared_errors = (
                self.compute_outputs(indices, pool_chunk).sub_(dev.y[:, dev_chunk]).square_()
            )
            error_sum = error_sum + squared_errors.mv(dev.weight[dev_chunk])
        return error_sum / len(dev)

    @cached_property
    def _dev_moments(self) -> Moments:
        return self._project_targets(self._compute_moments(slice(self._train_row_count, None)))

    def _compute_moments(self, rows: slice) -> Moments:
        y, weight = self._target.y[:, rows], self._target.weight
        weight = None if weight is None else weight[rows]
        return compute_moments(self.family, self._x[:, rows], self.reads, self.fixed, y, weight)

    def _project_targets(self, moments: Moments) -> Moments:
        return moments if self._mix is None else moments.project_targets(self._mix)

    def _fit_weights(self, train: Moments) -> Tensor:
        settings, target = self._context.config.train, self._target
        train = self._project_targets(train)
        monitored = self._dev_moments if settings.uses_dev_loss else train
        prior = self._compute_prior_penalty(train)
        if not settings.ridge_alpha:
            return fit_candidates(train, monitored, prior, settings)
        # The ridge applies to the exported weights, which include the target's mean.
        transform = self._pool.build_weight_transform(self.family, to_array(self.reads))
        scaled_transform = train.gram.new_tensor(transform * target.scale)
        penalty = settings.ridge_alpha * scaled_transform.mT @ scaled_transform
        constant = scaled_transform.new_tensor(self.family.constant_weights)[:, None]
        mean = constant * (target.mean / target.scale)
        train = replace(train, cross=train.cross - penalty @ mean)
        return fit_candidates(
            train, monitored, penalty if prior is None else penalty + prior, settings
        )

    def _compute_prior_penalty(self, train: Moments) -> Tensor | None:
        """Return the prior's penalty, (candidates, terms, terms), or None if there is no prior.

        It is proportional to each candidate's residual variance, so an exact fit stays exact.
        """
        if not self._is_stabilized or self.family.name == "rbf":
            return None
        weights = solve_normal_equations(train.gram, train.cross, train.rounding)[..., 0]
        strength = train.compute_loss(weights) * _NONLINEAR_PRECISION / self._train_row_count
        is_nonlinear = strength.new_tensor([sum(powers) > 1 for powers in self.family.term_degrees])
        return is_nonlinear.diag() * strength[:, None, None]
