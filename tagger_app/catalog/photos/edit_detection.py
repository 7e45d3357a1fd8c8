"""Finds the files whose new image is an edit of the one that they held before."""

from collections.abc import Mapping

from sqlalchemy import Connection, select

from tagger_app.catalog.expressions import SHOT_COLUMNS
from tagger_app.catalog.photos.thumbnails import ThumbnailStore
from tagger_app.catalog.schema import files, photos
from tagger_app.catalog.sql import is_in
from tagger_app.files.types import ImageInfo


def find_edited_file_ids(
    connection: Connection, thumbnails: ThumbnailStore, images_by_file_id: Mapping[int, ImageInfo]
) -> set[int]:
    """Return the files whose image in `images_by_file_id` is new to the catalog, and edits their stored one.

    One comparison can take a third of a second, so `connection` should not hold the write lock.
    """
    query = select(files.c.id, *SHOT_COLUMNS).join_from(files, photos)
    query = query.where(is_in(files.c.id, images_by_file_id), files.c.image_hash.is_not(None))
    edited_file_ids = set()
    for file in connection.execute(query.where(photos.c.signature.is_not(None))).all():
        image_info = images_by_file_id[file.id]
        if connection.scalar(select(files.c.id).filter_by(image_hash=image_info.image_hash)):
            continue
        # This imports numpy and Pillow, which are slow to load and seldom needed here.
        from tagger_app.files.images.edits import is_edited_version

        if is_edited_version(file, image_info, thumbnails.load(file.image_hash), image_info.thumbnail):
            edited_file_ids.add(file.id)
    return edited_file_ids
