"""Unplugged and swapped drives, removed roots and aliased roots lose no annotation and duplicate no file."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tagger_app.catalog.photos import volumes
from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.errors import TaggerError
from tagger_app.files import scanner
from tagger_app.jobs.progress import JobControl
from tests.support.images import create_random_image
from tests.support.library_helpers import get_photos_by_filename, scan_and_ingest

ANNA = {"Anna"}


@pytest.fixture(params=["with fingerprints", "without fingerprints"])
def drive_fixture(request, library_fixture, monkeypatch):
    """`library_fixture` with the mount point `drive`, on a file system like ext4 or like FAT."""
    if request.param == "without fingerprints":
        monkeypatch.setattr(volumes, "read_fingerprint", lambda *_: None)
    drive_directory = library_fixture.directory / "drive"
    partition = SimpleNamespace(mountpoint=str(drive_directory))
    monkeypatch.setattr(psutil, "WINDOWS", False)
    monkeypatch.setattr(
        psutil, "disk_partitions", lambda all: [partition] if drive_directory.exists() else []
    )
    drive_directory.mkdir()
    for name in ("home.jpg", "drive/a.jpg", "drive/b.jpg"):
        library_fixture.add_photo(name)
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("drive/a.jpg", add=["Anna"])
    return library_fixture


@pytest.fixture
def annotated_fixture(library_fixture):
    """`library_fixture` with the photos `sub/a.jpg`, which is annotated, and `b.jpg`."""
    (library_fixture.directory / "sub").mkdir()
    library_fixture.add_photo("sub/a.jpg")
    library_fixture.add_photo("b.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("sub/a.jpg", add=["Anna"])
    return library_fixture


def forget_photos(library, drive_directory=None):
    """Forget the missing photos, or the drive at `drive_directory`, and return the number of photos."""
    return library.forget_photos(library.prepare_forget(JobControl(), drive_directory))


def count_photos(library, view):
    return len(library.photos.list_ids(PhotoFilter(view)))


def list_file_names(library):
    """Return the name of each indexed file that is not missing, sorted."""
    photos = library.photos.get_photos(library.photos.list_ids()).values()
    return sorted(Path(path).name for photo in photos for path in photo.file_paths)


def replace_directory(directory, backup_directory, *photo_names):
    """Move `directory` to `backup_directory`, and put one with other images in its place."""
    directory.rename(backup_directory)
    directory.mkdir()
    for index, name in enumerate(photo_names):
        create_random_image(index + 1).save(directory / name)


def restore_directory(directory, backup_directory):
    shutil.rmtree(directory, ignore_errors=True)
    backup_directory.rename(directory)


@pytest.mark.parametrize(
    ("relative_path", "photo_names"),
    [(".", ("home.jpg", "other.jpg")), ("drive", None), ("drive", ()), ("drive", ("a.jpg", "b.jpg"))],
    ids=["replaced root", "removed mount point", "empty mount point", "same file names"],
)
def test_unplugged_or_replaced_drive_is_offline(drive_fixture, tmp_path, relative_path, photo_names):
    library, directory = drive_fixture.library, drive_fixture.directory / relative_path
    photo_id = drive_fixture.get_photo_id("drive/a.jpg")
    replace_directory(directory, tmp_path / "unplugged", *photo_names or ())
    if photo_names is None:
        directory.rmdir()
    for _ in range(2):
        scan_and_ingest(library)
        assert forget_photos(library) == 0
    assert photo_id in library.photos.list_ids(PhotoFilter(PhotoView.OFFLINE))
    assert str(directory) in library.list_disconnected_drives()

    restore_directory(directory, tmp_path / "unplugged")
    scan_and_ingest(library)
    assert drive_fixture.get_photo_id("drive/a.jpg") == photo_id
    assert drive_fixture.get_tag_paths("drive/a.jpg") == ANNA
    assert count_photos(library, PhotoView.OFFLINE) == len(photo_names or ())
    assert count_photos(library, PhotoView.MISSING) == 0


def test_export_does_not_take_another_drive_for_an_overwrite(drive_fixture, tmp_path):
    directory = drive_fixture.directory / "drive"
    replace_directory(directory, tmp_path / "unplugged", "a.jpg")
    drive_fixture.export_xmp()
    assert forget_photos(drive_fixture.library) == 0
    assert not list(directory.glob("*.xmp"))
    restore_directory(directory, tmp_path / "unplugged")
    drive_fixture.scan_and_ingest()
    assert drive_fixture.get_tag_paths("drive/a.jpg") == ANNA


def test_incomplete_clone_is_another_drive(drive_fixture, tmp_path):
    directory = drive_fixture.directory / "drive"
    replace_directory(directory, tmp_path / "unplugged")
    shutil.copy2(tmp_path / "unplugged/b.jpg", directory)
    drive_fixture.scan_and_ingest()
    assert list(get_photos_by_filename(drive_fixture.library, PhotoView.OFFLINE)) == ["a.jpg"]


def test_deleted_photo_is_missing_even_if_the_fingerprint_has_changed(drive_fixture, monkeypatch):
    monkeypatch.setattr(volumes, "read_fingerprint", lambda path, _: f"after a reboot: {path}")
    (drive_fixture.directory / "drive/a.jpg").unlink()
    drive_fixture.scan_and_ingest()
    assert forget_photos(drive_fixture.library) == 1
    assert list_file_names(drive_fixture.library) == ["b.jpg", "home.jpg"]


def test_drive_unplugged_during_a_scan_is_offline(drive_fixture, tmp_path, monkeypatch):
    scan_directory_tree = scanner.scan_directory_tree

    def scan_and_unplug(*arguments):
        yield from (entry for entry in scan_directory_tree(*arguments) if not entry.path.endswith("a.jpg"))
        yield scanner.AliasDirectory(str(tmp_path / "end of the batch"))
        (drive_fixture.directory / "drive").rename(tmp_path / "unplugged")

    monkeypatch.setattr(scanner, "scan_directory_tree", scan_and_unplug)
    monkeypatch.setattr("tagger_app.jobs.scan.MAX_BATCH_SIZE", 1)
    drive_fixture.scan_directory()
    assert count_photos(drive_fixture.library, PhotoView.MISSING) == 0


def test_forgetting_a_drive_keeps_its_successor_and_the_copies_elsewhere(drive_fixture, tmp_path):
    library, directory = drive_fixture.library, drive_fixture.directory / "drive"
    with pytest.raises(TaggerError, match="No disconnected drive"):
        forget_photos(library, directory)
    shutil.copy(directory / "a.jpg", drive_fixture.directory / "copy.jpg")
    replace_directory(directory, tmp_path / "gone", "b.jpg")
    assert forget_photos(library, directory) == 1
    assert list_file_names(library) == ["b.jpg", "copy.jpg", "home.jpg"]
    assert drive_fixture.get_tag_paths("copy.jpg") == ANNA
    assert library.list_disconnected_drives() == []


def test_forgetting_looks_again_and_spares_newly_missing_photos(annotated_fixture, tmp_path):
    directory = annotated_fixture.directory
    (directory / "sub/a.jpg").rename(tmp_path / "a.jpg")
    annotated_fixture.scan_and_ingest()
    (tmp_path / "a.jpg").rename(directory / "back.jpg")
    (directory / "b.jpg").unlink()
    assert forget_photos(annotated_fixture.library) == 0
    assert annotated_fixture.get_tag_paths("back.jpg") == ANNA


@pytest.mark.parametrize("new_name", [None, "moved"])
def test_removed_root_gets_its_annotations_back(annotated_fixture, new_name):
    library, directory = annotated_fixture.library, annotated_fixture.directory
    if new_name:
        annotated_fixture.directory = directory.rename(directory.with_name(new_name))
    library.roots.remove_root(library.roots.get_root(directory))
    assert library.photos.list_ids() == []
    annotated_fixture.scan_and_ingest()
    assert annotated_fixture.get_tag_paths("sub/a.jpg") == ANNA
    assert list_file_names(library) == ["a.jpg", "b.jpg"]
    assert count_photos(library, PhotoView.MISSING) == 0


@pytest.mark.parametrize("is_new_path_added_first", [False, True])
def test_root_replaced_by_a_symlink_is_indexed_once(annotated_fixture, is_new_path_added_first):
    library, old_directory = annotated_fixture.library, annotated_fixture.directory
    new_directory = old_directory.rename(old_directory.with_name("new"))
    if is_new_path_added_first:
        scan_and_ingest(library, new_directory)
    old_directory.symlink_to(new_directory)
    for directories in ([old_directory], [new_directory], []):
        scan_and_ingest(library, *directories)
        assert list_file_names(library) == ["a.jpg", "b.jpg"]
        assert annotated_fixture.get_tag_paths("sub/a.jpg") == ANNA
    assert library.roots.get_root(old_directory).path == str(old_directory)


@pytest.mark.parametrize("target", [".", "sub"])
@pytest.mark.parametrize("is_link_scanned_first", [False, True])
def test_symlink_into_another_root_is_indexed_once(
    annotated_fixture, tmp_path, target, is_link_scanned_first
):
    library, directory = annotated_fixture.library, annotated_fixture.directory
    (tmp_path / "links").mkdir()
    (tmp_path / "links/link").symlink_to(directory / target)
    if is_link_scanned_first:
        library.roots.remove_root(library.roots.get_root(directory))
    for directories in ([tmp_path / "links"], [directory], []):
        scan_and_ingest(library, *directories)
        assert list_file_names(library).count("a.jpg") == 1
    assert list_file_names(library) == ["a.jpg", "b.jpg"]
    assert annotated_fixture.get_tag_paths("sub/a.jpg") == ANNA


def test_symlinks_from_two_roots_to_one_directory_are_indexed_once(annotated_fixture, tmp_path):
    library = annotated_fixture.library
    library.roots.remove_root(*library.roots.list_roots())
    root_directories = [tmp_path / "first", tmp_path / "second"]
    for root_directory in root_directories:
        root_directory.mkdir()
        (root_directory / "link").symlink_to(annotated_fixture.directory)
    scan_and_ingest(library, *root_directories)
    assert list_file_names(library) == ["a.jpg", "b.jpg"]


def test_root_replaced_by_a_symlink_to_another_root_is_offline(annotated_fixture, tmp_path):
    library, directory = annotated_fixture.library, annotated_fixture.directory
    replace_directory(directory, tmp_path / "unplugged", "b.jpg")
    other_directory = directory.rename(tmp_path / "other")
    library.roots.add_root(other_directory)
    directory.symlink_to(other_directory)
    scan_and_ingest(library)
    assert count_photos(library, PhotoView.OFFLINE) == 2


def test_renamed_symlink_moves_its_files(annotated_fixture, tmp_path):
    directory = annotated_fixture.directory
    (directory / "sub").symlink_to((directory / "sub").rename(tmp_path / "external"))
    annotated_fixture.scan_and_ingest()
    (directory / "sub").rename(directory / "renamed")
    annotated_fixture.scan_and_ingest()
    assert annotated_fixture.get_tag_paths("renamed/a.jpg") == ANNA
    assert annotated_fixture.library.list_disconnected_drives() == []


def test_directories_on_a_file_system_without_inode_numbers_are_all_listed(annotated_fixture, monkeypatch):
    real_stat = Path.stat

    def stat_without_inode(path, **options):
        mode, _inode, *other_fields = real_stat(path, **options)
        return os.stat_result((mode, 0, *other_fields)) if path.is_dir() else real_stat(path, **options)

    monkeypatch.setattr(Path, "stat", stat_without_inode)
    annotated_fixture.scan_directory()
    assert list_file_names(annotated_fixture.library) == ["a.jpg", "b.jpg"]
