"""A model that a generator offers to the selector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sonn_tune.final.intervals import compute_intervals
from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.arrays import Floats
from sonn_tune.model.model import Model
from sonn_tune.model.network import Network
from sonn_tune.training.problem import Problem

# Fits the parameters of a network to the rows of a problem by a deadline, keeping its structure.
type RefitJob = Callable[[Problem, Network, float | None], Network]


@dataclass(frozen=True, eq=False)
class Component:
    """A network, the job that refits it to more rows, and its weight in a model's scores."""

    network: Network
    refit_job: RefitJob
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model for all training rows, with the evidence for its loss on new rows.

    Attributes:
        components: The networks whose weighted sum is the model.
        scores: Out-of-fold scores of this model or, for a student, of its teacher.
        method: How the model was made, in a few words.
        excess_loss: The squared error or log loss that the model is expected to add to `scores`.
        is_formula: Whether sparse growth found the model.
    """

    validation: ValidationSet
    components: Sequence[Component]
    scores: Floats
    method: str
    excess_loss: float = 0.0
    is_formula: bool = False

    @cached_property
    def expected_loss(self) -> float:
        return self.validation.compute_loss(self.scores) * self._loss_ratio

    @cached_property
    def parameter_count(self) -> int:
        return combine_components(self.validation.problem, self.components).parameters

    @cached_property
    def model(self) -> Model:
        """The model, with the prediction intervals that its out-of-fold errors give."""
        validation = self.validation
        model = combine_components(validation.problem, self.components)
        if model.schema.task != "regression":
            return model
        intervals = compute_intervals(
            validation.rows.y, self.scores[:, 0], validation.weight, self._loss_ratio**0.5
        )
        return replace(model, intervals=intervals)

    @cached_property
    def _loss_ratio(self) -> float:
        return 1 + self.excess_loss / self.validation.compute_default_loss(self.scores)


def combine_components(problem: Problem, components: Sequence[Component]) -> Model:
    """Return the model whose scores are the weighted sum of those of `components`."""
    return combine_networks(
        problem, [(component.network, component.weight) for component in components]
    )


def combine_networks(problem: Problem, weighted_networks: Sequence[tuple[Network, float]]) -> Model:
    """Return the model whose scores are the weighted sum of those of the networks."""
    pairs = [(network, weight) for network, weight in weighted_networks if weight]
    # A model takes the plain mean of its networks.
    scales = [(network, len(pairs) * weight) for network, weight in pairs]
    return problem.build_model(
        [n if scale == 1 else n.rescale_scores(scale) for n, scale in scales]
    )


def scale_components(components: Sequence[Component], factor: float) -> list[Component]:
    return [replace(component, weight=factor * component.weight) for component in components]
