"""The TLS options of MySQL URLs, against MariaDB servers on loopback."""

import json
import pickle
import time
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import pytest
from sqlalchemy import text

from sonn_tune import InputError
from sonn_tune.search.storage.database import Database
from sonn_tune.search.storage.url import DatabaseUrl
from tests.certificates import issue_credential
from tests.servers import PASSWORD, DatabaseServer, find_free_port
from tests.toy import wait_until

CA, UNKNOWN_CA = issue_credential("Test CA"), issue_credential("Unknown CA")
SERVER = issue_credential("server", CA, "127.0.0.1")
WRONG_HOST_SERVER = issue_credential("other.invalid", CA)
CLIENT = issue_credential("client", CA)
CLIENT_OPTIONS = "ssl-cert=client.pem&ssl-key=client.key"


def encode_credential(credential):
    return credential.encode_certificate() + credential.encode_key()


@pytest.fixture(scope="module")
def tls_server():
    """Accepts `tuner` with or without TLS, and `x509_user` only with a client certificate."""
    files = {"ca.pem": CA.encode_certificate(), "server.pem": encode_credential(SERVER)}
    options = [f"--ssl-{name}=../server.pem" for name in ("cert", "key")] + ["--ssl-ca=../ca.pem"]
    server = DatabaseServer("mysql", options, files)
    if server.program is None:
        pytest.skip("no mysql server is installed")
    with server:
        server.execute(f"CREATE USER x509_user@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' REQUIRE X509")
        server.execute("GRANT ALL ON *.* TO x509_user@'127.0.0.1'")
        yield server


@pytest.fixture(scope="module")
def tls_url(tls_server):
    return tls_server.create_database()


@pytest.fixture(scope="module")
def plain_text_url(servers):
    return servers("mysql").create_database()


@pytest.fixture
def wrong_host_url(tls_server, tls_url):
    """The same database, while its server presents the certificate of another host."""

    def install_credential(credential):
        (tls_server.directory / "server.pem").write_bytes(encode_credential(credential))
        tls_server.execute("FLUSH SSL")

    install_credential(WRONG_HOST_SERVER)
    yield tls_url
    install_credential(SERVER)


@pytest.fixture(autouse=True)
def _client_files(tmp_path, monkeypatch):
    """Write the client's certificates to the working directory."""
    monkeypatch.chdir(tmp_path)
    Path("ca.pem").write_bytes(CA.encode_certificate())
    Path("unknown_ca.pem").write_bytes(UNKNOWN_CA.encode_certificate())
    Path("client.pem").write_bytes(CLIENT.encode_certificate())
    Path("client.key").write_bytes(CLIENT.encode_key())
    Path("encrypted.key").write_bytes(CLIENT.encode_key("hunter2"))


def require_client_certificate(url):
    return url.replace("//tuner:", "//x509_user:")


def is_encrypted(url, options):
    """Connect with the query string `options`, and return whether the session uses TLS."""
    address = DatabaseUrl.from_storage(f"{url}?{options}", Path())
    with closing(Database(address, 30, is_main_process=True)) as database:
        return bool(database.execute(text("SHOW SESSION STATUS LIKE 'Ssl_cipher'"))[0][1])


@pytest.mark.parametrize(
    ("options", "expected_encrypted"),
    [
        ("", True),
        ("ssl-mode=DISABLED", False),
        ("ssl_disabled=true", False),
        ("ssl-mode=PREFERRED", True),
        ("ssl-mode=required", True),
        ("ssl-mode=REQUIRED&ssl_disabled=true", True),
        ("ssl-mode=REQUIRED&ssl-ca=unknown_ca.pem", True),
        ("ssl-mode=VERIFY_CA&ssl-ca=ca.pem", True),
        ("ssl_mode=VERIFY_IDENTITY&ssl_ca=ca.pem", True),
        ("ssl-ca=ca.pem", True),
    ],
)
def test_mode_determines_encryption(tls_url, options, expected_encrypted):
    assert is_encrypted(tls_url, options) == expected_encrypted


@pytest.mark.parametrize("options", ["", "ssl-mode=PREFERRED"])
def test_preferred_mode_falls_back_to_plain_text(plain_text_url, options):
    assert not is_encrypted(plain_text_url, options)


@pytest.mark.parametrize(
    "options",
    [
        "ssl-mode=REQUIRED",
        "ssl-mode=VERIFY_CA",
        "ssl-mode=VERIFY_IDENTITY",
        "ssl-ca=ca.pem",
        "ssl_check_hostname=false",
        CLIENT_OPTIONS,
    ],
)
def test_other_modes_reject_server_without_tls(plain_text_url, options):
    with pytest.raises(InputError, match=r"SSL is required but the server.*Check ssl-mode"):
        is_encrypted(plain_text_url, options)


@pytest.mark.parametrize("ca_option", ["", "&ssl-ca=unknown_ca.pem"])
@pytest.mark.parametrize("mode", ["VERIFY_CA", "VERIFY_IDENTITY"])
def test_verifying_modes_reject_unknown_ca(tls_url, mode, ca_option):
    with pytest.raises(InputError, match=r"certificate verify failed.*Check ssl-mode"):
        is_encrypted(tls_url, f"ssl-mode={mode}{ca_option}")


def test_system_trust_store_is_used_only_without_ssl_ca(tls_url, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    assert is_encrypted(tls_url, "ssl-mode=VERIFY_IDENTITY")
    with pytest.raises(InputError, match="certificate verify failed"):
        is_encrypted(tls_url, "ssl-ca=unknown_ca.pem")


@pytest.mark.parametrize(
    "options",
    [
        "ssl-mode=VERIFY_IDENTITY",
        "ssl-mode=VERIFY_IDENTITY&ssl-ca=ca.pem",
        "ssl-ca=ca.pem",
        "ssl_ca=ca.pem",
        "ssl_verify_identity=true",
    ],
)
def test_identity_verification_rejects_wrong_host(wrong_host_url, options, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    with pytest.raises(InputError, match=r"certificate is not valid for '127\.0\.0\.1'"):
        is_encrypted(wrong_host_url, options)


@pytest.mark.parametrize("options", ["ssl-mode=VERIFY_CA", "ssl_check_hostname=false"])
def test_ca_verification_accepts_wrong_host(wrong_host_url, options):
    assert is_encrypted(wrong_host_url, f"{options}&ssl-ca=ca.pem")


def test_worker_does_not_retry_rejected_certificate(wrong_host_url, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("the connection was retried"))
    with pytest.raises(InputError, match="certificate verify failed"):
        Database(
            DatabaseUrl.from_storage(f"{wrong_host_url}?ssl-ca=ca.pem", Path()),
            30,
            is_main_process=False,
        )


@pytest.mark.parametrize("mode", ["PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"])
def test_client_certificate_is_sent_in_every_tls_mode(tls_url, mode):
    url, options = require_client_certificate(tls_url), f"ssl-mode={mode}&ssl-ca=ca.pem"
    assert is_encrypted(url, f"{options}&{CLIENT_OPTIONS}")
    assert is_encrypted(url, f"{options}&ssl_cert=client.pem&ssl_key=client.key")
    with pytest.raises(InputError, match="Access denied"):
        is_encrypted(url, options)


def test_encrypted_client_key_uses_password(tls_url):
    options = "ssl-cert=client.pem&ssl-key=encrypted.key&ssl-key-password=hunter2"
    assert is_encrypted(require_client_certificate(tls_url), options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("ssl-mode=sure", "ssl-mode should be one of DISABLED, .* but is 'sure'"),
        ("sslmode=require", "sslmode is not one of ssl-mode, ssl-ca"),
        ("ssl=true", "ssl is not one of"),
        ("ssl-mode=REQUIRED&ssl_mode=DISABLED", "ssl-mode is given more than once"),
        ("ssl-ca=ca.pem&ssl-ca=ca.pem", "ssl-ca is given more than once"),
        ("ssl-ca=missing.pem", r"ssl-ca=\S+missing.pem cannot be loaded: No such file"),
        ("ssl-ca=client.key", r"ssl-ca=\S+client.key cannot be loaded"),
        ("ssl-key=client.key", "ssl-key is given without ssl-cert"),
        ("ssl-cert=client.pem&ssl-key=encrypted.key", r"encrypted\.key cannot be loaded"),
        ("ssl-cipher=none", "ssl-cipher=none cannot be loaded"),
    ],
)
def test_invalid_option_is_named(tls_url, options, message):
    with pytest.raises(InputError, match=message):
        is_encrypted(tls_url, options)


@pytest.fixture
def tls_toy(toy, tls_server):
    """A study whose database rejects every connection that lacks the client certificate."""
    url = require_client_certificate(tls_server.create_database())
    options = f"ssl-mode=VERIFY_IDENTITY&ssl-ca=ca.pem&{CLIENT_OPTIONS}"
    return toy.set_keys(storage=f"{url}?{options}", n_trials=2)


def test_options_reach_workers_and_pickled_result_study(tls_toy, monkeypatch):
    result = tls_toy.run()
    monkeypatch.chdir(tls_toy.output_directory)
    assert len(result.study.trials) == 2
    assert len(pickle.loads(pickle.dumps(result.study)).trials) == 2


@pytest.mark.slow
def test_options_reach_dask_workers_and_dashboard(tls_toy, dask_cluster):
    tls_toy.run(dask=dask_cluster.scheduler_address)
    port = find_free_port()
    tls_toy.start_command("--port", str(port), subcommand=["dashboard"])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch_study():
        with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/api/studies/1") as response:
            return json.load(response)

    assert len(wait_until(fetch_study)["trials"]) == 2
