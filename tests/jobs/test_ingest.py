"""Ingest when the decoder, the model or a drive fails, or a file changes before it is read."""

import pytest

from tagger_app.catalog.photos.ingest import IngestResult
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.errors import TaggerError, WorkerExitedError
from tagger_app.files.reader import read_photo
from tagger_app.jobs import ingest
from tagger_app.jobs.progress import JobControl
from tests.support.library_helpers import (
    add_unread_photos,
    get_photos_by_filename,
    scan_and_ingest,
    stub_base_model,
)
from tests.support.stubbable_worker import InProcessIngest

# Installed as the worker's sitecustomize.py: cat.jpg crashes the process, and coffee.jpg hangs it.
FAULTY_DECODER_SOURCE = """
import os, time
from tagger_app.files import reader

original_read_photo = reader.read_photo

def read_photo_with_faults(path, *arguments, **options):
    if path.name == "cat.jpg":
        os._exit(11)
    if path.name == "coffee.jpg":
        time.sleep(600)
    return original_read_photo(path, *arguments, **options)

reader.read_photo = read_photo_with_faults
"""


class BrokenEncoderIngest(InProcessIngest):
    """Raises `error` from every call that would run the encoder."""

    def __init__(self, error):
        self._error = error

    def analyze_file(self, path, known_hashes, encoder, concurrency, report_progress):
        if encoder:
            raise self._error
        return super().analyze_file(path, known_hashes, encoder, concurrency, report_progress)

    def probe_encoder(self, encoder, report_progress):
        raise self._error


class HungDriveIngest(InProcessIngest):
    """Fails every call that opens a file, as the client does after a timeout."""

    def analyze_file(self, path, known_hashes, encoder, concurrency, report_progress):
        raise WorkerExitedError("It ended.")

    def probe_file(self, path):
        raise WorkerExitedError("It ended.")


def test_decoder_crash_or_hang_makes_only_that_file_unreadable(
    library, photo_directory, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DECODER_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(ingest, "FILE_TIMEOUT_SECONDS", 4)
    scan_and_ingest(library, photo_directory)
    assert set(get_photos_by_filename(library, PhotoView.UNREADABLE)) == {"cat.jpg", "coffee.jpg"}
    assert sum(photo.thumbnail_path is not None for photo in get_photos_by_filename(library).values()) == 6


@pytest.mark.parametrize("error", [TaggerError("The model is broken."), WorkerExitedError("It ended.")])
def test_model_failure_is_raised_and_files_are_still_read(library_fixture, worker, error):
    library = library_fixture.library
    library_fixture.add_photo("a.jpg")
    library_fixture.scan_directory()
    stub_base_model(library)
    worker.ingest = BrokenEncoderIngest(error)
    with pytest.raises(TaggerError, match="model"):
        library.run_pending_work(JobControl())
    photo = get_photos_by_filename(library)["a.jpg"]
    assert photo.status == "ok"
    assert photo.thumbnail_path.exists()


def test_file_on_a_hung_drive_is_retried_by_the_next_scan(library_fixture, worker):
    library = library_fixture.library
    library_fixture.add_photo("a.jpg")
    worker.ingest = HungDriveIngest()
    library_fixture.scan_and_ingest()
    assert "drive" in get_photos_by_filename(library, PhotoView.UNREADABLE)["a.jpg"].error_message

    worker.ingest = InProcessIngest()
    library_fixture.scan_and_ingest()
    assert get_photos_by_filename(library)["a.jpg"].status == "ok"


def test_file_scanned_while_being_overwritten_does_not_stay_pending(library_fixture):
    library = library_fixture.library
    path = library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    complete_bytes = path.read_bytes()
    path.write_bytes(complete_bytes[:100])
    library_fixture.scan_directory()
    path.write_bytes(complete_bytes)

    allowed_checks = iter(range(20))  # then the job yields, so that an endless loop fails the assertion
    job_control = JobControl(should_yield=lambda: next(allowed_checks, None) is None)
    library.run_pending_work(job_control, use_model=False)

    assert library._catalog.ingest.list_pending_photo_ids(None) == []


def test_result_for_a_removed_file_is_not_saved_for_a_later_file(library_fixture):
    library = library_fixture.library
    path = library_fixture.add_photo("a.jpg")
    library_fixture.scan_directory()
    (task,) = library._catalog.ingest.build_tasks(1, None)
    library.roots.remove_root(*library.roots.list_roots())
    (later_id,) = add_unread_photos(library, 1)
    library._catalog.ingest.save_results([IngestResult(task.file_id, read_photo(path))], None)
    assert library.photos.get_photos([later_id])[later_id].thumbnail_path is None
