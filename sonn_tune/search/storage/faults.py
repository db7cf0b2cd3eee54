"""Classifies database errors as transient or permanent, and converts them to user messages."""

from filelock import Timeout
from optuna.exceptions import StorageInternalError
from sqlalchemy import exc

from sonn_tune.errors import InputError
from sonn_tune.search.storage.url import DatabaseUrl

DATABASE_ERRORS = (exc.SQLAlchemyError, StorageInternalError, Timeout)
_REQUIREMENT_BY_DRIVER = {"psycopg": "sonn-tune[postgresql]", "pymysql": "sonn-tune[mysql]"}
# The keys are substrings of the error messages of SQLite and of the operating system.
_SQLITE_REMEDIES = {
    "malformed": "The file is damaged: restore a backup, or choose another output directory.",
    "not a database": "The file is damaged: restore a backup, or choose another output directory.",
    "is locked": "Terminate or resume the process that holds the lock.",
    "file lock": "Terminate or resume the process that holds the lock.",
    "is full": "Free some space.",
    "No space": "Free some space.",
    "disk I/O": "Check that the disk works and has free space, and that the directory exists.",
}
_DEFAULT_SQLITE_REMEDY = "Check that its directory exists and is writable."
_SERVER_REMEDY = "Check that the server runs, and the URL's host, database, user and password."
_TLS_REMEDY = "Check ssl-mode and ssl-ca in the URL, and the server's TLS certificate."


class StorageError(InputError):
    """The database is unusable. This aborts the run, and does not count as a trial failure."""


def is_transient(error: BaseException, address: DatabaseUrl) -> bool:
    """Return whether a retry may succeed: after lock contention or a lost connection."""
    cause = get_cause(error)
    if address.sqlite_path:
        return isinstance(cause, Timeout) or "is locked" in str(cause)
    if "certificate verify failed" in str(cause):
        return False
    is_disconnect = getattr(cause, "connection_invalidated", False)
    # PendingRollbackError, because Optuna follows a failed query with another in its transaction.
    connection_errors = exc.OperationalError | exc.InterfaceError | exc.PendingRollbackError
    return is_disconnect or isinstance(cause, connection_errors)


def create_storage_error(error: BaseException, address: DatabaseUrl) -> StorageError:
    """Convert `error` to a StorageError that has its cause and a remedy, but no password."""
    cause = get_cause(error)
    reason = " ".join(address.mask_passwords(str(getattr(cause, "orig", None) or cause)).split())
    remedy = _SERVER_REMEDY
    if isinstance(error, ImportError):
        driver = address.url.get_driver_name()
        reason = f"the driver {driver} is not installed"
        remedy = f"Install it with: pip install '{_REQUIREMENT_BY_DRIVER.get(driver, driver)}'"
    elif "mapped annotation" in reason:
        remedy = "Upgrade SQLAlchemy, which is too old for Optuna."
    elif isinstance(error, TypeError | ValueError | exc.ArgumentError):
        remedy = "Check the URL's driver and query options."
    elif address.sqlite_path:
        remedies = (text for substring, text in _SQLITE_REMEDIES.items() if substring in reason)
        remedy = next(remedies, _DEFAULT_SQLITE_REMEDY)
    elif address.backend == "mysql" and "SSL" in reason:
        remedy = _TLS_REMEDY
    return StorageError(f"Cannot use the database {address}: {reason.rstrip('.')}. {remedy}")


def get_cause(error: BaseException) -> BaseException:
    """Unwrap a StorageInternalError, whose message reports invalid data whatever the cause."""
    return error.__cause__ or error if isinstance(error, StorageInternalError) else error
