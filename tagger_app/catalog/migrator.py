"""Opens a catalog's database, creating it or migrating it to the current schema."""

from pathlib import Path

from sqlalchemy import inspect

from tagger_app.catalog import backups
from tagger_app.catalog.database import Database
from tagger_app.catalog.directory import create_file_lock, create_private_file, restrict_catalog_to_owner
from tagger_app.catalog.schema import REVISION
from tagger_app.errors import CatalogDamagedError, TaggerError
from tagger_app.files.filenames import CATALOG_DATABASE_NAME
from trainer.directories import create_private_directory

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")


def open_database(catalog_directory: Path) -> Database:
    """Return the database in `catalog_directory` at the current `REVISION`.

    Raises `TaggerError` if the catalog cannot be created, is damaged, or is from a newer release.
    """
    database_path = catalog_directory / CATALOG_DATABASE_NAME
    try:
        create_private_directory(catalog_directory)
        create_private_file(database_path)  # SQLite gives its journals the mode of this file
    except OSError as error:
        raise TaggerError(f"Cannot make a catalog in {catalog_directory}: {error.strerror}.") from error
    restrict_catalog_to_owner(catalog_directory)
    database = Database(database_path)
    try:
        if _read_revision(database) != REVISION:
            with create_file_lock(catalog_directory / "migration.lock"):
                _migrate_database(database)
    except BaseException:
        database.close()
        raise
    return database


def _read_revision(database: Database) -> str | None:
    """Return the stored revision, or None for an empty database. Raises `TaggerError` for an unknown one."""
    with database.begin_read() as connection:
        if not inspect(connection).has_table("alembic_version"):
            return None
        revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if revision != REVISION and not any((MIGRATIONS_DIRECTORY / "versions").glob(f"{revision}_*.py")):
        raise TaggerError(
            f"The catalog in {database.path.parent} was made by a newer release of Tagger "
            f"(format {revision}). Upgrade Tagger to open it; nothing was changed."
        )
    return revision


def _migrate_database(database: Database) -> None:
    """Back up an existing database, then run all pending migrations in one transaction."""
    # Alembic is slow to import and seldom needed.
    from alembic import command
    from alembic.config import Config

    revision = _read_revision(database)
    if revision == REVISION:  # another process migrated it while this one waited for the lock
        return
    if revision:
        backups.create_backup(database, f"format-{revision}")
    elif backups.list_backups(database.path.parent):  # the database is not new: it was emptied or deleted
        raise CatalogDamagedError(database.path.parent)
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    with database.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        # Alembic alters a table by dropping and recreating it, which would cascade to the annotations.
        connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        connection.commit()
    database.engine.dispose()  # discards the pooled connection that has foreign keys off
