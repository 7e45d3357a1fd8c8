"""Finds missing and damaged thumbnails, checking only a part of a large library at a time."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from tagger_app.catalog.database import Database
from tagger_app.catalog.photos.thumbnails import ThumbnailStore
from tagger_app.catalog.schema import Status, files, photos
from tagger_app.catalog.sql import get_state, set_state

PHOTOS_PER_SCRUB = 500

_CURSOR_KEY = "scrubbed_thumbnails"  # the id of the last photo that was checked; 0 to start again


class DamagedThumbnail(NamedTuple):
    """A thumbnail to make again, and a readable file that has its image."""

    image_hash: str
    photo_path: str


class ThumbnailScrubber:
    """Checks the thumbnails of the `PHOTOS_PER_SCRUB` photos that follow a stored cursor."""

    def __init__(self, database: Database, thumbnails: ThumbnailStore) -> None:
        self._database = database
        self._thumbnails = thumbnails

    def find_damaged_thumbnails(self) -> list[DamagedThumbnail]:
        """Check the thumbnails at the cursor and, if any of them is damaged, those of all photos."""
        with self._database.begin_read() as connection:
            cursor, next_cursor = _get_cursors(connection)
            is_in_range = [photos.c.id > cursor, *([photos.c.id <= next_cursor] if next_cursor else [])]
            return self._check_photos(connection, *is_in_range) and self._check_photos(connection)

    def advance_cursor(self) -> None:
        """Move the cursor past the photos that `find_damaged_thumbnails` checks first."""
        with self._database.begin_read() as connection:
            cursor, next_cursor = _get_cursors(connection)
        if next_cursor != cursor:
            with self._database.begin_write() as connection:
                set_state(connection, _CURSOR_KEY, next_cursor)

    def _check_photos(
        self, connection: Connection, *conditions: ColumnElement[bool]
    ) -> list[DamagedThumbnail]:
        """Return the damaged thumbnails of the online photos that satisfy `conditions`."""
        query = select(photos.c.image_hash, files.c.path).where(
            files.c.photo_id == photos.c.id,
            files.c.image_hash == photos.c.image_hash,
            files.c.presence == Status.OK,
            files.c.error_message.is_(None),
            *conditions,
        )
        paths_by_hash = dict(connection.execute(query).all())
        return [
            DamagedThumbnail(image_hash, path)
            for image_hash, path in paths_by_hash.items()
            if not self._thumbnails.is_intact(image_hash)
        ]


def _get_cursors(connection: Connection) -> tuple[int, int]:
    """Return the stored cursor and the next one, which is 0 once the last photo has been reached."""
    cursor = get_state(connection, _CURSOR_KEY, 0)
    following_ids = select(photos.c.id).where(photos.c.id > cursor).order_by(photos.c.id)
    return cursor, connection.scalar(following_ids.offset(PHOTOS_PER_SCRUB - 1).limit(1)) or 0
