"""Detects from `stat` alone whether a file may have changed since it was recorded."""

import os
import sys
from typing import NamedTuple, Protocol

from tagger_app.files.types import get_mtime_ns


class FileVersion(NamedTuple):
    """The `stat` fields of which every write changes at least one. The names are column keys of `files`."""

    size: int  # in bytes
    mtime_ns: int
    # No program can set this back, so it reveals an edit that keeps the other two. It also changes without
    # the content: on chmod, rename or a new hard link.
    ctime_ns: int


class VersionedFile(Protocol):
    """Any record with the fields of a `FileVersion`, such as a row of `files`."""

    @property
    def size(self) -> int: ...
    @property
    def mtime_ns(self) -> int: ...
    @property
    def ctime_ns(self) -> int | None: ...


def get_file_version(stat_result: os.stat_result) -> FileVersion:
    """Return the version in `stat_result`. `ctime_ns` is 0 on Windows, where it is the creation time."""
    ctime_ns = 0 if sys.platform == "win32" else stat_result.st_ctime_ns
    # The remainder fits SQLite's signed 64-bit integers, and the value is only compared for equality.
    return FileVersion(stat_result.st_size, get_mtime_ns(stat_result), ctime_ns % 2**63)


def has_file_changed(recorded: VersionedFile, stat_result: os.stat_result) -> bool:
    """Return whether the size, mtime or ctime in `stat_result` differs from `recorded`."""
    return (recorded.size, recorded.mtime_ns, recorded.ctime_ns) != get_file_version(stat_result)
