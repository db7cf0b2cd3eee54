"""The final models of a study as an archive, and the order of preference among archives."""

import io
import json
import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from sonn_tune.final.models import BASELINE_NAME, SIZE_LIMITS, FinalModels
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.file import dumps, load_networks, loads
from sonn_tune.model.metrics import compute_row_losses, get_default_metric
from sonn_tune.model.model import Model
from sonn_tune.search.storage.artifacts import pack_archive, unpack_archive
from sonn_tune.training.problem import Problem

_MODEL_NAMES = ("model", "ensemble", "compact", *(f"sizes/{limit}" for limit in SIZE_LIMITS))
_SCORED_PREFIX = "scored/"
_BASELINE_MEMBER = "baseline"  # Versions 1 and 2 stored only its network, as `linear`.


@dataclass(frozen=True)
class BuildRecord:
    """The inputs from which final models were built.

    Attributes:
        trial_numbers: The trials that the final stage read.
        seconds: The time that it was allowed, which is 0 for interim models.
        refit_rows_digest: The hash of the test rows that the models were refitted with, if any.
    """

    trial_numbers: list[int]
    seconds: float
    refit_rows_digest: str | None = None


@dataclass(frozen=True, eq=False)
class StoredModels:
    """An `archive`, unpacked into its `metadata` and its serialized `members`."""

    archive: bytes
    metadata: dict[str, Any]
    members: dict[str, bytes]

    @classmethod
    def from_models(cls, final: FinalModels, record: BuildRecord) -> Self:
        arrays = io.BytesIO()
        np.savez(arrays, held_out=final.validation_indices, predicted=final.validation_predictions)
        metadata = {
            "trials": record.trial_numbers,
            "seconds": record.seconds,
            "latest_rows": record.refit_rows_digest,
            "method": final.method,
            "notes": final.notes,
            "expected_loss": final.expected_loss,
            "recommended": final.recommended,
            "stage_seconds": final.stage_seconds,
        }
        texts = final.file_texts | {_SCORED_PREFIX + n: dumps(m) for n, m in final.scored.items()}
        if baseline := final.models.get(BASELINE_NAME):
            texts[_BASELINE_MEMBER] = dumps(baseline)
        members = {name: text.encode() for name, text in texts.items()}
        return cls.from_archive(pack_archive(metadata, members | {"arrays": arrays.getvalue()}))

    @classmethod
    def from_archive(cls, archive: bytes) -> Self:
        return cls(archive, *unpack_archive(archive))

    @property
    def record(self) -> BuildRecord:
        # Version 2 did not record which test rows its models had seen.
        digest = self.metadata.get("latest_rows", "unknown" if self._scored_names else None)
        return BuildRecord(self.metadata["trials"], self.metadata["seconds"], digest)

    def load_models(self, problem: Problem) -> FinalModels:
        metadata, members = self.metadata, self.members
        models = {name: self._load_model(name, problem) for name in _MODEL_NAMES if name in members}
        if _BASELINE_MEMBER in members:
            models[BASELINE_NAME] = self._load_model(_BASELINE_MEMBER, problem)
        elif "linear" in members:
            models[BASELINE_NAME] = Model(problem.schema, load_networks(members["linear"]))
        return FinalModels(
            models,
            metadata["method"],
            *self._load_validation_predictions(),
            expected_loss=metadata.get("expected_loss", math.nan),
            recommended=metadata.get("recommended", "model"),
            notes=tuple(note for note in metadata["notes"] if "data.learn_latest" not in note),
            scored={n: self._load_model(_SCORED_PREFIX + n, problem) for n in self._scored_names},
            stage_seconds=metadata.get("stage_seconds", {}),
        )

    def undo_refit(self, problem: Problem) -> StoredModels:
        """Return the archive of these models as they were before any refit with the test rows."""
        if not self._scored_names:
            return self
        final, record = self.load_models(problem), replace(self.record, refit_rows_digest=None)
        return self.from_models(replace(final, models=final.scored, scored={}), record)

    def is_at_least_as_good(self, other: StoredModels, problem: Problem) -> bool:
        """Compare the losses that are expected on new rows. No test row affects the result."""
        losses = [each.metadata.get("expected_loss", math.nan) for each in (self, other)]
        if np.isnan(losses).any():  # Version 1 stored none.
            losses = [each._compute_validation_loss(problem) for each in (self, other)]
        return losses[0] <= losses[1]

    @property
    def _scored_names(self) -> list[str]:
        names = (name for name in self.members if name.startswith(_SCORED_PREFIX))
        return [name.removeprefix(_SCORED_PREFIX) for name in names]

    def _load_model(self, name: str, problem: Problem) -> Model:
        metadata, content = self.metadata, self.members[name]
        if "intervals" in metadata:  # Version 1 stored the networks apart from the other fields.
            fields = {"intervals": metadata["intervals"][name], "limits": metadata["limits"]}
            fields["schema"] = asdict(problem.schema)
            content = json.dumps(json.loads(content) | fields).encode()
        return loads(content, f"The database's {name}")

    def _load_validation_predictions(self) -> tuple[Indices, Floats]:
        arrays = np.load(io.BytesIO(self.members["arrays"]), allow_pickle=False)
        return arrays["held_out"], arrays["predicted"]

    def _compute_validation_loss(self, problem: Problem) -> float:
        (indices, predicted), rows = self._load_validation_predictions(), problem.rows
        losses = compute_row_losses(
            get_default_metric(problem.schema.task), rows.y[indices], predicted
        )
        weight = None if rows.weight is None else rows.weight[indices]
        return float(np.average(losses, weights=weight))
