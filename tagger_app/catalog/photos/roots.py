"""The library's root directories: the directories that the user added for scanning."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, select

from tagger_app.catalog.database import Change, Database
from tagger_app.catalog.expressions import is_under_directory
from tagger_app.catalog.path_lookup import is_same_path
from tagger_app.catalog.photos.removal import (
    RemovalImpact,
    compute_removal_impact,
    delete_photos,
    load_image_hashes,
)
from tagger_app.catalog.photos.status import refresh_photo_status
from tagger_app.catalog.photos.thumbnails import ThumbnailStore
from tagger_app.catalog.schema import Status, annotations, files, impressions, photo_keywords, reviews, roots
from tagger_app.catalog.sql import fetch_ids
from tagger_app.errors import TaggerError
from tagger_app.files.volumes import read_directory_key
from tagger_app.paths import expand_path, resolve_path
from tagger_app.text import make_printable


class Root(NamedTuple):
    """A row of the `roots` table."""

    id: int
    path: str
    is_offline: bool


class RootStore:
    """Adds, lists and removes root directories. Roots may be nested; a file belongs to the innermost one."""

    def __init__(self, database: Database, thumbnails: ThumbnailStore) -> None:
        self._database = database
        self._thumbnails = thumbnails

    def list_roots(self) -> list[Root]:
        """Return all roots, sorted by path."""
        with self._database.begin_read() as connection:
            return _load_roots(connection)

    def add_root(self, directory: Path) -> Root:
        """Add `directory` as a root, or return the existing root. Raises `TaggerError` if it is no directory.

        The new root takes over the files under it from an enclosing root.
        """
        if root := self._find_root(directory):
            return root
        path = str(resolve_path(directory))
        if not os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` can raise where this returns False)
            raise TaggerError(f"{make_printable(path)} is not a folder, or cannot be opened.")
        with self._database.begin_write(Change.PHOTOS | Change.ROOTS) as connection:
            connection.execute(roots.insert().prefix_with("OR IGNORE"), {"path": path})
            root = next(root for root in _load_roots(connection) if root.path == path)
            if enclosing_root := _find_enclosing_root(connection, root):
                update = files.update().filter_by(root_id=enclosing_root.id).where(is_under_directory(path))
                connection.execute(update, {"root_id": root.id})
        return root

    def get_root(self, directory: Path) -> Root:
        """Return the root whose path is `directory`. Raises `TaggerError` if there is none."""
        if root := self._find_root(directory):
            return root
        path = make_printable(str(resolve_path(directory)))
        raise TaggerError(f"{path} is not one of the library's folders.")

    def get_removal_impact(self, root: Root) -> RemovalImpact:
        """Count the photos that `remove_root` would take out of the library, and their annotations."""
        with self._database.begin_read() as connection:
            is_nested = _find_enclosing_root(connection, root) is not None
            photo_ids = [] if is_nested else _list_exclusive_photo_ids(connection, root)
            return compute_removal_impact(connection, photo_ids)

    def remove_root(self, root: Root) -> None:
        """Remove `root`. Its photos that have user data become missing, and the others are deleted.

        A scan that finds a missing photo's image, at any path, brings the photo back. If another root
        encloses `root`, that root takes over its files and no photo changes.
        """
        with self._database.begin_write(Change.PHOTOS | Change.ANNOTATIONS | Change.ROOTS) as connection:
            initial_hashes = load_image_hashes(connection)
            update = files.update().filter_by(root_id=root.id)
            if enclosing_root := _find_enclosing_root(connection, root):
                connection.execute(update.values(root_id=enclosing_root.id))
            else:
                exclusive_ids = set(_list_exclusive_photo_ids(connection, root))
                delete_photos(connection, exclusive_ids - _load_photo_ids_with_user_data(connection))
                update = update.values(root_id=None, presence=Status.MISSING)
                refresh_photo_status(connection, set(connection.scalars(update.returning(files.c.photo_id))))
            connection.execute(roots.delete().filter_by(id=root.id))
            unused_hashes = initial_hashes - load_image_hashes(connection)
        self._thumbnails.delete(unused_hashes)

    def set_root_offline(self, root: Root, is_offline: bool) -> None:
        if root.is_offline != is_offline:
            with self._database.begin_write(Change.PHOTOS) as connection:
                connection.execute(roots.update().filter_by(id=root.id).values(is_offline=is_offline))

    def count_photos_by_directory(self) -> dict[str, int]:
        """Count the photos directly in each directory, without subdirectories or missing files."""
        query = select(files.c.path, files.c.photo_id).where(
            files.c.presence != Status.MISSING, files.c.path.is_not(None)
        )
        photo_ids_by_directory = defaultdict(set)
        with self._database.begin_read() as connection:
            for path, photo_id in connection.execute(query):
                photo_ids_by_directory[path.rpartition(os.sep)[0]].add(photo_id)
        return {
            # The separator is part of a path only at the top of a drive.
            os.path.dirname(directory + os.sep): len(photo_ids)  # noqa: PTH120 (10x faster than pathlib)
            for directory, photo_ids in photo_ids_by_directory.items()
        }

    def list_directories(self) -> list[str]:
        """Return the sorted paths of the roots and of their subdirectories that have photos at any depth."""
        directories = {root.path for root in self.list_roots()}
        for directory in self.count_photos_by_directory():
            while directory not in directories:
                directories.add(directory)
                directory = os.path.dirname(directory)  # noqa: PTH120
        return sorted(directories)

    def _find_root(self, directory: Path) -> Root | None:
        """Return the root at `directory`, or else one that names the same directory by another path."""
        roots_by_path = {root.path: root for root in self.list_roots()}
        absolute_path = os.path.abspath(expand_path(directory))  # noqa: PTH100 (a root may be a symlink now)
        real_path = str(resolve_path(directory))
        if root := roots_by_path.get(absolute_path) or roots_by_path.get(real_path):
            return root
        key = read_directory_key(real_path)
        for path, root in roots_by_path.items():
            if read_directory_key(path) == key if key else is_same_path(path, real_path):
                return root
        return None


def _load_roots(connection: Connection) -> list[Root]:
    """Return all roots, sorted by path."""
    return list(map(Root._make, connection.execute(select(roots).order_by(roots.c.path))))


def _find_enclosing_root(connection: Connection, root: Root) -> Root | None:
    """Return the innermost other root that contains `root`."""
    parent_directories = Path(root.path).parents
    enclosing_roots = [other for other in _load_roots(connection) if Path(other.path) in parent_directories]
    return enclosing_roots[-1] if enclosing_roots else None


def _list_exclusive_photo_ids(connection: Connection, root: Root) -> list[int]:
    """Return the photos that have a file in `root` and none in any other root."""
    in_other_roots = select(files.c.photo_id).where(files.c.root_id != root.id)
    in_root = select(files.c.photo_id).distinct().filter_by(root_id=root.id)
    return fetch_ids(connection, in_root.where(files.c.photo_id.not_in(in_other_roots)))


def _load_photo_ids_with_user_data(connection: Connection) -> set[int]:
    """Return the photos that have something which a scan of their files cannot rebuild."""
    return {
        photo_id
        for table in (annotations, reviews, impressions, photo_keywords)
        for photo_id in fetch_ids(connection, select(table.c.photo_id).distinct())
    }
