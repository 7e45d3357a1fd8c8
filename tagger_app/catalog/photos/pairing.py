"""Joins the RAW file and the JPEG of one shot into one photo."""

from typing import Any

from sqlalchemy import Connection, Select, bindparam, select

from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.expressions import SHOT_COLUMNS
from tagger_app.catalog.photos.merging import merge_photos
from tagger_app.catalog.schema import Status, files, photos
from tagger_app.catalog.sql import AnyRow
from tagger_app.files.filenames import has_raw_extension

# These statements run for every photo, and building one takes longer than executing it.
_SELECT_PATHS_IN_RANGE = select(files.c.path).where(
    files.c.path > bindparam("lower_bound"),
    files.c.path < bindparam("upper_bound"),
    files.c.presence == Status.OK,
)
_SELECT_PAIR_CANDIDATES = (
    _SELECT_PATHS_IN_RANGE.add_columns(files.c.photo_id, *SHOT_COLUMNS)
    .join_from(files, photos)
    .where(
        files.c.is_raw != bindparam("is_raw"),
        files.c.photo_id != bindparam("photo_id"),
        ~files.c.is_unread,  # its path may hold another image by now
        photos.c.signature.is_not(None),
    )
)


def is_raw_with_sibling(connection: Connection, path: str) -> bool:
    """Return whether `path` is a RAW file beside a non-RAW file of the same stem, judging by extensions."""
    if not has_raw_extension(path):
        return False
    same_stem_files = _find_same_stem_files(connection, _SELECT_PATHS_IN_RANGE, path)
    return any(not has_raw_extension(file.path) for file in same_stem_files)


def pair_raw_and_jpeg(
    changeset: Changeset, path: str, photo_id: int, *, is_raw: bool, is_new_image: bool
) -> int:
    """Merge an unpaired RAW photo into the JPEG photo of the same stem and shot, whichever is at `path`.

    `is_new_image` says that the catalog did not have the image at `path` before. Returns the id of the photo
    to which the file then belongs.
    """
    connection = changeset.connection
    candidates = _find_same_stem_files(
        connection, _SELECT_PAIR_CANDIDATES, path, is_raw=is_raw, photo_id=photo_id
    )
    for candidate in candidates:
        # This imports numpy and Pillow, which are slow to load and seldom needed here.
        from tagger_app.files.images.similarity import is_same_shot

        raw_id, jpeg_id = (photo_id, candidate.photo_id) if is_raw else (candidate.photo_id, photo_id)
        shot_query = select(*SHOT_COLUMNS).join_from(files, photos).where(files.c.path == path)
        shot = connection.execute(shot_query).one()
        if _can_pair_photos(connection, raw_id, jpeg_id, is_new_image) and is_same_shot(shot, candidate):
            _move_files(connection, raw_id, jpeg_id)
            merge_photos(changeset, raw_id, jpeg_id)
            return jpeg_id
    return photo_id


def _can_pair_photos(connection: Connection, raw_id: int, jpeg_id: int, is_new_image: bool) -> bool:
    """Return whether the two photos are free to pair.

    A photo that has had a partner takes another only if that is new, as a JPEG that was exported again is.
    Renaming the frames of a burst would otherwise merge them.
    """
    query = select(files.c.presence)
    jpeg_presences = set(connection.scalars(query.filter_by(photo_id=raw_id, is_raw=False)))
    raw_presences = set(connection.scalars(query.filter_by(photo_id=jpeg_id, is_raw=True)))
    return jpeg_presences <= {Status.MISSING} if is_new_image else not (jpeg_presences or raw_presences)


def _move_files(connection: Connection, source_photo_id: int, target_photo_id: int) -> None:
    """Reassign the files of one photo to another, and queue a merge of their keywords."""
    update = files.update().filter_by(photo_id=source_photo_id)
    connection.execute(update.values(photo_id=target_photo_id, has_pending_keywords=True))


def _find_same_stem_files(
    connection: Connection, range_query: Select[Any], path: str, **parameters: object
) -> list[AnyRow]:
    """Return the rows of `range_query` whose path differs from `path` at most in its extension."""
    stem = path.rpartition(".")[0]
    bounds = {"lower_bound": f"{stem}.", "upper_bound": f"{stem}/"}  # "/" is the character after "."
    rows = connection.execute(range_query, bounds | parameters)
    return [row for row in rows if row.path.rpartition(".")[0] == stem]
