"""Each file has its own rating, capture time and camera, which an older catalog gains on the next scan."""

import shutil

import pytest
from PIL.ExifTags import Base
from sqlalchemy import func

from tagger_app.catalog.schema import BASE_MODEL_ID, files, photos
from tagger_app.files import cloud, reader
from tagger_app.files.types import FRAME_HASH_LENGTH, OfflineFileError
from tests.support.images import create_exif, create_xmp, save_frames
from tests.support.library_helpers import append_embedding_records

MASTER_METADATA = (5, "Acme One", 1577966400)


def add_master(library_fixture, name, rating=5):
    exif = create_exif(taken_at="2020:01:02 12:00:00", model="One")
    if rating is not None:
        exif[Base.Rating] = rating
    return library_fixture.add_photo(name, scene_seed=1, exif=exif)


def get_metadata(library_fixture, name):
    """Return the rating, camera and date of a photo."""
    (photo,) = library_fixture.library.photos.get_photos([library_fixture.get_photo_id(name)]).values()
    return photo.rating, photo.camera, photo.date


def revert_to_reader_0(library):
    """Remove all that release 0.1.0 did not store."""
    with library._catalog.database.begin_write() as connection:
        new_keys = ("ctime_ns", "taken_at", "camera", "rating", "exif")
        connection.execute(files.update(), dict.fromkeys(new_keys) | {"reader_version": 0})
        for table in (files, photos):
            connection.execute(
                table.update().values(image_hash=func.substr(table.c.image_hash, 1, FRAME_HASH_LENGTH))
            )


@pytest.mark.parametrize("is_master_first", [True, False])
def test_stripped_copy_erases_nothing(library_fixture, is_master_first):
    for is_master in (is_master_first, not is_master_first):
        if is_master:
            add_master(library_fixture, "master.jpg")
        else:
            library_fixture.add_photo("web.jpg", scene_seed=1)
        library_fixture.scan_and_ingest()
    assert get_metadata(library_fixture, "web.jpg") == MASTER_METADATA


def test_rating_goes_with_the_last_file_that_has_it(library_fixture):
    master_path = add_master(library_fixture, "a.jpg")
    library_fixture.scan_and_ingest()
    copy_path = shutil.copy(master_path, master_path.with_name("b.jpg"))
    library_fixture.scan_and_ingest()
    add_master(library_fixture, "a.jpg", rating=None)
    library_fixture.scan_and_ingest()
    assert get_metadata(library_fixture, "a.jpg") == MASTER_METADATA

    copy_path.unlink()
    library_fixture.scan_and_ingest()
    assert get_metadata(library_fixture, "a.jpg")[0] is None


@pytest.mark.parametrize(("ratings", "expected_rating"), [((2, 3), 3), ((3, 2), 3), ((0, 1), 1)])
def test_photo_has_the_highest_rating_of_its_files(library_fixture, ratings, expected_rating):
    for name, rating in zip(("a.jpg", "b.jpg"), ratings, strict=True):
        add_master(library_fixture, name, rating)
        library_fixture.scan_and_ingest()
    assert get_metadata(library_fixture, "a.jpg")[0] == expected_rating


def test_sidecar_corrects_its_file_until_it_is_deleted(library_fixture):
    add_master(library_fixture, "a.jpg")
    add_master(library_fixture, "b.jpg", rating=None)
    date_xml = '<e:DateTimeOriginal xmlns:e="http://ns.adobe.com/exif/1.0/">2021-01-01</e:DateTimeOriginal>'
    library_fixture.write_file("a.jpg.xmp", create_xmp(extra_xml=date_xml))
    library_fixture.scan_and_ingest()
    assert get_metadata(library_fixture, "b.jpg") == (4, "Acme One", 1609459200)

    (library_fixture.directory / "a.jpg.xmp").unlink()
    library_fixture.scan_and_ingest()
    assert get_metadata(library_fixture, "b.jpg") == MASTER_METADATA


def test_outdated_file_gains_its_metadata_without_decoding_or_encoding(library_fixture, monkeypatch):
    library = library_fixture.library
    add_master(library_fixture, "a.jpg")
    library_fixture.add_photo("b.png")
    library_fixture.scan_and_ingest()
    append_embedding_records(library, dict.fromkeys(library.photos.list_ids(), b"0"))
    revert_to_reader_0(library)
    pending_ids = library._catalog.ingest.list_pending_photo_ids(BASE_MODEL_ID)
    tasks = [task for i in pending_ids for task in library._catalog.ingest.build_tasks(i, BASE_MODEL_ID)]
    assert [task.should_encode for task in tasks] == [False, False]

    with monkeypatch.context() as patch:
        patch.delattr(reader, "decode_image")
        library_fixture.scan_and_ingest()
    assert library.list_unreadable_files() == []
    assert library._catalog.ingest.list_pending_photo_ids(BASE_MODEL_ID) == []
    library_fixture.add_photo("web.jpg", scene_seed=1)
    library_fixture.scan_and_ingest()
    assert get_metadata(library_fixture, "web.jpg") == MASTER_METADATA


def test_outdated_file_on_an_unplugged_drive_keeps_its_metadata(library_fixture):
    library = library_fixture.library
    add_master(library_fixture, "a.jpg")
    library_fixture.scan_and_ingest()
    revert_to_reader_0(library)
    library_fixture.directory.rename(library_fixture.directory.with_name("unplugged"))
    library.run_pending_work(library_fixture.job_control, use_model=False)
    assert library.list_unreadable_files() == []
    assert get_metadata(library_fixture, "a.jpg") == MASTER_METADATA


def test_outdated_photo_of_different_animations_is_split_with_its_annotations(library_fixture):
    library, directory = library_fixture.library, library_fixture.directory
    names = ["a.gif", "a copy.gif", "b.gif", "b copy.gif", "still.gif"]
    for name, seeds in zip(names, ([1, 2], [1, 2], [1, 3], [1, 3], [1]), strict=True):
        save_frames(directory / name, seeds)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "compute_frames_digest", lambda *_: "")
        library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.gif", add=["Anna"])
    append_embedding_records(library, {library_fixture.get_photo_id("a.gif"): b"0"})
    revert_to_reader_0(library)

    (directory / "b.gif").rename(directory / "moved.gif")
    save_frames(directory / "new.gif", [1, 4])
    library_fixture.scan_and_ingest()

    for name in ("a.gif", "a copy.gif", "moved.gif", "b copy.gif", "still.gif"):
        assert library_fixture.get_tag_paths(name) == {"Anna"}
    assert library_fixture.get_tag_paths("new.gif") == set()
    assert len(library.photos.list_ids(include_missing=True)) == 4
    assert len(library._catalog.embeddings.get_rows_by_photo(BASE_MODEL_ID)) == 1


@pytest.mark.parametrize("is_scanned_first", [True, False])
def test_released_csv_finds_a_renamed_animation(library_fixture, is_scanned_first):
    read_result = reader.read_photo(save_frames(library_fixture.directory / "a.gif", [1, 2]))
    save_frames(library_fixture.directory / "b.gif", [1, 3])
    hashes = f"{read_result.content_hash},{read_result.image_info.image_hash[:FRAME_HASH_LENGTH]}"
    csv_path = library_fixture.directory / "verdicts.csv"
    csv_path.write_text(f"path,tag,verdict,content_hash,picture_hash\n/old/x.gif,Anna,yes,{hashes}\n")
    if is_scanned_first:
        library_fixture.scan_and_ingest()
    library_fixture.library.import_csv(csv_path, None, library_fixture.job_control)
    library_fixture.scan_and_ingest()
    assert [library_fixture.get_tag_paths(name) for name in ("a.gif", "b.gif")] == [{"Anna"}, set()]


def test_damaged_metadata_is_reported_with_the_path(library_fixture):
    path = library_fixture.add_photo("a.jpg", xmp=b"<x:xmpmeta")
    library_fixture.scan_and_ingest()
    assert any(notice.startswith(f"{path}: ") for notice in library_fixture.notices)


def test_file_that_became_a_cloud_placeholder_is_not_opened(library_fixture, monkeypatch):
    library = library_fixture.library
    path = library_fixture.add_photo("a.jpg")
    library_fixture.scan_directory()
    monkeypatch.setattr(cloud, "is_cloud_placeholder", lambda _: True)
    library.run_pending_work(library_fixture.job_control, use_model=False)
    assert [photo.status for photo in library.photos.get_photos(library.photos.list_ids()).values()] == [
        "offline"
    ]
    with pytest.raises(OfflineFileError, match="cloud"):
        reader.render_photo(path, 100)
