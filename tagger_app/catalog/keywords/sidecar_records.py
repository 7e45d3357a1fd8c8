"""Remembers each sidecar as it was last read or written, so that it can be recognized after a rename."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, select

from tagger_app.catalog.schema import files, sidecar_records
from tagger_app.catalog.sql import AnyRow, is_in
from tagger_app.files.filenames import SIDECAR_EXTENSION, get_stem
from tagger_app.files.types import KeywordsByField

# A time that more sidecars share was set in bulk, as by an archiver, and identifies none of them.
MAX_RECORDS_PER_MTIME = 100

_SELECT_RECORDS = select(sidecar_records, files.c.photo_id).join_from(sidecar_records, files)
_SELECT_BY_MTIME = _SELECT_RECORDS.where(sidecar_records.c.mtime_ns == bindparam("mtime_ns")).limit(
    MAX_RECORDS_PER_MTIME + 1
)


class SidecarRecord(NamedTuple):
    """A sidecar that was found beside a file. The fields are column keys of `sidecar_records`."""

    file_id: int
    path: str
    mtime_ns: int
    keywords: KeywordsByField
    image_marker: str | None
    is_foreign: bool = False
    is_generated: bool = False


def load_records(connection: Connection, condition: ColumnElement[bool]) -> Sequence[AnyRow]:
    """Return the `sidecar_records` rows that satisfy `condition`, each with the `photo_id` of its file."""
    return connection.execute(_SELECT_RECORDS.where(condition)).all()


def load_records_by_mtime(connection: Connection, mtime_ns: int) -> Sequence[AnyRow]:
    """Return the rows with this `mtime_ns` as `load_records` does, or none if there are too many."""
    rows = connection.execute(_SELECT_BY_MTIME, {"mtime_ns": mtime_ns}).all()
    return rows if len(rows) <= MAX_RECORDS_PER_MTIME else ()


def save_records(connection: Connection, records: Sequence[SidecarRecord]) -> None:
    """Store `records`, replacing those that they supersede.

    A file's record of a sidecar that it left at a former path stays, because another image may get that name.
    """
    if not records:
        return
    records_by_path = {record.path: record for record in records}
    file_ids_with_own_sidecar = {record.file_id for record in records if not record.is_foreign}
    condition = sidecar_records.c.path.in_(records_by_path) | is_in(
        sidecar_records.c.file_id, file_ids_with_own_sidecar
    )
    obsolete_ids, displaced_ids = [], []
    for row in load_records(connection, condition):
        record = records_by_path.get(row.path)
        if record is None:
            if row.path is None or not os.path.lexists(row.path):
                obsolete_ids.append(row.id)
        elif row.is_foreign or (row.file_id == record.file_id and not record.is_foreign):
            obsolete_ids.append(row.id)
        elif row.file_id == record.file_id or not record.is_foreign:
            displaced_ids.append(row.id)
    connection.execute(sidecar_records.delete().where(is_in(sidecar_records.c.id, obsolete_ids)))
    _clear_paths(connection, displaced_ids)
    connection.execute(sidecar_records.insert(), [record._asdict() for record in records])


def clear_vacated_paths(connection: Connection, photo_paths: Collection[str]) -> None:
    """Record which former sidecars of `photo_paths` are gone, so that a later one counts as new."""
    paths = [f"{prefix}.{SIDECAR_EXTENSION}" for path in photo_paths for prefix in (path, get_stem(path))]
    rows = load_records(connection, sidecar_records.c.path.in_(paths))
    _clear_paths(connection, [row.id for row in rows if not os.path.lexists(row.path)])


def _clear_paths(connection: Connection, record_ids: Collection[int]) -> None:
    if record_ids:
        update = sidecar_records.update().where(is_in(sidecar_records.c.id, record_ids))
        connection.execute(update.values(path=None))
