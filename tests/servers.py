"""Temporary PostgreSQL and MariaDB servers on loopback, for tests and benchmarks."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import sqlalchemy

# Contains characters that are special in URLs and in format strings.
PASSWORD = "s3cr{et}@/pw"
# Both servers refuse to run as root.
_SERVER_USER = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None


def find_free_port():
    with socket.socket() as temporary_socket:
        temporary_socket.bind(("127.0.0.1", 0))
        return temporary_socket.getsockname()[1]


def find_program(name):
    """Return the path of the executable `name`, or None if it is not installed."""
    directories = [
        os.environ["PATH"],
        "/usr/sbin",
        *map(str, Path("/usr/lib/postgresql").glob("*/bin")),
    ]
    return shutil.which(name, path=os.pathsep.join(directories))


class DatabaseServer:
    """A server of `kind` postgresql or mysql, which runs inside a `with` block.

    `options` are added to its command line. `files` maps names to the contents of files that are
    written beside its data directory.
    """

    def __init__(self, kind, options=(), files=None):
        self.kind, self.port = kind, find_free_port()
        self._options, self._files = options, files or {}
        self.program = find_program("postgres" if kind == "postgresql" else "mariadbd")

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="sonn-tune-"))
        if _SERVER_USER:
            shutil.chown(self.directory, _SERVER_USER)
        for name, content in self._files.items():
            (self.directory / name).write_bytes(content)
        configure = (
            self._configure_postgresql if self.kind == "postgresql" else self._configure_mysql
        )
        init_command, self._command = configure()
        subprocess.run(
            init_command, user=_SERVER_USER, cwd=self.directory, check=True, capture_output=True
        )
        self.start()
        return self

    def __exit__(self, *_):
        # A graceful shutdown can take ten seconds, to flush data that is about to be deleted.
        self.process.send_signal(signal.SIGQUIT if self.kind == "postgresql" else signal.SIGKILL)
        self.process.wait()
        shutil.rmtree(self.directory)

    def start(self):
        """Start the server process, and wait until it accepts queries."""
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*self._command, *self._options],
                user=_SERVER_USER,
                cwd=self.directory,
                stdout=log,
                stderr=log,
            )
        while self.process.poll() is None:
            try:
                return self.execute("SELECT 1")
            except sqlalchemy.exc.OperationalError:
                time.sleep(0.1)
        raise RuntimeError((self.directory / "log").read_text())

    def stop(self):
        """Shut down gracefully, disconnecting the clients."""
        self.process.send_signal(signal.SIGINT if self.kind == "postgresql" else signal.SIGTERM)
        self.process.wait()

    def create_database(self):
        """Create an empty database, and return its URL without a driver name."""
        name = f"study_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self._build_url(self.kind, name)

    def _build_url(self, scheme, name):
        return f"{scheme}://tuner:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        url = self._build_url("postgresql", "postgres")
        url = url if self.kind == "postgresql" else self._build_url("mysql+pymysql", "")
        options = {"isolation_level": "AUTOCOMMIT", "poolclass": sqlalchemy.NullPool}
        with sqlalchemy.create_engine(url, **options).connect() as connection:
            connection.exec_driver_sql(statement)

    def _configure_postgresql(self):
        """Return the commands that initialize and run the server."""
        (self.directory / "password").write_text(PASSWORD)
        initdb = Path(self.program).resolve().with_name("initdb")
        auth_options = ["-U", "tuner", "-A", "password", "--pwfile=password"]
        listen_options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "200"]
        init_command = [initdb, "-D", "data", "--no-sync", "-E", "UTF8", *auth_options]
        return init_command, [self.program, "-D", "data", *listen_options]

    def _configure_mysql(self):
        """Return the commands that initialize and run the server."""
        create_user = f"CREATE USER IF NOT EXISTS tuner@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        grant = "GRANT ALL ON *.* TO tuner@'127.0.0.1' WITH GRANT OPTION;\n"
        (self.directory / "init.sql").write_text(create_user + grant)
        data_options = [
            "--no-defaults",
            f"--datadir={self.directory}/data",
            "--innodb-log-file-size=8M",
        ]
        listen_options = ["--bind-address=127.0.0.1", f"--port={self.port}", "--skip-name-resolve"]
        file_options = [
            f"--socket={self.directory}/socket",
            f"--init-file={self.directory}/init.sql",
        ]
        init_command = [find_program("mariadb-install-db"), *data_options, "--skip-test-db"]
        # Newer releases enable TLS by default. A later --ssl-* option enables it again.
        return init_command, [
            self.program,
            *data_options,
            *listen_options,
            *file_options,
            "--skip-ssl",
        ]


@contextmanager
def start_pgbouncer(server, pool_size):
    """Run PgBouncer in transaction mode before `server`, and yield the URL of a new database."""
    port, url = find_free_port(), server.create_database()
    (server.directory / "users").write_text(f'"tuner" "{PASSWORD}"\n')
    (server.directory / "pool.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = plain\n"
        f"auth_file = users\npool_mode = transaction\ndefault_pool_size = {pool_size}\n"
    )
    command = [find_program("pgbouncer"), "pool.ini"]
    with subprocess.Popen(
        command, user=_SERVER_USER, cwd=server.directory, stderr=subprocess.PIPE
    ) as pooler:
        next(line for line in pooler.stderr if b"process up" in line)
        threading.Thread(target=pooler.stderr.read, daemon=True).start()
        try:
            yield url.replace(f":{server.port}/", f":{port}/")
        finally:
            pooler.kill()
