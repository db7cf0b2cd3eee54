import subprocess
import sys
from functools import partial

import psutil
import pytest

from sonn_tune import InputError
from sonn_tune.search.executors.dask import DaskCluster
from sonn_tune.search.storage import heartbeat
from tests.servers import find_free_port
from tests.toy import REPOSITORY_ROOT, wait_until

distributed = pytest.importorskip("distributed")


def get_busy_worker_pids(toy):
    live_rows, _ = heartbeat.partition_processes(toy.store.database, toy.store.id)
    return [row.pid for row in live_rows if row.trial is not None]


@pytest.mark.slow
def test_budget_is_exact_after_worker_is_killed(toy, dask_cluster):
    command = toy.set_keys(
        dask=dask_cluster.scheduler_address, n_trials=6, train__steps=200
    ).start_command("pruner=none")
    toy.wait_for_running_trials(2)
    pids = get_busy_worker_pids(toy)
    assert set(pids) == {nanny.pid for nanny in dask_cluster.workers.values()}
    psutil.Process(pids[0]).kill()
    toy.wait_for_command(command)
    assert len(toy.get_finished_trials()) == 6
    assert not toy.get_trials("RUNNING")


def test_tasks_exit_when_command_is_terminated(toy, dask_cluster):
    def count_running_tasks(dask_worker):
        return dask_worker.state.executing_count

    command = toy.set_keys(
        dask=dask_cluster.scheduler_address, n_trials=1000, train__steps=100
    ).start_command()
    toy.wait_for_running_trials()
    command.terminate()
    toy.wait_for_command(command, 130)
    with distributed.Client(dask_cluster) as client:
        wait_until(lambda: not any(client.run(count_running_tasks).values()))
    assert not toy.get_trials("RUNNING")


def test_missing_package_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"sonn-tune\[dask\]"):
        DaskCluster("tcp://127.0.0.1:1", None)


@pytest.mark.slow
def test_results_are_written_after_scheduler_is_killed(toy):
    address, dask_command = f"tcp://127.0.0.1:{find_free_port()}", [sys.executable, "-m", "dask"]
    loopback_options = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    start_process = partial(
        subprocess.Popen, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=REPOSITORY_ROOT
    )
    scheduler = start_process(
        [*dask_command, "scheduler", *loopback_options, "--port", address.rpartition(":")[2]]
    )
    worker = start_process(
        [*dask_command, "worker", address, *loopback_options, "--no-nanny", "--nthreads", "1"]
    )
    toy.commands += [scheduler, worker]
    command = toy.set_keys(dask=address, n_trials=1000, train__steps=20).start_command()
    wait_until(lambda: toy.get_trials("COMPLETE"))
    scheduler.kill()
    assert "scheduler was lost" in toy.wait_for_command(command, 1)
    assert toy.read_result()["validation_score"] == min(t.value for t in toy.get_trials("COMPLETE"))
