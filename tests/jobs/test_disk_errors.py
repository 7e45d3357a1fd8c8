"""A full or read-only disk gives an error that names the cause, and loses no data."""

import errno
import os
from pathlib import Path

import pytest
from sqlalchemy import event

from tagger_app.errors import TaggerError
from tagger_app.jobs.progress import JobControl
from tagger_app.library import Library
from tests.support.library_helpers import (
    add_unread_photos,
    append_embedding_records,
    get_photos_by_filename,
    get_tag_states,
)


def create_failing_function(error_code):
    """Return a function that accepts any arguments and raises the `OSError` for `error_code`."""

    def raise_os_error(*_arguments, **_options):
        raise OSError(error_code, os.strerror(error_code))

    return raise_os_error


def test_full_database_rejects_the_edit_and_keeps_earlier_ones(library):
    photo_ids = add_unread_photos(library, 3000)
    library.annotations.annotate_photos(photo_ids[:1], add=["dog"])
    engine = library._catalog.database.engine
    event.listen(engine, "checkout", lambda connection, *_: connection.execute("PRAGMA max_page_count = 1"))
    with pytest.raises(TaggerError, match="is full"):
        library.annotations.annotate_photos(photo_ids, add=["cat"])
    with Library(library.directory) as reopened_library:
        assert get_tag_states(reopened_library, photo_ids[0]) == {"dog": "confirmed"}


@pytest.mark.parametrize(
    ("error_code", "expected_message"), [(errno.ENOSPC, "is full"), (errno.EROFS, "Cannot use the catalog")]
)
def test_thumbnail_and_embedding_write_errors_name_the_catalog(
    library_fixture, monkeypatch, error_code, expected_message
):
    library = library_fixture.library
    library_fixture.add_photo("a.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", create_failing_function(error_code))
        patch.setattr(os, "fsync", create_failing_function(error_code))
        with pytest.raises(TaggerError, match=expected_message) as thumbnail_error:
            library_fixture.scan_and_ingest()
        with pytest.raises(TaggerError, match=expected_message) as embedding_error:
            append_embedding_records(library, {1: b"ab"})
    assert str(library.directory) in str(thumbnail_error.value)
    assert str(library.directory) in str(embedding_error.value)

    library_fixture.scan_and_ingest()
    assert get_photos_by_filename(library)["a.jpg"].thumbnail_path.exists()


def test_retrain_reports_a_full_disk(library, monkeypatch):
    monkeypatch.setattr(Path, "mkdir", create_failing_function(errno.ENOSPC))
    with pytest.raises(TaggerError, match="is full"):
        library.retrain_model(JobControl())


def test_undeletable_files_do_not_block_root_removal(library_fixture, monkeypatch):
    library = library_fixture.library
    library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    append_embedding_records(library, {1: b"ab"})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", create_failing_function(errno.EACCES))  # as on Windows, for open files
        library._catalog.embeddings.delete_other_encoders([2])
        library.roots.remove_root(*library.roots.list_roots())
    assert library.photos.list_ids() == []
