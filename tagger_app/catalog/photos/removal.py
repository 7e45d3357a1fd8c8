"""Deletion of photos from the catalog. No file on disk is touched."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from tagger_app.catalog.schema import annotations, files, models, photos, predictions
from tagger_app.catalog.sql import is_in


class RemovalImpact(NamedTuple):
    """How much a removal would delete, for the user to confirm."""

    photo_count: int
    annotation_count: int


def compute_removal_impact(connection: Connection, photo_ids: Collection[int]) -> RemovalImpact:
    """Count `photo_ids` and their annotations."""
    count_query = select(func.count()).where(is_in(annotations.c.photo_id, photo_ids))
    return RemovalImpact(len(photo_ids), connection.execute(count_query).scalar_one())


def delete_photos(connection: Connection, photo_ids: Collection[int]) -> None:
    """Delete photos with their file records, annotations and predictions."""
    connection.execute(photos.delete().where(is_in(photos.c.id, photo_ids)))
    # Predictions have no foreign key to cascade along. The model condition lets SQLite use the primary key.
    of_any_model = predictions.c.model_id.in_(select(models.c.id))
    connection.execute(predictions.delete().where(of_any_model, is_in(predictions.c.photo_id, photo_ids)))


def load_image_hashes(connection: Connection) -> set[str]:
    """Return every image hash that a photo or file references. These are the thumbnails in use."""
    photo_hashes = select(photos.c.image_hash).where(photos.c.image_hash.is_not(None))
    file_hashes = select(files.c.image_hash).where(files.c.image_hash.is_not(None))
    return set(connection.scalars(photo_hashes.union_all(file_hashes)))
