"""Finds a photo by a path that the user typed, which may differ from the stored path."""

import os
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection, bindparam, select

from tagger_app.catalog.schema import files
from tagger_app.catalog.sql import AnyRow
from tagger_app.paths import expand_path
from tagger_app.text import normalize_filename_key

_SELECT_FILE = select(
    *files.c[
        "photo_id", "root_id", "path", "presence", "is_unread", "image_hash", "size", "mtime_ns", "ctime_ns"
    ]
).filter_by(path=bindparam("path"))


class PathLookup:
    """Resolves paths to files and photos within one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def find_photo_id(self, typed_path: str | Path, *base_directories: Path) -> int | None:
        """Return the photo of the file that `find_file` finds, or None."""
        file = self.find_file(typed_path, *base_directories)
        return file.photo_id if file else None

    def find_file(self, typed_path: str | Path, *base_directories: Path) -> AnyRow | None:
        """Return the `files` row of `typed_path`, or None if there is none or it matches several photos.

        A relative path is tried against each of `base_directories`, then against the working directory.
        """
        candidates = [directory / expand_path(typed_path) for directory in (*base_directories, Path())]
        for make_absolute in (os.path.abspath, os.path.realpath):
            for candidate in candidates:
                if file := self._load_file(make_absolute(candidate)):
                    return file
        paths_by_photo = {
            photo_id: stored_path
            for candidate in candidates
            for stored_path, photo_id in self._files_by_name.get(normalize_filename_key(candidate.name), ())
            if is_same_path(stored_path, candidate)
        }
        return self._load_file(*paths_by_photo.values()) if len(paths_by_photo) == 1 else None

    def _load_file(self, path: str) -> AnyRow | None:
        return self._connection.execute(_SELECT_FILE, {"path": path}).first()

    @cached_property
    def _files_by_name(self) -> Mapping[str, list[tuple[str, int]]]:
        """The (path, photo id) of every file, by normalized file name. Loading it reads the whole table."""
        files_by_name = defaultdict(list)
        query = select(files.c.path, files.c.photo_id).where(files.c.path.is_not(None))
        for path, photo_id in self._connection.execute(query):
            file_name = path.rpartition(os.sep)[2]
            files_by_name[normalize_filename_key(file_name)].append((path, photo_id))
        return files_by_name


def is_same_path(stored_path: str, typed_path: str | Path) -> bool:
    """Return whether two paths name the same file, allowing for links, case and Unicode normalization."""
    stored_key = normalize_filename_key(os.path.realpath(stored_path))
    if stored_key != normalize_filename_key(os.path.realpath(typed_path)):
        return False
    try:
        return Path(typed_path).samefile(stored_path)  # `A.jpg` and `a.jpg` may be two files
    except OSError:
        return not os.path.lexists(typed_path)
