"""SQL expressions on the `photos` and `files` tables that several subpackages share."""

import os
from typing import Any

from sqlalchemy import ColumnElement, case, select

from tagger_app.catalog.schema import Status, files, photos

MISSING_PHOTO_IDS = select(photos.c.id).filter_by(status=Status.MISSING)

# A file's `Status`: its presence, or "unreadable" if it is present and has a read error.
FILE_STATUS = case(
    ((files.c.presence == Status.OK) & files.c.error_message.is_not(None), Status.UNREADABLE.value),
    else_=files.c.presence,
)

# The order whose first file represents a photo: by status, then a JPEG before its RAW, then the oldest row.
BEST_FILE_FIRST: tuple[ColumnElement[Any], ...] = (
    case({status.value: rank for rank, status in enumerate(Status)}, value=FILE_STATUS),
    files.c.is_raw,
    files.c.id,
)

# Whether a file is a RAW or shows its photo's image. Another one has to be decoded, to split the photo.
FITS_PHOTO_IMAGE = files.c.is_raw | (
    select(photos.c.id).filter_by(id=files.c.photo_id, image_hash=files.c.image_hash).exists()
)

# The attributes of `similarity.Shot`, for a file joined with its photo. They are the file's own, since a
# sidecar may correct the photo's; but reader 0 stored them only for the photo.
SHOT_COLUMNS: tuple[ColumnElement[Any], ...] = (
    files.c.image_hash,
    photos.c.signature,
    *(
        case((files.c.reader_version == 0, photos.c[key]), else_=files.c[key]).label(key)
        for key in ("taken_at", "camera")
    ),
)


def is_under_directory(directory: str) -> ColumnElement[bool]:
    """Build a condition for the files in `directory` at any depth, as a range that can use the path index."""
    prefix = directory.rstrip(os.sep)
    character_after_separator = chr(ord(os.sep) + 1)
    return (files.c.path > prefix + os.sep) & (files.c.path < prefix + character_after_separator)
