"""Progress on standard error: one live line in a terminal, plain lines when piped."""

import sys
import time
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from sonn_tune.search.progress import Progress

# Bounds on the seconds between plain lines. The interval grows, so that logs stay short.
_MIN_PRINT_INTERVAL, _MAX_PRINT_INTERVAL = 2.0, 60.0


class ProgressDisplay:
    """A context manager that shows a study's progress, or nothing unless `is_enabled`."""

    def __init__(self, study_name: str, n_trials: int | None, is_enabled: bool) -> None:
        self._study_name, self._n_trials, self._is_enabled = study_name, n_trials, is_enabled
        self._metric_label = ""
        self._deadline: float | None = None
        # The time and the finished trial count when a trial was first seen running.
        self._first_observation: tuple[float, int] | None = None
        self._start_time = self._last_print_time = time.time()
        self._live_status: Any = None

    def __enter__(self) -> Self:
        if self._is_enabled and sys.stderr.isatty():
            from rich.console import Console

            self._live_status = Console(stderr=True).status("Reading the table")
            self._live_status.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live_status:
            self._live_status.stop()

    def show_start(self, metric_label: str, deadline: float | None) -> None:
        self._metric_label, self._deadline = metric_label, deadline
        self._show_line(f"Tuning {self._study_name}", force=True)

    def show_trials(self, progress: Progress) -> None:
        if self._first_observation is None and progress.running:
            self._first_observation = (time.time(), progress.finished_count)
        seconds = self._estimate_remaining_seconds(progress)
        suffix = "" if seconds is None else f" | {_format_duration(seconds)} left"
        self._show_line(self._format_progress(progress) + suffix)

    def show_final_stage(self, progress: Progress) -> None:
        self._show_line(f"{self._format_progress(progress)} | building the final model", force=True)

    def _format_progress(self, progress: Progress) -> str:
        total = f"/{self._n_trials}" if self._n_trials else ""
        line = f"{progress.finished_count}{total} trials, {progress.pruned} pruned"
        line += f", {progress.failed} failed" * bool(progress.failed)
        if progress.best_value is not None:
            line += f" | best {self._metric_label} {progress.best_value:.4g}"
        return line

    def _estimate_remaining_seconds(self, progress: Progress) -> float | None:
        """Return the time until the deadline or `n_trials`, or None if neither is known."""
        estimates = [self._deadline - time.time()] if self._deadline else []
        if self._n_trials and self._first_observation:
            first_time, first_count = self._first_observation
            if (new_count := progress.finished_count - first_count) > 0:
                remaining_count = self._n_trials - progress.finished_count
                estimates.append(remaining_count * (time.time() - first_time) / new_count)
        return max(0, min(estimates)) if estimates else None

    def _show_line(self, line: str, force: bool = False) -> None:
        """Update the live line, or print `line` if `force` is set or the interval has elapsed."""
        elapsed_seconds = time.time() - self._start_time
        interval = min(max(elapsed_seconds / 8, _MIN_PRINT_INTERVAL), _MAX_PRINT_INTERVAL)
        if self._live_status:
            from rich.text import Text

            self._live_status.update(Text(line))
        elif self._is_enabled and (force or time.time() >= self._last_print_time + interval):
            print(line, file=sys.stderr, flush=True)  # noqa: T201
            self._last_print_time = time.time()


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
