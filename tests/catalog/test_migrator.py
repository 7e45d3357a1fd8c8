"""Opening a catalog whose schema is current, older or newer."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from tagger_app.catalog import backups, migrator, schema
from tagger_app.errors import TaggerError
from tagger_app.library import Library
from tests.support.library_helpers import add_unread_photos, get_tag_states

MIGRATION_TEMPLATE = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "9000", {current_revision!r}
def upgrade():
    with op.batch_alter_table("photos", recreate="always") as photos:
        photos.add_column(sa.Column("extra", sa.Text))
    {last_statement}
"""


@pytest.fixture
def catalog_directory(library):
    """A closed catalog in which photo 1 has the confirmed tag "dog"."""
    library.annotations.annotate_photos(add_unread_photos(library, 1), add=["dog"])
    library.close()
    return library.directory


def add_migration(monkeypatch, tmp_path, last_statement=""):
    """Make the migrator see a newer revision, which rebuilds `photos` and then runs `last_statement`."""
    migrations_directory = shutil.copytree(migrator.MIGRATIONS_DIRECTORY, tmp_path / "migrations")
    source = MIGRATION_TEMPLATE.format(current_revision=schema.REVISION, last_statement=last_statement)
    (migrations_directory / "versions/9000_next.py").write_text(source)
    monkeypatch.setattr(migrator, "MIGRATIONS_DIRECTORY", migrations_directory)
    monkeypatch.setattr(migrator, "REVISION", "9000")


def assert_schema_is_current(library):
    """Assert that `schema` describes both the newest migration and the library's actual tables."""
    assert ScriptDirectory(str(migrator.MIGRATIONS_DIRECTORY)).get_current_head() == schema.REVISION
    with library._catalog.database.begin_read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_migrations_produce_declared_schema(library):
    assert_schema_is_current(library)


def test_newer_catalog_is_refused_and_unmodified(catalog_directory):
    with closing(sqlite3.connect(catalog_directory / "catalog.sqlite")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    initial_contents = read_all_files(catalog_directory)
    with pytest.raises(TaggerError, match="newer release"):
        Library(catalog_directory)
    assert read_all_files(catalog_directory) == initial_contents


def test_migration_creates_backup_and_keeps_annotations(catalog_directory, monkeypatch, tmp_path):
    add_migration(monkeypatch, tmp_path)
    with Library(catalog_directory) as library:
        assert get_tag_states(library, 1) == {"dog": "confirmed"}
    assert any(f"format-{schema.REVISION}" in path.name for path in backups.list_backups(catalog_directory))


def test_failed_migration_rolls_back(catalog_directory, monkeypatch, tmp_path):
    add_migration(monkeypatch, tmp_path, last_statement="raise ZeroDivisionError")
    with pytest.raises(ZeroDivisionError):
        Library(catalog_directory)
    monkeypatch.undo()
    with Library(catalog_directory) as library:
        assert get_tag_states(library, 1) == {"dog": "confirmed"}
        assert_schema_is_current(library)
