"""A database connection that retries through outages, with one distributed lock per study."""

import hashlib
import logging
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from filelock import FileLock
from optuna.storages import RDBStorage, get_storage
from sqlalchemy import Connection, Executable, StaticPool, event, exc, insert, update
from sqlalchemy.orm import Session

from sonn_tune.background import run_in_background
from sonn_tune.search.storage.faults import (
    DATABASE_ERRORS,
    create_storage_error,
    get_cause,
    is_transient,
)
from sonn_tune.search.storage.sql_tables import LOCKS, METADATA
from sonn_tune.search.storage.url import DatabaseUrl, is_on_network_filesystem

_MAX_OUTAGE_SECONDS = 300.0
_MIN_RESPONSE_TIMEOUT = 2.0  # In seconds. Applies even after the retry deadline.
_MAX_SCHEMA_ATTEMPT_COUNT = 20

# The pool logs a traceback on discarding a lost connection. Without a handler, Python prints it.
logging.getLogger("sqlalchemy.pool").addHandler(logging.NullHandler())


class Database:
    """Retries each operation until `retry_deadline`, and for at most `_MAX_OUTAGE_SECONDS`.

    `is_main_process` is true in a command's own process, which creates the tables, fails at once
    if the server is down at startup, and times out if it stops responding. A worker needs no such
    timeout, since its command kills it. A server closes a connection that holds a lock while idle
    for `grace_period` seconds.
    """

    def __init__(
        self,
        address: DatabaseUrl,
        grace_period: float,
        *,
        is_main_process: bool,
        retry_deadline: float | None = None,
    ) -> None:
        self.address, self.grace_period = address, grace_period
        self.retry_deadline = retry_deadline or math.inf
        self._thread_state = threading.local()
        self._has_response_timeout = is_main_process and not address.sqlite_path
        self._min_response_timeout = _MIN_RESPONSE_TIMEOUT
        self.rdb_storage = (
            self._create_schema() if is_main_process else self.run_with_retry(self._open_storage)
        )
        self.engine, self.cached_storage = self.rdb_storage.engine, get_storage(self.rdb_storage)

    def close(self) -> None:
        self.engine.dispose()

    def execute(self, *statements: Executable) -> list[Any]:
        """Execute `statements` in one transaction, and return the rows of the last."""

        def run_transaction() -> list[Any]:
            with self.begin_transaction() as connection:
                last_result = [connection.execute(statement) for statement in statements][-1]
                return list(last_result) if last_result.returns_rows else []

        return self.run_with_retry(run_transaction)

    @contextmanager
    def begin_transaction(self) -> Iterator[Connection]:
        """Begin a transaction, or a savepoint if this thread holds a row lock."""
        if lock_connection := getattr(self._thread_state, "lock_connection", None):
            with lock_connection.begin_nested():
                yield lock_connection
        else:
            with self.engine.begin() as connection:
                yield connection

    def run_with_retry[T](self, operation: Callable[[], T]) -> T:
        """Return `operation()`, retrying transient errors. Raise StorageError on the others."""
        # An outage may release a lock, so only the whole locked operation may be retried.
        if getattr(self._thread_state, "holds_lock", False):
            return operation()
        deadline = min(time.time() + _MAX_OUTAGE_SECONDS, self.retry_deadline)
        while True:
            try:
                return self._run_with_timeout(operation, deadline)
            except DATABASE_ERRORS as error:
                is_past_deadline = time.time() > min(deadline, self.retry_deadline)
                if is_past_deadline or not is_transient(error, self.address):
                    raise create_storage_error(error, self.address) from None
            time.sleep(random.uniform(0.05, 0.3))

    def run_locked[T](self, lock_name: str, operation: Callable[[], T]) -> T:
        """Run `operation`, which must be safe to retry, under the lock `lock_name`."""

        def lock_and_run() -> T:
            with self._lock_file() if self.address.sqlite_path else self._lock_row(lock_name):
                self._thread_state.holds_lock = True
                try:
                    return operation()
                finally:
                    self._thread_state.holds_lock = False

        return self.run_with_retry(lock_and_run)

    def _run_with_timeout[T](self, operation: Callable[[], T], deadline: float) -> T:
        """Wait for `operation` only until `deadline`, since not every driver has a read timeout."""
        if not self._has_response_timeout:
            return operation()
        future = run_in_background(operation)
        if not wait([future], max(deadline - time.time(), self._min_response_timeout)).done:
            self._min_response_timeout = 0.0
            raise create_storage_error(TimeoutError("the server does not respond"), self.address)
        return future.result()

    def _lock_file(self) -> Any:
        """Acquire the lock of a SQLite file. FileLock creates its directory if necessary."""
        try:
            return FileLock(f"{self.address.sqlite_path}.lock").acquire(
                timeout=1, poll_interval=0.002
            )
        except DATABASE_ERRORS:
            raise
        except OSError as error:
            raise create_storage_error(error, self.address) from None

    @contextmanager
    def _lock_row(self, lock_name: str) -> Iterator[None]:
        """Lock a row, and route all queries through its connection: a pooler may have no other."""
        # MySQL compares study names case-insensitively.
        key = hashlib.sha256(lock_name.lower().encode()).hexdigest()
        lock_statement = update(LOCKS).where(LOCKS.c.name == key).values(taken=1 - LOCKS.c.taken)
        session_registry = self.rdb_storage.scoped_session.registry
        try:
            while True:
                with self.engine.begin() as connection:
                    if connection.execute(lock_statement).rowcount:
                        self._thread_state.lock_connection = connection
                        session = Session(connection, join_transaction_mode="create_savepoint")
                        session_registry.set(session)
                        yield
                        return
                with suppress(exc.IntegrityError), self.engine.begin() as connection:
                    connection.execute(insert(LOCKS).values(name=key, taken=0))
        except BaseException:
            self.cached_storage = get_storage(
                self.rdb_storage
            )  # The cache may hold rolled-back rows.
            raise
        finally:
            self._thread_state.lock_connection = None
            session_registry.clear()

    def _create_schema(self) -> RDBStorage:
        """Create any missing tables, and return the storage."""
        create_tables = partial(self._open_storage, create_tables=True)
        if self.address.sqlite_path:
            return self.run_locked("", create_tables)
        # Commands that start simultaneously race to create the tables, so retry a failed statement.
        deadline = min(time.time() + _MAX_OUTAGE_SECONDS, self.retry_deadline)
        for remaining_attempts in reversed(range(_MAX_SCHEMA_ATTEMPT_COUNT)):
            try:
                self._run_with_timeout(create_tables, deadline).engine.dispose()
                return self.run_with_retry(self._open_storage)
            except DATABASE_ERRORS as error:
                if not remaining_attempts or getattr(get_cause(error), "statement", None) is None:
                    raise create_storage_error(error, self.address) from None
            time.sleep(random.uniform(0.05, 0.5))
        raise AssertionError

    def _open_storage(self, create_tables: bool = False) -> RDBStorage:
        try:
            url, connect_args = self.address.build_connection_arguments()
            engine_options: dict[str, Any] = {
                "pool_events": [(self._configure_connection, "connect")],
                "connect_args": connect_args,
            }
            if not self.address.sqlite_path:
                # While creating tables, Optuna requests a second connection, so share one. Later,
                # overflow connections close after use, so that a process usually holds only one.
                pool_options = {"pool_pre_ping": True, "pool_size": 1}
                engine_options |= {"poolclass": StaticPool} if create_tables else pool_options
            storage = RDBStorage(
                url,
                engine_options,
                skip_compatibility_check=not create_tables,
                skip_table_creation=not create_tables,
            )
        except (ImportError, RuntimeError, TypeError, ValueError, OSError) as error:
            raise create_storage_error(error, self.address) from None
        if create_tables:
            METADATA.create_all(storage.engine)
        elif self.address.backend == "postgresql":
            # SET LOCAL, because behind a pooler other clients share the session.
            seconds = math.ceil(self.grace_period)
            statement = f"SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'"
            event.listen(
                storage.engine, "begin", lambda connection: connection.exec_driver_sql(statement)
            )
        return storage

    def _configure_connection(self, connection: Any, _: Any) -> None:
        """Set SQLite's journal mode, or MySQL's idle timeout, which frees a hung client's lock."""
        sqlite_path, statements = self.address.sqlite_path, []
        if sqlite_path and is_on_network_filesystem(sqlite_path):
            statements = ["PRAGMA journal_mode=DELETE"]
        elif sqlite_path:
            statements = ["PRAGMA journal_mode=WAL", "PRAGMA synchronous=NORMAL"]
        elif self.address.backend == "mysql":
            seconds = math.ceil(self.grace_period)
            statements = [f"SET wait_timeout = {seconds}, time_zone = '+00:00'"]
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        cursor.close()
        connection.commit()
