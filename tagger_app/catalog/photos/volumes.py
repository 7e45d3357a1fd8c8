"""Recognizes the drive that is at a root, a mount point or a symlink, so that absence can be judged.

A volume is one directory tree that a scan has found at such a path. Two memory cards that are mounted at the
same path in turn are two volumes. Each file record names the volume on which the file was last found.
"""

from collections.abc import Collection
from pathlib import Path

from sqlalchemy import Connection, select

from tagger_app.catalog.database import Database
from tagger_app.catalog.expressions import is_under_directory
from tagger_app.catalog.schema import Status, files, volumes
from tagger_app.catalog.sql import AnyRow, is_in
from tagger_app.files.versions import has_file_changed
from tagger_app.files.volumes import has_visible_entries, read_fingerprint

_SELECT_VOLUME_FILES = select(files.c.id).where(files.c.volume_id == volumes.c.id)


class VolumeStore:
    """Identifies volumes, and records whether they are connected. The catalog is in `catalog_directory`."""

    def __init__(self, database: Database, catalog_directory: Path) -> None:
        self._database = database
        self._catalog_directory = catalog_directory

    def list_paths(self, *, disconnected_only: bool = False) -> list[str]:
        """Return the sorted paths at which the volumes of the present and offline files were last found."""
        has_files = _SELECT_VOLUME_FILES.where(files.c.presence != Status.MISSING).exists()
        query = select(volumes.c.path).distinct().where(has_files).order_by(volumes.c.path)
        if disconnected_only:
            query = query.where(~volumes.c.is_connected)
        with self._database.begin_read() as connection:
            return list(connection.scalars(query))

    def identify_volume(self, path: str) -> int | None:
        """Return the id of the volume that is at `path` now, and record it as connected there.

        A known volume is recognized by its fingerprint, or else by one of its files. Returns None if the
        directory is inaccessible or empty, as the mount point of an unplugged drive is.
        """
        try:
            if not has_visible_entries(path):
                return None
            fingerprint = read_fingerprint(path, self._catalog_directory)
        except OSError:
            return None
        values = {"path": path, "fingerprint": fingerprint, "is_connected": True}
        with self._database.begin_read() as connection:
            volume = _find_by_fingerprint(connection, fingerprint)
            enclosing_volume = None
            if volume is None:
                volume = _find_by_unchanged_file(connection, path)
                if volume and volume.path != path:
                    volume, enclosing_volume = None, volume
        if volume and all(getattr(volume, key) == value for key, value in values.items()):
            return volume.id

        with self._database.begin_write() as connection:
            volume_id = volume.id if volume else _allocate_volume(connection, path)
            connection.execute(volumes.update().filter_by(id=volume_id), values)
            if enclosing_volume:  # `path` was an ordinary subdirectory of that volume until now
                update = (
                    files.update().filter_by(volume_id=enclosing_volume.id).where(is_under_directory(path))
                )
                connection.execute(update.values(volume_id=volume_id))
        return volume_id

    def mark_volumes_disconnected(self, volume_ids: Collection[int], root_path: str) -> None:
        """Record that `volume_ids` were not found under `root_path`, except those that have left it."""
        query = select(volumes.c.id, volumes.c.path).where(
            is_in(volumes.c.id, volume_ids), volumes.c.is_connected
        )
        with self._database.begin_read() as connection:
            rows = connection.execute(query).all()
        if changed_ids := [row.id for row in rows if Path(row.path).is_relative_to(root_path)]:
            with self._database.begin_write() as connection:
                connection.execute(
                    volumes.update().where(is_in(volumes.c.id, changed_ids)), {"is_connected": False}
                )


def _find_by_fingerprint(connection: Connection, fingerprint: str | None) -> AnyRow | None:
    if fingerprint is None:
        return None
    return connection.execute(select(volumes).filter_by(fingerprint=fingerprint)).first()


def _find_by_unchanged_file(connection: Connection, path: str) -> AnyRow | None:
    """Return a volume at or above `path` that has a file under `path` which is on disk unchanged."""
    enclosing_paths = [path, *map(str, Path(path).parents)]
    volume_query = select(volumes).where(volumes.c.path.in_(enclosing_paths))
    volumes_by_id = {volume.id: volume for volume in connection.execute(volume_query)}
    file_query = select(*files.c["path", "size", "mtime_ns", "ctime_ns", "volume_id"])
    with connection.execute(file_query.where(is_under_directory(path))) as rows:
        for file in rows:
            if file.volume_id in volumes_by_id and _is_file_unchanged(file):
                return volumes_by_id[file.volume_id]
    return None


def _is_file_unchanged(file: AnyRow) -> bool:
    """Return whether `file` is on disk as recorded. A copy on another drive has another ctime."""
    try:
        stat_result = Path(file.path).stat()
    except OSError:
        return False
    if file.ctime_ns is None:  # recorded by release 0.1.0
        return file.size == stat_result.st_size
    return not has_file_changed(file, stat_result)


def _allocate_volume(connection: Connection, path: str) -> int:
    """Return the id of a volume at `path` that has no files, inserting one if there is none."""
    query = select(volumes.c.id).filter_by(path=path).where(~_SELECT_VOLUME_FILES.exists())
    insert = volumes.insert().values(path=path).returning(volumes.c.id)
    return connection.scalar(query) or connection.execute(insert).scalar_one()
