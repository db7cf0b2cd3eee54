"""Heartbeats, which record the live processes of a study and the trial that each one runs."""

import hashlib
import os
import socket
import threading
import uuid
from contextlib import suppress
from datetime import UTC
from functools import cache
from pathlib import Path
from typing import Any, Self

import psutil
from sqlalchemy import delete, exc, func, insert, select, update

from sonn_tune.errors import InputError
from sonn_tune.search.storage.database import Database
from sonn_tune.search.storage.faults import StorageError
from sonn_tune.search.storage.sql_tables import PROCESSES

# Expiry uses the database's clock, since the clocks of the machines may differ.
_SELECT_CURRENT_TIME = select(func.current_timestamp())


class Heartbeat:
    """This process's row in `PROCESSES`, which a thread renews inside a `with` block.

    A worker passes the heartbeat id of its command as `command_id`. A command passes None.
    """

    def __init__(self, database: Database, study_id: str, command_id: str | None = None) -> None:
        self.id = uuid.uuid4().hex
        self._database = database
        self._row: dict[str, Any] = {
            "id": self.id,
            "study": study_id,
            "command": command_id or self.id,
            "host": socket.gethostname(),
            "machine": _get_machine_id(),
            "pid": os.getpid(),
            "started": psutil.Process().create_time(),
            "trial": None,
        }
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._renew_until_stopped, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def assign_trial(self, trial_number: int) -> None:
        self._row["trial"] = trial_number
        self.write_row(trial=trial_number)

    def write_row(self, **column_values: Any) -> None:
        """Write `column_values`, or renew the expiry if there are none. Insert a missing row."""

        def upsert_row() -> None:
            with suppress(exc.IntegrityError), self._database.begin_transaction() as connection:
                now = _convert_to_timestamp(connection.scalar(_SELECT_CURRENT_TIME))
                # Add a second, since the clocks of SQLite and MySQL truncate to whole seconds.
                expiry = {"expires": now + self._database.grace_period + 1}
                statement = update(PROCESSES).where(PROCESSES.c.id == self.id)
                row_count = connection.execute(statement.values(column_values or expiry)).rowcount
                if not row_count and not self._stopped.is_set():
                    connection.execute(insert(PROCESSES), self._row | expiry)

        self._database.run_with_retry(upsert_row)

    def _renew_until_stopped(self) -> None:
        while not self._stopped.wait(self._database.grace_period / 5):
            # The main thread gets the same error, and reports it.
            with suppress(StorageError):
                self.write_row()


def partition_processes(database: Database, study_id: str | None) -> tuple[list[Any], list[Any]]:
    """Return the rows of the live and of the dead processes of `study_id`, or of all if None."""
    query = select(PROCESSES, func.current_timestamp().label("now"))
    if study_id is not None:
        query = query.where(PROCESSES.c.study == study_id)
    rows = database.execute(query)
    live_rows = [
        row
        for row in rows
        if row.expires >= _convert_to_timestamp(row.now) and not _has_exited(row)
    ]
    return live_rows, [row for row in rows if row not in live_rows]


def check_single_host(database: Database) -> None:
    """Raise InputError if another host uses this SQLite file: its locks do not span hosts."""
    live_rows = partition_processes(database, None)[0] if database.address.sqlite_path else []
    if other_hosts := {row.host for row in live_rows} - {socket.gethostname()}:
        raise InputError(
            f"{database.address} is in use on {min(other_hosts)}, and SQLite supports only one "
            "host at a time. Set storage to a PostgreSQL or MySQL URL, or wait until that run has "
            "exited and its grace_period has passed."
        )


def delete_processes(database: Database, rows: list[Any]) -> None:
    if rows:
        database.execute(delete(PROCESSES).where(PROCESSES.c.id.in_([row.id for row in rows])))


def _convert_to_timestamp(database_time: Any) -> float:
    """Return the POSIX timestamp of a datetime. A naive datetime is in UTC."""
    return float(database_time.replace(tzinfo=database_time.tzinfo or UTC).timestamp())


def _has_exited(row: Any) -> bool:
    """Detect the exit of a process on this machine, without waiting for its row to expire."""
    if row.machine != _get_machine_id():
        return False
    try:
        process = psutil.Process(row.pid)
        is_pid_reused = abs(process.create_time() - row.started) > 2
        return is_pid_reused or process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


@cache
def _get_machine_id() -> str:
    """Return a hash of the PID namespace: cloned machines and containers can share a host name."""
    identifiers = [socket.gethostname()]
    with suppress(OSError):
        identifiers += [Path("/proc/sys/kernel/random/boot_id").read_text()]
        identifiers += [str(Path("/proc/self/ns/pid").readlink())]
    return hashlib.sha256(" ".join(identifiers).encode()).hexdigest()
