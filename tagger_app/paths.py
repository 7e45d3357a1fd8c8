"""Tagger's per-user directories, and normalization of the paths that a user enters."""

import os
from pathlib import Path

from platformdirs import PlatformDirs

from trainer import directories

_USER_DIRECTORIES = PlatformDirs("Tagger", appauthor=False)


def expand_path(path: str | Path) -> Path:
    """Expand a leading `~` or `~user` in `path`. An unknown user name is left as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (`Path.expanduser` raises for "~draft.jpg")


def resolve_path(path: str | Path) -> Path:
    """Return `path` as an absolute path, with `~` expanded and symbolic links resolved."""
    return Path(os.path.realpath(expand_path(path)))  # `Path.resolve` raises for a symbolic link loop


def get_default_catalog_directory() -> Path:
    """Return the directory of the catalog that is opened when `--catalog` is not given."""
    return _USER_DIRECTORIES.user_data_path / "catalog"


def get_cache_directory() -> Path:
    """Return the directory for data that all catalogs share and that can be rebuilt."""
    return directories.get_cache_directory()


def get_log_path() -> Path:
    """Return the path of the log file, which may not exist yet."""
    return _USER_DIRECTORIES.user_log_path / "tagger.log"
