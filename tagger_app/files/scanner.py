"""Lists the photo files in a directory tree."""

import errno
import json
import os
import stat
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from tagger_app.files.cloud import is_cloud_placeholder, resolve_stub_name
from tagger_app.files.filenames import (
    CATALOG_DATABASE_NAME,
    CATALOG_THUMBNAILS_NAME,
    PHOTO_EXTENSIONS,
    SIDECAR_EXTENSION,
    DirectoryListing,
    Sidecar,
    get_extension,
    is_ignored_name,
)
from tagger_app.files.types import format_error_cause
from tagger_app.files.versions import get_file_version
from tagger_app.files.volumes import DirectoryKey, get_directory_key, iter_ancestor_keys


class ScannedFile(NamedTuple):
    """A photo file found by a directory scan."""

    path: str
    size: int  # in bytes
    mtime_ns: int
    sidecar_stamp: str  # changes whenever one of the file's sidecars changes; "" if it has none
    ctime_ns: int = 0
    is_placeholder: bool = False  # opening it would download it

    @classmethod
    def from_stat(cls, path: str, stat_result: os.stat_result, sidecar_stamp: str) -> Self:
        """Describe the file at `path` as of `stat_result`."""
        size, mtime_ns, ctime_ns = get_file_version(stat_result)
        return cls(path, size, mtime_ns, sidecar_stamp, ctime_ns, is_cloud_placeholder(stat_result))


class VolumeStart(NamedTuple):
    """A directory that may be on a drive of its own. The files up to the next `VolumeStart` are under it."""

    path: str
    key: DirectoryKey


class UnlistableDirectory(NamedTuple):
    """A path that a scan could not list or stat, so the state of the photos under it is unknown."""

    path: str
    error_message: str


class PlaceholderDirectory(NamedTuple):
    """A directory that was not listed, because it is in the cloud only."""

    path: str


class AliasDirectory(NamedTuple):
    """A directory that was not listed, because its files are indexed under another path or root."""

    path: str


type ScanEntry = ScannedFile | VolumeStart | UnlistableDirectory | PlaceholderDirectory | AliasDirectory


@dataclass(frozen=True)
class TreeLayout:
    """What the scan of one root must know of the mounted drives and of the other roots."""

    volume_paths: Collection[str] = ()  # directories that start a volume even if they are on the same device
    foreign_keys: Collection[DirectoryKey] = ()  # directories that the scan of another root lists
    own_keys: Collection[DirectoryKey] = ()  # directories that the scans of the other roots skip


class _PendingVolume(NamedTuple):
    """A volume that the walk has found and not yet entered."""

    path: str
    ancestor_keys: frozenset[DirectoryKey]  # of the real paths of the volumes that lead to it


@dataclass
class _DirectoryContents:
    """The relevant entries of one directory, grouped by type and sorted by name."""

    names: list[str] = field(default_factory=list)  # of all entries, with iCloud stubs resolved
    photos_by_name: dict[str, ScannedFile] = field(default_factory=dict)  # without their sidecar stamps
    sidecar_stats_by_name: dict[str, os.stat_result] = field(default_factory=dict)
    subdirectories: list[str] = field(default_factory=list)
    directory_links: list[str] = field(default_factory=list)
    skipped: list[UnlistableDirectory | PlaceholderDirectory] = field(default_factory=list)


def scan_directory_tree(root: Path, layout: TreeLayout = TreeLayout()) -> Iterator[ScanEntry]:
    """Yield every photo file and every skipped path under `root`, volume by volume, in name order.

    Each directory is visited once. Symlinks to directories are followed last, so a directory that is
    reachable both directly and through a symlink is reported under its direct path.
    """
    return _TreeWalker(layout).walk_tree(str(root))


def parse_sidecar_stamp(sidecar_stamp: str) -> list[Sidecar]:
    """Return the sidecars recorded in a `ScannedFile.sidecar_stamp`, without listing the directory again."""
    return [
        Sidecar(name, has_short_name, is_ambiguous)
        for name, has_short_name, is_ambiguous, *_ in json.loads(sidecar_stamp or "[]")
    ]


class _TreeWalker:
    """The state of one call of `scan_directory_tree`."""

    def __init__(self, layout: TreeLayout) -> None:
        self._layout = layout
        self._visited_keys: set[DirectoryKey] = set()
        self._pending_volumes: deque[_PendingVolume] = deque()  # mount points first, then symlinks

    def walk_tree(self, root_path: str) -> Iterator[ScanEntry]:
        self._pending_volumes.append(_PendingVolume(root_path, frozenset()))
        while self._pending_volumes:
            volume = self._pending_volumes.popleft()
            try:
                yield from self._walk_volume(volume)
            except OSError as error:
                yield UnlistableDirectory(volume.path, format_error_cause(error))

    def _walk_volume(self, volume: _PendingVolume) -> Iterator[ScanEntry]:
        """Yield the entries of `volume`, and queue the volumes in it. Raises `OSError` if `stat` fails."""
        stat_result = Path(volume.path).stat()
        key = get_directory_key(volume.path, stat_result)
        # A symlink to an ancestor directory would add all the siblings of the root to the scan.
        if key in self._visited_keys or key in volume.ancestor_keys or self._is_foreign(volume.path, key):
            yield AliasDirectory(volume.path)
            return
        ancestor_keys = volume.ancestor_keys.union(key for _, key in iter_ancestor_keys(volume.path))
        yield VolumeStart(volume.path, key)

        directory_stack = [volume.path]
        while directory_stack:
            directory = directory_stack.pop()
            try:
                # The `stat` of a directory entry has no device or inode on Windows.
                directory_stat = Path(directory).stat()
                is_mount_point = directory_stat.st_dev != stat_result.st_dev
                if directory != volume.path and (is_mount_point or directory in self._layout.volume_paths):
                    self._pending_volumes.appendleft(_PendingVolume(directory, ancestor_keys))
                    continue
                if skipped_directory := self._enter_directory(directory, directory_stat):
                    yield skipped_directory
                    continue
                contents = _list_directory(directory)
            except OSError as error:
                yield UnlistableDirectory(directory, format_error_cause(error))
                continue
            directory_stack += reversed(contents.subdirectories)
            self._pending_volumes += (
                _PendingVolume(link, ancestor_keys) for link in contents.directory_links
            )
            yield from contents.skipped
            yield from _iter_scanned_files(contents)

    def _enter_directory(
        self, directory: str, stat_result: os.stat_result
    ) -> AliasDirectory | PlaceholderDirectory | None:
        """Mark `directory` as visited. Return the reason not to list it, if there is one."""
        key = get_directory_key(directory, stat_result)
        if key in self._visited_keys or key in self._layout.foreign_keys:
            return AliasDirectory(directory)
        self._visited_keys.add(key)
        return PlaceholderDirectory(directory) if is_cloud_placeholder(stat_result) else None

    def _is_foreign(self, directory: str, key: DirectoryKey) -> bool:
        """Return whether the scan of another root lists `directory`, whose key is `key`."""
        if key in self._layout.own_keys or key in self._layout.foreign_keys:
            return key in self._layout.foreign_keys
        for child_name, ancestor_key in iter_ancestor_keys(directory):
            if is_ignored_name(child_name) or ancestor_key in self._layout.own_keys:
                return False
            if ancestor_key in self._layout.foreign_keys:
                return True
        return False


def _list_entries(directory: str) -> Mapping[str, os.DirEntry[str]]:
    """Return the entries of `directory` by name, in order, without ignored names or a catalog's thumbnails.

    An iCloud stub has the name of the file that it stands for, unless that file is there too.
    """
    with os.scandir(directory) as all_entries:
        entries_by_name = {entry.name: entry for entry in all_entries}
    for name, entry in list(entries_by_name.items()):
        entries_by_name.setdefault(resolve_stub_name(name), entry)
    if CATALOG_DATABASE_NAME in entries_by_name:
        # Otherwise each scan would import the thumbnails that the previous scan created.
        entries_by_name.pop(CATALOG_THUMBNAILS_NAME, None)
    return {name: entries_by_name[name] for name in sorted(entries_by_name) if not is_ignored_name(name)}


def _list_directory(directory: str) -> _DirectoryContents:
    """Stat and group the entries of `directory`. Raises `OSError` if it cannot be listed."""
    entries_by_name = _list_entries(directory)
    contents = _DirectoryContents(list(entries_by_name))
    for name, entry in entries_by_name.items():
        is_stub = name != entry.name
        path = entry.path.removesuffix(entry.name) + name if is_stub else entry.path
        extension = get_extension(name)
        has_supported_extension = extension in PHOTO_EXTENSIONS or extension == SIDECAR_EXTENSION
        try:
            if not has_supported_extension and entry.is_file(follow_symlinks=False):
                if is_stub:  # it may stand for a directory
                    contents.skipped.append(PlaceholderDirectory(path))
                continue
            stat_result = entry.stat()
        except OSError as error:
            if not _is_nonexistent(entry, error):
                contents.skipped.append(UnlistableDirectory(path, format_error_cause(error)))
            continue

        if stat.S_ISDIR(stat_result.st_mode):
            if _is_hidden(stat_result):
                continue
            if is_cloud_placeholder(stat_result):  # Windows reports one attribute only in a listing
                contents.skipped.append(PlaceholderDirectory(path))
            elif entry.is_symlink() or entry.is_junction():
                contents.directory_links.append(path)
            else:
                contents.subdirectories.append(path)
        elif has_supported_extension and stat.S_ISREG(stat_result.st_mode):
            if extension == SIDECAR_EXTENSION:
                contents.sidecar_stats_by_name[name] = stat_result
            else:
                file = ScannedFile.from_stat(path, stat_result, "")
                contents.photos_by_name[name] = file._replace(is_placeholder=True) if is_stub else file
    return contents


def _iter_scanned_files(contents: _DirectoryContents) -> Iterator[ScannedFile]:
    """Yield a `ScannedFile`, with its sidecar stamp, for each photo of one directory."""
    sidecar_stats = contents.sidecar_stats_by_name
    listing = DirectoryListing(contents.names) if sidecar_stats else None
    for name, file in contents.photos_by_name.items():
        stamp = _format_sidecar_stamp(listing.list_sidecars(name), sidecar_stats) if listing else ""
        yield file._replace(sidecar_stamp=stamp) if stamp else file


def _format_sidecar_stamp(sidecars: list[Sidecar], stats_by_name: dict[str, os.stat_result]) -> str:
    """Return the fields, version and placeholder flag of each sidecar as JSON, or "" if there are none."""
    records = [
        (*sidecar, *get_file_version(stat_result), is_cloud_placeholder(stat_result))
        for sidecar in sidecars
        if (stat_result := stats_by_name.get(sidecar.name))
    ]
    return json.dumps(records) if records else ""


def _is_nonexistent(entry: os.DirEntry[str], error: OSError) -> bool:
    """Return whether the `stat` failure `error` means that `entry` was deleted or is a symlink loop.

    A dangling symlink does not count, because its target may be on an unmounted drive.
    """
    return error.errno == errno.ELOOP or (error.errno == errno.ENOENT and not entry.is_symlink())


def _is_hidden(stat_result: os.stat_result) -> bool:
    """Return whether the hidden attribute of Windows or macOS is set."""
    return bool(
        getattr(stat_result, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
        or getattr(stat_result, "st_flags", 0) & stat.UF_HIDDEN
    )
