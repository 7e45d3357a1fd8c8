"""Annotations stay with their image when names are reused or swapped, in any order of reading."""

import itertools
import shutil

import pytest
from PIL import ImageEnhance
from sqlalchemy import select

from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.schema import files
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.jobs.ingest import IngestJob
from tests.support.images import (
    create_exif,
    create_random_image,
    create_screenshot,
    create_xmp,
    save_frames,
    write_dng,
)


def create_burst_frame(index, size=(96, 64)):
    return ImageEnhance.Brightness(create_random_image(1, size)).enhance(1 + index / 20)


def save_burst_frame(path, index):
    create_burst_frame(index).save(path, exif=create_exif(taken_at="2020:01:02 12:00:00", model="One"))


def rotate_names(directory, names):
    """Move each file to the next of `names`, and the last one to the first."""
    for name in names:
        (directory / name).rename(directory / f"{name}.old")
    for name, next_name in itertools.pairwise([*names, names[0]]):
        (directory / f"{name}.old").rename(directory / next_name)


def ingest_in_order(library_fixture, names):
    """Scan, save the result of each of `names` in a transaction of its own, and finish the pending work."""
    library_fixture.scan_directory()
    for name in names:
        photo_ids = [library_fixture.get_photo_id(name)]
        IngestJob(
            library_fixture.library._context, None, library_fixture.job_control, lambda: None, photo_ids
        ).run()
    library_fixture.scan_and_ingest()


def get_file_ids_by_hash(library):
    with library._catalog.database.begin_read() as connection:
        return sorted(connection.execute(select(files.c.image_hash, files.c.id)))


@pytest.mark.parametrize("reading_order", ["abc", "cba", "bac", ""])
def test_rotated_names_of_burst_frames_keep_annotations_and_rows(library_fixture, reading_order):
    names = ["a.jpg", "b.jpg", "c.jpg"]
    for index, name in enumerate(names):
        save_burst_frame(library_fixture.directory / name, index)
    library_fixture.scan_and_ingest()
    for name in names:
        library_fixture.annotate_photo(name, add=[f"was {name}"])
    expected_rows = get_file_ids_by_hash(library_fixture.library)

    rotate_names(library_fixture.directory, names)
    ingest_in_order(library_fixture, [f"{stem}.jpg" for stem in reading_order])

    tags = [library_fixture.get_tag_paths(name) for name in names]
    assert tags == [{"was c.jpg"}, {"was a.jpg"}, {"was b.jpg"}]
    assert get_file_ids_by_hash(library_fixture.library) == expected_rows


@pytest.mark.parametrize("swapped_extensions", [["jpg"], ["dng"], ["jpg", "dng"]])
def test_swapped_names_of_similar_raw_jpeg_pairs_merge_nothing(library_fixture, swapped_extensions):
    directory = library_fixture.directory
    for index, stem in enumerate("ab"):
        frame = create_burst_frame(index, (384, 256))
        write_dng(directory / f"{stem}.dng", frame, frame)
        frame.save(directory / f"{stem}.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Anna"])

    for extension in swapped_extensions:
        rotate_names(directory, [f"a.{extension}", f"b.{extension}"])
    ingest_in_order(library_fixture, ["a.jpg", "b.dng"])

    for extension in ("jpg", "dng"):
        tags = [library_fixture.get_tag_paths(f"{stem}.{extension}") for stem in "ab"]
        assert tags == ([set(), {"Anna"}] if extension in swapped_extensions else [{"Anna"}, set()])


def test_returning_copy_does_not_take_over_the_row_of_a_deleted_master(library_fixture):
    master_path = library_fixture.add_photo("a.jpg", scene_seed=1, xmp=create_xmp(["Anna", "Emma"]))
    copy_bytes = library_fixture.add_photo("b.jpg", scene_seed=1, xmp=create_xmp(["Anna"])).read_bytes()
    library_fixture.scan_and_ingest()
    master_path.unlink()
    library_fixture.add_photo("b.jpg", scene_seed=2)
    library_fixture.scan_and_ingest()
    library_fixture.write_file("c.jpg", copy_bytes)
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("c.jpg") == {"Anna", "Emma"}


@pytest.mark.parametrize("new_names", [("c.jpg", "d.jpg"), ("d.jpg", "c.jpg")])
@pytest.mark.parametrize("reading_order", [["c.jpg"], ["d.jpg"]])
def test_renamed_identical_copies_are_told_apart_by_their_sidecars(library_fixture, new_names, reading_order):
    directory = library_fixture.directory
    shutil.copy2(library_fixture.add_photo("a.jpg"), directory / "b.jpg")
    library_fixture.write_file("a.jpg.xmp", create_xmp(["Anna"]))
    library_fixture.scan_and_ingest()
    for name, new_name in zip(("a.jpg", "b.jpg"), new_names, strict=True):
        (directory / name).rename(directory / new_name)
    (directory / "a.jpg.xmp").rename(directory / f"{new_names[0]}.xmp")
    ingest_in_order(library_fixture, reading_order)
    library_fixture.export_xmp()
    assert [path.stem for path in directory.glob("*.xmp") if b"Anna" in path.read_bytes()] == [new_names[0]]


def test_different_screenshot_under_a_reused_name_is_another_photo(library_fixture, tmp_path):
    path = library_fixture.directory / "Screenshot.png"
    create_screenshot("Flight ticket to Lima, seat 14C").save(path)
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo(path.name, add=["Lima"])
    moved_path = path.rename(tmp_path / "ticket.png")
    create_screenshot("Bank statement 2024: rent and tax").save(path)
    library_fixture.scan_and_ingest()
    moved_path.rename(path.with_name("ticket.png"))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths(path.name) == set()
    assert library_fixture.get_tag_paths("ticket.png") == {"Lima"}


def test_animation_with_the_same_first_frame_under_a_reused_name_is_another_photo(library_fixture):
    save_frames(library_fixture.directory / "a.gif", [1, 2])
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.gif", add=["Anna"])
    save_frames(library_fixture.directory / "a.gif", [1, 3])
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.gif") == set()


@pytest.fixture
def original_bytes(library_fixture):
    """The former content of a.jpg, which was annotated with "Anna" and has been edited since the scan."""
    path = library_fixture.directory / "a.jpg"
    save_burst_frame(path, 0)
    content = path.read_bytes()
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Anna"])
    save_burst_frame(path, 5)
    return content


@pytest.mark.parametrize("reading_order", [["a.jpg", "old.jpg"], ["old.jpg", "a.jpg"], None])
def test_original_of_an_edited_file_turns_up_with_its_annotations(
    library_fixture, original_bytes, reading_order
):
    if reading_order is None:
        library_fixture.scan_and_ingest()
    library_fixture.write_file("old.jpg", original_bytes)
    ingest_in_order(library_fixture, reading_order or [])
    assert library_fixture.get_tag_paths("a.jpg") == library_fixture.get_tag_paths("old.jpg") == {"Anna"}
    assert len(library_fixture.library.photos.list_ids(include_missing=True)) == 2


def test_reverted_edit_is_the_same_photo(library_fixture, original_bytes):
    photos, photo_id = library_fixture.library.photos, library_fixture.get_photo_id("a.jpg")
    original_photo = photos.get_photos([photo_id])
    library_fixture.scan_and_ingest()
    library_fixture.write_file("a.jpg", original_bytes)
    library_fixture.scan_and_ingest()
    assert photos.get_photos(photos.list_ids(include_missing=True)) == original_photo


def test_new_copy_of_an_edited_file_joins_its_photo(library_fixture, original_bytes):
    shutil.copy(library_fixture.directory / "a.jpg", library_fixture.directory / "b.jpg")
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == library_fixture.get_tag_paths("b.jpg") == {"Anna"}
    assert library_fixture.library.photos.list_ids(PhotoFilter(PhotoView.MISSING)) == []


@pytest.mark.parametrize("change", ["swap", "rename", "replace"])
def test_csv_row_names_the_file_that_is_at_its_path_now(library_fixture, change):
    directory = library_fixture.directory
    for name in ("a.jpg", "b.jpg"):
        library_fixture.add_photo(name)
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Anna"])
    name = "c.jpg" if change == "rename" else "b.jpg"
    if change == "swap":
        rotate_names(directory, ["a.jpg", "b.jpg"])
    else:
        (directory / "a.jpg").replace(directory / name)
    (directory / "rows.csv").write_text(f"path,tag,verdict\n{name},Emma,yes\n")

    library_fixture.library.import_csv(directory / "rows.csv", None, library_fixture.job_control)

    assert library_fixture.get_tag_paths(name) == {"Anna", "Emma"}
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths(name) == {"Anna", "Emma"}
    assert list(library_fixture.library.photos.count_by_tag().values()) == [1, 1]


def test_refreshing_a_path_reads_only_that_file_and_only_if_it_changed(library_fixture, monkeypatch):
    library, job_control = library_fixture.library, library_fixture.job_control
    path = library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    previous_id = library_fixture.get_photo_id("a.jpg")
    library_fixture.add_photo("b.jpg")
    library.refresh_paths([path, path.with_name("absent.jpg")], job_control)
    assert library.photos.list_ids() == [previous_id]

    library_fixture.add_photo("a.jpg", scene_seed=7)
    library.refresh_paths([path], job_control)
    assert library_fixture.get_photo_id("a.jpg") != previous_id
    assert library._catalog.ingest.list_pending_photo_ids(None) == [library_fixture.get_photo_id("b.jpg")]
