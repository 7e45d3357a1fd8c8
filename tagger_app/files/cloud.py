"""Recognizes cloud placeholders: files and directories that a sync client downloads when they are opened."""

import errno
import os
import stat
from pathlib import Path

# The `stat` module does not define these two Windows attributes.
FILE_ATTRIBUTE_RECALL_ON_OPEN = 0x40000
FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS = 0x400000

_PLACEHOLDER_ATTRIBUTES = (
    stat.FILE_ATTRIBUTE_OFFLINE | FILE_ATTRIBUTE_RECALL_ON_OPEN | FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS
)
# Before macOS 14, iCloud Drive replaces an evicted `a.jpg` with the stub `.a.jpg.icloud`.
_STUB_SUFFIX = ".icloud"


class CloudPlaceholderError(OSError):
    """A file was not opened, because that would download it. `strerror` is the cause, without the path."""


def is_cloud_placeholder(stat_result: os.stat_result) -> bool:
    """Return whether the Windows attributes or macOS flags in `stat_result` mark content as not local."""
    return bool(
        getattr(stat_result, "st_file_attributes", 0) & _PLACEHOLDER_ATTRIBUTES
        or getattr(stat_result, "st_flags", 0) & stat.SF_DATALESS
    )


def resolve_stub_name(name: str) -> str:
    """Return the name of the file that the iCloud stub `name` stands for, or `name` if it is no stub."""
    if name.endswith(_STUB_SUFFIX) and name.startswith("."):
        return name[1:].removesuffix(_STUB_SUFFIX)
    return name


def raise_if_cloud_placeholder(path: Path) -> None:
    """Raise `CloudPlaceholderError` if `path` is a placeholder, or has been replaced by an iCloud stub.

    Call this before opening or creating `path`. A path that does not exist raises nothing.
    """
    try:
        is_placeholder = is_cloud_placeholder(path.stat())
    except FileNotFoundError:
        is_placeholder = os.path.lexists(path.with_name(f".{path.name}{_STUB_SUFFIX}"))
    if is_placeholder:
        raise CloudPlaceholderError(
            errno.EREMOTE, "it is in the cloud, and has not been downloaded", str(path)
        )
