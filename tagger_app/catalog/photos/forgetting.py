"""Erases missing photos, or those of a drive that is gone for good, with their annotations."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select, tuple_

from tagger_app.catalog.database import Change, Database
from tagger_app.catalog.expressions import MISSING_PHOTO_IDS
from tagger_app.catalog.photos.removal import (
    RemovalImpact,
    compute_removal_impact,
    delete_photos,
    load_image_hashes,
)
from tagger_app.catalog.photos.status import refresh_photo_status
from tagger_app.catalog.photos.thumbnails import ThumbnailStore
from tagger_app.catalog.schema import Status, files, photos, volumes
from tagger_app.catalog.sql import fetch_ids, is_in


class ForgetPlan(NamedTuple):
    """What `PhotoForgetter.forget_photos` erases, for the user to confirm first."""

    photo_ids: Collection[int]
    offline_file_ids: Collection[int]  # become missing, even where the photo stays for a copy elsewhere
    impact: RemovalImpact


class PhotoForgetter:
    """The only place where a photo's annotations are erased because its files are gone."""

    def __init__(self, database: Database, thumbnails: ThumbnailStore) -> None:
        self._database = database
        self._thumbnails = thumbnails

    def plan_missing_photos(self, photo_ids: Collection[int]) -> ForgetPlan:
        """Plan to forget those of `photo_ids` that are missing.

        A photo is spared if a file that cannot be read yet, such as a cloud placeholder, has the size and
        mtime of one of its own: that may be its new location.
        """
        version = (files.c.size, files.c.mtime_ns)
        unread_versions = select(*version).where(
            files.c.image_hash.is_(None), files.c.presence != Status.MISSING
        )
        spared_ids = select(files.c.photo_id).where(tuple_(*version).in_(unread_versions))
        query = MISSING_PHOTO_IDS.where(is_in(photos.c.id, photo_ids), photos.c.id.not_in(spared_ids))
        with self._database.begin_read() as connection:
            missing_ids = fetch_ids(connection, query)
            return ForgetPlan(missing_ids, (), compute_removal_impact(connection, missing_ids))

    def plan_disconnected_drive(self, directories: Collection[Path]) -> ForgetPlan:
        """Plan to forget the disconnected volumes at or under `directories`, and their exclusive photos."""
        with self._database.begin_read() as connection:
            disconnected_volumes = connection.execute(select(volumes).where(~volumes.c.is_connected))
            volume_ids = [
                volume.id
                for volume in disconnected_volumes
                if any(map(Path(volume.path).is_relative_to, directories))
            ]
            on_drive = select(files.c.id).where(
                is_in(files.c.volume_id, volume_ids), files.c.presence == Status.OFFLINE
            )
            file_ids = fetch_ids(connection, on_drive)
            is_on_drive = is_in(files.c.id, file_ids)
            elsewhere = select(files.c.photo_id).where(files.c.presence != Status.MISSING, ~is_on_drive)
            query = select(files.c.photo_id).distinct().where(is_on_drive, files.c.photo_id.not_in(elsewhere))
            photo_ids = fetch_ids(connection, query)
            return ForgetPlan(photo_ids, file_ids, compute_removal_impact(connection, photo_ids))

    def forget_photos(self, plan: ForgetPlan) -> int:
        """Delete the photos of `plan` that have not come back, and return their number. There is no undo."""
        update = files.update().where(
            is_in(files.c.id, plan.offline_file_ids), files.c.presence == Status.OFFLINE
        )
        with self._database.begin_write(Change.PHOTOS | Change.ANNOTATIONS) as connection:
            initial_hashes = load_image_hashes(connection)
            update = update.values(presence=Status.MISSING).returning(files.c.photo_id)
            refresh_photo_status(connection, set(connection.scalars(update)))
            photo_ids = fetch_ids(connection, MISSING_PHOTO_IDS.where(is_in(photos.c.id, plan.photo_ids)))
            delete_photos(connection, photo_ids)
            unused_hashes = initial_hashes - load_image_hashes(connection)
        self._thumbnails.delete(unused_hashes)
        return len(photo_ids)
