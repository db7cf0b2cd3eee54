"""Escapes, detects and masks passwords in database URLs, written unescaped or as `${NAME}`."""

import os
import re
from collections.abc import Callable
from urllib.parse import quote, unquote

from sonn_tune.errors import InputError

_VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
# A password may contain any character, so it extends to the first @ that is followed only by a
# host, a database and a query. A port and a database after the colon mean that there is none.
_USERINFO_PASSWORD_PATTERN = re.compile(
    r"\A([\w+]+://[^:/]*:)(?!\d+/[^@?]*\?)(.*?)(?=@[^@/?]*(?:/[^@?]*(?:\?.*)?|\?[^@]*)?\Z)", re.S
)
QUERY_PASSWORD_PATTERN = re.compile(r"(\w*(?:password|passwd|pwd)=)([^&]*)", re.IGNORECASE)
_QUERY_PATTERN = re.compile(r"(\?)(.*)")


def expand_url(url: str) -> str:
    """Substitute environment variables in `url`, and escape what SQLAlchemy would misparse."""
    for pattern in (_USERINFO_PASSWORD_PATTERN, QUERY_PASSWORD_PATTERN):
        url = _transform_matches(pattern, url, lambda text: _expand_variables(text, _escape_text))
    url = _expand_variables(url, str)
    url = _transform_matches(
        _USERINFO_PASSWORD_PATTERN, url, lambda password: _escape_text(unquote(password))
    )
    return _transform_matches(_QUERY_PATTERN, url, lambda query: query.replace("@", "%40"))


def has_literal_password(url: str) -> bool:
    """Return whether any part of a password in `url` is literal text rather than a variable."""
    matches = _USERINFO_PASSWORD_PATTERN.findall(url) + QUERY_PASSWORD_PATTERN.findall(url)
    return any(_VARIABLE_PATTERN.sub("", password) for _, password in matches)


def mask_passwords(text: str) -> str:
    """Mask everything that could be a password in `text`, which may contain a malformed URL."""
    return QUERY_PASSWORD_PATTERN.sub(r"\1***", re.sub(r"(\w\w:/+).*@", r"\1***@", text))


def _transform_matches(pattern: re.Pattern[str], url: str, transform: Callable[[str], str]) -> str:
    """Apply `transform` to the second group of each match of `pattern` in `url`."""
    return pattern.sub(lambda match: match[1] + transform(match[2]), url)


def _escape_text(text: str) -> str:
    return quote(text, safe="")


def _expand_variables(text: str, encode: Callable[[str], str]) -> str:
    """Replace each `${NAME}` in `text` with `encode` of its value. Raise InputError if unset."""
    for name in _VARIABLE_PATTERN.findall(text):
        if not os.environ.get(name):
            raise InputError(f"storage needs the environment variable {name}. Set it.")
    return _VARIABLE_PATTERN.sub(lambda match: encode(os.environ[match[1]]), text)
