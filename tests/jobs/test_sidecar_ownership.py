"""A sidecar belongs to an image: renaming files, or linking sidecars, never moves tags between photos."""

import shutil
import sys

import pytest
from PIL import Image, ImageEnhance

from tests.support.images import create_xmp
from tests.support.sidecars import read_sidecar_keywords


def add_tagged_photos(library_fixture, *, is_exported):
    """Add 1.jpg to 3.jpg, with the tags "Lima" and "Name 1" to "Name 3" in Tagger's or foreign sidecars."""
    for number in (1, 2, 3):
        library_fixture.add_photo(f"{number}.jpg")
        if not is_exported:
            library_fixture.write_file(f"{number}.jpg.xmp", create_xmp(["Lima", f"Name {number}"]))
    library_fixture.scan_and_ingest()
    if is_exported:
        for number in (1, 2, 3):
            library_fixture.annotate_photo(f"{number}.jpg", add=["Lima", f"Name {number}"])
        library_fixture.export_xmp()


def rotate_names(library_fixture, suffix):
    """Rename the files that end in `suffix`: 2 to 1, 3 to 2, and 1 to 3."""
    for old_stem, new_stem in ((1, 0), (2, 1), (3, 2), (0, 3)):
        old_path = library_fixture.directory / f"{old_stem}{suffix}"
        old_path.rename(old_path.with_name(f"{new_stem}{suffix}"))


def assert_tag_numbers(library_fixture, expected_numbers):
    actual_paths = [library_fixture.get_tag_paths(f"{number}.jpg") for number in (1, 2, 3)]
    assert actual_paths == [{"Lima", f"Name {number}"} for number in expected_numbers]


@pytest.mark.parametrize("is_exported", [False, True])
@pytest.mark.parametrize("first_suffix", [".jpg", ".jpg.xmp"])
def test_renaming_photos_and_sidecars_in_separate_scans_moves_no_tags(
    library_fixture, is_exported, first_suffix
):
    add_tagged_photos(library_fixture, is_exported=is_exported)
    rotate_names(library_fixture, first_suffix)
    library_fixture.scan_and_ingest()
    assert_tag_numbers(library_fixture, (2, 3, 1) if first_suffix == ".jpg" else (1, 2, 3))
    assert len(library_fixture.notices) == 3

    rotate_names(library_fixture, ".jpg.xmp" if first_suffix == ".jpg" else ".jpg")
    library_fixture.scan_and_ingest()
    assert_tag_numbers(library_fixture, (2, 3, 1))
    library_fixture.annotate_photo("1.jpg", add=["Mine"])
    assert not library_fixture.export_xmp().errors_by_path
    assert read_sidecar_keywords(library_fixture, "1.jpg.xmp") == ["Lima", "Mine", "Name 2"]


@pytest.mark.parametrize("is_exported", [False, True])
def test_moving_a_directory_with_stale_sidecars_moves_no_tags(library_fixture, is_exported):
    add_tagged_photos(library_fixture, is_exported=is_exported)
    rotate_names(library_fixture, ".jpg")
    library_fixture.scan_and_ingest()

    paths = list(library_fixture.directory.iterdir())
    (library_fixture.directory / "moved").mkdir()
    for path in paths:
        path.rename(path.parent / "moved" / path.name)
    library_fixture.scan_and_ingest()
    actual_paths = [library_fixture.get_tag_paths(f"moved/{number}.jpg") for number in (1, 2, 3)]
    assert actual_paths == [{"Lima", f"Name {number}"} for number in (2, 3, 1)]


def test_export_replaces_its_own_stale_sidecars(library_fixture, second_library_fixture):
    add_tagged_photos(library_fixture, is_exported=True)
    rotate_names(library_fixture, ".jpg")
    second_library_fixture.scan_and_ingest()  # has no records, so only the marker identifies the image
    assert second_library_fixture.get_tag_paths("1.jpg") == set()

    assert not library_fixture.export_xmp().errors_by_path
    assert read_sidecar_keywords(library_fixture, "1.jpg.xmp") == ["Lima", "Name 2"]
    second_library_fixture.scan_and_ingest()
    assert_tag_numbers(second_library_fixture, (2, 3, 1))


def test_export_reports_and_keeps_stale_sidecars_of_other_programs(library_fixture):
    add_tagged_photos(library_fixture, is_exported=False)
    edited_content = create_xmp(["Lima", "Name 1", "Edited"])
    library_fixture.write_file("1.jpg.xmp", edited_content)
    rotate_names(library_fixture, ".jpg")
    library_fixture.scan_and_ingest()
    assert len(library_fixture.export_xmp().errors_by_path) == 3
    assert_tag_numbers(library_fixture, (2, 3, 1))
    sidecar_path = library_fixture.directory / "1.jpg.xmp"
    assert sidecar_path.read_bytes() == edited_content

    sidecar_path.unlink()
    library_fixture.export_xmp()
    assert read_sidecar_keywords(library_fixture, "1.jpg.xmp") == ["Lima", "Name 2"]


def test_abandoned_sidecar_is_not_imported_for_a_later_image_of_that_name(library_fixture):
    path = library_fixture.add_photo("a.jpg", scene_seed=1)
    library_fixture.write_file("a.jpg.xmp", create_xmp(["Anna"]))
    library_fixture.scan_and_ingest()
    path.rename(path.with_name("b.jpg"))
    library_fixture.scan_and_ingest()
    library_fixture.export_xmp()
    library_fixture.add_photo("a.jpg", scene_seed=2)
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == set()
    assert read_sidecar_keywords(library_fixture, "b.jpg.xmp") == ["Anna"]


@pytest.mark.skipif(sys.platform == "win32", reason="symlinks need a privilege")
@pytest.mark.parametrize("link_method", ["symlink_to", "hardlink_to"])
def test_linked_sidecar_moves_no_tags(library_fixture, link_method):
    directory = library_fixture.directory
    library_fixture.add_photo("a.jpg")
    library_fixture.add_photo("b.jpg")
    library_fixture.write_file("b.jpg.xmp", create_xmp(["Anna"]))
    library_fixture.scan_and_ingest()
    getattr(directory / "a.jpg.xmp", link_method)(directory / "b.jpg.xmp")
    library_fixture.annotate_photo("a.jpg", add=["Only a"])
    library_fixture.annotate_photo("b.jpg", add=["Only b"])
    assert list(library_fixture.export_xmp().errors_by_path) == [str(directory / "a.jpg.xmp")]
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Only a"}
    assert library_fixture.get_tag_paths("b.jpg") == {"Anna", "Only b"}


def test_identical_sidecar_of_a_second_photo_is_imported(library_fixture):
    directory = library_fixture.directory
    library_fixture.add_photo("a.jpg")
    library_fixture.write_file("a.xmp", create_xmp(["Anna"]))
    library_fixture.scan_and_ingest()
    library_fixture.add_photo("b.jpg")
    shutil.copy2(directory / "a.xmp", directory / "b.xmp")
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("b.jpg") == {"Anna"}


def test_sidecar_follows_an_image_that_was_edited_and_renamed(library_fixture, second_library_fixture):
    path = library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Anna"])
    library_fixture.export_xmp()
    with Image.open(path) as image:
        ImageEnhance.Brightness(image).enhance(1.2).save(path.with_name("b.jpg"))
    path.unlink()
    path.with_name("a.jpg.xmp").rename(path.with_name("b.jpg.xmp"))
    for fixture in (library_fixture, second_library_fixture):
        fixture.scan_and_ingest()
        assert fixture.get_tag_paths("b.jpg") == {"Anna"}
