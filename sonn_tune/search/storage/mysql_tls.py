"""Translates the TLS options of a MySQL URL into PyMySQL's connection arguments.

PyMySQL's own `ssl_*` arguments override one another, and skip the host name check unless a CA
file is given. It uses an `ssl.SSLContext` unchanged, and then never falls back to plain text.
"""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any

from sqlalchemy import URL
from sqlalchemy.util import asbool


class TlsMode(IntEnum):
    """The values of MySQL's `ssl-mode`, from the weakest to the strictest."""

    DISABLED = 0
    PREFERRED = 1
    REQUIRED = 2
    VERIFY_CA = 3
    VERIFY_IDENTITY = 4


_PATH_OPTIONS = ("ssl-ca", "ssl-capath", "ssl-cert", "ssl-key")
_CONTEXT_OPTIONS = (*_PATH_OPTIONS, "ssl-key-password", "ssl-cipher")
# The boolean options of PyMySQL and SQLAlchemy, with the mode that each requests when true.
_MODE_BY_FLAG = {
    "ssl-disabled": TlsMode.DISABLED,
    "ssl-verify-cert": TlsMode.VERIFY_CA,
    "ssl-verify-identity": TlsMode.VERIFY_IDENTITY,
    "ssl-check-hostname": TlsMode.VERIFY_IDENTITY,
}


def resolve_tls_paths(url: URL) -> URL:
    """Make the certificate paths of `url` absolute, since workers may run in other directories."""
    return url.update_query_dict(
        {
            key: str(Path(path).expanduser().absolute())
            for key, path in url.query.items()
            if _normalize_option(key) in _PATH_OPTIONS and isinstance(path, str)
        }
    )


def extract_tls_arguments(url: URL) -> tuple[URL, dict[str, Any]]:
    """Return `url` without its TLS options, and the PyMySQL arguments that implement them.

    Raises ValueError if an option is unknown, repeated or invalid, or its file cannot be loaded.
    """
    tls_keys = [key for key in url.query if _normalize_option(key).startswith("ssl")]
    options: dict[str, str] = {}
    for key in tls_keys:
        name, value = _normalize_option(key), url.query[key]
        if name not in ("ssl-mode", *_CONTEXT_OPTIONS, *_MODE_BY_FLAG):
            raise ValueError(f"{key} is not one of ssl-mode, {', '.join(_CONTEXT_OPTIONS)}")
        if name in options or not isinstance(value, str):
            raise ValueError(f"{name} is given more than once")
        options[name] = value
    mode, arguments = _select_mode(options), dict[str, Any]()
    if mode == TlsMode.DISABLED:
        arguments["ssl_disabled"] = True
    elif mode > TlsMode.PREFERRED or options.keys() & _CONTEXT_OPTIONS:
        arguments["ssl"] = _create_context(mode, options)
    return url.difference_update_query(tls_keys), arguments


def _normalize_option(key: str) -> str:
    """MySQL spells its options with hyphens, and PyMySQL with underscores."""
    return key.lower().replace("_", "-")


def _select_mode(options: Mapping[str, str]) -> TlsMode:
    """Return the strictest mode that `options` request, or else the mode that they imply."""
    modes = [mode for flag, mode in _MODE_BY_FLAG.items() if asbool(options.get(flag, False))]
    if (mode_name := options.get("ssl-mode")) is not None:
        if mode_name.upper() not in TlsMode.__members__:
            valid_names = ", ".join(TlsMode.__members__)
            raise ValueError(f"ssl-mode should be one of {valid_names}, but is {mode_name!r}")
        modes.append(TlsMode[mode_name.upper()])
    if modes:
        return max(modes)
    # Any flag that is present is false from here on.
    if options.keys() & {"ssl-ca", "ssl-capath"}:
        skips_host_name = options.keys() & {"ssl-check-hostname", "ssl-verify-identity"}
        return TlsMode.VERIFY_CA if skips_host_name else TlsMode.VERIFY_IDENTITY
    return TlsMode.REQUIRED if options else TlsMode.PREFERRED


class _PicklableContext(ssl.SSLContext):
    """A context that is rebuilt when unpickled: an Optuna study pickles its `connect_args`."""

    factory_arguments: tuple[TlsMode, Mapping[str, str]]

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_context, self.factory_arguments


def _create_context(mode: TlsMode, options: Mapping[str, str]) -> ssl.SSLContext:
    context = _PicklableContext(ssl.PROTOCOL_TLS_CLIENT)
    context.factory_arguments = mode, options
    context.check_hostname = mode == TlsMode.VERIFY_IDENTITY
    # Not VERIFY_X509_STRICT, which rejects the certificates that MySQL generates for itself.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if mode < TlsMode.VERIFY_CA:
        context.verify_mode = ssl.CERT_NONE
    elif options.keys() & {"ssl-ca", "ssl-capath"}:
        with _name_options_on_error(options, "ssl-ca", "ssl-capath"):
            context.load_verify_locations(options.get("ssl-ca"), options.get("ssl-capath"))
    else:
        context.load_default_certs()
    if "ssl-cert" in options:
        # With a password of None, OpenSSL would prompt on the terminal of every worker.
        password = options.get("ssl-key-password", "")
        with _name_options_on_error(options, "ssl-cert", "ssl-key"):
            context.load_cert_chain(options["ssl-cert"], options.get("ssl-key"), password)
    elif "ssl-key" in options:
        raise ValueError("ssl-key is given without ssl-cert")
    if "ssl-cipher" in options:
        with _name_options_on_error(options, "ssl-cipher"):
            context.set_ciphers(options["ssl-cipher"])
    return context


@contextmanager
def _name_options_on_error(options: Mapping[str, str], *names: str) -> Iterator[None]:
    """Convert an OpenSSL error, which names no file, into a ValueError that shows `names`."""
    try:
        yield
    except OSError as error:
        values = " and ".join(f"{name}={options[name]}" for name in names if name in options)
        raise ValueError(f"{values} cannot be loaded: {error.strerror or error}") from None
