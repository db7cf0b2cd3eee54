"""Parses the `storage` key into a database URL and its driver's connection arguments."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import psutil
from sqlalchemy import URL, exc, make_url

from sonn_tune.config.passwords import QUERY_PASSWORD_PATTERN, expand_url, mask_passwords
from sonn_tune.config.study import STORAGE_VARIABLE
from sonn_tune.errors import InputError
from sonn_tune.search.storage.mysql_tls import extract_tls_arguments, resolve_tls_paths

# For a URL that names no driver, use the one that the package's extras install.
_DRIVER_BY_SCHEME = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
_CONNECT_ARGS_BY_DRIVER: dict[str, dict[str, Any]] = {
    # SQLite's busy wait cannot be interrupted, so use a short timeout and retry.
    "pysqlite": {"timeout": 0.5},
    # Prepared statements fail behind a transaction pooler such as PgBouncer.
    "psycopg": {"connect_timeout": 10, "prepare_threshold": None},
    **{driver: {"connect_timeout": 10} for driver in ("psycopg2", "pymysql", "mysqldb")},
}
_NETWORK_FILESYSTEM_PATTERN = re.compile(
    r"nfs|cifs|smb|afp|afs|lustre|gpfs|beegfs|ceph|gluster|panfs|weka|9p|virtiofs|fuse\.|remote"
)


@dataclass(frozen=True)
class DatabaseUrl:
    """A database URL. `url` may contain a password, so display or store only `str(self)`."""

    url: URL = field(repr=False)

    @classmethod
    def from_storage(cls, storage: str | None, output_directory: Path) -> Self:
        """Parse `storage` or `STORAGE_VARIABLE`. The default is study.db in `output_directory`."""
        url_text = expand_url(storage or os.environ.get(STORAGE_VARIABLE, ""))
        if not url_text:
            return cls.from_sqlite_path(output_directory / "study.db")
        try:
            url = make_url(url_text)
        except exc.ArgumentError, ValueError:
            raise InputError(
                "storage is not a database URL. Write it as sqlite:///study.db or "
                "postgresql://user:password@host/database."
            ) from None
        url = url.set(drivername=_DRIVER_BY_SCHEME.get(url.drivername, url.drivername))
        if url.get_backend_name() == "sqlite":
            if url.database in (None, "", ":memory:"):
                raise InputError(
                    "storage is an in-memory database, which workers cannot share. Use a file."
                )
            url = url.set(database=str(Path(url.database or "").absolute()))
        return cls(resolve_tls_paths(url) if url.drivername.endswith("+pymysql") else url)

    @classmethod
    def from_sqlite_path(cls, path: Path) -> Self:
        return cls(URL.create("sqlite", database=str(path)))

    def __str__(self) -> str:
        return str(self.sqlite_path or self.url.set(query={}).render_as_string(hide_password=True))

    @property
    def backend(self) -> str:
        return self.url.get_backend_name().replace("mariadb", "mysql")

    @property
    def sqlite_path(self) -> Path | None:
        """The path of the SQLite file, or None for a database server."""
        return Path(self.url.database or "") if self.backend == "sqlite" else None

    def mask_passwords(self, message: str) -> str:
        """Replace this URL's passwords in a driver's error `message` with ***."""
        query = self.url.query
        query_passwords = [
            str(query[key]) for key in query if QUERY_PASSWORD_PATTERN.search(f"{key}=")
        ]
        for password in filter(None, [self.url.password, *query_passwords]):
            message = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", message)
        return mask_passwords(message)

    def build_connection_arguments(self) -> tuple[str, dict[str, Any]]:
        """Return the URL string for Optuna's `RDBStorage`, and the driver's `connect_args`."""
        url, driver = self.url, self.url.get_driver_name()
        connect_args = dict(_CONNECT_ARGS_BY_DRIVER.get(driver, {}))
        if driver == "pymysql":
            url, tls_arguments = extract_tls_arguments(url)
            connect_args |= tls_arguments
        # Optuna passes the URL through `str.format`, so braces must be escaped.
        url_text = url.render_as_string(hide_password=False)
        return url_text.replace("{", "{{").replace("}", "}}"), connect_args


def is_on_network_filesystem(path: Path) -> bool:
    """Return whether the innermost mount that contains `path` is remote, or `path` is UNC."""
    path = path.resolve()
    all_mounts = psutil.disk_partitions(all=True)
    mounts = [mount for mount in all_mounts if path.is_relative_to(mount.mountpoint)]
    if not mounts:
        return str(path).startswith("\\\\")
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))
    is_remote = "remote" in mount.opts.split(",")
    return is_remote or bool(_NETWORK_FILESYSTEM_PATTERN.match(mount.fstype))
