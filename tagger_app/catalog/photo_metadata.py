"""Derives each photo's rating, capture time, camera and EXIF details from its files and their sidecars.

The result depends only on the stored values, never on the order in which the files were read.
"""

from calendar import timegm
from collections.abc import Collection, Sequence
from itertools import groupby
from operator import attrgetter
from time import localtime
from typing import Any

from sqlalchemy import Connection, bindparam, select

from tagger_app.catalog.schema import Status, files, photos
from tagger_app.catalog.sql import AnyRow, is_in

MAX_MTIME_SECONDS = 32_503_680_000  # the end of the year 2999; a later modification time is corrupt
METADATA_KEYS = ("taken_at", "camera", "rating", "exif")  # column keys of both `files` and `photos`

_SELECT_FILES = (
    select(*files.c["photo_id", "presence", "is_raw", "mtime_ns", "reader_version", "sidecar_metadata"])
    .add_columns(*files.c[METADATA_KEYS])
    .where(files.c.image_hash.is_not(None))
    .order_by(files.c.photo_id)
)
_SELECT_PHOTOS = select(photos.c.id, photos.c.date, *photos.c[METADATA_KEYS])
_UPDATE_PHOTO = photos.update().where(photos.c.id == bindparam("photo_id"))


def refresh_photo_metadata(connection: Connection, photo_ids: Collection[int]) -> bool:
    """Recompute the metadata and date of `photo_ids`, and return whether any of them changed.

    `files.sidecar_metadata` maps each `Sidecar.kind`, in order of precedence, to the sidecar's "rating",
    "taken_at" and "camera". A value that is absent or None leaves the file's own in effect.
    """
    photo_rows = connection.execute(_SELECT_PHOTOS.where(is_in(photos.c.id, photo_ids)))
    photos_by_id = {photo.id: photo for photo in photo_rows}
    file_rows = connection.execute(_SELECT_FILES.where(is_in(files.c.photo_id, photo_ids)))
    updates = []
    for photo_id, photo_files in groupby(file_rows, attrgetter("photo_id")):
        photo = photos_by_id[photo_id]
        values = _derive_photo_values(photo, list(photo_files))
        if any(getattr(photo, key) != value for key, value in values.items()):
            updates.append(values | {"photo_id": photo_id})
    if updates:
        connection.execute(_UPDATE_PHOTO, updates)
    return bool(updates)


def convert_mtime_to_date(mtime_ns: int) -> float:
    """Convert a modification time to a `photos.date`: local time in seconds, as if it were UTC."""
    seconds = min(max(mtime_ns // 10**9, 0), MAX_MTIME_SECONDS)
    return timegm(localtime(seconds))


def _derive_photo_values(photo: AnyRow, all_files: Sequence[AnyRow]) -> dict[str, Any]:
    """Return the date and the `METADATA_KEYS` of `photo`. Missing files count only if it has no others."""
    photo_files = [file for file in all_files if file.presence != Status.MISSING] or all_files
    exif_candidates = [file.exif for file in photo_files if file.exif is not None]
    values = {
        "taken_at": _select_best_value(photo_files, "taken_at"),
        "camera": _select_best_value(photo_files, "camera"),
        "rating": _select_best_rating(photo_files),
        "exif": max(exif_candidates, key=lambda exif: (len(exif), sorted(exif.items())), default=None),
    }
    if any(file.reader_version == 0 for file in photo_files):
        # Reader 0 stored metadata only in the photo's row, which stands in for such a file until it is read.
        values = {key: value or getattr(photo, key) for key, value in values.items()}

    if values["taken_at"] is not None:
        date = values["taken_at"]
    elif photo.taken_at is not None:  # the capture time has been removed
        date = convert_mtime_to_date(min(file.mtime_ns for file in photo_files))
    else:
        date = photo.date
    return values | {"date": date}


def _select_best_value(photo_files: Sequence[AnyRow], key: str) -> Any:
    """Return the capture time or camera that `key` names, or None if no file has one.

    A sidecar's correction ranks first, then a file that names its camera, as an original does, then a JPEG
    before its RAW. The lowest value breaks a tie.
    """
    candidates = [
        (value == getattr(file, key), file.camera is None, file.is_raw, value)
        for file in photo_files
        if (value := _get_corrected_value(file, key)) is not None
    ]
    return min(candidates)[-1] if candidates else None


def _select_best_rating(photo_files: Sequence[AnyRow]) -> int | None:
    """Return the highest rating. A rejection (-1) ranks above 0, which cameras write into every file."""
    ratings = [rating for file in photo_files if (rating := _get_corrected_value(file, "rating")) is not None]
    return max(ratings, key=lambda rating: (rating != 0, rating), default=None)


def _get_corrected_value(file: AnyRow, key: str) -> Any:
    """Return the value of `key` in the first sidecar of `file` that has one, or else in `file` itself."""
    sidecar_values = (metadata.get(key) for metadata in (file.sidecar_metadata or {}).values())
    return next((value for value in sidecar_values if value is not None), getattr(file, key))
