"""Serves optuna-dashboard and writes a study's note. Import it lazily: that takes over a second."""

import logging
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna_dashboard

from sonn_tune.errors import InputError
from sonn_tune.search.storage.study_store import StudyStore

# Loopback only, because the dashboard has no authentication and can delete studies.
HOST = "127.0.0.1"
# The markers are link definitions, which Markdown does not render.
_START_MARKER, _END_MARKER = "[//]: # (sonn-tune begins)", "[//]: # (sonn-tune ends)"


def write_note(store: StudyStore, markdown: str) -> None:
    """Replace the generated section of the study's note, preserving the text around it."""

    def replace_section() -> None:
        prefix, _, remainder = optuna_dashboard.get_note(store.study).partition(_START_MARKER)
        suffix = remainder.partition(_END_MARKER)[2]
        sections = map(str.strip, (prefix, _START_MARKER, markdown, _END_MARKER, suffix))
        optuna_dashboard.save_note(store.study, "\n\n".join(filter(None, sections)))

    store.run_locked(replace_section)


def create_server(store: StudyStore, port: int) -> WSGIServer:
    """Return a dashboard server for the database of `store`, bound to `HOST` and `port`."""
    # Release 0.1.0 stored the metadata only as a system attribute, which Rename discards.
    store.run_locked(store.save_metadata)
    logging.getLogger("optuna_dashboard").setLevel(logging.ERROR)
    app = optuna_dashboard.wsgi(store.database.rdb_storage)
    try:
        return make_server(HOST, port, app, _ThreadingServer, _SilentRequestHandler)
    except OSError as error:
        raise InputError(
            f"Cannot use port {port}: {error.strerror}. Choose another --port."
        ) from None


class _ThreadingServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _SilentRequestHandler(WSGIRequestHandler):
    def log_request(self, *_: object, **__: object) -> None:
        """Log nothing: the page polls, so a line per request would flood the terminal."""
