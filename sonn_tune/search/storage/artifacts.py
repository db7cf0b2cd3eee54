"""Stores networks and models in the database, so that any machine can write the results."""

import io
import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, delete, insert, select

from sonn_tune.errors import InputError
from sonn_tune.search.storage.database import Database
from sonn_tune.search.storage.sql_tables import BLOB_CHUNK_BYTES, BLOBS

_METADATA_MEMBER = "facts"


def pack_archive(metadata: dict[str, Any], members: dict[str, bytes]) -> bytes:
    """Return a zip archive of `members` and of `metadata` as JSON."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zip_file:
        for name, content in (members | {_METADATA_MEMBER: json.dumps(metadata).encode()}).items():
            zip_file.writestr(name, content)
    return buffer.getvalue()


def unpack_archive(archive: bytes) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the metadata and the members of an `archive` from `pack_archive`."""
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as zip_file:
            members = {name: zip_file.read(name) for name in zip_file.namelist()}
    except zipfile.BadZipFile:
        raise InputError(
            "The study's stored networks are damaged. Restore its database and its output "
            "directory from a backup, or give the study another name."
        ) from None
    return json.loads(members.pop(_METADATA_MEMBER)), members


@dataclass(frozen=True)
class Artifacts:
    """A key-value store of the archives of the study `study_id`."""

    database: Database
    study_id: str

    def put(self, name: str, archive: bytes) -> None:
        """Store `archive` in one transaction, replacing any archive called `name`."""
        offsets = range(0, len(archive), BLOB_CHUNK_BYTES)
        chunks = (archive[offset : offset + BLOB_CHUNK_BYTES] for offset in offsets)
        inserts = (
            insert(BLOBS).values(study=self.study_id, name=name, part=index, content=chunk)
            for index, chunk in enumerate(chunks)
        )
        self.database.execute(delete(BLOBS).where(self._match_names([name])), *inserts)

    def get(self, name: str) -> bytes:
        """Return the archive called `name`, or empty bytes if there is none."""
        query = select(BLOBS.c.content).where(self._match_names([name])).order_by(BLOBS.c.part)
        return b"".join(row.content for row in self.database.execute(query))

    def list_names(self) -> set[str]:
        query = select(BLOBS.c.name).where(BLOBS.c.study == self.study_id)
        return {row.name for row in self.database.execute(query)}

    def remove(self, names: Iterable[str]) -> None:
        if names := list(names):
            self.database.execute(delete(BLOBS).where(self._match_names(names)))

    def copy_from(self, source: Artifacts) -> None:
        """Copy the archives of `source` that this store lacks."""
        for name in source.list_names() - self.list_names():
            self.put(name, source.get(name))

    def _match_names(self, names: list[str]) -> ColumnElement[bool]:
        return (BLOBS.c.study == self.study_id) & BLOBS.c.name.in_(names)
