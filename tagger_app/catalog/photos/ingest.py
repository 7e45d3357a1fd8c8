"""The database side of ingest: which files need to be read or encoded, and storing the results."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, case, select

from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.database import Change, Database
from tagger_app.catalog.expressions import BEST_FILE_FIRST, FITS_PHOTO_IMAGE
from tagger_app.catalog.models.embeddings import EmbeddingStore
from tagger_app.catalog.photo_metadata import refresh_photo_metadata
from tagger_app.catalog.photos import identity
from tagger_app.catalog.photos.edit_detection import find_edited_file_ids
from tagger_app.catalog.photos.pairing import is_raw_with_sibling
from tagger_app.catalog.photos.status import refresh_photo_status
from tagger_app.catalog.photos.thumbnails import ThumbnailStore
from tagger_app.catalog.schema import Status, embeddings, files, photos
from tagger_app.catalog.sql import AnyRow, fetch_ids, is_in
from tagger_app.catalog.undo import UndoHistory
from tagger_app.files.types import READER_VERSION, ReadResult

# Whether an older reader was the last to read a file successfully.
_IS_OUTDATED = (
    (files.c.reader_version < READER_VERSION)
    & files.c.image_hash.is_not(None)
    & files.c.error_message.is_(None)
)
# Modified files go first, so that a new copy of an edited file finds the edit in the catalog. Those that may
# be only outdated go last.
_READ_PRIORITY = case(
    (files.c.image_hash.is_(None), 1), (_IS_OUTDATED & files.c.content_hash.is_not(None), 2), else_=0
)
# These statements run for every photo, and building one takes longer than executing it.
_HAS_EMBEDDING = (
    select(embeddings).filter_by(photo_id=files.c.photo_id, encoder_id=bindparam("encoder_id")).exists()
)
_SELECT_PRESENT_FILES = (
    select(files, _HAS_EMBEDDING.label("has_embedding"), _IS_OUTDATED.label("is_outdated"))
    .add_columns(FITS_PHOTO_IMAGE.label("fits_photo_image"))
    .where(files.c.photo_id == bindparam("photo_id"), files.c.presence == Status.OK)
    .order_by(*BEST_FILE_FIRST)
)
_SELECT_HASHES_BY_SIZE = select(files.c.content_hash).where(
    files.c.size == bindparam("size"),
    files.c.content_hash.is_not(None),
    files.c.reader_version >= READER_VERSION,
    FITS_PHOTO_IMAGE,
)
_SELECT_ENCODED_HASHES_BY_SIZE = _SELECT_HASHES_BY_SIZE.where(_HAS_EMBEDDING)


class ReadError(StrEnum):
    """Read errors that the catalog treats specially.

    Each value is stored in `files.error_message` and shown to the user. Changing one requires a migration.
    """

    DECODER_CRASH = "It crashes or hangs the decoder."  # the file is not retried until it changes


class IngestTask(NamedTuple):
    """A file for the worker to read."""

    file_id: int
    path: str
    known_hashes: frozenset[str]  # if the file's content hash is among these, it is a copy: skip decoding
    # False if the file may not need an embedding of its own. If it turns out to, it gets another task.
    should_encode: bool
    outdated_hash: str | None = None  # the content hash from an older reader, if only metadata may be needed


class IngestResult(NamedTuple):
    """The outcome of an `IngestTask`: a `read_result`, or else an `error_message`."""

    file_id: int
    read_result: ReadResult | None = None
    embedding_record: bytes | None = None  # None if the file was not encoded
    error_message: str = ""
    is_offline: bool = False  # the file cannot be reached, so `error_message` is no fault of the file


class UnreadableFile(NamedTuple):
    """A file that is present but could not be read."""

    path: str
    error_message: str


class IngestStore:
    """Derives the pending ingest work from the catalog, and stores its results.

    Every method that takes an `encoder_id` accepts None, which means reading files without a model.
    """

    def __init__(
        self,
        database: Database,
        undo_history: UndoHistory,
        thumbnails: ThumbnailStore,
        embedding_store: EmbeddingStore,
    ) -> None:
        self._database = database
        self._undo_history = undo_history
        self._thumbnails = thumbnails
        self._embedding_store = embedding_store

    def list_pending_photo_ids(self, encoder_id: int | None) -> list[int]:
        """Return the photos that have an unread or outdated file, then those that lack an embedding."""
        query = select(files.c.photo_id).filter_by(presence=Status.OK)
        unread_query = query.where(files.c.is_unread).order_by(_READ_PRIORITY, files.c.mtime_ns.desc())
        with self._database.begin_read() as connection:
            photo_ids = fetch_ids(connection, unread_query) + fetch_ids(connection, query.where(_IS_OUTDATED))
        if encoder_id:
            photo_ids += self._embedding_store.list_pending_photo_ids(encoder_id)
        return list(dict.fromkeys(photo_ids))

    def list_changed_photo_ids(self) -> list[int]:
        """Return the photos with a file that has changed since it was read."""
        query = select(files.c.photo_id).filter_by(presence=Status.OK)
        with self._database.begin_read() as connection:
            return fetch_ids(connection, query.where(files.c.is_unread, files.c.image_hash.is_not(None)))

    def build_tasks(self, photo_id: int, encoder_id: int | None) -> list[IngestTask]:
        """Return a task for each unread or outdated file of the photo, or else one for its best file."""
        parameters = {"photo_id": photo_id, "encoder_id": encoder_id}
        with self._database.begin_read() as connection:
            present_files = connection.execute(_SELECT_PRESENT_FILES, parameters).all()
            pending_files = [file for file in present_files if file.is_unread or file.is_outdated]
            if encoder_id and not pending_files:
                readable_files = [file for file in present_files if not file.error_message]
                pending_files = [file for file in readable_files if not file.has_embedding][:1]
            return [_build_task(connection, file, encoder_id) for file in pending_files]

    def save_results(self, results: Sequence[IngestResult], encoder_id: int | None) -> None:
        """Save the thumbnails, then store the metadata, errors and embeddings in one transaction."""
        images_by_file_id = {}
        for result in results:
            if result.read_result and (image_info := result.read_result.image_info):
                self._thumbnails.save(image_info.image_hash, image_info.thumbnail)
                images_by_file_id[result.file_id] = image_info
        with self._database.begin_read() as connection:
            edited_file_ids = find_edited_file_ids(connection, self._thumbnails, images_by_file_id)
        with self._undo_history.begin_edit(is_undoable=False, change=Change.PHOTOS) as changeset:
            records_by_photo = _record_results(changeset, results, edited_file_ids)
            if encoder_id:
                self._append_embeddings(changeset.connection, encoder_id, records_by_photo)

    def retry_unreadable_files(self, root_ids: Iterable[int]) -> None:
        """Mark the unreadable files in these roots as unread, except those that crash the decoder.

        A cause such as a permission or a network fault can disappear without any change to the file.
        """
        update = files.update().where(
            files.c.error_message != ReadError.DECODER_CRASH, is_in(files.c.root_id, root_ids)
        )
        with self._database.begin_write() as connection:
            connection.execute(update.values(is_unread=True))

    def list_unreadable_files(self) -> list[UnreadableFile]:
        """Return the present files that could not be read, sorted by path."""
        query = (
            select(files.c.path, files.c.error_message)
            .where(files.c.error_message.is_not(None), files.c.presence == Status.OK)
            .order_by(files.c.path)
        )
        with self._database.begin_read() as connection:
            return list(map(UnreadableFile._make, connection.execute(query)))

    def _append_embeddings(
        self, connection: Connection, encoder_id: int, records_by_photo: Mapping[int, bytes]
    ) -> None:
        """Append the records of the photos that still exist and have no embedding yet.

        A later file in the same batch may have caused a photo to be merged into another.
        """
        has_embedding = select(embeddings).filter_by(encoder_id=encoder_id, photo_id=photos.c.id).exists()
        query = select(photos.c.id).where(is_in(photos.c.id, records_by_photo), ~has_embedding)
        new_records = {photo_id: records_by_photo[photo_id] for photo_id in fetch_ids(connection, query)}
        self._embedding_store.append_records(connection, encoder_id, new_records)


def _build_task(connection: Connection, file: AnyRow, encoder_id: int | None) -> IngestTask:
    """Return the task for `file`, which is a row of `_SELECT_PRESENT_FILES`."""
    if file.is_outdated and (file.has_embedding or not encoder_id):
        outdated_hash = file.content_hash if file.fits_photo_image else None
        return IngestTask(file.id, file.path, frozenset(), should_encode=False, outdated_hash=outdated_hash)
    hash_query = _SELECT_ENCODED_HASHES_BY_SIZE if encoder_id else _SELECT_HASHES_BY_SIZE
    known_hashes = frozenset(connection.scalars(hash_query, {"encoder_id": encoder_id, "size": file.size}))
    may_share_embedding = file.is_unread and is_raw_with_sibling(connection, file.path)
    return IngestTask(file.id, file.path, known_hashes, not may_share_embedding)


def _record_results(
    changeset: Changeset, results: Sequence[IngestResult], edited_file_ids: Collection[int]
) -> dict[int, bytes]:
    """Store each file's metadata or error, and return the embedding records by photo id."""
    connection = changeset.connection
    # All replaced images are detached first, so that files which swapped names find their own rows.
    reads = []
    for result in results:
        if read_result := result.read_result:
            is_edit = result.file_id in edited_file_ids
            file_id = identity.detach_replaced_image(connection, result.file_id, read_result, is_edit)
            reads.append((file_id, read_result, result.embedding_record))
        else:
            _record_read_error(connection, result)

    photo_ids = set()
    records_by_photo: dict[int, bytes] = {}
    for file_id, read_result, record in reads:
        if photo_id := identity.assign_file_to_photo(changeset, file_id, read_result):
            photo_ids.add(photo_id)
            image_info = read_result.image_info
            # In a RAW + JPEG pair, the JPEG's embedding takes precedence.
            if image_info and record and not (image_info.is_raw and photo_id in records_by_photo):
                records_by_photo[photo_id] = record
    refresh_photo_metadata(connection, photo_ids)
    return records_by_photo


def _record_read_error(connection: Connection, result: IngestResult) -> None:
    """Mark a file as offline or unreadable, and update the status of its photo."""
    update = files.update().where(files.c.id == result.file_id, files.c.path.is_not(None))
    if result.is_offline:
        update = update.values(presence=Status.OFFLINE)
    else:
        update = update.values(error_message=result.error_message, is_unread=False)
    refresh_photo_status(connection, connection.scalars(update.returning(files.c.photo_id)).all())
