"""Verifies a base model's files by SHA-256. Importing this module does not import torch."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock

from trainer.directories import create_private_directory, prepare_cache_directory
from trainer.model_config import ModelConfig

_hash_lock = Lock()  # so that concurrent callers hash a file only once


def find_file_damage(path: Path, config: ModelConfig) -> str | None:
    """Return how the file at `path` differs from `config`'s file of that name, or None if it does not.

    A file that has passed is not hashed again, by any process, until it changes. Raises `OSError`.
    """
    status = path.stat()
    expected_bytes = config.file_sizes[path.name]
    if status.st_size != expected_bytes:
        return (
            f"{path} is incomplete or another model: "
            f"it has {status.st_size:,} bytes, and {config.repository} has {expected_bytes:,}."
        )
    stamp = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    with _hash_lock:
        if not _has_sha256(path, config.file_hashes[path.name], stamp):
            return f"{path} is damaged or another model: its SHA-256 is not that of {config.repository}."
    return None


@cache
def _has_sha256(path: Path, expected_hash: str, stamp: str) -> bool:
    """Return whether the file has `expected_hash`. `stamp` identifies the file and its last change."""
    marker_path = prepare_cache_directory() / "verified" / f"{expected_hash}-{stamp}"
    with suppress(OSError):
        marker_path.stat()
        return True
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != expected_hash:
            return False
    with suppress(OSError):  # without a writable cache, each process hashes the file
        create_private_directory(marker_path.parent)
        marker_path.touch()
    return True
