"""A test study with real commands and worker processes, whose trials only sleep."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil

from sonn_tune.config.keys import merge_dotted_keys
from sonn_tune.config.study_file import load_study
from sonn_tune.errors import InputError
from sonn_tune.study import tune
from sonn_tune.study.existing_study import open_study
from tests import sleeping
from tests.forked_commands import ForkedCommand

REPOSITORY_ROOT = Path(__file__).parents[1]
RIDGE_KEY = "train.ridge_alpha"


def write_table(path, row_count=60, seed=0):
    """Write a CSV file of `y = 3ab + c + noise`, and return its path."""
    x = np.random.default_rng(seed).uniform(-1, 1, (row_count, 3))
    y = 3 * x[:, 0] * x[:, 1] + x[:, 2] + 0.1 * np.random.default_rng(1).normal(size=row_count)
    np.savetxt(path, np.c_[x, y], delimiter=",", header="a,b,c,y", comments="", fmt="%.5f")
    return path


def wait_until(condition, timeout=90):
    """Poll `condition` for up to `timeout` seconds, and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.1)
    return value


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _convert_to_dotted_keys(keywords):
    return {key.replace("__", "."): value for key, value in keywords.items()}


class ToyStudy:
    """A study in `directory`, which runs either in this process or as subprocesses."""

    def __init__(self, directory):
        self.directory, self.study_file, self.output_directory = (
            directory,
            directory / "toy.yaml",
            directory / "out",
        )
        self.commands, self._store, self._exit_stack = [], None, ExitStack()
        self.keys = {
            "data": {"path": write_table(directory / "table.csv").name, "target": "y"},
            "search_space": {RIDGE_KEY: {"low": 0.001, "high": 100, "log": True}},
            "train": {"max_layer_count": 8, "steps": 1},
            "n_trials": 6,
            "workers": 1,
            "output": "out",
            "report": False,
        }
        self.set_keys()

    def set_keys(self, **keys):
        """Update `keys` in the study file. A double underscore in a key stands for a dot."""
        self.keys = merge_dotted_keys(self.keys, _convert_to_dotted_keys(keys))
        self.study_file.write_text(json.dumps(self.keys))
        return self

    def run(self, **overrides):
        """Run the study in this process, with workers in subprocesses."""
        with sleeping.patch_training():
            return tune.tune(self.study_file, **_convert_to_dotted_keys(overrides))

    def start_command(self, *arguments, subcommand=(), has_regular_workers=False):
        """Start `sonn-tune SUBCOMMAND STUDY_FILE ARGUMENTS` in a new session.

        On Linux it is a `ForkedCommand`, which takes `has_regular_workers`.
        """
        arguments = [*subcommand, self.study_file, *arguments]
        if sys.platform == "linux":
            command = ForkedCommand(
                arguments,
                self.directory,
                is_sleeping=True,
                has_regular_workers=has_regular_workers,
                merges_output=True,
            )
        else:
            command = subprocess.Popen(
                [sys.executable, "-m", sleeping.MODULE_NAME, *arguments],
                env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)},
                cwd=self.directory,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
        self.commands.append(command)
        return command

    def wait_for_command(self, command, expected_status=0):
        """Wait for `command`, assert its exit status and no traceback, and return its output."""
        output = command.communicate(timeout=150)[0]
        assert command.returncode == expected_status, output
        assert "Traceback" not in output, output
        return output

    def terminate_commands(self):
        for command in self.commands:
            with command:
                command.kill()
        self._exit_stack.close()

    @property
    def store(self):
        if self._store is None:
            self._store = self._exit_stack.enter_context(open_study(load_study(self.study_file)))
        return self._store

    def get_trials(self, state=None):
        """Return the trials in `state`, or all. The list is empty before the study exists."""
        with suppress(InputError):
            return [t for t in self.store.get_trials() if state in (None, t.state.name)]
        return []

    def count_states(self):
        return Counter(trial.state.name for trial in self.get_trials())

    def get_finished_trials(self):
        return [trial for trial in self.get_trials() if trial.state.name in ("COMPLETE", "PRUNED")]

    def wait_for_running_trials(self, trial_count=1, step_count=1):
        """Wait until `trial_count` running trials have reported `step_count` steps; return them."""

        def get_running_trials():
            trials = [
                t for t in self.get_trials("RUNNING") if len(t.intermediate_values) >= step_count
            ]
            return trials if len(trials) >= trial_count else None

        return wait_until(get_running_trials)

    def read_result(self):
        return json.loads((self.output_directory / "result.json").read_text())
