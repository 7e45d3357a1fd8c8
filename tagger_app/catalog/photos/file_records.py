"""The `files` table as a scan sees it: each file's path, version, volume and presence."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from tagger_app.catalog.database import Change, Database
from tagger_app.catalog.photo_metadata import convert_mtime_to_date
from tagger_app.catalog.photos.roots import Root
from tagger_app.catalog.photos.status import refresh_photo_status
from tagger_app.catalog.schema import Status, files, photos, roots, volumes
from tagger_app.catalog.sql import AnyRow, fetch_ids, is_in
from tagger_app.files.scanner import ScannedFile
from tagger_app.text import make_printable, normalize_key

_SCANNED_KEYS = ("path", "size", "mtime_ns", "sidecar_stamp", "ctime_ns")  # both columns and fields

# The values of `_SCANNED_KEYS`, then the volume id and the presence. A plain tuple, for speed.
type FileState = tuple[Any, ...]


class AbsentFile(NamedTuple):
    """A file record for which a scan found no file that it can read."""

    file_id: int
    path: str | None  # None if a file on another volume has taken the path
    size: int
    volume_id: int | None
    stored_presence: str  # a `Status` value

    @classmethod
    def from_state(cls, file_id: int, state: FileState) -> AbsentFile:
        return cls(file_id, *state[:2], *state[-2:])


def get_file_state(file: ScannedFile, volume_id: int | None) -> FileState:
    """Return the state that the record of `file` has if it is up to date."""
    presence = "offline" if file.is_placeholder else "ok"  # `Status` members are slow to look up
    return (*file[: len(_SCANNED_KEYS)], volume_id, presence)


class FileRecordStore:
    """Stores the differences that a scan finds between the disk and the catalog."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def iter_file_states(self, root: Root) -> Iterator[tuple[int, FileState]]:
        """Yield the id and stored state of each file in `root` that is not missing."""
        query = (
            select(*files.c["id", *_SCANNED_KEYS, "volume_id", "presence"])
            .filter_by(root_id=root.id)
            .where(files.c.presence != Status.MISSING)
        )
        with self._database.begin_read() as connection:
            for row in connection.execute(query):
                yield row[0], row[1:]

    def get_locations(self, paths: Sequence[str]) -> dict[str, tuple[int, int | None, str | None]]:
        """Return the root id, volume id and volume path of each of `paths` that is in a root."""
        query = (
            select(files.c.path, files.c.root_id, files.c.volume_id, volumes.c.path)
            .outerjoin(volumes, volumes.c.id == files.c.volume_id)
            .where(files.c.path.in_(paths), files.c.root_id.is_not(None))
        )
        with self._database.begin_read() as connection:
            return {row[0]: (row[1], row[2], row[3]) for row in connection.execute(query)}

    def save_files(self, root_id: int, volume_id: int | None, scanned_files: Sequence[ScannedFile]) -> None:
        """Store files that are new, changed or back. Does nothing if the root has been removed meanwhile.

        A new file becomes an unread photo, and reading it may merge it into a known one.
        """
        with self._database.begin_read() as connection:
            records_by_path = _load_records(connection, scanned_files)
        # The stat of an iCloud stub never matches the record of its file, so each scan passes it again.
        scanned_files = [file for file in scanned_files if not _is_offline_already(file, records_by_path)]
        if not scanned_files:
            return
        with self._database.begin_write(Change.PHOTOS) as connection:
            if connection.scalar(select(roots.c.id).filter_by(id=root_id)) is None:
                return
            records_by_path = _load_records(connection, scanned_files)
            location = {"root_id": root_id, "volume_id": volume_id}
            new_files, displaced_ids, updates = [], [], []
            for file in scanned_files:
                record = records_by_path.get(file.path)
                if record is None:
                    new_files.append(file)
                elif _is_on_other_drive(record, file, volume_id):
                    displaced_ids.append(record.id)
                    new_files.append(file)
                else:
                    updates.append(_build_update(record, file, location))
            _displace_files(connection, displaced_ids)
            if updates:
                connection.execute(files.update().where(files.c.id == bindparam("file_id")), updates)
            if new_files:
                _insert_files(connection, new_files, location)
            refresh_photo_status(connection, {record.photo_id for record in records_by_path.values()})

    def mark_files_absent(self, absent_files: Sequence[AbsentFile], presence: Status) -> None:
        """Set the files' `presence`, which is `Status.OFFLINE` or `Status.MISSING`."""
        # The path must match too: during a scan, another process may detect a move and update the row.
        update = files.update().where(
            files.c.id == bindparam("file_id"), files.c.path.is_not_distinct_from(bindparam("absent_path"))
        )
        parameters = [{"file_id": file.file_id, "absent_path": file.path} for file in absent_files]
        is_absent = is_in(files.c.id, [file.file_id for file in absent_files])
        with self._database.begin_write(Change.PHOTOS) as connection:
            connection.execute(update.values(presence=presence), parameters)
            refresh_photo_status(connection, fetch_ids(connection, select(files.c.photo_id).where(is_absent)))


def _load_records(connection: Connection, scanned_files: Sequence[ScannedFile]) -> dict[str, AnyRow]:
    """Return the records at the paths of `scanned_files`, by path."""
    columns = files.c["id", "photo_id", "volume_id", "presence", "is_unread", "content_hash", "error_message"]
    query = select(*columns, *files.c[*_SCANNED_KEYS])
    rows = connection.execute(query.where(files.c.path.in_([file.path for file in scanned_files])))
    return {row.path: row for row in rows}


def _is_offline_already(file: ScannedFile, records_by_path: Mapping[str, AnyRow]) -> bool:
    """Return whether `file` is a placeholder whose record is offline."""
    record = records_by_path.get(file.path)
    return file.is_placeholder and record is not None and record.presence == Status.OFFLINE


def _is_on_other_drive(record: AnyRow, file: ScannedFile, volume_id: int | None) -> bool:
    """Return whether `file`, on `volume_id`, shares only its path with the file of `record`.

    With the same size and mtime it is that file, copied to a new drive, and takes over the record.
    """
    is_same_volume = record.volume_id in (volume_id, None)
    is_same_file = (record.size, record.mtime_ns) == (file.size, file.mtime_ns)
    return not (is_same_volume or is_same_file or file.is_placeholder)


def _displace_files(connection: Connection, file_ids: Collection[int]) -> None:
    """Free the paths of `file_ids`. The records wait offline until their images are read again."""
    update = files.update().where(is_in(files.c.id, file_ids))
    connection.execute(update.values(path=None, is_unread=False, error_message=None))
    connection.execute(update.filter_by(presence=Status.OK).values(presence=Status.OFFLINE))


def _build_update(record: AnyRow, file: ScannedFile, location: Mapping[str, int | None]) -> dict[str, Any]:
    """Return the values that bring `record` up to date with `file`, and queue a merge of its keywords."""
    source = record if file.is_placeholder else file  # a placeholder says nothing about the content
    has_new_size = source.size != record.size
    # A read error that a chmod may clear is retried by every scan, and a decoder crash must not be.
    has_new_ctime = source.ctime_ns != record.ctime_ns and not record.error_message
    return {key: getattr(source, key) for key in _SCANNED_KEYS} | {
        **location,
        "file_id": record.id,
        "presence": Status.OFFLINE if file.is_placeholder else Status.OK,
        "is_unread": record.is_unread or has_new_size or has_new_ctime or source.mtime_ns != record.mtime_ns,
        # Content hashes are looked up by size, so one is valid only with the size that it was read at. If
        # the file still has its hash, it is not decoded again.
        "content_hash": None if has_new_size else record.content_hash,
        "has_pending_keywords": True,
    }


def _insert_files(
    connection: Connection, new_files: Sequence[ScannedFile], location: Mapping[str, int | None]
) -> None:
    """Insert each file with a new, unread photo."""
    photo_rows = [
        {
            "date": convert_mtime_to_date(file.mtime_ns),
            "name": _compute_sort_name(file.path),
            "status": Status.OFFLINE if file.is_placeholder else Status.OK,
        }
        for file in new_files
    ]
    connection.execute(photos.insert(), photo_rows)
    # The write lock is held, so the new photos have consecutive ids.
    last_photo_id = connection.execute(select(func.max(photos.c.id))).scalar_one()
    first_photo_id = last_photo_id - len(new_files) + 1
    file_rows = [
        {key: getattr(file, key) for key in _SCANNED_KEYS}
        | {**location, "photo_id": photo_id, "name": photo["name"], "presence": photo["status"]}
        for photo_id, (file, photo) in enumerate(zip(new_files, photo_rows, strict=True), first_photo_id)
    ]
    connection.execute(files.insert(), file_rows)


def _compute_sort_name(path: str) -> str:
    """Return the normalized file name of `path`."""
    return normalize_key(make_printable(os.path.basename(path)))  # noqa: PTH119 (10x faster than `Path.name`)
