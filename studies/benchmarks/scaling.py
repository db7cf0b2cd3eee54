"""How the trial rate scales with the number of workers.

    python -m studies.benchmarks.scaling cores [--trials 40]
    python -m studies.benchmarks.scaling server [--workers 32]

`cores` runs the same real trials with one worker and with two. `server` has many workers whose
trials only sleep share one PostgreSQL server, and estimates from the use of the study's lock and of
the server's processor how many workers that server could serve.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from sqlalchemy import text

from sonn_tune import tune
from sonn_tune.search.storage.sql_tables import LOCKS
from tests.servers import DatabaseServer
from tests.toy import ToyStudy

IS_LOCK_HELD_QUERY = text(
    f"SELECT count(*) > 0 FROM pg_locks WHERE relation = '{LOCKS.name}'::regclass"
)
TRIAL_SECONDS, SAMPLING_SECONDS = 4, 30


def measure_trial_rate(directory, workers, n_trials):
    """Return trials per second. Random sampling without pruning makes the trials reproducible."""
    directory.mkdir()
    toy = ToyStudy(directory).set_keys(
        data={"path": "sklearn:friedman1", "target": "target"}, train={}
    )
    toy.set_keys(search_space="stopping", sampler="random", pruner="none")
    tune(toy.study_file, workers=workers, n_trials=n_trials)
    trials = toy.get_finished_trials()
    toy.terminate_commands()
    duration = max(t.datetime_complete for t in trials) - min(t.datetime_start for t in trials)
    return len(trials) / duration.total_seconds()


def benchmark_cores(directory, n_trials):
    one_worker_rate, two_worker_rate = (
        measure_trial_rate(directory / str(n), n, n_trials) for n in (1, 2)
    )
    print(
        f"one worker: {one_worker_rate:.2f} trials per second; two: {two_worker_rate:.2f}, "
        f"or {two_worker_rate / one_worker_rate:.2f} times"
    )


def get_cpu_seconds(server):
    total_seconds, main_process = 0.0, psutil.Process(server.process.pid)
    for process in [main_process, *main_process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total_seconds += sum(process.cpu_times()[:4])
    return total_seconds


def benchmark_server(directory, worker_count):
    with ExitStack() as stack:
        server, toy = stack.enter_context(DatabaseServer("postgresql")), ToyStudy(directory)
        stack.callback(toy.terminate_commands)
        toy.set_keys(
            storage=server.create_database(), workers=worker_count, n_trials=10**6, pruner="none"
        )
        toy.set_keys(search_space="default", train__max_layer_count=10, grace_period=120)
        command = toy.set_keys(train__steps=1 + TRIAL_SECONDS * 100).start_command()
        toy.wait_for_running_trials(worker_count * 3 // 4)
        time.sleep(3 * TRIAL_SECONDS)
        trial_count, cpu_seconds, start_time, lock_samples = (
            len(toy.get_finished_trials()),
            get_cpu_seconds(server),
            time.time(),
            [],
        )
        while time.time() < start_time + SAMPLING_SECONDS:
            lock_samples.append(toy.store.database.execute(IS_LOCK_HELD_QUERY)[0][0])
            time.sleep(0.05)
        trial_count, cpu_seconds = (
            len(toy.get_finished_trials()) - trial_count,
            get_cpu_seconds(server) - cpu_seconds,
        )
        command.terminate()
        command.wait()
    rate = trial_count / SAMPLING_SECONDS
    lock_seconds, server_seconds = statistics.mean(lock_samples) / rate, cpu_seconds / trial_count
    print(
        f"{worker_count} workers: {rate:.1f} trials per second "
        f"of {worker_count / TRIAL_SECONDS:.1f} possible"
    )
    print(
        f"per trial: the lock for {1000 * lock_seconds:.0f} ms, "
        f"the server for {1000 * server_seconds:.0f} ms"
    )
    max_rate = 1 / max(lock_seconds, server_seconds)
    print(
        f"estimate: {max_rate:.0f} trials per second, "
        f"or {5 * max_rate:.0f} workers with trials of 5 s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["cores", "server"])
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--workers", type=int, default=32)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.benchmark == "cores":
            benchmark_cores(Path(directory), arguments.trials)
        else:
            benchmark_server(Path(directory), arguments.workers)


if __name__ == "__main__":
    main()
