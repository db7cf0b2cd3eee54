"""Real and synthetic rows, labelled with the scores of a teacher."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sonn_tune.model.arrays import Floats
from sonn_tune.model.model import Model
from sonn_tune.model.network import scores_to_predictions

# The labels have no noise, so few rows suffice to measure a student's excess loss.
_VALIDATION_FRACTION, _MAX_VALIDATION_ROW_COUNT = 0.1, 6000


@dataclass(frozen=True)
class DistillationSet:
    """Features (rows, features), scores (rows, outputs), and the weights of `data.weight`."""

    x: Floats
    scores: Floats
    weight: Floats | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, indices: slice | np.ndarray) -> DistillationSet:
        weight = None if self.weight is None else self.weight[indices]
        return DistillationSet(self.x[indices], self.scores[indices], weight)

    def split_validation(self) -> tuple[DistillationSet, DistillationSet]:
        """Return training rows and validation rows. Duplicates of a row stay on one side."""
        hashes = _hash_rows(self.x)
        fraction = min(_VALIDATION_FRACTION, _MAX_VALIDATION_ROW_COUNT / len(self))
        is_validation = hashes <= np.quantile(hashes, fraction)
        train, validation = self.take(~is_validation), self.take(is_validation)
        return train if len(train) else validation, validation

    def select_matching_rows(self, x: Floats) -> DistillationSet:
        """Return the rows that also occur in `x`, or all rows if none does."""
        _, indices, _ = np.intersect1d(_hash_rows(self.x), _hash_rows(x), return_indices=True)
        return self.take(indices) if len(indices) else self

    def compute_excess_loss(self, model: Model) -> float:
        """Return the mean squared error or KL divergence of `model` from the scores."""
        predicted, expected = (
            model.predict(self.x),
            scores_to_predictions(model.schema.task, self.scores),
        )
        if model.schema.task == "regression":
            losses = (predicted - expected) ** 2
        else:
            losses = (expected * np.log((expected + 1e-15) / (predicted + 1e-15))).sum(axis=1)
        return float(np.average(losses, weights=self.weight))


def concatenate_sets(parts: list[DistillationSet]) -> DistillationSet:
    weights = [part.weight for part in parts if part.weight is not None]
    return DistillationSet(
        np.vstack([part.x for part in parts]),
        np.vstack([part.scores for part in parts]),
        np.concatenate(weights) if weights else None,
    )


def _hash_rows(x: Floats) -> NDArray[np.uint64]:
    multipliers = np.random.default_rng(0).integers(2**63, size=x.shape[1], dtype=np.uint64) | 1
    bits = np.ascontiguousarray(x + 0.0).view(np.uint64)  # Adding 0 turns -0.0 into 0.0.
    return (bits ^ (bits >> 32)) @ multipliers
