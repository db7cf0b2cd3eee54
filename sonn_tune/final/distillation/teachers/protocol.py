"""The interface of an extra teacher."""

from typing import Protocol

from sonn_tune.final.distillation.dataset import DistillationSet
from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.arrays import Floats


class Teacher(Protocol):
    """A model that may improve on the ensemble. Both methods return None if time is too short."""

    name: str

    def fit(self, validation: ValidationSet, deadline: float | None) -> Floats | None:
        """Select hyperparameters on the folds, and return the out-of-fold scores."""

    def predict(self, rows: DistillationSet, deadline: float | None) -> Floats | None:
        """Return scores for `rows`, which hold the ensemble's, from a fit to all training rows."""
