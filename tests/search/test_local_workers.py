"""Workers as a command starts them, without the fork server of the other tests."""

import os
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from sonn_tune.search.executors import local_worker
from sonn_tune.study.tune import PRELOAD_MODULES
from tests.toy import REPOSITORY_ROOT, has_exited, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers fork only on Linux")

# Preloaded modules. The first counts native threads too, which `threading` does not list.
THREAD_COUNTER = """
import os
thread_counts = []
os.register_at_fork(before=lambda: thread_counts.append(len(os.listdir("/proc/self/task"))))
"""
BLOCKING_IMPORT = "import pathlib, time; pathlib.Path('blocked').touch(); time.sleep(3600)"

PARENT_SCRIPT = """
import pathlib, sys, time
from sonn_tune.search.executors.local import ProcessPool

def block_forever(_):
    pathlib.Path("blocked").touch()
    time.sleep(3600)

pool = ProcessPool(int(sys.argv[1]), sys.argv[2:], 3600)
pool.map(block_forever, [()] * pool.worker_count)
"""


def test_workers_fork_after_one_import_and_before_any_thread(tmp_path, monkeypatch, capfd):
    def describe_worker(_):
        return os.getpid(), sys.modules["thread_counter"].thread_counts, "torch" in sys.modules

    (tmp_path / "thread_counter.py").write_text(THREAD_COUNTER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONWARNINGS", "always::DeprecationWarning")
    with ExitStack() as stack:
        workers = local_worker.start_workers(3, ["thread_counter", *PRELOAD_MODULES])
        for worker in workers:
            stack.callback(worker.close)
        replies = [worker.run_job(None, describe_worker, ()) for worker in workers]
    pids, thread_counts, has_torch = zip(*replies, strict=True)
    assert len(set(pids)) == 3
    # A fork inherits the counts so far. A worker that imported by itself would have none.
    assert thread_counts == ([1, 1], [1], [1, 1])
    assert all(has_torch)
    assert "fork()" not in capfd.readouterr().err


@pytest.mark.parametrize("worker_count", [1, 3])
@pytest.mark.parametrize("preload", [["blocking_import"], []], ids=["in_import", "in_job"])
def test_blocked_workers_exit_when_parent_is_killed(tmp_path, worker_count, preload):
    (tmp_path / "blocking_import.py").write_text(BLOCKING_IMPORT)
    command = [sys.executable, "-c", PARENT_SCRIPT, str(worker_count), *preload]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(REPOSITORY_ROOT), str(tmp_path)])
    }
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as parent:
        try:
            wait_until((tmp_path / "blocked").exists)
            workers = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.kill()
    assert len(workers) == (1 if preload else worker_count)
    wait_until(lambda: all(map(has_exited, workers)))
