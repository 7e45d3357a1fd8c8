"""Rotating backups of the catalog's database, and restoring from them.

Backups are ordered by the sequence number in their names. The time in a name only groups backups into days
and measures the interval between them, so a wrong clock never makes an older backup count as newer.
"""

import os
import re
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import groupby, islice
from pathlib import Path

from tagger_app.catalog.database import (
    WRITE_COUNT_KEY,
    Database,
    get_primary_result_code,
    get_user_change_count,
    translate_write_errors,
)
from tagger_app.catalog.directory import (
    create_file_lock,
    create_private_file,
    restrict_catalog_to_owner,
    sync_to_disk,
)
from tagger_app.catalog.sql import get_state, set_state
from tagger_app.errors import TaggerError
from tagger_app.files.filenames import CATALOG_DATABASE_NAME
from trainer.directories import create_private_directory

RECENT_BACKUP_COUNT = 3
DAILY_BACKUP_COUNT = 5  # besides the recent backups, the last one of each of this many days is kept
# The cost of a backup grows with the database, and so does the interval between two: none up to 5 MB,
# and at 200 MB about 20 minutes or 100 changes, whichever comes first.
MAX_UNTHROTTLED_MEGABYTES = 5
INTERVAL_SECONDS_PER_MEGABYTE = 6
INTERVAL_CHANGES_PER_MEGABYTE = 0.5
CLOSE_TIMEOUT_SECONDS = 5  # how long a restore waits for other processes to close the catalog

_DIRECTORY_NAME = "backups"
_AUTOMATIC_REASON = "auto"
_TIME_FORMAT = "%Y-%m-%d_%H%M%S"
# The names of release 0.1.0 have no sequence number, and have milliseconds.
_NAME_PATTERN = re.compile(
    r"(backup-(?P<number>\d+)_)?(?P<time>(?P<date>\d{4}-\d\d-\d\d)_\d{6})(\.\d+)?_(?P<reason>.+)\.sqlite"
)
_LAST_BACKUP_KEY = "backed_up"  # the file name of the last automatic backup
_BACKED_UP_CHANGE_COUNT_KEY = "backed_up_changes"  # the user change count that it includes


def list_backups(catalog_directory: Path) -> list[Path]:
    """Return the paths of the catalog's backups, newest first."""
    paths = (catalog_directory / _DIRECTORY_NAME).glob("*.sqlite")
    return sorted((path for path in paths if _NAME_PATTERN.fullmatch(path.name)), key=_get_rank, reverse=True)


def create_backup(database: Database, reason: str = _AUTOMATIC_REASON) -> Path:
    """Copy the database to `backups/backup-<number>_<UTC time>_<reason>.sqlite`, and return that path.

    Old backups are then pruned.
    """
    catalog_directory = database.path.parent
    backup_directory = catalog_directory / _DIRECTORY_NAME
    temporary_path = backup_directory / "partial"
    with translate_write_errors(catalog_directory):
        create_private_directory(backup_directory)
        with create_file_lock(backup_directory / "lock"):
            older_paths = list_backups(catalog_directory)
            number = max(map(_get_number, older_paths), default=0) + 1
            name = f"backup-{number:06}_{datetime.fromtimestamp(time.time(), UTC):{_TIME_FORMAT}}_{reason}"
            try:
                _vacuum_into(database, temporary_path)
                backup_path = temporary_path.replace(backup_directory / f"{name}.sqlite")
            finally:
                temporary_path.unlink(missing_ok=True)
            sync_to_disk(backup_directory, catalog_directory)
            _prune_backups([backup_path, *older_paths])
    return backup_path


def create_backup_if_needed(database: Database) -> None:
    """Create a backup if the last one is gone, or if it lacks user data and the interval has passed."""
    with database.begin_read() as connection:
        change_count = get_user_change_count(connection)
        unsaved_count = change_count - get_state(connection, _BACKED_UP_CHANGE_COUNT_KEY, 0)
        last_name = get_state(connection, _LAST_BACKUP_KEY)
    if last_name is None:
        is_needed = unsaved_count > 0
    elif (last_path := database.path.parent / _DIRECTORY_NAME / str(last_name)).exists():
        is_needed = unsaved_count > 0 and _has_interval_passed(database, last_path, unsaved_count)
    else:  # also after the migration from release 0.1.0, which stored an undo position under this key
        is_needed = True
    if is_needed:
        backup_path = create_backup(database)
        with database.begin_write() as connection:
            set_state(connection, _LAST_BACKUP_KEY, backup_path.name)
            set_state(connection, _BACKED_UP_CHANGE_COUNT_KEY, change_count)


def restore_latest_backup(catalog_directory: Path) -> Path:
    """Replace the database with the newest intact backup, and return that backup's path.

    The previous database is copied to `replaced-<time>_<suffix>/` and then replaced atomically. Raises
    `TaggerError` if there is no intact backup, or if any process has the catalog open.
    """
    backup_path = next(filter(_is_intact, list_backups(catalog_directory)), None)
    if backup_path is None:
        raise TaggerError(
            f"There is no usable backup in {catalog_directory / _DIRECTORY_NAME}. "
            f"To start afresh, move {catalog_directory} away."
        )
    restrict_catalog_to_owner(catalog_directory)
    database_path = catalog_directory / CATALOG_DATABASE_NAME
    # That process would continue to write to the replaced file.
    if database_path.exists() and _is_open(database_path):
        raise TaggerError("The catalog is open. Close Tagger's window and let its commands finish first.")
    temporary_path = catalog_directory / "restoring"
    with translate_write_errors(catalog_directory):
        try:
            _copy_backup(backup_path, temporary_path)
            _set_database_aside(database_path)
            temporary_path.replace(database_path)
        finally:
            temporary_path.unlink(missing_ok=True)
        sync_to_disk(catalog_directory)
    return backup_path


def _parse_name(backup_path: Path) -> re.Match[str]:
    match = _NAME_PATTERN.fullmatch(backup_path.name)
    assert match, f"{backup_path.name} is not the name of a backup"
    return match


def _get_number(backup_path: Path) -> int:
    """Return the backup's sequence number, or 0 if it has none."""
    return int(_parse_name(backup_path)["number"] or 0)


def _get_rank(backup_path: Path) -> tuple[int, int, str]:
    """Return a key that sorts older backups first. Unnumbered ones sort by their stored write count."""
    number, write_count = _get_number(backup_path), 0
    if not number:
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(backup_path)) as connection:
            query = "SELECT coalesce(max(CAST(value AS INTEGER)), 0) FROM state WHERE key = ?"
            (write_count,) = connection.execute(query, [WRITE_COUNT_KEY]).fetchone()
    return number, write_count, backup_path.name


def _has_interval_passed(database: Database, last_backup_path: Path, unsaved_count: int) -> bool:
    """Return whether `unsaved_count` changes, or the time since the last backup, justify another."""
    megabytes = database.path.stat().st_size / 1e6 - MAX_UNTHROTTLED_MEGABYTES
    created_at = datetime.strptime(_parse_name(last_backup_path)["time"], _TIME_FORMAT).replace(tzinfo=UTC)
    age_seconds = time.time() - created_at.timestamp()
    return (
        unsaved_count >= megabytes * INTERVAL_CHANGES_PER_MEGABYTE
        or age_seconds >= megabytes * INTERVAL_SECONDS_PER_MEGABYTE
        or age_seconds < 0  # the clock was set back, so the age is unknown
    )


def _prune_backups(backup_paths: list[Path]) -> None:
    """Delete the automatic backups, listed newest first, that are neither recent nor the last of a day."""
    automatic_paths = [path for path in backup_paths if _parse_name(path)["reason"] == _AUTOMATIC_REASON]
    days = groupby(automatic_paths, key=lambda path: _parse_name(path)["date"])
    daily_paths = [next(paths) for _, paths in islice(days, DAILY_BACKUP_COUNT)]
    for path in set(automatic_paths) - {*automatic_paths[:RECENT_BACKUP_COUNT], *daily_paths}:
        path.unlink()


def _list_database_files(database_path: Path) -> list[Path]:
    """Return the existing files of a database: itself, its journals and its shared memory."""
    paths = (Path(f"{database_path}{suffix}") for suffix in ("", "-wal", "-shm", "-journal"))
    return [path for path in paths if path.exists()]


def _create_empty_database(path: Path) -> None:
    """Create an empty private file at `path`, replacing the database that a killed process left there."""
    for stale_path in _list_database_files(path):
        stale_path.unlink()
    create_private_file(path)


def _vacuum_into(database: Database, target_path: Path) -> None:
    """Write a compact copy of `database` to `target_path`, and sync it to disk."""
    _create_empty_database(target_path)
    with database.engine.connect() as connection:
        # VACUUM reads every table, so a damaged catalog fails here and displaces no good backup.
        connection.exec_driver_sql("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(target_path),))
    sync_to_disk(target_path)


def _copy_backup(backup_path: Path, target_path: Path) -> None:
    """Copy a backup to a new database in WAL mode."""
    _create_empty_database(target_path)
    try:
        with closing(sqlite3.connect(backup_path)) as source, closing(sqlite3.connect(target_path)) as target:
            target.execute("PRAGMA fullfsync = ON")
            source.backup(target)
            target.execute("PRAGMA journal_mode = WAL")
    except sqlite3.Error as error:
        raise TaggerError(f"Cannot restore {backup_path} ({error}); nothing was changed.") from error


def _set_database_aside(database_path: Path) -> None:
    """Copy the database's files to a new `replaced-` directory, and delete all but the main one.

    The main file stays, so that a kill never leaves the catalog without a database.
    """
    paths = _list_database_files(database_path)
    prefix = time.strftime(f"replaced-{_TIME_FORMAT}_")
    replaced_directory = Path(tempfile.mkdtemp(prefix=prefix, dir=database_path.parent))
    copied_paths = [replaced_directory / path.name for path in paths]
    for path, copied_path in zip(paths, copied_paths, strict=True):
        create_private_file(copied_path)
        shutil.copyfile(path, copied_path)
    sync_to_disk(*copied_paths, replaced_directory)
    for path in paths:
        if path != database_path:  # SQLite would apply the old journal to the restored database
            path.unlink()


def _is_open(database_path: Path) -> bool:
    """Return whether another connection stays open for `CLOSE_TIMEOUT_SECONDS`.

    In WAL mode every connection holds a shared lock, which the system releases when its process ends.
    """
    try:
        with closing(sqlite3.connect(database_path, timeout=CLOSE_TIMEOUT_SECONDS)) as connection:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.DatabaseError as error:
        return get_primary_result_code(error) == sqlite3.SQLITE_BUSY
    return False


def _is_intact(backup_path: Path) -> bool:
    """Return whether the backup is a catalog database and passes SQLite's integrity check."""
    try:
        with closing(sqlite3.connect(backup_path)) as connection:
            connection.execute("SELECT version_num FROM alembic_version")
            return connection.execute("PRAGMA quick_check").fetchone() == ("ok",)
    except sqlite3.DatabaseError:
        return False
