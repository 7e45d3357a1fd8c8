"""Annotations follow a photo's content when its files are copied, moved, edited or deleted."""

import hashlib
import shutil

import pytest
from PIL import Image, ImageEnhance

from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.jobs.progress import JobControl
from tests.support.library_helpers import get_photos_by_filename, get_tag_states, scan_and_ingest

CAT_CONFIRMED = {"cat": "confirmed"}


@pytest.fixture
def cat_id(library, photo_directory):
    """The id of cat.jpg, annotated with "cat", after all sample photos have been ingested."""
    scan_and_ingest(library, photo_directory)
    photo_id = library.photos.get_id_by_path(photo_directory / "cat.jpg")
    library.annotations.annotate_photos([photo_id], add=["cat"])
    return photo_id


def brighten_file(path):
    with Image.open(path) as image:
        ImageEnhance.Brightness(image).enhance(1.2).save(path)


def hash_files(directory):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in directory.rglob("*.*")}


def get_file_paths(library, photo_id):
    return library.photos.get_photos([photo_id])[photo_id].file_paths


def test_copies_in_nested_roots_form_one_photo_and_no_file_is_modified(library, photo_directory):
    (photo_directory / "inner").mkdir()
    copy_path = shutil.copy(photo_directory / "cat.jpg", photo_directory / "inner/KITTY.JPG")
    (photo_directory / "broken.jpg").write_text("no picture")
    original_hashes = hash_files(photo_directory)

    scan_and_ingest(library, photo_directory / "inner", photo_directory)

    cat_id = library.photos.get_id_by_path(copy_path)
    assert sorted(get_file_paths(library, cat_id)) == [str(photo_directory / "cat.jpg"), str(copy_path)]
    assert len(library.photos.list_ids()) == 9
    broken_photo = get_photos_by_filename(library, PhotoView.UNREADABLE)["broken.jpg"]
    assert "not a picture" in broken_photo.error_message
    assert hash_files(photo_directory) == original_hashes


def test_photo_id_survives_swapped_names_and_moved_root(library, photo_directory, cat_id):
    (photo_directory / "cat.jpg").rename(photo_directory / "swap")
    (photo_directory / "coffee.jpg").rename(photo_directory / "cat.jpg")
    (photo_directory / "swap").rename(photo_directory / "coffee.jpg")
    scan_and_ingest(library)
    assert library.photos.get_id_by_path(photo_directory / "coffee.jpg") == cat_id
    assert get_tag_states(library, library.photos.get_id_by_path(photo_directory / "cat.jpg")) == {}

    moved_directory = photo_directory.rename(photo_directory.with_name("moved"))
    library.roots.add_root(moved_directory)
    scan_and_ingest(library)
    assert get_file_paths(library, cat_id) == [str(moved_directory / "coffee.jpg")]
    assert len(library.photos.list_ids()) == 8
    assert library.roots.get_removal_impact(library.roots.get_root(photo_directory)) == (0, 0)


def test_photo_id_survives_rename_with_metadata_change(library, photo_directory, cat_id):
    jpeg_bytes = (photo_directory / "cat.jpg").read_bytes()
    comment_segment = b"\xff\xfe\x00\x07hello"
    (photo_directory / "cat.jpg").unlink()
    (photo_directory / "new.jpg").write_bytes(jpeg_bytes[:2] + comment_segment + jpeg_bytes[2:])
    scan_and_ingest(library)
    assert get_photos_by_filename(library)["new.jpg"].id == cat_id


def test_edited_image_keeps_annotations_and_replacement_image_does_not(library, photo_directory, cat_id):
    path = photo_directory / "cat.jpg"
    original_thumbnail_path = get_photos_by_filename(library)["cat.jpg"].thumbnail_path
    brighten_file(path)
    scan_and_ingest(library)
    assert get_photos_by_filename(library)["cat.jpg"].id == cat_id
    assert get_photos_by_filename(library)["cat.jpg"].thumbnail_path != original_thumbnail_path

    edited_bytes = path.read_bytes()
    Image.effect_mandelbrot((400, 300), (-2, -1, 1, 1), 50).save(path)
    scan_and_ingest(library)
    assert get_tag_states(library, get_photos_by_filename(library)["cat.jpg"].id) == {}

    (photo_directory / "back.jpg").write_bytes(edited_bytes)
    scan_and_ingest(library)
    assert get_tag_states(library, get_photos_by_filename(library)["back.jpg"].id) == CAT_CONFIRMED


def test_editing_one_of_two_copies_splits_the_photo(library, photo_directory, cat_id):
    copy_path = shutil.copy(photo_directory / "cat.jpg", photo_directory / "copy.jpg")
    scan_and_ingest(library)
    brighten_file(copy_path)
    scan_and_ingest(library)
    photos = get_photos_by_filename(library)
    assert photos["cat.jpg"].id == cat_id != photos["copy.jpg"].id
    assert get_tag_states(library, photos["copy.jpg"].id) == get_tag_states(library, cat_id) == CAT_CONFIRMED


@pytest.mark.parametrize("has_mount_point", [False, True])
def test_unplugged_root_is_offline_until_it_returns(library, photo_directory, cat_id, has_mount_point):
    unplugged_directory = photo_directory.rename(photo_directory.with_name("unplugged"))
    if has_mount_point:
        photo_directory.mkdir()
    scan_and_ingest(library)
    photo = get_photos_by_filename(library)["cat.jpg"]
    assert photo.status == "offline"
    assert photo.thumbnail_path.exists()
    assert library.roots.list_roots()[0].is_offline

    unplugged_directory.replace(photo_directory)
    scan_and_ingest(library)
    assert get_photos_by_filename(library)["cat.jpg"].status == "ok"
    assert get_tag_states(library, cat_id) == CAT_CONFIRMED


def test_deleted_photo_is_hidden_until_restored(library, photo_directory, cat_id, tmp_path):
    trash_path = (photo_directory / "cat.jpg").rename(tmp_path / "trash")
    scan_and_ingest(library)
    assert cat_id not in library.photos.list_ids(PhotoFilter(PhotoView.UNREVIEWED))
    assert library.photos.count_by_tag() == {}
    assert library.photos.list_ids(PhotoFilter(PhotoView.MISSING)) == [cat_id]

    trash_path.rename(photo_directory / "cat.jpg")
    scan_and_ingest(library)
    assert get_tag_states(library, get_photos_by_filename(library)["cat.jpg"].id) == CAT_CONFIRMED


def test_annotation_on_unread_copy_merges_into_the_original(library, photo_directory, cat_id):
    copy_path = shutil.copy(photo_directory / "cat.jpg", photo_directory / "copy.jpg")
    library.scan_roots(library.roots.list_roots(), JobControl())
    library.annotations.annotate_photos([library.photos.get_id_by_path(copy_path)], add=["Tom"])
    library.run_pending_work(JobControl(), use_model=False)
    assert get_tag_states(library, cat_id) == CAT_CONFIRMED | {"Tom": "confirmed"}


def test_annotation_on_unread_file_follows_its_move(library, photo_directory):
    library.scan_roots([library.roots.add_root(photo_directory)], JobControl())
    unread_id = library.photos.get_id_by_path(photo_directory / "cat.jpg")
    library.annotations.annotate_photos([unread_id], add=["cat"])
    (photo_directory / "pets").mkdir()
    moved_path = (photo_directory / "cat.jpg").rename(photo_directory / "pets/cat.jpg")
    scan_and_ingest(library)
    assert get_tag_states(library, library.photos.get_id_by_path(moved_path)) == CAT_CONFIRMED
    assert library.photos.list_ids(PhotoFilter(PhotoView.MISSING)) == []


def test_undo_follows_a_photo_merged_into_its_copy(library_fixture):
    library = library_fixture.library
    original_path = library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["cat"])
    shutil.copy(original_path, library_fixture.directory / "b.jpg")
    library_fixture.scan_directory()
    library_fixture.annotate_photo("b.jpg", add=["dog", "cat"])
    library_fixture.scan_and_ingest()

    library.undo_history.undo()
    assert get_tag_states(library, library_fixture.get_photo_id("a.jpg")) == CAT_CONFIRMED
    library.undo_history.redo()
    redone_states = get_tag_states(library, library_fixture.get_photo_id("a.jpg"))
    assert redone_states == CAT_CONFIRMED | {"dog": "confirmed"}


def test_removing_a_root_and_forgetting_deletes_thumbnails_but_no_file(library, photo_directory, cat_id):
    (root,) = library.roots.list_roots()
    assert library.roots.get_removal_impact(root) == (8, 1)
    library.roots.remove_root(root)
    assert library.photos.list_ids() == []
    assert library.photos.list_ids(include_missing=True) == [cat_id]
    library.forget_photos(library.prepare_forget(JobControl()))
    assert list(library.directory.glob("thumbnails/*/*")) == []
    assert len(list(photo_directory.iterdir())) == 8
