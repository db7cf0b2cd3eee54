"""The result of the final stage."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.file import dumps
from sonn_tune.model.model import Model

SIZE_LIMITS = (10, 30, 100, 300)
BASELINE_NAME = "linear"


@dataclass(frozen=True)
class FinalModels:
    """The models of a study.

    Attributes:
        models: `model`, `ensemble`, `compact` and `sizes/N` by the name of the file without
            `.json`, then the linear baseline, which has no file.
        method: How `model` was made, in a few words.
        validation_indices: The out-of-fold rows, as indices into `Problem.rows`.
        validation_predictions: The out-of-fold predictions for those rows.
        expected_loss: The loss that `model` is expected to have on new rows.
        recommended: The name of the single network that ranks first by expected loss.
        scored: If `models` were refitted with the test rows, each of them before that refit.
        stage_seconds: The duration of each stage that ran.
    """

    models: dict[str, Model]
    method: str
    validation_indices: Indices
    validation_predictions: Floats
    expected_loss: float = math.nan
    recommended: str = "model"
    notes: tuple[str, ...] = ()
    scored: dict[str, Model] = field(default_factory=dict)
    stage_seconds: dict[str, float] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        return self.models["model"]

    @property
    def files(self) -> dict[str, Model]:
        """The `models` that have a file."""
        return {name: model for name, model in self.models.items() if name != BASELINE_NAME}

    @cached_property
    def file_texts(self) -> dict[str, str]:
        """The content of each file. A model that several files share is serialized once."""
        distinct_models = {id(model): model for model in self.files.values()}
        texts = {key: dumps(model) for key, model in distinct_models.items()}
        return {name: texts[id(model)] for name, model in self.files.items()}

    def add_note(self, note: str) -> FinalModels:
        return replace(self, notes=(*self.notes, note))
