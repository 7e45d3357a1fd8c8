"""Decides whether a file that a scan did not find has been deleted, or is only out of reach."""

import os
from enum import Enum, auto
from pathlib import Path

from tagger_app.catalog.photos.file_records import AbsentFile
from tagger_app.catalog.schema import Status
from tagger_app.files.scanner import VolumeStart
from tagger_app.files.volumes import DirectoryKey, is_within_directory, read_directory_key


class _Unlisted(Enum):
    """Why a scan has not listed a directory."""

    UNREACHABLE = auto()
    ALIAS = auto()  # its files are indexed under another path or root


class ScanCoverage:
    """Which parts of one root a scan has listed, and on which volumes.

    A file is missing only if the scan has listed its volume and would have found it there.
    """

    def __init__(self) -> None:
        self._starts_by_volume_id: dict[int, VolumeStart] = {}
        # What is at and under each path, down to the next one: the id of a volume, if it was listed.
        self._regions_by_path: dict[str, int | _Unlisted] = {}
        self._has_unreachable_paths = False

    def add_volume(self, start: VolumeStart, volume_id: int | None) -> None:
        """Record the volume at `start`. `volume_id` is None if no drive is there."""
        self._regions_by_path[start.path] = volume_id or _Unlisted.UNREACHABLE
        if volume_id:
            self._starts_by_volume_id[volume_id] = start

    def add_unreachable_path(self, path: str) -> None:
        """Record a file or directory that may exist, but cannot be read."""
        self._regions_by_path[path] = _Unlisted.UNREACHABLE
        self._has_unreachable_paths = True

    def add_alias(self, path: str) -> None:
        """Record a directory whose files are indexed elsewhere."""
        self._regions_by_path[path] = _Unlisted.ALIAS

    def drop_unplugged_volumes(self) -> None:
        """Disregard the volumes that have been unmounted or replaced since the scan entered them."""
        for volume_id, start in list(self._starts_by_volume_id.items()):
            if read_directory_key(start.path) != start.key:
                del self._starts_by_volume_id[volume_id]
                self._regions_by_path[start.path] = _Unlisted.UNREACHABLE

    def list_volume_keys(self) -> list[DirectoryKey]:
        return [start.key for start in self._starts_by_volume_id.values()]

    def has_volume(self, volume_id: int) -> bool:
        return volume_id in self._starts_by_volume_id

    def get_presence(self, file: AbsentFile) -> Status:
        """Return `Status.MISSING` or `Status.OFFLINE` for `file`. Call this after the scan has ended."""
        return Status.MISSING if self._is_missing(file) else Status.OFFLINE

    def _is_missing(self, file: AbsentFile) -> bool:
        start = self._starts_by_volume_id.get(file.volume_id or 0)  # None unless its volume was listed
        if file.path is None:
            return start is not None and not self._has_unreachable_paths
        match self._find_region(file.path):
            case _Unlisted.UNREACHABLE:
                return False
            case _Unlisted.ALIAS:  # the record is obsolete, unless the alias leads to another drive
                return start is not None or _has_size(file.path, file.size)
            case volume_id:
                # Its volume may have been listed under another path, as after a symlink is renamed.
                has_volume_moved = start is not None and not is_within_directory(file.path, start.path)
                return file.volume_id in (volume_id, None) or has_volume_moved

    def _find_region(self, path: str) -> int | _Unlisted:
        """Return the value of the innermost region that contains `path`, and cache it for its ancestors."""
        uncached_paths = []
        while path not in self._regions_by_path:
            uncached_paths.append(path)
            path, name = os.path.split(path)
            if not name:  # the scan has not reached even the root
                self._regions_by_path.setdefault(path, _Unlisted.UNREACHABLE)
        region = self._regions_by_path[path]
        self._regions_by_path.update(dict.fromkeys(uncached_paths[1:], region))
        return region


def _has_size(path: str, size: int) -> bool:
    """Return whether a file of `size` bytes is at `path`."""
    try:
        return Path(path).stat().st_size == size
    except OSError:
        return False
