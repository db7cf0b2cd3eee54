"""The tables that sonn-tune adds to Optuna's. Changing a table increments its name's suffix."""

from sqlalchemy import Column, Double, Integer, LargeBinary, MetaData, String, Table

METADATA = MetaData()

# One row per study. On a database server, updating the row acquires the study's lock.
LOCKS = Table(
    "sonn_tune_locks_1",
    METADATA,
    Column("name", String(64), primary_key=True),
    Column("taken", Integer, nullable=False),
)

# One heartbeat per command and per worker. A worker's `command` is the `id` of its command.
PROCESSES = Table(
    "sonn_tune_processes_1",
    METADATA,
    Column("id", String(32), primary_key=True),
    Column("study", String(32), nullable=False),
    Column("command", String(32), nullable=False),
    Column("host", String(255), nullable=False),
    Column("machine", String(64), nullable=False),
    Column("pid", Integer, nullable=False),
    Column("started", Double, nullable=False),
    Column("expires", Double, nullable=False),
    Column("trial", Integer),
)

# Archives of networks and models, in chunks that fit MySQL's smallest `max_allowed_packet`.
BLOB_CHUNK_BYTES = 2**20
BLOBS = Table(
    "sonn_tune_blobs_1",
    METADATA,
    Column("study", String(32), primary_key=True),
    Column("name", String(32), primary_key=True),
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("content", LargeBinary(BLOB_CHUNK_BYTES), nullable=False),
)
