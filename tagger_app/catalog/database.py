"""SQLite connections, transactions, change notifications and error translation."""

import errno
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Flag, auto
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.engine import ExceptionContext

from tagger_app.catalog.sql import get_state, increment_state
from tagger_app.errors import CatalogDamagedError, TaggerError
from tagger_app.files.types import format_error_cause

BUSY_TIMEOUT_SECONDS = 120  # how long a write waits for another process's transaction
WRITE_COUNT_KEY = "revision"  # in the `state` table: counts the commits that listeners are told about
_USER_CHANGE_COUNT_KEY = "user_changes"  # counts those of them that have any of `USER_DATA_CHANGES`


class Change(Flag):
    """The parts of the catalog that a transaction modified."""

    PHOTOS = auto()  # roots, files, or the metadata of a photo
    TAGS = auto()  # the tag tree
    ANNOTATIONS = auto()  # annotations, reviews and the undo history
    PREDICTIONS = auto()
    MODELS = auto()
    SETTINGS = auto()
    SEARCHES = auto()  # saved searches
    ROOTS = auto()  # a root was added or removed; always together with PHOTOS
    EXPORTS = auto()  # the record of the keywords that were written to files
    EMBEDDINGS = auto()  # damaged ones were dropped


NO_CHANGE = Change(0)
ALL_CHANGES = ~NO_CHANGE
# What a scan cannot rebuild, and so needs a backup. Defined by exclusion, so that it includes any new flag.
USER_DATA_CHANGES = ~(Change.PHOTOS | Change.PREDICTIONS | Change.EMBEDDINGS)


class Database:
    """The catalog's SQLite file. Any thread may use it.

    Each callable in `listeners` receives the `Change` after a commit, on the thread that committed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.listeners: list[Callable[[Change], None]] = []
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)),
            # Transactions begin explicitly: the driver's implicit BEGIN would take the write lock too late.
            connect_args={"timeout": BUSY_TIMEOUT_SECONDS, "isolation_level": None},
            max_overflow=-1,
        )
        event.listen(self.engine, "connect", _configure_connection)
        event.listen(self.engine, "handle_error", self._translate_sqlite_error)
        # SQLite's busy handler polls, so without this lock a background job could starve a user's edit.
        self._write_lock = threading.Lock()
        self._last_write_count: int | None = None

    @contextmanager
    def begin_read(self) -> Iterator[Connection]:
        """Open a read transaction, which sees one consistent snapshot and never waits for a writer."""
        with self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def begin_write(self, change: Change = NO_CHANGE) -> Iterator[Connection]:
        """Open a write transaction. When the block ends, commit it to disk and send `change` to listeners."""
        with self._write_lock, self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            if change & USER_DATA_CHANGES:
                increment_state(connection, _USER_CHANGE_COUNT_KEY)
            if change:
                write_count = increment_state(connection, WRITE_COUNT_KEY)
                change |= self._detect_external_changes(write_count - 1)
                self._last_write_count = write_count
        self.notify_listeners(change)

    def poll_external_changes(self) -> None:
        """Notify the listeners if another process has changed the catalog."""
        with self._write_lock, self.begin_read() as connection:
            write_count = get_state(connection, WRITE_COUNT_KEY, 0)
            change = self._detect_external_changes(write_count)
            self._last_write_count = write_count
        self.notify_listeners(change)

    def notify_listeners(self, change: Change) -> None:
        """Call every listener with `change`, unless it is `NO_CHANGE`."""
        if change:
            for listener in list(self.listeners):
                listener(change)

    def close(self) -> None:
        """Close the idle connections now, and each connection in use when its thread releases it."""
        # A thread may outlive the window, and its pooled connection would then keep the file open.
        event.listen(self.engine, "checkin", lambda _connection, record: record.close())
        self.engine.dispose()

    def _detect_external_changes(self, stored_write_count: int) -> Change:
        """Return `ALL_CHANGES` if the stored count differs from the last one that this object saw."""
        return NO_CHANGE if self._last_write_count in (None, stored_write_count) else ALL_CHANGES

    def _translate_sqlite_error(self, context: ExceptionContext) -> None:
        """Raise a `TaggerError` for an SQLite failure that the user can act on. Others pass through."""
        error = context.original_exception
        directory = self.path.parent
        match get_primary_result_code(error):
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                raise CatalogDamagedError(directory) from error
            case sqlite3.SQLITE_FULL:
                raise _create_disk_full_error(directory)
            case (
                sqlite3.SQLITE_IOERR | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_BUSY
            ):
                raise _create_access_error(directory, str(error))


@contextmanager
def translate_write_errors(catalog_directory: Path) -> Iterator[None]:
    """Convert an `OSError` on the catalog's other files to the `TaggerError` that its database would give."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise _create_disk_full_error(catalog_directory) from error
        raise _create_access_error(catalog_directory, format_error_cause(error)) from error


def get_user_change_count(connection: Connection) -> int:
    """Return the number of commits that have changed user data."""
    return get_state(connection, _USER_CHANGE_COUNT_KEY, 0)


def get_primary_result_code(error: BaseException) -> int:
    """Return the low byte of SQLite's extended result code, or 0 if `error` is not from SQLite."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _create_disk_full_error(directory: Path) -> TaggerError:
    return TaggerError(
        f"The disk that holds {directory} is full; nothing was changed. Make room and try again."
    )


def _create_access_error(directory: Path, cause: str) -> TaggerError:
    return TaggerError(
        f"Cannot use the catalog in {directory} ({cause}). "
        "Check that its disk is connected, writable and not full."
    )


def _configure_connection(connection: sqlite3.Connection, _record: object) -> None:
    """Set the pragmas that SQLite keeps per connection."""
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = FULL")  # in WAL mode, NORMAL can lose a commit on power failure
    connection.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync leaves data in the drive's cache
    connection.execute("PRAGMA cache_size = -6000")  # a negative value is in KiB
    connection.execute("PRAGMA journal_size_limit = 33554432")  # 32 MiB
