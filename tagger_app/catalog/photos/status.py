"""Derives each photo's status, sort name and metadata from its files.

The best file has the best status (ok, unreadable, offline, missing). A JPEG ranks before its RAW file.
"""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from tagger_app.catalog.expressions import BEST_FILE_FIRST, FILE_STATUS
from tagger_app.catalog.photo_metadata import refresh_photo_metadata
from tagger_app.catalog.schema import Status, files, photos
from tagger_app.catalog.sql import is_in


def refresh_photo_status(connection: Connection, photo_ids: Collection[int]) -> None:
    """Copy the status and name of each photo's best file to the photo. One with no file becomes missing.

    Its metadata is refreshed too, because that depends on which of its files are missing.
    """
    if not photo_ids:
        return
    status = func.coalesce(_select_from_best_file(FILE_STATUS), Status.MISSING.value)
    name = func.coalesce(_select_from_best_file(files.c.name), photos.c.name)
    connection.execute(photos.update().where(is_in(photos.c.id, photo_ids)).values(status=status, name=name))
    refresh_photo_metadata(connection, photo_ids)


def _select_from_best_file(expression: ColumnElement[Any]) -> ColumnElement[Any]:
    """Build a subquery, correlated with `photos`, that evaluates `expression` on the photo's best file."""
    query = select(expression).where(files.c.photo_id == photos.c.id)
    return query.order_by(*BEST_FILE_FIRST).limit(1).scalar_subquery()
