"""Batches the writes of a worker's running trial, which would each take a transaction."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from optuna.distributions import BaseDistribution, distribution_to_json
from optuna.exceptions import UpdateFinishedTrialError
from optuna.storages._rdb import models
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import Column, delete, insert, select

from sonn_tune.search.storage.database import Database
from sonn_tune.search.storage.retrying import RetryingStorage

# A reported value is written at once if the previous write is older than this.
SYNC_SECONDS = 0.25

_TRIALS = models.TrialModel.__table__
# The column that identifies a row of each table within its trial.
_PARAM_NAME = models.TrialParamModel.__table__.c.param_name
_STEP = models.TrialIntermediateValueModel.__table__.c.step
_USER_KEY = models.TrialUserAttributeModel.__table__.c.key
_SYSTEM_KEY = models.TrialSystemAttributeModel.__table__.c.key


class BufferingStorage(RetryingStorage):
    """Keeps one running trial in memory, from `start_buffering` to `stop_buffering`.

    Optuna's API writes one row per transaction, so `flush` inserts into its tables directly.
    """

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._trial_id: int | None = None
        self._pending_rows: dict[Column[Any], dict[Any, dict[str, Any]]] = defaultdict(dict)
        self._flush_time = 0.0
        self._latest_trial: FrozenTrial

    def start_buffering(self, trial_id: int) -> None:
        """Serve reads of the running trial `trial_id` from memory, and defer its writes."""
        self._trial_id, self._latest_trial = trial_id, self.get_trial(trial_id)

    def stop_buffering(self) -> None:
        """Discard the writes that `flush` has not stored."""
        self._trial_id = None
        self._pending_rows.clear()

    def flush(self) -> None:
        """Store the deferred writes. Raise UpdateFinishedTrialError if the trial was requeued."""
        if self._pending_rows:
            self._database.run_with_retry(self._write_rows)
            self._pending_rows.clear()
        self._flush_time = time.monotonic()

    def get_trial(self, trial_id: int) -> FrozenTrial:
        if trial_id == self._trial_id:
            return self._latest_trial
        return self.__getattr__("get_trial")(trial_id)

    def get_trial_system_attrs(self, trial_id: int) -> dict[str, Any]:
        return self.get_trial(trial_id).system_attrs

    def discard_params(self) -> None:
        """Discard the parameters that were set since the last `flush`."""
        for name in self._pending_rows.pop(_PARAM_NAME, {}):
            del self._latest_trial.params[name], self._latest_trial.distributions[name]

    def set_trial_param(
        self, trial_id: int, name: str, internal_value: float, distribution: BaseDistribution
    ) -> None:
        if trial_id != self._trial_id:
            self.__getattr__("set_trial_param")(trial_id, name, internal_value, distribution)
            return
        self._latest_trial.params[name] = distribution.to_external_repr(internal_value)
        self._latest_trial.distributions[name] = distribution
        self._pending_rows[_PARAM_NAME][name] = {
            "param_value": internal_value,
            "distribution_json": distribution_to_json(distribution),
        }

    def set_trial_intermediate_value(self, trial_id: int, step: int, value: float) -> None:
        if trial_id != self._trial_id:
            self.__getattr__("set_trial_intermediate_value")(trial_id, step, value)
            return
        self._latest_trial.intermediate_values[step] = value
        stored = models.TrialIntermediateValueModel.intermediate_value_to_stored_repr(value)
        columns = ("intermediate_value", "intermediate_value_type")
        self._pending_rows[_STEP][step] = dict(zip(columns, stored, strict=True))
        if time.monotonic() - self._flush_time >= SYNC_SECONDS:
            self.flush()

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        if trial_id != self._trial_id:
            self.__getattr__("set_trial_user_attr")(trial_id, key, value)
            return
        self._latest_trial.user_attrs[key] = value
        self._pending_rows[_USER_KEY][key] = {"value_json": json.dumps(value)}

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        if trial_id != self._trial_id:
            self.__getattr__("set_trial_system_attr")(trial_id, key, value)
            return
        self._latest_trial.system_attrs[key] = value
        self._pending_rows[_SYSTEM_KEY][key] = {"value_json": json.dumps(value)}

    def set_trial_state_values(
        self, trial_id: int, state: TrialState, values: Sequence[float] | None = None
    ) -> bool:
        if trial_id == self._trial_id:
            self.flush()
        return self.__getattr__("set_trial_state_values")(trial_id, state, values)

    def _write_rows(self) -> None:
        """Insert or replace the pending rows in one transaction, which is safe to retry."""
        with self._database.begin_transaction() as connection:
            state_query = select(_TRIALS.c.state).where(_TRIALS.c.trial_id == self._trial_id)
            if connection.execute(state_query).scalar() != TrialState.RUNNING:
                raise UpdateFinishedTrialError(f"Trial {self._latest_trial.number} has finished.")
            for key_column, row_by_key in self._pending_rows.items():
                table = key_column.table
                is_own_row = table.c.trial_id == self._trial_id
                stored_keys = connection.scalars(select(key_column).where(is_own_row))
                # On MySQL, a DELETE that matches no row takes gap locks, and so causes deadlocks.
                if replaced_keys := row_by_key.keys() & set(stored_keys):
                    connection.execute(
                        delete(table).where(is_own_row, key_column.in_(replaced_keys))
                    )
                rows = [
                    {"trial_id": self._trial_id, key_column.name: key, **row}
                    for key, row in row_by_key.items()
                ]
                connection.execute(insert(table), rows)
