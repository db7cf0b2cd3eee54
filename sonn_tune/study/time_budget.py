"""Divides a command's timeout among the search, the final stage and writing the results."""

import time
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sonn_tune.data.dataset import Dataset, Rows
from sonn_tune.training.records import TrialResult

# The seconds that writing the results takes once the models exist, measured with a safety margin.
_BASE_OUTPUT_SECONDS, _REPORT_SECONDS = 0.25, 0.4
_SECONDS_PER_FEATURE, _SECONDS_PER_TEST_ROW = 2e-4, 2e-6
# Larger models take longer to write. They grow with the timeout and with the number of classes.
_OUTPUT_TIMEOUT_FRACTION, _MAX_OUTPUT_TIMEOUT, _SECONDS_PER_CLASS = 0.02, 100, 0.03
# The test rows are scored by the single-network models and by the ensemble's members.
_SINGLE_MODEL_COUNT, _MAX_MEMBER_COUNT = 5, 32
_TIMING_ROW_COUNT = 2000
# The search's fraction of the time, interpolated by timeout. A student needs several seconds, and
# gains little after minutes.
_TIMEOUT_KNOTS, _SEARCH_FRACTIONS = (10, 60, 300, 1800), (0.35, 0.42, 0.5, 0.8)
_SPARSE_SEARCH_FRACTION = 0.3  # The final stage continues the search of sparse trials.
# The final stage cannot make up for trials that stopped after a layer or two. So when a slow start
# leaves little time, the search gets this many seconds, up to this fraction of what remains.
_MIN_SEARCH_SECONDS, _MAX_SEARCH_FRACTION = 2.5, 0.8


@dataclass(frozen=True)
class TimeBudget:
    """A command's deadlines, as values of `time.time()`. They are None if `timeout` is.

    The last `reserved_seconds` are for writing the results.
    """

    start_time: float
    timeout: float | None
    reserved_seconds: float = _BASE_OUTPUT_SECONDS

    @property
    def final_stage_deadline(self) -> float | None:
        if self.timeout is None:
            return None
        return self.start_time + self.timeout - min(self.reserved_seconds, 0.3 * self.timeout)

    @property
    def baseline_seconds(self) -> float:
        """The time limit of the report's gradient boosting."""
        return 0.04 * (self.timeout or 100)

    def reserve_output_time(self, dataset: Dataset, has_report: bool) -> Self:
        """Return a budget that also reserves the time to write the results for `dataset`."""
        seconds = _SECONDS_PER_FEATURE * len(dataset.schema.features)
        seconds += _SECONDS_PER_TEST_ROW * len(dataset.test or ())
        seconds += _OUTPUT_TIMEOUT_FRACTION * min(self.timeout or 0, _MAX_OUTPUT_TIMEOUT)
        seconds += _SECONDS_PER_CLASS * len(dataset.schema.classes)
        seconds += _REPORT_SECONDS * has_report
        return replace(self, reserved_seconds=self.reserved_seconds + seconds)

    def reserve_scoring_time(
        self, test_rows: Rows | None, best_trial: TrialResult, worker_count: int
    ) -> Self:
        """Return a budget that also reserves the time to predict `test_rows` with every model.

        The estimate times one network of `best_trial` on a sample of the rows.
        """
        if test_rows is None or (deadline := self.final_stage_deadline) is None:
            return self
        start_time, sample = time.time(), test_rows.x[:_TIMING_ROW_COUNT]
        best_trial.networks[0].compute_scores(sample)
        seconds_per_network = (time.time() - start_time) * len(test_rows) / len(sample)
        worker_seconds = worker_count * (deadline - start_time)
        member_count = worker_seconds * len(best_trial.networks) / max(best_trial.seconds, 1e-3)
        network_count = _SINGLE_MODEL_COUNT + min(max(member_count, 1), _MAX_MEMBER_COUNT)
        seconds = seconds_per_network * network_count
        return replace(self, reserved_seconds=self.reserved_seconds + seconds)

    def compute_search_deadlines(
        self, is_sparse: bool = False, is_user_formula: bool = False
    ) -> tuple[float | None, float | None]:
        """Return when trials should stop growing, and when those still running are terminated."""
        if (final_deadline := self.final_stage_deadline) is None:
            return None, None
        now, timeout = time.time(), self.timeout or 0
        remaining_seconds = final_deadline - now
        fraction = float(np.interp(timeout, _TIMEOUT_KNOTS, _SEARCH_FRACTIONS))
        min_fraction = _MIN_SEARCH_SECONDS / max(remaining_seconds, 1e-9)
        if is_user_formula:  # Its final stage only cross-validates the best fit.
            fraction = _MAX_SEARCH_FRACTION
        elif is_sparse:
            fraction = min(fraction, max(_SPARSE_SEARCH_FRACTION, min_fraction))
        else:
            fraction = max(fraction, min(min_fraction, _MAX_SEARCH_FRACTION))
        deadline = now + fraction * remaining_seconds
        return deadline, max((deadline + final_deadline) / 2, final_deadline - 0.05 * timeout)
