"""Scans of links, mounted drives and files that change meanwhile, and lookups of the scanned paths."""

import os
import shutil
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.errors import TaggerError
from tagger_app.files import scanner
from tagger_app.query.quoting import quote_value
from tests.support.library_helpers import get_photos_by_filename


def create_symlink_or_skip(link_path, target_path):
    try:
        link_path.symlink_to(target_path, target_path.is_dir())
    except OSError:
        pytest.skip("this user has no permission to create symlinks")


def test_slow_scan_keeps_a_photo_whose_move_another_scan_has_recorded(library_fixture, monkeypatch):
    path = library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    path.rename(library_fixture.directory / "b.jpg")

    def scan_after_another_scan(*arguments):
        monkeypatch.undo()
        library_fixture.scan_and_ingest()
        return scanner.scan_directory_tree(*arguments)

    monkeypatch.setattr(scanner, "scan_directory_tree", scan_after_another_scan)
    library_fixture.scan_directory()
    assert list(get_photos_by_filename(library_fixture.library)) == ["b.jpg"]


def test_file_with_mtime_beyond_the_database_range_can_be_exported(library_fixture):
    os.utime(library_fixture.add_photo("a.jpg"), (0, 10**10))
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["dog"])
    assert library_fixture.export_xmp().sidecar_count == 1


@pytest.mark.parametrize(
    ("kind", "expected_view"),
    [("mount point", PhotoView.OFFLINE), ("symlink", PhotoView.OFFLINE), ("directory", PhotoView.MISSING)],
)
def test_emptied_subdirectory_is_offline_only_if_it_can_hold_a_drive(
    library_fixture, tmp_path, monkeypatch, kind, expected_view
):
    subdirectory = library_fixture.directory / "nas"
    drive_directory = tmp_path / "drive" if kind == "symlink" else subdirectory
    (drive_directory / "2024").mkdir(parents=True)
    if kind == "symlink":
        create_symlink_or_skip(subdirectory, drive_directory)
    partitions = [SimpleNamespace(mountpoint=str(subdirectory))] if kind == "mount point" else []
    monkeypatch.setattr(psutil, "WINDOWS", False)
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: partitions)
    library_fixture.add_photo("nas/2024/a.jpg")
    library_fixture.scan_and_ingest()

    partitions.clear()
    shutil.rmtree(drive_directory / "2024")
    library_fixture.scan_and_ingest()

    assert list(get_photos_by_filename(library_fixture.library, expected_view)) == ["a.jpg"]


def test_dangling_file_symlink_is_offline(library_fixture, tmp_path):
    target_path = library_fixture.add_photo("a.jpg").rename(tmp_path / "a.jpg")
    create_symlink_or_skip(library_fixture.directory / "a.jpg", target_path)
    library_fixture.scan_and_ingest()
    target_path.unlink()
    library_fixture.scan_and_ingest()
    assert list(get_photos_by_filename(library_fixture.library, PhotoView.OFFLINE)) == ["a.jpg"]


def test_path_lookup_resolves_symlinks_case_and_unicode_form(library_fixture, tmp_path):
    library = library_fixture.library
    (tmp_path / "drive").mkdir()
    create_symlink_or_skip(library_fixture.directory / "nas", tmp_path / "drive")
    library_fixture.add_photo(unicodedata.normalize("NFD", "nas/café.jpg"))
    library_fixture.scan_and_ingest()
    (photo_id,) = library.photos.list_ids()
    for path in (library_fixture.directory / "nas/café.jpg", tmp_path / "drive/../drive/CAFÉ.JPG"):
        assert library.photos.get_id_by_path(path) == photo_id


def test_path_with_unknown_home_directory_raises_tagger_error(library):
    for path_method in (library.photos.get_id_by_path, library.roots.add_root, library.roots.get_root):
        with pytest.raises(TaggerError):
            path_method(Path("~draft"))


def test_path_lookup_distinguishes_two_files_that_differ_in_case(library_fixture):
    library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    if (library_fixture.directory / "A.jpg").exists():
        pytest.skip("this file system is case-insensitive")
    with pytest.raises(TaggerError, match="not in the library"):
        library_fixture.library.photos.get_id_by_path(library_fixture.add_photo("A.jpg"))


def test_folder_query_resolves_symlinks_and_case(library_fixture, tmp_path):
    (tmp_path / "drive/2024").mkdir(parents=True)
    create_symlink_or_skip(library_fixture.directory / "nas", tmp_path / "drive")
    library_fixture.add_photo("nas/2024/a.jpg")
    library_fixture.add_photo("b.jpg")
    library_fixture.scan_and_ingest()
    expected_ids = [library_fixture.get_photo_id("nas/2024/a.jpg")]
    for directory in (library_fixture.directory / "nas", tmp_path / "drive/2024", tmp_path / "DRIVE/2024"):
        query = f"folder:{quote_value(str(directory))}"
        assert library_fixture.library.find_photos(query, PhotoFilter()) == expected_ids
