"""The permissions of the catalog and the cache, and syncing to disk."""

import os
import stat
import sys

import pytest

from tagger_app import paths
from tagger_app.catalog.directory import delete_checkpoints
from tagger_app.jobs.progress import JobControl
from tagger_app.library import Library, restore_catalog
from tests.support.library_fixture import LibraryFixture
from tests.support.library_helpers import add_unread_photos
from tests.support.scripted_model import ScriptedModel

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX modes and XDG variables")


@pytest.fixture
def permissive_umask():
    old_umask = os.umask(0)
    yield
    os.umask(old_umask)


def list_readable_files(directory):
    """Return the files under `directory` that another user can reach and read."""
    if not directory.stat().st_mode & stat.S_IXOTH:
        return set()
    readable_paths = {
        path for path in directory.iterdir() if path.is_file() and path.stat().st_mode & stat.S_IROTH
    }
    return readable_paths.union(*(list_readable_files(path) for path in directory.iterdir() if path.is_dir()))


def make_public(directory):
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def fill_catalog(catalog_directory, worker, photo_directory):
    """Create every kind of file that a catalog has."""
    photo_directory.mkdir()
    with Library(catalog_directory, worker=worker) as library:
        library_fixture = LibraryFixture(library, worker, photo_directory)
        library_fixture.add_photo("a.jpg")
        library_fixture.scan_and_ingest()
        ScriptedModel(library, worker)
        library.retrain_model(JobControl())
    restore_catalog(catalog_directory)


@requires_linux
def test_new_and_existing_catalog_are_private(permissive_umask, worker, tmp_path):
    catalog_directory = tmp_path / "catalog"
    fill_catalog(catalog_directory, worker, tmp_path / "photos")
    assert not [path for path in catalog_directory.iterdir() if path.stat().st_mode & 0o077]
    assert stat.S_IMODE(catalog_directory.stat().st_mode) == 0o700

    make_public(catalog_directory)
    Library(catalog_directory).close()
    assert stat.S_IMODE(catalog_directory.stat().st_mode) == 0o700


@requires_linux
def test_other_files_in_the_catalog_directory_keep_their_modes(permissive_umask, worker, tmp_path):
    directory = tmp_path / "shared"
    names = [
        "notes.txt",
        "catalog.sqlite.txt",
        "backups/taxes.sqlite",
        "models/car.stl",
        "thumbnails/ab/c.jpg",
    ]
    other_paths = {directory / name for name in names}
    for path in other_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    fill_catalog(directory, worker, tmp_path / "photos")
    assert list_readable_files(directory) == other_paths

    make_public(directory)
    with Library(directory):
        assert list_readable_files(directory) == other_paths


@requires_linux
def test_new_and_existing_cache_are_private(permissive_umask, library, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for _ in ("new", "existing"):
        Library(library.directory).close()
        assert stat.S_IMODE(paths.get_cache_directory().stat().st_mode) == 0o700
        make_public(paths.get_cache_directory())


def test_only_checkpoints_are_deleted(tmp_path):
    for name in ("training.safetensors", "views-0a1b.safetensors", "other.safetensors"):
        (tmp_path / name).touch()
    delete_checkpoints(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["other.safetensors"]


@requires_linux
def test_model_files_are_synced_before_the_model_is_recorded(library, worker, monkeypatch):
    add_unread_photos(library, 1)
    model = ScriptedModel(library, worker)
    model_counts_by_inode = {}

    def write_head(_model, _snapshot, output_directory, _report_progress):
        (output_directory / "head.json").touch()
        return model.outcome

    def record_sync(descriptor):
        model_counts_by_inode[os.fstat(descriptor).st_ino] = len(library.models.list_models())

    monkeypatch.setattr(model, "retrain_head", write_head)
    monkeypatch.setattr(os, "fsync", record_sync)
    library.retrain_model(JobControl())
    for path in (library.models.directory, *library.models.directory.rglob("*")):
        assert model_counts_by_inode[path.stat().st_ino] == 1


def test_connections_request_full_sync(library):
    with library._catalog.database.begin_read() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1
