"""Tells directories and drives apart, whichever paths lead to them."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tagger_app.files.cloud import is_cloud_placeholder, resolve_stub_name

# A directory's (device, inode), or its real path on a file system that has no inode numbers. It is valid
# only while the drive stays mounted.
type DirectoryKey = tuple[int, int] | str


def get_directory_key(path: str, stat_result: os.stat_result) -> DirectoryKey:
    """Return the key of the directory at `path`, whose status is `stat_result`."""
    return (stat_result.st_dev, stat_result.st_ino) if stat_result.st_ino else os.path.realpath(path)


def read_directory_key(path: str) -> DirectoryKey | None:
    """Return the key of the directory at `path`, or None if it is inaccessible."""
    try:
        return get_directory_key(path, Path(path).stat())
    except OSError:
        return None


def iter_ancestor_keys(path: str) -> Iterator[tuple[str, DirectoryKey]]:
    """Yield the key of each accessible ancestor of the real path of `path`, innermost first.

    Each key is preceded by the name of the ancestor's child that leads to `path`.
    """
    parent_path, child_name = os.path.split(os.path.realpath(path))
    while child_name:
        if key := read_directory_key(parent_path):
            yield child_name, key
        parent_path, child_name = os.path.split(parent_path)


def is_within_directory(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or lies under it, judging by their text alone."""
    return (path + os.sep).startswith(directory.rstrip(os.sep) + os.sep)


def read_fingerprint(directory: str, fixed_directory: Path) -> str | None:
    """Return an id of `directory` that outlasts a reboot and that no other drive has, or None.

    There is none where the system identifies a file system only by its device number, which the next drive
    in the same port gets too: on macOS, and for FAT, exFAT, XFS and network shares on Linux. The exception is
    the drive of `fixed_directory`, which must be one that cannot have been swapped. Raises `OSError`.
    """
    stat_result = Path(directory).stat()
    if sys.platform == "win32":
        return f"{stat_result.st_dev}:{stat_result.st_ino}"  # `st_dev` is the volume's serial number
    file_system_id = os.statvfs(directory).f_fsid
    if file_system_id not in (0, stat_result.st_dev):
        return f"{file_system_id}:{stat_result.st_ino}"
    return f"fixed:{stat_result.st_ino}" if stat_result.st_dev == fixed_directory.stat().st_dev else None


def has_visible_entries(directory: str) -> bool:
    """Return whether `directory` has more than the dotfiles that an idle mount point may hold.

    A cloud placeholder is not listed, and has none. Raises `OSError`.
    """
    if is_cloud_placeholder(Path(directory).stat()):
        return False
    with os.scandir(directory) as entries:
        return any(not resolve_stub_name(entry.name).startswith(".") for entry in entries)
