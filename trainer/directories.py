"""Directories that only their owner can access, and the cache that the trainer shares with the app."""

import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

PRIVATE_FILE_MODE = 0o600
PRIVATE_DIRECTORY_MODE = 0o700  # on Windows, `mkdir` turns this mode into an owner-only access list
GROUP_AND_OTHER_BITS = stat.S_IRWXG | stat.S_IRWXO


def create_private_directory(path: Path) -> None:
    """Create `path` and its missing parents with owner-only access. Existing ones keep their mode."""
    for directory in (*reversed(path.parents), path):
        if not directory.is_dir():
            directory.mkdir(PRIVATE_DIRECTORY_MODE, exist_ok=True)


def restrict_to_owner(path: Path) -> None:
    """Remove the group's and others' permissions from the regular file or directory at `path`.

    Does nothing if `path` is absent, belongs to another user, or is on a file system without modes.
    """
    with suppress(OSError):
        mode = path.stat().st_mode
        if mode & GROUP_AND_OTHER_BITS and (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            path.chmod(stat.S_IMODE(mode) & ~GROUP_AND_OTHER_BITS)


def get_cache_directory() -> Path:
    """Return the per-user directory for data that can be rebuilt. It may not exist yet."""
    return platformdirs.user_cache_path("Tagger", appauthor=False)


def prepare_cache_directory() -> Path:
    """Create the cache directory or restrict the existing one to its owner, and return its path.

    A failure is not raised here, because each user of the cache handles one that cannot be written.
    """
    directory = get_cache_directory()
    with suppress(OSError):
        create_private_directory(directory)
    restrict_to_owner(directory)
    return directory
