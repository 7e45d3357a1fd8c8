"""The catalog's tables. Changing one requires a migration in `migrations/versions`.

Where a stored name differs from the name in code, the table's variable or the column's `key` holds the
name in code. Only raw SQL text and `Row._asdict()` see the stored names. Column order is part of the format,
because undo steps store rows by position.
"""

import os
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Dialect,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

REVISION = "0002"  # the newest migration, stated here so that opening a catalog need not import Alembic
BASE_MODEL_ID = 1  # the zero-shot model; also the id of its encoder


class Status(StrEnum):
    """The availability of a file or photo, from best to worst. A photo has the status of its best file."""

    OK = "ok"
    UNREADABLE = "unreadable"
    OFFLINE = "offline"  # its drive or directory cannot be reached
    MISSING = "missing"  # deleted from a directory that can be reached


class FilePath(TypeDecorator[str]):
    """A path column, stored as bytes because a file name need not be valid Unicode."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else os.fsencode(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else os.fsdecode(value)


def _create_required_column(
    name: str, column_type: Any, *, key: str | None = None, default: Any = None
) -> Column[Any]:
    """Create a NOT NULL column that is stored as `name` and called `key` in code."""
    return Column(name, column_type, key=key, nullable=False, default=default)


def _create_photo_id_key() -> Column[int]:
    """Create a primary key column whose rows are deleted with their photo."""
    return Column("photo_id", ForeignKey("photos.id", ondelete="CASCADE"), primary_key=True)


def _create_tag_id_key() -> Column[int]:
    """Create a primary key column that references a tag."""
    return Column("tag_id", ForeignKey("tags.id"), primary_key=True)


metadata = MetaData()

# A key-value store with JSON values: settings, counters and other single values.
state = Table(
    "state", metadata, Column("key", Text, primary_key=True), _create_required_column("value", Text)
)

# Directories, files and photos

roots = Table(
    "roots",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("path", FilePath, nullable=False, unique=True),
    _create_required_column("offline", Boolean, key="is_offline", default=False),
    sqlite_autoincrement=True,
)

# The drives, or directory trees, that scans have found at a root, a mount point or a symlink.
volumes = Table(
    "volumes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("path", FilePath, nullable=False, index=True),  # where it was last found
    Column("fingerprint", Text, index=True),  # null if its file system has no lasting id
    _create_required_column("is_connected", Boolean, default=True),  # as of the last scan
    sqlite_autoincrement=True,
)

photos = Table(
    "photos",
    metadata,
    Column("id", Integer, primary_key=True),
    _create_required_column("status", Text, default=Status.OK),
    # The capture time, or else the file's modification time: wall-clock time as if it were UTC.
    _create_required_column("date", Float),
    _create_required_column("name", Text),  # the name of its best file, normalized for sorting
    # The remaining columns are null until the file has been read.
    Column("picture_hash", Text, key="image_hash"),
    Column("width", Integer),
    Column("height", Integer),
    Column("taken_at", Float),
    Column("camera", Text),
    Column("rating", Integer),
    Column("likeness", LargeBinary, key="signature"),  # compared by `similarity.is_same_shot`
    Column("exif", JSON),
    Index("photos_by_date", "date", "id", "status"),
    Index("photos_by_name", "name", "id", "status"),
    Index("photos_by_status", "status"),
    Index("photos_by_camera", "camera"),
    Index("photos_by_rating", "rating"),
    sqlite_autoincrement=True,
)

files = Table(
    "files",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("photo_id", ForeignKey("photos.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("root_id", ForeignKey("roots.id")),  # null if its root was removed, or only a CSV named it
    Column("path", FilePath, unique=True),  # null once a different image has replaced the file at its path
    _create_required_column("name", Text),  # normalized for sorting
    _create_required_column("presence", Text, default=Status.OK),  # ok, offline or missing
    _create_required_column("size", Integer),
    _create_required_column("mtime_ns", Integer),
    _create_required_column("sidecar_stamp", Text, default=""),  # changes whenever one of its sidecars does
    _create_required_column("unread", Boolean, key="is_unread", default=True),  # new, or modified since read
    _create_required_column("is_raw", Boolean, default=False),
    Column("content_hash", Text),  # of the file's bytes
    Column("picture_hash", Text, key="image_hash", index=True),  # of the image, without its metadata
    Column("problem", Text, key="error_message"),  # why the file could not be read
    Column("keywords", JSON),  # the embedded keywords by field; null if the file's XMP does not parse
    Column("merged_keywords", JSON),  # `keywords` at the last merge; null before the first
    Column("merged_sidecars", JSON),  # each sidecar's keywords at the last merge or export
    # The file or one of its sidecars may have changed since the last merge.
    _create_required_column("keywords_due", Boolean, key="has_pending_keywords", default=False),
    Column("ctime_ns", Integer),  # the inode change time; null until a scan has recorded it
    # The version of the reader that last read the file. A file read by an older one is read again.
    Column("reader_version", Integer, nullable=False, server_default="0"),
    # The file's embedded metadata. The same columns of `photos` are derived from all of a photo's files.
    Column("taken_at", Float),
    Column("camera", Text),
    Column("rating", Integer),
    Column("exif", JSON),
    Column("sidecar_metadata", JSON),  # each sidecar's rating, capture time and camera, as last read
    # The keywords of the file with its sidecars: see `keywords.state`. Null in a row of release 0.1.0.
    Column("keyword_state", JSON, default={}),
    Column("volume_id", Integer, index=True),  # where a scan last found it; volumes are never deleted
    Index("files_keywords_due", "has_pending_keywords", sqlite_where=text("keywords_due = 1")),
    Index("files_by_reader_version", "reader_version"),
    Index("files_by_size", "size"),
    Index("files_by_folder", "path", "presence", "photo_id"),
    Index("files_unread", "is_unread", sqlite_where=text("unread = 1")),
    # If ids were reused, the result of a read in progress could be stored for another file.
    sqlite_autoincrement=True,
)

# User data, which cannot be rebuilt

tags = Table(
    "tags",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("parent_id", ForeignKey("tags.id", deferrable=True, initially="DEFERRED")),
    _create_required_column("name", Text),
    Column("builtin", Text, key="builtin_name"),  # its name in the vocabulary file; null for a custom tag
    _create_required_column("heading", Boolean, key="is_heading"),
    _create_required_column("description", Text),
    _create_required_column("synonyms", Text),  # one per line
    _create_required_column("former_paths", Text),  # one per line, including those of tags merged into it
    _create_required_column("muted", Boolean, key="is_muted"),
    _create_required_column("adjustment", Float),
    # A deleted tag keeps its row, so that undo can restore it and its id is never reused.
    _create_required_column("deleted", Boolean, key="is_deleted"),
    Column("merged_into", Integer, key="merged_into_id"),
)

annotations = Table(
    "verdicts",
    metadata,
    _create_photo_id_key(),
    _create_tag_id_key(),
    _create_required_column("yes", Boolean, key="is_positive"),
    _create_required_column("source", Text),  # an `AnnotationSource`
    _create_required_column("at", Float, key="timestamp"),
    Index("verdicts_by_tag", "tag_id", "is_positive"),
    sqlite_with_rowid=False,
)

reviews = Table(
    "reviews",
    metadata,
    _create_photo_id_key(),
    _create_required_column("at", Float, key="timestamp"),
    _create_required_column("last_tag_id", Integer),  # tags with a higher id did not exist yet
    _create_required_column("at_random", Boolean, key="is_random_sample"),
)

# The unannotated predictions that were on screen when a photo was last clicked or reviewed.
impressions = Table(
    "sightings",
    metadata,
    _create_photo_id_key(),
    _create_tag_id_key(),
    _create_required_column("applied", Boolean, key="was_suggested"),
    sqlite_with_rowid=False,
)

# The undo history.
edits = Table(
    "edits",
    metadata,
    Column("id", Integer, primary_key=True),
    _create_required_column("label", Text),
    _create_required_column("undone", Boolean, key="is_undone", default=False),
    _create_required_column("changes", JSON),  # a list of [stored table name, old rows, new rows]
    sqlite_autoincrement=True,
)

# Synchronization between annotations and the keywords in files

photo_keywords = Table(
    "photo_keywords",
    metadata,
    _create_photo_id_key(),
    # The keywords that were imported or exported: a list of [keyword, tag id, the tag's path at that time].
    _create_required_column("held", JSON, key="synced"),
    # Exported as suggestions by release 0.1.0. Later exports record them in `files.keyword_state`.
    _create_required_column("guesses", JSON, key="suggested"),
    _create_required_column("dropped", JSON, key="tombstones"),  # removed here, but possibly still in a file
)

# Each sidecar as it was last read or written beside a file, which identifies it after a rename.
sidecar_records = Table(
    "sidecar_records",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("file_id", ForeignKey("files.id", ondelete="CASCADE"), nullable=False, index=True),
    _create_required_column("is_foreign", Boolean),  # it belongs to another image
    Column("path", FilePath, index=True),  # null once no sidecar is at that path
    Column("mtime_ns", Integer, index=True),  # null in a row that was migrated from release 0.1.0
    _create_required_column("keywords", JSON),
    Column("image_marker", Text),
    _create_required_column("is_generated", Boolean),  # an export created it, and nothing else has changed it
)

# When each keyword was last added to or removed from a photo, relative to the undo history.
keyword_events = Table(
    "arrivals",
    metadata,
    _create_photo_id_key(),
    _create_tag_id_key(),
    _create_required_column("last_edit", Integer, key="last_edit_id"),  # the newest edit at that time
    _create_required_column("present", Boolean, key="is_present"),
    sqlite_with_rowid=False,
)

# The user's own spelling and path of each tag, as first read from a file.
keyword_aliases = Table(
    "spellings",
    metadata,
    Column("key", Text, primary_key=True),  # the normalized keyword
    _create_required_column("keyword", Text),
    _create_required_column("tag_id", Integer),
    _create_required_column("tag_path", Text),
    _create_required_column("position", Integer),  # the order of first occurrence
)

# Photos whose sidecars are out of date. Each change gets a new id, so one made during an export is not lost.
pending_exports = Table(
    "unexported",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("photo_id", Integer, nullable=False, unique=True),
    sqlite_autoincrement=True,
)

# Models and their outputs. Embeddings and predictions can be rebuilt.

models = Table(
    "models",
    metadata,
    Column("id", Integer, primary_key=True),
    _create_required_column("kind", Text),  # base, quick, deep or imported
    _create_required_column("encoder_id", Integer),  # the model whose encoder computes its embeddings
    Column("folder", Text, key="directory_name"),  # under models/
    _create_required_column("created_at", Float),  # its training data has nothing later than this
    _create_required_column("adopted", Boolean, key="is_adopted"),
    _create_required_column("message", Text),
    _create_required_column("figures", JSON, key="metrics"),
    sqlite_autoincrement=True,
)

embeddings = Table(
    "encodings",
    metadata,
    _create_photo_id_key(),
    Column("encoder_id", Integer, primary_key=True),
    _create_required_column("row", Integer),  # the index of the record in the encoder's embedding file
    _create_required_column("checksum", Integer),  # the record's CRC-32
    _create_required_column("scored", Boolean, key="is_scored"),
    Index("encodings_by_row", "encoder_id", "row", unique=True),
    Index("encodings_unscored", "encoder_id", sqlite_where=text("scored = 0")),
    sqlite_with_rowid=False,
)

# No foreign keys: they would slow the insertion of millions of rows, and ids are never reused.
predictions = Table(
    "suggestions",
    metadata,
    Column("model_id", Integer, primary_key=True),
    Column("photo_id", Integer, primary_key=True),
    Column("tag_id", Integer, primary_key=True),
    _create_required_column("margin", Float),  # score - threshold; the tag is suggested if it is above 0
    _create_required_column("threshold", Float),
    _create_required_column("window", Integer, key="region_index"),
    # Ordered by photo within each tag, so that a pass over the library only appends to each tag's range.
    Index("suggestions_by_tag", "model_id", "tag_id", "photo_id", "margin"),
    sqlite_with_rowid=False,
)
