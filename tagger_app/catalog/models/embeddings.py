"""Photo embeddings: an append-only file of fixed-size records per encoder, indexed by the database.

A record's index in its file is called its row. A flat file is read many times faster than blobs in the
database, and keeps the database small enough to back up.

The database has each record's checksum, and the stamp of each file (size, times and inode) as it was last
verified. A file with another stamp is verified again before any of its rows is returned. A photo whose record
is damaged loses its row, which makes it pending.
"""

import logging
import os
import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import ColumnElement, Connection, func, select

from tagger_app.catalog.database import Change, Database, translate_write_errors
from tagger_app.catalog.directory import create_private_file
from tagger_app.catalog.schema import BASE_MODEL_ID, Status, embeddings, models, photos
from tagger_app.catalog.sql import (
    fetch_ids,
    fetch_mapping,
    get_state,
    increment_state,
    is_in,
    set_state,
    upsert_rows,
)
from tagger_app.feedback import RowsByPhoto
from tagger_app.worker_api import EmbeddingFile
from trainer.directories import create_private_directory

ROWS_PER_SCRUB = 2000  # 15 MB of the base model's records

_GENERATION_KEY = "vectors_edition"  # incremented whenever a row may come to hold a different record
# Each prefix is followed by an encoder id.
_RECORD_SIZE_KEY_PREFIX = "record_bytes "
_VERIFIED_STAMP_KEY_PREFIX = "verified_vectors "
_NEXT_SCRUB_ROW_KEY_PREFIX = "next_scrub_row "
# The size for an encoder that has no key of its own. Release 0.1.0 stored only this one, for all encoders.
_DEFAULT_RECORD_SIZE_KEY = "record_bytes"
_ERASED_BYTE = b"\xff"  # makes every float of a record NaN, which a search ranks last

log = logging.getLogger(__name__)


class EmbeddingStore:
    """Appends embedding records and maps between photos and rows. Each encoder has its own record size."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._directory = database.path.parent / "vectors"

    def get_path(self, encoder_id: int) -> Path:
        return self._directory / f"{encoder_id}.bin"

    def get_file(self, encoder_id: int) -> EmbeddingFile:
        """Return the path, committed record count and generation of the encoder's file."""
        self._verify_if_modified(encoder_id)
        with self._database.begin_read() as connection:
            generation = get_state(connection, _GENERATION_KEY, 0)
            return EmbeddingFile(self.get_path(encoder_id), _get_next_row(connection, encoder_id), generation)

    def get_rows_by_photo(
        self, encoder_id: int, photo_ids: Iterable[int] | None = None, *, only_unscored: bool = False
    ) -> RowsByPhoto:
        """Return the rows of `photo_ids`, or of all photos, in order of photo id.

        Photos with no embedding are omitted, and with `only_unscored` so are those that have been scored.
        """
        self._verify_if_modified(encoder_id)
        query = select(embeddings.c.photo_id, embeddings.c.row).filter_by(encoder_id=encoder_id)
        if photo_ids is not None:
            query = query.where(is_in(embeddings.c.photo_id, photo_ids))
        if only_unscored:
            query = query.where(~embeddings.c.is_scored)
        # With "+ 0", the order does not keep SQLite from using the index of unscored rows.
        pairs = query.order_by(embeddings.c.photo_id + 0).subquery()
        arrays_query = select(func.json_group_array(pairs.c.photo_id), func.json_group_array(pairs.c.row))
        with self._database.begin_read() as connection:
            return fetch_mapping(connection, arrays_query)

    def get_photos_by_row(self, encoder_id: int, rows: Iterable[int]) -> dict[int, int]:
        """Return the photo id of each of `rows`, omitting rows that no longer belong to a photo."""
        query = select(func.json_group_array(embeddings.c.row), func.json_group_array(embeddings.c.photo_id))
        query = query.where(embeddings.c.encoder_id == encoder_id, is_in(embeddings.c.row, rows))
        with self._database.begin_read() as connection:
            return fetch_mapping(connection, query)

    def list_pending_photo_ids(self, encoder_id: int) -> list[int]:
        """Return the readable, online photos that have no embedding from `encoder_id`, newest first."""
        self._verify_if_modified(encoder_id)
        has_embedding = select(embeddings).filter_by(photo_id=photos.c.id, encoder_id=encoder_id).exists()
        query = select(photos.c.id).where(photos.c.status == Status.OK, ~has_embedding)
        with self._database.begin_read() as connection:
            return fetch_ids(connection, query.order_by(photos.c.date.desc()))

    def append_records(
        self, connection: Connection, encoder_id: int, records_by_photo: Mapping[int, bytes]
    ) -> None:
        """Append records of equal size to the encoder's file, flush it to disk, and index them.

        `connection` must be in a write transaction, which also serializes the writers of the file.
        """
        if not records_by_photo:
            return
        record_size = len(next(iter(records_by_photo.values())))
        _set_record_size(connection, encoder_id, record_size)
        # Records that no photo references are not overwritten, because a backup may still reference them.
        first_row = self._count_file_records(encoder_id, record_size)
        if first_row == 0 or first_row < _get_next_row(connection, encoder_id):  # new or truncated file
            _drop_rows(connection, encoder_id, embeddings.c.row >= first_row)
        self._write_records(connection, encoder_id, enumerate(records_by_photo.values(), first_row))
        is_scored = False
        index_rows = [
            (photo_id, encoder_id, row, zlib.crc32(record), is_scored)
            for row, (photo_id, record) in enumerate(records_by_photo.items(), first_row)
        ]
        upsert_rows(connection, embeddings, index_rows)

    def delete_other_encoders(self, retained_ids: Collection[int]) -> None:
        """Delete the rows and files of every encoder that is not in `retained_ids`."""
        with self._database.begin_write() as connection:
            connection.execute(embeddings.delete().where(embeddings.c.encoder_id.not_in(retained_ids)))
        for path in set(self._directory.glob("*.bin")) - set(map(self.get_path, retained_ids)):
            # Windows cannot delete a file that a search has memory-mapped. The next call deletes it.
            with suppress(PermissionError):
                path.unlink()

    def scrub_files(self) -> int:
        """Drop the rows of damaged records, and return their number.

        A failing disk changes no stamp, so each call also checks the next `ROWS_PER_SCRUB` records of each
        file, and the whole file if any of those is damaged.
        """
        with self._database.begin_read() as connection:
            has_rows = select(embeddings).filter_by(encoder_id=models.c.id).exists()
            encoder_ids = fetch_ids(connection, select(models.c.id).where(has_rows))
        return sum(
            self._verify_if_modified(encoder_id) or self._scrub_next_rows(encoder_id)
            for encoder_id in encoder_ids
        )

    def _scrub_next_rows(self, encoder_id: int) -> int:
        """Check the rows after those of the previous call, and return the number of rows dropped."""
        key = f"{_NEXT_SCRUB_ROW_KEY_PREFIX}{encoder_id}"
        with self._database.begin_read() as connection:
            start_row = get_state(connection, key, 0)
            end_row = start_row + ROWS_PER_SCRUB
            is_in_range = embeddings.c.row.between(start_row, end_row - 1)
            damaged_rows = self._find_damaged_rows(connection, encoder_id, is_in_range)
            next_row = end_row if end_row < _get_next_row(connection, encoder_id) else 0
        if next_row != start_row:
            with self._database.begin_write() as connection:
                set_state(connection, key, next_row)
        return self._verify_file(encoder_id) if damaged_rows else 0

    def _verify_if_modified(self, encoder_id: int) -> int:
        """Call `_verify_file` if anything but this store has changed the file. Otherwise return 0."""
        # Checked again under the write lock, because the file also differs while an append is uncommitted.
        for begin_transaction in (self._database.begin_read, self._database.begin_write):
            with begin_transaction() as connection:
                if self._is_verified(connection, encoder_id):
                    return 0
        return self._verify_file(encoder_id)

    def _verify_file(self, encoder_id: int) -> int:
        """Check every record, drop the rows of the damaged ones and erase those, and return their number."""
        stamp = self._read_stamp(encoder_id)
        with self._database.begin_read() as connection:  # this can take long, so it holds no write lock
            damaged_rows = self._find_damaged_rows(connection, encoder_id)
        with self._database.begin_write() as connection:
            set_state(connection, f"{_VERIFIED_STAMP_KEY_PREFIX}{encoder_id}", stamp)
            # Another process may have dropped and reused some of these rows meanwhile.
            is_suspect = is_in(embeddings.c.row, damaged_rows)
            damaged_rows = self._find_damaged_rows(connection, encoder_id, is_suspect)
            if not damaged_rows:
                return 0
            _drop_rows(connection, encoder_id, is_in(embeddings.c.row, damaged_rows))
            record_size = _get_record_size(connection, encoder_id)
            record_count = self._count_file_records(encoder_id, record_size)
            erased_records = ((row, _ERASED_BYTE * record_size) for row in damaged_rows if row < record_count)
            self._write_records(connection, encoder_id, erased_records)
        log.warning(
            "Dropped %d damaged or missing records of %s", len(damaged_rows), self.get_path(encoder_id)
        )
        self._database.notify_listeners(Change.EMBEDDINGS)
        return len(damaged_rows)

    def _find_damaged_rows(
        self, connection: Connection, encoder_id: int, *conditions: ColumnElement[bool]
    ) -> list[int]:
        """Return the rows that satisfy `conditions` and whose record is absent or fails its checksum."""
        record_size = _get_record_size(connection, encoder_id)
        query = select(embeddings.c.row, embeddings.c.checksum).filter_by(encoder_id=encoder_id)
        checksums = connection.execute(query.where(*conditions).order_by(embeddings.c.row))
        path = self.get_path(encoder_id)
        with translate_write_errors(self._directory.parent):
            if not path.exists():
                return [row for row, _ in checksums]
            with path.open("rb", buffering=0) as file:
                return [
                    row for row, checksum in checksums if _read_checksum(file, row, record_size) != checksum
                ]

    def _is_verified(self, connection: Connection, encoder_id: int) -> bool:
        return get_state(connection, f"{_VERIFIED_STAMP_KEY_PREFIX}{encoder_id}") == self._read_stamp(
            encoder_id
        )

    def _read_stamp(self, encoder_id: int) -> list[int]:
        """Return values that differ after any write to the encoder's file; none if there is no file."""
        try:
            status = self.get_path(encoder_id).stat()
        except FileNotFoundError:
            return []
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]

    def _write_records(
        self, connection: Connection, encoder_id: int, rows_and_records: Iterable[tuple[int, bytes]]
    ) -> None:
        """Write each record at its row and sync the file to disk. A verified file remains verified."""
        path = self.get_path(encoder_id)
        with translate_write_errors(self._directory.parent):
            was_verified = self._is_verified(connection, encoder_id)
            create_private_directory(self._directory)
            create_private_file(path)
            with path.open("r+b") as file:
                for row, record in rows_and_records:
                    file.seek(row * len(record))
                    file.write(record)
                file.flush()
                os.fsync(file.fileno())
        if was_verified:
            set_state(connection, f"{_VERIFIED_STAMP_KEY_PREFIX}{encoder_id}", self._read_stamp(encoder_id))

    def _count_file_records(self, encoder_id: int, record_size: int) -> int:
        """Return the number of complete records in the encoder's file, or 0 if there is no file."""
        path = self.get_path(encoder_id)
        return path.stat().st_size // record_size if path.exists() else 0


def _read_checksum(file: BinaryIO, row: int, record_size: int) -> int | None:
    """Return the CRC-32 of the record at `row`, or None if it is incomplete or the disk cannot read it."""
    try:
        file.seek(row * record_size)
        record = file.read(record_size)
    except OSError:
        return None
    return zlib.crc32(record) if len(record) == record_size else None


def _get_record_size(connection: Connection, encoder_id: int) -> int:
    """Return the size in bytes of the encoder's records, or 1 if no record has ever been stored."""
    default_size = get_state(connection, _DEFAULT_RECORD_SIZE_KEY, 1)
    return get_state(connection, f"{_RECORD_SIZE_KEY_PREFIX}{encoder_id}", default_size)


def _set_record_size(connection: Connection, encoder_id: int, record_size: int) -> None:
    """Store the encoder's record size. The base encoder's first records also set the default size."""
    set_state(connection, f"{_RECORD_SIZE_KEY_PREFIX}{encoder_id}", record_size)
    if encoder_id == BASE_MODEL_ID and get_state(connection, _DEFAULT_RECORD_SIZE_KEY) is None:
        set_state(connection, _DEFAULT_RECORD_SIZE_KEY, record_size)


def _drop_rows(connection: Connection, encoder_id: int, condition: ColumnElement[bool]) -> None:
    """Delete the encoder's index rows that satisfy `condition`, and start a new generation."""
    connection.execute(embeddings.delete().filter_by(encoder_id=encoder_id).where(condition))
    increment_state(connection, _GENERATION_KEY)  # search may have cached the old records of these rows


def _get_next_row(connection: Connection, encoder_id: int) -> int:
    """Return the row after the last one that a photo references."""
    last_row = connection.scalar(select(func.max(embeddings.c.row)).filter_by(encoder_id=encoder_id))
    return 0 if last_row is None else last_row + 1
