"""A RAW file and the JPEG of the same shot form one photo, which the JPEG represents."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import ImageEnhance

from tagger_app.catalog.photos.ingest import IngestResult
from tagger_app.files.reader import read_photo
from tagger_app.jobs.ingest import IngestJob
from tagger_app.jobs.progress import JobControl
from tests.support.images import create_random_image, write_dng
from tests.support.library_helpers import get_photos_by_filename, stub_base_model
from tests.support.stubbable_worker import InProcessIngest

RAW_SCENE_SEED = 1
OTHER_SCENE_SEED = 2
BASE_ENCODER_ID = 1


class RecordingIngest(InProcessIngest):
    """Returns a dummy embedding when asked to encode, and records the names of those files."""

    def __init__(self):
        self.encoded_names = []

    def analyze_file(self, path, known_hashes, encoder, concurrency, report_progress):
        read_result, _ = super().analyze_file(path, known_hashes, encoder, concurrency, report_progress)
        if encoder is None:
            return read_result, None
        self.encoded_names.append(Path(path).name)
        return read_result, b"embedding"


def add_raw_photo(library_fixture, name, preview_brightness=1.0):
    """Write a DNG file of the scene that `RAW_SCENE_SEED` generates."""
    image = create_random_image(RAW_SCENE_SEED, (384, 256))
    preview = ImageEnhance.Brightness(image).enhance(preview_brightness)
    write_dng(library_fixture.directory / name, image, preview)


def test_raw_merges_with_a_jpeg_known_under_another_name(library_fixture):
    library_fixture.add_photo("best.jpg", RAW_SCENE_SEED)
    add_raw_photo(library_fixture, "a.dng")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.dng", add=["dog", "cat"])
    library_fixture.annotate_photo("best.jpg", remove=["cat"])
    shutil.copy(library_fixture.directory / "best.jpg", library_fixture.directory / "a.jpg")
    library_fixture.scan_and_ingest()
    assert library_fixture.library.photos.list_ids() == [library_fixture.get_photo_id("a.dng")]
    assert library_fixture.get_tag_paths("best.jpg") == {"animal|dog"}


@pytest.mark.parametrize("names", [("a.dng", "a.jpg"), ("a.jpg", "a.dng")])
def test_pair_saved_in_one_batch_keeps_the_jpeg_embedding(library_fixture, names):
    add_raw_photo(library_fixture, "a.dng")
    library_fixture.add_photo("a.jpg", RAW_SCENE_SEED)
    library_fixture.scan_directory()
    catalog = library_fixture.library._catalog
    results = []
    for name in names:
        task = catalog.ingest.build_tasks(library_fixture.get_photo_id(name), BASE_ENCODER_ID)[0]
        embedding_record = task.path[-3:].encode()  # b"dng" or b"jpg"
        results.append(IngestResult(task.file_id, read_photo(Path(task.path)), embedding_record))

    catalog.ingest.save_results(results, BASE_ENCODER_ID)

    assert catalog.embeddings.get_rows_by_photo(BASE_ENCODER_ID) == {library_fixture.get_photo_id("a.dng"): 0}
    assert catalog.embeddings.get_path(BASE_ENCODER_ID).read_bytes() == b"jpg"


def test_raw_represents_the_photo_after_the_jpeg_is_deleted(library_fixture):
    add_raw_photo(library_fixture, "a.dng")
    jpeg_path = library_fixture.add_photo("a.jpg", RAW_SCENE_SEED)
    library_fixture.scan_and_ingest()
    paired_photo = get_photos_by_filename(library_fixture.library)["a.jpg"]

    jpeg_path.unlink()
    add_raw_photo(library_fixture, "a.dng", preview_brightness=1.2)
    os.utime(library_fixture.directory / "a.dng", (1, 1))
    library_fixture.scan_and_ingest()

    raw_only_photo = get_photos_by_filename(library_fixture.library)["a.dng"]
    assert raw_only_photo.id == paired_photo.id
    assert raw_only_photo.thumbnail_path != paired_photo.thumbnail_path


@pytest.mark.parametrize("first_ingested_name", ["a.dng", "a.jpg"])
@pytest.mark.parametrize(
    ("jpeg_scene_seed", "expected_encoded_names"),
    [(RAW_SCENE_SEED, ["a.jpg"]), (OTHER_SCENE_SEED, ["a.jpg", "a.dng"])],
)
def test_raw_is_encoded_only_if_it_has_no_matching_jpeg(
    library_fixture, worker, first_ingested_name, jpeg_scene_seed, expected_encoded_names
):
    library = library_fixture.library
    add_raw_photo(library_fixture, "a.dng")
    library_fixture.add_photo("a.jpg", jpeg_scene_seed)
    os.utime(library_fixture.directory / first_ingested_name, (2e9, 2e9))  # the newest file goes first
    library_fixture.scan_directory()
    stub_base_model(library)
    worker.ingest = RecordingIngest()

    for _ in range(2):  # an unpaired RAW is encoded in the second pass
        IngestJob(library._context, library.models.get_active_model(), JobControl(), lambda: None).run()

    assert worker.ingest.encoded_names == expected_encoded_names
    assert library._catalog.ingest.list_pending_photo_ids(BASE_ENCODER_ID) == []
