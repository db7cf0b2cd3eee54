import sys

import pytest
from hypothesis import settings

from tests.servers import DatabaseServer

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True, scope="session")
def _forked_workers():
    with pytest.MonkeyPatch.context() as monkeypatch:
        if sys.platform == "linux":
            from tests import forked_workers

            monkeypatch.setattr(
                "sonn_tune.search.executors.local.start_workers", forked_workers.start_workers
            )
        yield


@pytest.fixture(autouse=True)
def _unset_storage_variable(monkeypatch):
    monkeypatch.delenv("SONN_TUNE_STORAGE", raising=False)


@pytest.fixture(scope="session")
def servers():
    """A function that returns the shared server of a kind, and starts it on first use."""
    server_by_kind = {}

    def get_server(kind):
        if kind not in server_by_kind:
            if DatabaseServer(kind).program is None:
                pytest.skip(f"no {kind} server is installed")
            server_by_kind[kind] = DatabaseServer(kind).__enter__()
        return server_by_kind[kind]

    yield get_server
    for server in server_by_kind.values():
        server.__exit__()


@pytest.fixture(params=["sqlite", "postgresql", "mysql"])
def storage(request, servers):
    """A value for the `storage` key: an empty database of each backend."""
    return None if request.param == "sqlite" else servers(request.param).create_database()


@pytest.fixture
def toy(tmp_path):
    """A study whose trials only sleep."""
    from tests.toy import ToyStudy

    toy_study = ToyStudy(tmp_path)
    yield toy_study
    toy_study.terminate_commands()
