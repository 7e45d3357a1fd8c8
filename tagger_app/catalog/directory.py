"""The catalog's directory: which of its entries are Tagger's, who may read them, and syncing them to disk."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from tagger_app.files.filenames import CATALOG_DATABASE_NAME, CATALOG_THUMBNAILS_NAME
from trainer.directories import GROUP_AND_OTHER_BITS, PRIVATE_FILE_MODE, restrict_to_owner

# A regular expression for entry names -> the layout of that subdirectory, or None for an entry that is
# entirely Tagger's. The user may keep other files in a catalog's directory, even in one called `backups`.
type _Layout = Mapping[str, _Layout | None]

_CHECKPOINT_NAME_PATTERN = r"(training|views-\w+)\.safetensors(\.\d+\.partial)?"
_CATALOG_LAYOUT: _Layout = {
    rf"({re.escape(CATALOG_DATABASE_NAME)}|restoring)(-wal|-shm|-journal)?": None,
    r"(jobs|jobs-queue|keywords|migration)\.lock": None,
    r"replaced-\d{4}-\d\d-\d\d_\w+": None,
    "backups": {r"lock|partial(-journal)?|.+_(auto|format-\d+)\.sqlite": None},
    "checkpoints": {_CHECKPOINT_NAME_PATTERN: None},
    "models": {"[0-9a-f]{12}": None},
    "vectors": {r"\d+\.bin": None},
    CATALOG_THUMBNAILS_NAME: {"[0-9a-f]{2}": {r"[0-9a-f]{32,}\.jpg": None}},
}


def restrict_catalog_to_owner(catalog_directory: Path) -> None:
    """Make the catalog's files private. A directory that also holds other files keeps its mode."""
    _restrict_entries(catalog_directory, _CATALOG_LAYOUT)


def delete_checkpoints(checkpoint_directory: Path) -> None:
    """Delete the files that fine-tuning left in `checkpoint_directory`, and then the directory if empty."""
    with suppress(OSError):
        for path in checkpoint_directory.iterdir():
            if re.fullmatch(_CHECKPOINT_NAME_PATTERN, path.name):
                path.unlink()
        checkpoint_directory.rmdir()


def create_private_file(path: Path) -> None:
    """Create an empty file that only its owner can read, unless `path` exists."""
    with suppress(FileExistsError):
        path.touch(PRIVATE_FILE_MODE, exist_ok=False)


def create_file_lock(path: Path) -> FileLock:
    """Return an inter-process lock whose file only its owner can open."""
    return FileLock(path, mode=PRIVATE_FILE_MODE)


def sync_to_disk(*paths: Path) -> None:
    """Flush each file's content, or each directory's entries, to disk.

    On macOS this reaches only the drive's cache, which the catalog's next commit flushes.
    """
    for path in paths:
        is_directory = path.is_dir()
        if is_directory and sys.platform == "win32":  # which cannot open a directory
            continue
        descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _restrict_entries(directory: Path, layout: _Layout) -> bool:
    """Restrict the entries that match `layout`. If all do, also restrict `directory` and return True."""
    try:
        paths = list(directory.iterdir())
    except OSError:
        return False
    restricted_paths = [path for path in paths if _restrict_entry(path, layout)]
    is_exclusive = restricted_paths == paths
    if is_exclusive:
        restrict_to_owner(directory)
    return is_exclusive


def _restrict_entry(path: Path, layout: _Layout) -> bool:
    """Restrict what is Tagger's at or below `path`, and return whether all of it is now private."""
    for pattern, entry_layout in layout.items():
        if re.fullmatch(pattern, path.name):
            if entry_layout is None:
                restrict_to_owner(path)
                return True
            is_private = path.is_dir() and not path.stat().st_mode & GROUP_AND_OTHER_BITS
            return is_private or _restrict_entries(path, entry_layout)
    return False
