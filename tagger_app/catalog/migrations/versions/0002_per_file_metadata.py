"""Stores metadata per file. Existing files have reader version 0, so the next scan fills it in."""

import json
import os

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("files", sa.Column("ctime_ns", sa.Integer))
    op.add_column("files", sa.Column("reader_version", sa.Integer, nullable=False, server_default="0"))
    op.add_column("files", sa.Column("taken_at", sa.Float))
    op.add_column("files", sa.Column("camera", sa.Text))
    op.add_column("files", sa.Column("rating", sa.Integer))
    op.add_column("files", sa.Column("exif", sa.JSON))
    op.add_column("files", sa.Column("sidecar_metadata", sa.JSON))
    op.add_column("files", sa.Column("keyword_state", sa.JSON))
    op.create_index("files_by_reader_version", "files", ["reader_version"])
    _add_volumes()

    sidecar_records = op.create_table(
        "sidecar_records",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column(
            "file_id", sa.Integer, sa.ForeignKey("files.id", ondelete="CASCADE"), nullable=False, index=True
        ),
        sa.Column("is_foreign", sa.Boolean, nullable=False),
        sa.Column("path", sa.LargeBinary, index=True),
        sa.Column("mtime_ns", sa.Integer, index=True),
        sa.Column("keywords", sa.JSON, nullable=False),
        sa.Column("image_marker", sa.Text),
        sa.Column("is_generated", sa.Boolean, nullable=False),
    )
    query = sa.text("SELECT id, path, merged_sidecars FROM files WHERE merged_sidecars NOT IN ('null', '{}')")
    for file_rows in op.get_bind().execute(query).partitions(1000):
        records = [
            {
                "file_id": file_id,
                "is_foreign": False,
                "path": path and _build_sidecar_path(path, kind),
                "keywords": keywords,
                "is_generated": False,
            }
            for file_id, path, merged_sidecars in file_rows
            for kind, keywords in json.loads(merged_sidecars).items()
        ]
        op.get_bind().execute(sidecar_records.insert(), records)


def _build_sidecar_path(photo_path: bytes, kind: str) -> bytes:
    """Return the path of the sidecar of `photo_path` whose `kind` is such as "short.xmp" or "long.XMP"."""
    naming_style, _, extension = kind.partition(".")
    prefix = photo_path.rpartition(b".")[0] if naming_style == "short" else photo_path
    return prefix + b"." + os.fsencode(extension)


def _add_volumes() -> None:
    """Create a volume for each root and each recorded mount point, and assign the files under it."""
    volumes = op.create_table(
        "volumes",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("path", sa.LargeBinary, nullable=False, index=True),
        sa.Column("fingerprint", sa.Text, index=True),
        sa.Column("is_connected", sa.Boolean, nullable=False),
        sqlite_autoincrement=True,
    )
    op.add_column("files", sa.Column("volume_id", sa.Integer))
    connection = op.get_bind()
    mount_points = connection.scalar(sa.text("DELETE FROM state WHERE key = 'mount_points' RETURNING value"))
    paths = {*map(os.fsencode, json.loads(mount_points or "[]"))}
    paths.update(connection.scalars(sa.text("SELECT path FROM roots")))
    separator = os.fsencode(os.sep)
    update = sa.text("UPDATE files SET volume_id = :id WHERE path > :lower_bound AND path < :upper_bound")
    for volume_id, path in enumerate(sorted(paths), 1):  # a nested volume follows the one around it
        connection.execute(volumes.insert(), {"id": volume_id, "path": path, "is_connected": True})
        prefix = path.rstrip(separator)
        bounds = {"lower_bound": prefix + separator, "upper_bound": prefix + bytes([separator[0] + 1])}
        connection.execute(update, {"id": volume_id} | bounds)
    op.create_index("ix_files_volume_id", "files", ["volume_id"])

    # Release 0.1.0 took a removed mount point for a deleted directory, so the next scan decides again.
    op.execute(
        "UPDATE files SET presence = 'offline' WHERE presence = 'missing' "
        "AND volume_id IN (SELECT id FROM volumes WHERE path NOT IN (SELECT path FROM roots))"
    )
    op.execute(
        "UPDATE photos SET status = 'offline' WHERE status = 'missing' "
        "AND id IN (SELECT photo_id FROM files WHERE presence = 'offline')"
    )
