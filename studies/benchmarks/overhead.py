"""The overhead of storage and sampling per trial, early in a study and after many trials.

    python -m studies.benchmarks.overhead [--storage sqlite] [--space default] [--trials 2000]

One worker runs trials of 20 layers that take no time, so all that is measured is overhead. The
study is padded with copies of its first trials.
"""

import argparse
import itertools
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.servers import DatabaseServer
from tests.toy import ToyStudy

TIMED_TRIAL_COUNT = 50


def measure_trial_milliseconds(toy, skipped_count):
    """Return the mean interval between trial starts, after the first `skipped_count` trials."""
    toy.run(n_trials=skipped_count + TIMED_TRIAL_COUNT)
    # A worker's first trial also reads the whole study, once.
    start_times = [trial.datetime_start for trial in toy.get_finished_trials()[skipped_count + 1 :]]
    return 1000 * statistics.mean(
        (b - a).total_seconds() for a, b in itertools.pairwise(start_times)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--storage", choices=["sqlite", "postgresql", "mysql"], default="sqlite")
    parser.add_argument("--space", default="default")
    parser.add_argument("--trials", type=int, default=2000)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        toy = ToyStudy(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        if arguments.storage != "sqlite":
            toy.set_keys(
                storage=stack.enter_context(DatabaseServer(arguments.storage)).create_database()
            )
        stack.callback(toy.terminate_commands)
        toy.set_keys(search_space=arguments.space, train__max_layer_count=20)
        early_milliseconds = measure_trial_milliseconds(toy, 100)
        initial_trials = toy.get_finished_trials()
        copies = itertools.islice(
            itertools.cycle(initial_trials), arguments.trials - len(initial_trials)
        )
        toy.store.study.add_trials(copies)
        late_milliseconds = measure_trial_milliseconds(toy, arguments.trials)
        key_count = statistics.mean(len(trial.params) for trial in initial_trials)
        report_count = statistics.mean(len(trial.intermediate_values) for trial in initial_trials)
    print(f"{arguments.storage}, {key_count:.0f} keys and {report_count:.0f} reports per trial")
    print(f"after 100 trials: {early_milliseconds:.0f} ms per trial")
    slowdown = late_milliseconds / early_milliseconds
    print(f"after {arguments.trials} trials: {late_milliseconds:.0f} ms per trial, {slowdown:.2f}×")


if __name__ == "__main__":
    main()
