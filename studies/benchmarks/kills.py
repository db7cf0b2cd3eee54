"""Kill a study repeatedly, and count lost trials and corrupt files.

    python -m studies.benchmarks.kills sqlite|postgresql|mysql [--kills 50]

Each round raises the budget and sends SIGKILL to the command, or to its whole process group: at a
random moment of the run, at a random moment among its trials, or as a result file is being written.
"""

import argparse
import csv
import json
import os
import random
import signal
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.servers import DatabaseServer
from tests.toy import ToyStudy, wait_until

TRIALS_PER_ROUND = 5


def start_and_kill_command(toy, budget, run_seconds, rng):
    """Start a command and send SIGKILL. Return whether it was still running at that time."""
    phase = rng.choice(["any time", "trials", "trials", "writing"])
    old_part_files, running_trials = (
        set(toy.output_directory.glob(".*.part")),
        toy.get_trials("RUNNING"),
    )
    command = toy.start_command(f"n_trials={budget}")
    if phase == "trials":
        wait_until(
            lambda: (
                toy.get_trials("RUNNING") not in ([], running_trials) or command.poll() is not None
            )
        )
    delay_by_phase = {
        "any time": run_seconds * rng.random(),
        "trials": 0.5 * rng.random(),
        "writing": 60,
    }
    deadline = time.monotonic() + delay_by_phase[phase]
    while time.monotonic() < deadline and command.poll() is None:
        if (
            phase == "writing"
            and set(toy.output_directory.glob(".[!s]*.json.*.part")) - old_part_files
        ):
            break
        time.sleep(0.001)
    with suppress(ProcessLookupError):
        rng.choice([os.kill, os.killpg])(command.pid, signal.SIGKILL)
    output = command.communicate()[0]
    assert command.returncode in (0, -signal.SIGKILL), output
    return command.returncode != 0


def count_corrupt_files(directory):
    corrupt_count = 0
    for path in directory.glob("*.json"):
        try:
            json.loads(path.read_text())
        except ValueError:
            corrupt_count += 1
    text = (directory / "trials.csv").read_text()
    return corrupt_count + (len({len(row) for row in csv.reader(text.splitlines())}) != 1)


def get_finished_trials(toy):
    """Return the finished trials, bypassing Optuna's cache, which would hide a deleted one."""
    trials = toy.store.database.rdb_storage.get_all_trials(
        toy.store.optuna_study_id, deepcopy=False
    )
    return {(t.number, t.value) for t in trials if t.state.name in ("COMPLETE", "PRUNED")}


def measure_losses(toy, required_kill_count):
    rng, start_time = random.Random(0), time.monotonic()
    toy.wait_for_command(toy.start_command(f"n_trials={TRIALS_PER_ROUND}"))
    run_seconds = time.monotonic() - start_time
    finished_trials, kill_count, lost_count, corrupt_count, overshoot_count = (
        get_finished_trials(toy),
        0,
        0,
        0,
        0,
    )
    while kill_count < required_kill_count:
        budget = len(finished_trials) + TRIALS_PER_ROUND
        kill_count += start_and_kill_command(toy, budget, run_seconds, rng)
        current_trials = get_finished_trials(toy)
        lost_count, finished_trials = (
            lost_count + len(finished_trials - current_trials),
            current_trials,
        )
        corrupt_count += count_corrupt_files(toy.output_directory)
        overshoot_count += len(current_trials) > budget
    budget = len(finished_trials) + TRIALS_PER_ROUND
    toy.wait_for_command(toy.start_command(f"n_trials={budget}"))
    violations = {
        "finished trials lost": lost_count + len(finished_trials - get_finished_trials(toy)),
        "corrupt result files": corrupt_count,
        "rounds over the budget": overshoot_count,
        "trials off the final budget": abs(len(get_finished_trials(toy)) - budget),
        "trials left running": len(toy.get_trials("RUNNING")),
    }
    print(
        f"{kill_count} kills in {time.monotonic() - start_time:.0f} s; {dict(toy.count_states())}"
    )
    for label, count in violations.items():
        print(f"{label}: {count}")
    return any(violations.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("storage", choices=["sqlite", "postgresql", "mysql"])
    parser.add_argument("--kills", type=int, default=50)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        toy = ToyStudy(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        if arguments.storage != "sqlite":
            toy.set_keys(
                storage=stack.enter_context(DatabaseServer(arguments.storage)).create_database()
            )
        stack.callback(toy.terminate_commands)
        raise SystemExit(measure_losses(toy.set_keys(workers=2, train__steps=40), arguments.kills))


if __name__ == "__main__":
    main()
