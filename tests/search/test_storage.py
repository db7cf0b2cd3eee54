import json
import logging
import math
import os
import socket
import sys
import time
import urllib.request
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import quote

import optuna
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import text

from sonn_tune import InputError
from sonn_tune.config.study_file import load_study
from sonn_tune.search.fingerprint import Fingerprint
from sonn_tune.search.storage.artifacts import Artifacts
from sonn_tune.search.storage.database import Database
from sonn_tune.search.storage.heartbeat import Heartbeat
from sonn_tune.search.storage.sql_tables import BLOB_CHUNK_BYTES
from sonn_tune.search.storage.study_store import StudyStore
from sonn_tune.search.storage.url import DatabaseUrl
from tests.servers import find_free_port, find_program, start_pgbouncer
from tests.toy import wait_until

USER_ATTRS = {"metric": "RMSE"}
EMPTY_FINGERPRINT = Fingerprint(0, "", {}, [], None, {}, {})


def open_database(storage, output_directory):
    return closing(
        Database(DatabaseUrl.from_storage(storage, output_directory), 30, is_main_process=True)
    )


@pytest.mark.parametrize(
    ("url", "driver", "password"),
    [
        ("postgres://me:hunter2@db/x", "postgresql+psycopg", "hunter2"),
        ("mysql://me:hun@ter2@db:3306/x", "mysql+pymysql", "hun@ter2"),
        ("postgresql+psycopg2://me:${SECRET}@db/x", "postgresql+psycopg2", "hunter2"),
        ("postgresql://db:5432/x?user=me&password=hun@ter2", "postgresql+psycopg", None),
    ],
)
def test_url_is_normalized_and_displayed_without_password(
    url, driver, password, tmp_path, monkeypatch
):
    monkeypatch.setenv("SECRET", "hunter2")
    address = DatabaseUrl.from_storage(url, tmp_path)
    parsed = address.url
    assert (parsed.drivername, parsed.password, parsed.host) == (driver, password, "db")
    assert "ter2" not in f"{address} {address!r}"


@pytest.mark.parametrize("user", ["me", "me@corp.example"])
@pytest.mark.parametrize(
    "password", ["qz?x=qz", "\\qzqz", "qz@qz/qz", "qz@qz?x=qz", "1?x=qz", "q z#"]
)
@pytest.mark.parametrize("query", ["", "?application_name=a@b"])
def test_unescaped_password_is_parsed_and_never_written(user, password, query):
    url = f"postgresql://{user}:{password}@db:5432/x{query}"
    address = DatabaseUrl.from_storage(url, Path())
    assert (address.url.username, address.url.password, address.url.host) == (user, password, "db")
    study = load_study({"data": {"path": "t.csv", "target": "y"}, "storage": url})
    assert study.get_portable_settings()["storage"] == "${SONN_TUNE_STORAGE}"
    assert str(address).endswith(":***@db:5432/x")


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_environment_variable_preserves_any_password(password):
    url = "postgresql://me:${SECRET}@${HOST_AND_PORT}/x?sslpassword=${SECRET}"
    escaped_url = f"mysql://me:{quote(password, safe='')}@db/x"
    with patch.dict(os.environ, SECRET=password, HOST_AND_PORT="db:5", FULL_URL=escaped_url):
        parsed, parsed_full = (
            DatabaseUrl.from_storage(storage, Path()).url for storage in (url, "${FULL_URL}")
        )
    assert (parsed.password, parsed.query["sslpassword"], parsed.port) == (password, password, 5)
    assert parsed_full.password == password
    assert (
        load_study({"data.target": "y"}, {"storage": url}, in_memory=True).get_portable_settings()[
            "storage"
        ]
        == url
    )


def test_study_runs_through_pgbouncer_with_pool_size_one(toy, servers):
    if not find_program("pgbouncer"):
        pytest.skip("PgBouncer is not installed")
    with start_pgbouncer(servers("postgresql"), 1) as url:
        result = toy.run(storage=url, workers=2, n_trials=12, grace_period=3)
    assert result.summary["trials"]["complete"] + result.summary["trials"]["pruned"] == 12


def test_study_runs_with_pg8000_driver(toy, servers):
    url = servers("postgresql").create_database().replace("postgresql:", "postgresql+pg8000:")
    assert len(toy.run(storage=url, n_trials=2).study.trials) == 2


def test_unknown_url_option_is_named(servers, tmp_path):
    with pytest.raises(InputError, match=r"colour.*query options"):
        open_database(f"{servers('mysql').create_database()}?colour=red", tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_unresponsive_server_times_out_at_retry_deadline(servers, tmp_path):
    with open_database(servers("postgresql").create_database(), tmp_path) as database:
        backend_process = psutil.Process(database.execute(text("SELECT pg_backend_pid()"))[0][0])
        backend_process.suspend()
        database.retry_deadline = time.time()
        try:
            with pytest.raises(InputError, match="does not respond"):
                database.execute(text("SELECT 1"))
        finally:
            backend_process.resume()


def test_storage_is_read_from_environment(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="environment variable UNSET_VARIABLE"):
        DatabaseUrl.from_storage("${UNSET_VARIABLE}", tmp_path)
    monkeypatch.setenv("SONN_TUNE_STORAGE", f"sqlite:///{tmp_path}/other.db")
    assert DatabaseUrl.from_storage(None, tmp_path).sqlite_path == tmp_path / "other.db"


@pytest.mark.parametrize(("scheme", "driver"), [("postgresql", "psycopg"), ("mysql", "pymysql")])
def test_missing_driver_error_names_extra(scheme, driver, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(InputError, match=rf"{driver}.*sonn-tune\[{scheme}\]"):
        open_database(f"{scheme}://me@127.0.0.1/x", tmp_path)


@pytest.mark.parametrize("backend", ["postgresql", "mysql"])
def test_authentication_error_omits_password(backend, servers, tmp_path):
    url = servers(backend).create_database().replace("s3cr", "wr0ng@")
    with pytest.raises(InputError, match=r"authentication failed|Access denied") as error_info:
        open_database(url, tmp_path)
    assert "wr0ng" not in str(error_info.value)
    assert "%2Fpw" not in str(error_info.value)


def test_corrupt_sqlite_file_is_rejected_and_unmodified(tmp_path):
    (tmp_path / "study.db").write_bytes(b"not a database " * 500)
    with pytest.raises(InputError, match=r"study\.db.*damaged"):
        open_database(None, tmp_path)
    assert (tmp_path / "study.db").read_bytes() == b"not a database " * 500


def test_output_directory_allows_special_characters(tmp_path):
    output_directory = tmp_path / "a {b} 100% #1 é@"
    with open_database(None, output_directory) as database:
        assert database.execute(text("PRAGMA journal_mode"))[0][0] == "wal"
    assert (output_directory / "study.db").stat().st_size


def test_sqlite_on_network_filesystem_rejects_second_host(tmp_path, monkeypatch):
    mount = SimpleNamespace(mountpoint=str(tmp_path.resolve()), fstype="nfs4", opts="rw")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    with open_database(None, tmp_path) as database:
        assert database.execute(text("PRAGMA journal_mode"))[0][0] == "delete"
        store = StudyStore.create_or_load(database, "s", EMPTY_FINGERPRINT, USER_ATTRS)
        first_heartbeat = Heartbeat(database, store.id)
        store.register_process(first_heartbeat)
        monkeypatch.setattr(socket, "gethostname", lambda: "second-host")
        with pytest.raises(InputError, match=r"one host at a time.*PostgreSQL"):
            store.register_process(Heartbeat(database, store.id))
        store.deregister_processes(lambda row: row.id == first_heartbeat.id)
        store.register_process(Heartbeat(database, store.id))


def test_multi_chunk_artifact_round_trips(storage, tmp_path):
    content = os.urandom(3 * BLOB_CHUNK_BYTES + 5)
    with open_database(storage, tmp_path) as database:
        artifacts = Artifacts(database, "study")
        artifacts.put("a", content * 2)
        artifacts.put("a", content)
        assert artifacts.get("a") == content
        assert not Artifacts(database, "other").get("a")


def test_buffered_writes_equal_direct_writes(storage, tmp_path):
    def write_trial(trial):
        trial.suggest_categorical("choice", [True])
        trial.suggest_float("rate", 0.5, 0.5)
        for step, value in enumerate([0.25, math.inf]):
            trial.report(value, step)
            trial.set_user_attr("stopped", step)  # The second value replaces a stored one.
            store.storage.flush()
        store.study.tell(trial, 1.0)

    with open_database(storage, tmp_path) as database:
        store = StudyStore.create_or_load(database, "s", EMPTY_FINGERPRINT, USER_ATTRS)
        write_trial(store.study.ask())
        trial = store.study.ask()
        store.storage.start_buffering(store.get_trial_id(trial.number))
        write_trial(trial)
        direct, buffered = (
            (t.params, t.distributions, t.intermediate_values, t.user_attrs, t.value)
            for t in optuna.load_study(study_name="s", storage=database.rdb_storage).trials
        )
        assert buffered == direct
        trial.set_user_attr("late", 1)
        with pytest.raises(optuna.exceptions.UpdateFinishedTrialError):
            store.storage.flush()


def test_study_attributes_are_short(toy):
    toy.run(n_trials=1)
    assert max(len(str(value)) for value in toy.store.study.user_attrs.values()) <= 32
    assert toy.get_trials()[0].user_attrs.keys() == {"depth", "parameters", "stopped"}
    assert len(toy.store.get_trial_records()[0].attributes["dev_errors"]) == 8


def test_foreign_and_newer_studies_are_rejected(tmp_path):
    with open_database(None, tmp_path) as database:
        optuna.create_study(storage=database.rdb_storage, study_name="foreign").ask()
        with pytest.raises(InputError, match="not created by sonn-tune"):
            StudyStore.create_or_load(database, "foreign", EMPTY_FINGERPRINT, USER_ATTRS)
        store = StudyStore.create_or_load(database, "s", EMPTY_FINGERPRINT, USER_ATTRS)
        store.storage.set_study_system_attr(store.optuna_study_id, "sonn_tune", {"version": 99})
        with pytest.raises(InputError, match="newer sonn-tune"):
            StudyStore.create_or_load(database, "s", EMPTY_FINGERPRINT, USER_ATTRS)


def test_results_are_restored_from_database_alone(toy, servers, tmp_path):
    toy.set_keys(storage=servers("postgresql").create_database()).run()
    toy.run(output=tmp_path / "other_output")
    model = (tmp_path / "other_output" / "model.json").read_text()
    assert model == (toy.output_directory / "model.json").read_text()
    assert len(toy.get_trials()) == 6


@pytest.mark.slow
def test_dashboard_reads_while_workers_write(toy):
    command = toy.set_keys(workers=2, n_trials=100_000, train__steps=40).start_command()
    wait_until(toy.get_finished_trials)
    port = find_free_port()
    dashboard = toy.start_command("--port", str(port), subcommand=["dashboard"])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch_study():
        with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/api/studies/1") as response:
            return json.load(response)

    initial_study = wait_until(fetch_study)
    wait_until(lambda: len(fetch_study()["trials"]) > len(initial_study["trials"]) + 3)
    connections = psutil.Process(dashboard.pid).net_connections()
    assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}
    assert "2 on " in toy.wait_for_command(toy.start_command(subcommand=["status"]))
    assert not toy.get_trials("FAIL")
    command.terminate()
    assert initial_study["objective_names"] == ["RMSE"]
    trial = initial_study["trials"][0]
    assert trial["intermediate_values"]
    assert {"depth", "parameters", "stopped"} <= {entry["key"] for entry in trial["user_attrs"]}


def test_closing_killed_connection_prints_no_traceback(servers, tmp_path, monkeypatch, capsys):
    address = DatabaseUrl.from_storage(servers("mysql").create_database(), tmp_path)
    with closing(Database(address, 30, is_main_process=True)) as database:
        killed_connection = database.engine.connect()
        database.execute(text(f"KILL {killed_connection.connection.thread_id()}"))
        monkeypatch.setattr(logging.root, "handlers", [])  # The CLI installs no handlers.
        killed_connection.close()
        assert database.execute(text("SELECT 1")) == [(1,)]
    assert not capsys.readouterr().err
