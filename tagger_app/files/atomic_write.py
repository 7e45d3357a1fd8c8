"""Atomic file replacement: a killed process or a full disk leaves the previous content intact."""

import ctypes
import os
import re
import socket
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from tagger_app.errors import TaggerError
from tagger_app.files.attributes import copy_attributes, copy_times, inherit_permissions
from tagger_app.files.versions import get_file_version

# No leading dot, because Samba would keep the file hidden after the rename. Scans ignore the extension.
_TEMPORARY_NAME_PATTERN = re.compile(r"tagger-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,10})-[0-9a-f]{16}\.partial")
# Whether a writer on another host is still running is unknown, so its temporary file expires.
_TEMPORARY_FILE_LIFETIME_SECONDS = 24 * 3600
_PRIVATE_MODE = 0o600
_DEFAULT_MODE = 0o666  # reduced by the umask


@contextmanager
def write_atomically(path: Path, permission_template: Path | None = None) -> Iterator[IO[bytes]]:
    """Yield a temporary binary file that replaces `path` if the block exits without an exception.

    An existing file keeps its symlinks and attributes (see `copy_attributes`), and its other hard links keep
    the old content. If this user may not set those attributes, as for another user's file, the complete
    temporary file is copied over it instead. A new file is no more readable than `permission_template`.
    A special file, such as /dev/stdout, is written directly.

    Raises `PermissionError` for a read-only file, and `TaggerError` if `path` changes during the block.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()  # replace a symlink's target, not the symlink
    old_stat = _stat_writable_file(path) if path.exists() else None
    mode = _PRIVATE_MODE if old_stat or permission_template else _DEFAULT_MODE
    with _create_temporary_file(path.parent, mode) as temporary_path:
        with temporary_path.open("wb") as file:
            yield file
        if old_stat:
            try:
                copy_attributes(path, temporary_path)
            except PermissionError:
                if old_stat.st_nlink > 1:
                    raise
                _check_unchanged(path, old_stat)
                _overwrite_in_place(path, temporary_path.read_bytes())
                return
        elif permission_template:
            inherit_permissions(permission_template, temporary_path)
        _commit_file(temporary_path, path, old_stat)


@contextmanager
def replace_original(path: Path, old_stat: os.stat_result) -> Iterator[Path]:
    """Yield the path of an empty file that then replaces the photo `path`, with its attributes and times.

    `old_stat` is the photo's status from before it was read. Raises `TaggerError` if it has changed since,
    or if something cannot be kept, and `PermissionError` if it is read-only.
    """
    path = path.resolve()
    if _stat_writable_file(path).st_nlink > 1:
        raise TaggerError("it has other names (hard links), from which rewriting would separate it")
    with _create_temporary_file(path.parent, _PRIVATE_MODE) as temporary_path:
        yield temporary_path
        try:
            copy_attributes(path, temporary_path)
            copy_times(old_stat, temporary_path)
        except PermissionError:
            raise TaggerError("you may not rewrite it with the same owner, group and attributes") from None
        _commit_file(temporary_path, path, old_stat)


def _stat_writable_file(path: Path) -> os.stat_result:
    """Return the status of `path`. Raises `PermissionError` if it is read-only, which a rename ignores."""
    os.close(os.open(path, os.O_RDWR))
    return path.stat()


@contextmanager
def _create_temporary_file(directory: Path, mode: int) -> Iterator[Path]:
    """Create a file with the permission bits `mode` in `directory`, and delete it unless it is renamed."""
    _delete_abandoned_files(directory)
    path = directory / f"tagger-{_get_host_id()}-{os.getpid()}-{os.urandom(8).hex()}.partial"
    path.touch(mode, exist_ok=False)
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


@cache  # listing the directory for every write would take quadratic time
def _delete_abandoned_files(directory: Path) -> None:
    """Delete the temporary files that killed processes left in `directory`, once per process."""
    for path in directory.glob("tagger-*.partial"):
        with suppress(OSError, OverflowError):
            if _is_abandoned(path):
                path.unlink()


def _is_abandoned(path: Path) -> bool:
    """Return whether `path` is a temporary file that has expired, or whose writer has exited."""
    import psutil  # slow to import, and seldom needed

    match = _TEMPORARY_NAME_PATTERN.fullmatch(path.name)
    if not match:
        return False
    has_writer_exited = match["host"] == _get_host_id() and not psutil.pid_exists(int(match["pid"]))
    return has_writer_exited or time.time() - path.stat().st_ctime > _TEMPORARY_FILE_LIFETIME_SECONDS


def _get_host_id() -> str:
    """Return a hash of this computer's name, as 8 hexadecimal digits."""
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"


def _check_unchanged(path: Path, old_stat: os.stat_result | None) -> None:
    """Raise `TaggerError` unless `path` still has the status `old_stat`, or is absent if that is None."""
    old_version = old_stat and (old_stat.st_ino, get_file_version(old_stat))
    new_stat = path.stat() if path.exists() else None
    if old_version != (new_stat and (new_stat.st_ino, get_file_version(new_stat))):
        raise TaggerError("another program has just changed it")


def _commit_file(temporary_path: Path, path: Path, old_stat: os.stat_result | None) -> None:
    """Durably rename `temporary_path` to `path`, unless the status of `path` differs from `old_stat`."""
    with temporary_path.open("r+b") as file:  # Windows syncs only a file that is open for writing
        os.fsync(file.fileno())
    _check_unchanged(path, old_stat)
    if sys.platform == "win32" and old_stat:
        # Unlike a rename, this keeps the ACL, the creation time and the alternate data streams.
        if ctypes.windll.kernel32.ReplaceFileW(str(path), str(temporary_path), None, 0, None, None):
            return
        error = ctypes.WinError()
        if path.exists():  # otherwise it failed after removing `path`, and the rename below completes it
            raise error
    temporary_path.replace(path)
    with suppress(OSError):  # Windows and some network file systems cannot sync a directory
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _overwrite_in_place(path: Path, content: bytes) -> None:
    """Replace the content of `path`. It is extended first, so that a full disk leaves the old content."""
    with path.open("r+b", buffering=0) as file:
        old_size = file.seek(0, os.SEEK_END)
        try:
            while file.tell() < len(content):
                file.write(content[file.tell() :])
            os.fsync(file.fileno())
        except OSError:
            file.truncate(old_size)
            raise
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
        os.fsync(file.fileno())
