import os
import signal
import time

import psutil
import pytest
from sqlalchemy import update

from sonn_tune.errors import SearchError
from sonn_tune.search.storage.sql_tables import PROCESSES
from sonn_tune.search.storage.study_store import MAX_CRASH_COUNT
from tests.marks import mark_slow
from tests.toy import RIDGE_KEY, has_exited, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def get_only_retry(toy, trial):
    (retry,) = [t for t in toy.get_trials() if t.user_attrs.get("retry_of") == trial.number]
    return retry


@pytest.mark.parametrize(
    "storage", ["sqlite", *map(mark_slow, ["postgresql", "mysql"])], indirect=True
)
def test_rerun_after_kill_retries_trial_immediately_with_pruning(toy, storage):
    toy.set_keys(storage=storage, n_trials=2, train__steps=250, grace_period=3600)
    command = toy.start_command(has_regular_workers=True)
    (orphaned_trial,) = toy.wait_for_running_trials(step_count=4)
    workers = psutil.Process(command.pid).children(recursive=True)
    command.kill()
    wait_until(lambda: all(map(has_exited, workers)))

    toy.run()
    retry = get_only_retry(toy, orphaned_trial)
    assert retry.params == orphaned_trial.params
    assert "completed_rung_0" in retry.system_attrs
    assert (len(toy.get_finished_trials()), toy.count_states()["FAIL"], len(toy.get_trials())) == (
        2,
        1,
        3,
    )


@pytest.mark.slow
def test_trial_of_remote_machine_is_retried_after_grace_period(toy, servers):
    toy.set_keys(storage=servers("postgresql").create_database(), n_trials=1, train__steps=200)
    command = toy.start_command("grace_period=5")
    (orphaned_trial,) = toy.wait_for_running_trials()
    os.killpg(command.pid, signal.SIGKILL)
    kill_time = time.time()
    toy.store.database.execute(update(PROCESSES).values(host="remote", machine="remote"))

    toy.run()
    retry = get_only_retry(toy, orphaned_trial)
    assert retry.state.name == "COMPLETE"
    assert retry.datetime_start.timestamp() > kill_time + 4


@pytest.mark.parametrize(
    ("signal_number", "to_process_group"),
    [(signal.SIGINT, True), (signal.SIGTERM, False), (signal.SIGTERM, True)],
)
def test_signal_requeues_trials_and_terminates_workers(toy, signal_number, to_process_group):
    command = toy.set_keys(
        workers=2, train__steps=500, train__max_layer_count=999, pruner="none"
    ).start_command(has_regular_workers=to_process_group)
    running_trials = toy.wait_for_running_trials(2)
    workers = psutil.Process(command.pid).children(recursive=True)
    (os.killpg if to_process_group else os.kill)(command.pid, signal_number)

    assert "Run the same command" in toy.wait_for_command(command, 130)
    assert all(map(has_exited, workers))
    assert toy.count_states() == {"FAIL": 2, "WAITING": 2}
    for trial in running_trials:
        retry = get_only_retry(toy, trial)
        assert retry.system_attrs["fixed_params"] == trial.params
        assert retry.user_attrs["losses"] == 0


@pytest.mark.parametrize(
    ("method_name", "worker_index"), [("kill", 0), mark_slow("kill", 1), ("suspend", 1)]
)
def test_study_survives_killed_or_suspended_worker(toy, method_name, worker_index):
    command = toy.set_keys(workers=2, n_trials=3, train__steps=200, grace_period=2).start_command(
        "pruner=none", has_regular_workers=True
    )
    toy.wait_for_running_trials(2)
    getattr(psutil.Process(command.pid).children(recursive=True)[worker_index], method_name)()
    toy.wait_for_command(command)
    assert len(toy.get_finished_trials()) == 3
    assert toy.count_states()["FAIL"] >= 1
    assert not toy.get_trials("RUNNING")


@pytest.mark.slow
def test_command_continues_after_suspension_beyond_grace_period(toy, servers):
    toy.set_keys(storage=servers("postgresql").create_database(), train__steps=150, grace_period=2)
    command = toy.start_command("n_trials=2")
    (orphaned_trial,) = toy.wait_for_running_trials()
    os.killpg(command.pid, signal.SIGSTOP)
    try:
        toy.run(n_trials=1)
    finally:
        os.killpg(command.pid, signal.SIGCONT)
    toy.wait_for_command(command)
    assert toy.get_trials()[orphaned_trial.number].state.name == "FAIL"
    assert len(toy.get_finished_trials()) == 2


def test_crashing_params_are_retried_up_to_max_crash_count(toy):
    space = toy.keys["search_space"] | {"train.seed": {"low": 0, "high": 100_000}}
    toy.run(search_space=space, n_trials=2, try_first=[{"train.seed": 66}])
    assert [trial.params["train.seed"] for trial in toy.get_trials("FAIL")] == [
        66
    ] * MAX_CRASH_COUNT
    assert len(toy.get_finished_trials()) == 2


@pytest.mark.slow
def test_repeated_worker_crashes_abort_study(toy):
    with pytest.raises(SearchError, match="status 66"):
        toy.run(train__seed=66)
    assert not toy.get_trials("RUNNING")


@pytest.mark.parametrize("backend", ["postgresql", mark_slow("mysql")])
def test_study_survives_database_restart(toy, servers, backend):
    server = servers(backend)
    command = toy.set_keys(
        storage=server.create_database(), workers=2, n_trials=16, train__steps=60
    ).start_command()
    wait_until(toy.get_finished_trials)
    server.stop()
    time.sleep(1)
    server.start()
    toy.wait_for_command(command)
    assert (
        len({trial.params[RIDGE_KEY] for trial in toy.get_finished_trials()})
        == len(toy.get_finished_trials())
        == 16
    )
    assert not toy.get_trials("RUNNING")
