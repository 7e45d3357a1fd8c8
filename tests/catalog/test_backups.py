"""Backup rotation, and restoring a damaged database."""

import shutil
import time
from pathlib import Path

import pytest

from tagger_app.catalog import backups
from tagger_app.errors import CatalogDamagedError
from tagger_app.library import Library, restore_catalog
from tagger_app.worker_api import TrainingOutcome
from tests.support.library_helpers import add_unread_photos, get_tag_states

DAY_SECONDS = 24 * 3600
RELEASED_DATABASE_PATH = Path(__file__).parents[1] / "released/v0.1.0/catalog/catalog.sqlite"


def back_up_if_needed(library):
    """Run the check that follows a command, and return whether it created a backup."""
    initial_paths = backups.list_backups(library.directory)
    backups.create_backup_if_needed(library._catalog.database)
    return backups.list_backups(library.directory) != initial_paths


def set_clock(monkeypatch, unix_time):
    monkeypatch.setattr(time, "time", lambda: unix_time)


@pytest.mark.parametrize(
    "corrupt_bytes",
    [lambda data: b"?" * len(data), lambda data: data[:5000], lambda data: b""],
    ids=["overwritten", "truncated", "emptied"],
)
def test_damaged_catalog_is_restored_from_newest_intact_backup(library, corrupt_bytes):
    library.annotations.annotate_photos(add_unread_photos(library, 1), add=["dog"])
    library.close()  # creates a backup
    catalog_directory = library.directory
    database_path = catalog_directory / "catalog.sqlite"
    database_path.write_bytes(corrupt_bytes(database_path.read_bytes()))
    (catalog_directory / "backups/backup-000099_2020-01-01_000000_auto.sqlite").write_bytes(
        b"a newer backup, but broken"
    )
    with pytest.raises(CatalogDamagedError, match="tagger restore"):
        Library(catalog_directory)

    restore_catalog(catalog_directory)
    with Library(catalog_directory) as restored_library:
        assert get_tag_states(restored_library, 1) == {"dog": "confirmed"}
    assert list(catalog_directory.glob("replaced-*/catalog.sqlite"))


def test_rotation_keeps_recent_and_daily_backups(library):
    (library.directory / "backups").mkdir(exist_ok=True)
    for day in range(1, 10):
        (library.directory / f"backups/2020-01-0{day}_000000_auto.sqlite").touch()
    for _ in range(5):
        backups.create_backup(library._catalog.database)
    # Today's last backup counts both as a recent and as a daily one.
    expected_count = backups.RECENT_BACKUP_COUNT + backups.DAILY_BACKUP_COUNT - 1
    assert len(backups.list_backups(library.directory)) == expected_count


def test_every_kind_of_user_data_triggers_one_backup(library, tmp_path):
    outcome = TrainingOutcome(False, "")
    actions = [
        lambda: library.roots.add_root(tmp_path),
        lambda: library.annotations.annotate_photos(add_unread_photos(library, 1), add=["dog"]),
        library.undo_history.undo,
        lambda: (library.undo_history.redo(), library.undo_history.undo()),
        lambda: library.tags.add_tags(["Rex"]),
        lambda: library.search.save_search("Dogs", "dog"),
        lambda: library.settings.update(use_lightroom_sidecars=True),
        lambda: library.models.add_model("quick", 1, Path("head"), 0, outcome),
        lambda: library.models.activate_model(1),
        lambda: library.roots.remove_root(library.roots.get_root(tmp_path)),
    ]
    for index, action in enumerate(actions):
        action()
        assert back_up_if_needed(library), index
        assert not back_up_if_needed(library), index


def test_new_catalog_and_unchanged_rescan_trigger_no_backup(library_fixture):
    library = library_fixture.library
    assert not back_up_if_needed(library)
    library_fixture.add_photo("a.jpg")
    library_fixture.write_file("unreadable.jpg", b"not an image")
    library_fixture.scan_and_ingest()
    assert back_up_if_needed(library)
    library_fixture.scan_and_ingest()
    assert not back_up_if_needed(library)


def test_deleted_backups_are_replaced(library):
    library.tags.add_tags(["Rex"])
    back_up_if_needed(library)
    shutil.rmtree(library.directory / "backups")
    assert back_up_if_needed(library)


def test_order_and_retention_ignore_the_clock(library, monkeypatch):
    created_paths = []
    for day in range(10, 0, -1):
        set_clock(monkeypatch, 2e9 + day * DAY_SECONDS)
        created_paths.insert(0, backups.create_backup(library._catalog.database))
    assert backups.list_backups(library.directory) == created_paths[: backups.DAILY_BACKUP_COUNT]


@pytest.mark.parametrize(
    ("elapsed_seconds", "change_count", "is_backup_expected"),
    [(60, 1, False), (DAY_SECONDS, 1, True), (-60, 1, True), (0, 11, True)],
    ids=["soon", "later", "clock set back", "clock stopped"],
)
def test_interval_of_large_catalog(library, monkeypatch, elapsed_seconds, change_count, is_backup_expected):
    monkeypatch.setattr(backups, "MAX_UNTHROTTLED_MEGABYTES", -20)  # as if it were 25 MB larger
    set_clock(monkeypatch, 2e9)
    library.settings.update(is_paused=True)
    assert back_up_if_needed(library)
    set_clock(monkeypatch, 2e9 + elapsed_seconds)
    for _ in range(change_count):
        library.settings.update(is_paused=True)
    assert back_up_if_needed(library) == is_backup_expected


def test_released_backups_are_ordered_by_write_count(library):
    database, backup_directory = library._catalog.database, library.directory / "backups"
    older_path = backups.create_backup(database).rename(
        backup_directory / "2099-01-01_000000.000_auto.sqlite"
    )
    library.tags.add_tags(["Rex"])
    newer_path = backups.create_backup(database).rename(
        backup_directory / "2026-01-01_000000.000_auto.sqlite"
    )
    numbered_path = backups.create_backup(database)
    assert backups.list_backups(library.directory) == [numbered_path, newer_path, older_path]


def test_released_backup_is_restored_and_migrated(tmp_path):
    (tmp_path / "backups").mkdir()
    shutil.copy(RELEASED_DATABASE_PATH, tmp_path / "backups/2026-01-01_000000.000_auto.sqlite")
    restore_catalog(tmp_path)
    with Library(tmp_path) as library:
        assert library.statistics.count_annotations_by_tag()


def test_interrupted_restore_leaves_the_catalog_in_place(library, monkeypatch):
    def interrupt(*_arguments):
        raise KeyboardInterrupt

    library.annotations.annotate_photos(add_unread_photos(library, 1), add=["dog"])
    library.close()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt)
        restore_catalog(library.directory)
    with Library(library.directory) as reopened_library:
        assert get_tag_states(reopened_library, 1) == {"dog": "confirmed"}


def test_repeated_restore_keeps_each_replaced_database(library):
    library.tags.add_tags(["Rex"])
    library.close()
    restore_catalog(library.directory)
    restore_catalog(library.directory)
    assert len(list(library.directory.glob("replaced-*/catalog.sqlite"))) == 2
