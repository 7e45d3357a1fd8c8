"""Recovery from a truncated or deleted embedding file, and from a backup."""

import os
import shutil
import sys

import pytest

from tagger_app.catalog import backups
from tagger_app.errors import TaggerError
from tagger_app.library import Library, restore_catalog
from tests.support.library_helpers import add_unread_photos, append_embedding_records, get_tag_states

BASE_ENCODER_ID = 1
RECORD_SIZE = 2  # bytes of the dummy embedding records in these tests


def read_embedding_records(library):
    """Return the bytes in the base encoder's embedding file that each photo's row refers to, by photo id."""
    embedding_store = library._catalog.embeddings
    file_bytes = embedding_store.get_path(BASE_ENCODER_ID).read_bytes()
    return {
        photo_id: file_bytes[RECORD_SIZE * row : RECORD_SIZE * (row + 1)]
        for photo_id, row in embedding_store.get_rows_by_photo(BASE_ENCODER_ID).items()
    }


def test_photos_truncated_from_the_embedding_file_become_pending(library):
    first_id, *other_ids = add_unread_photos(library, 3)
    append_embedding_records(library, dict.fromkeys([first_id, *other_ids], b"ab"))
    embedding_store = library._catalog.embeddings
    embedding_store.get_path(BASE_ENCODER_ID).write_bytes(b"aba")  # one and a half records
    assert sorted(embedding_store.list_pending_photo_ids(BASE_ENCODER_ID)) == other_ids

    append_embedding_records(library, dict.fromkeys(other_ids, b"cd"))
    assert read_embedding_records(library) == {first_id: b"ab"} | dict.fromkeys(other_ids, b"cd")


def test_append_to_a_deleted_embedding_file_leaves_no_gap(library):
    first_id, second_id = add_unread_photos(library, 2)
    append_embedding_records(library, {first_id: b"ab"})
    library._catalog.embeddings.get_path(BASE_ENCODER_ID).unlink()
    append_embedding_records(library, {second_id: b"cd"})
    assert read_embedding_records(library) == {second_id: b"cd"}


def test_restored_catalog_refers_to_its_original_embeddings(library):
    (photo_id,) = add_unread_photos(library, 1)
    append_embedding_records(library, {photo_id: b"ab"})
    backups.create_backup(library._catalog.database)
    library.roots.remove_root(*library.roots.list_roots())
    append_embedding_records(library, dict.fromkeys(add_unread_photos(library, 1), b"cd"))
    library.close()
    backups.list_backups(library.directory)[0].unlink()  # the one that `close` created
    restore_catalog(library.directory)
    with Library(library.directory) as restored_library:
        assert read_embedding_records(restored_library) == {photo_id: b"ab"}


@pytest.mark.parametrize("intact_record_count", [0, 1])
def test_restore_drops_embedding_rows_rewritten_since_the_backup(library, intact_record_count):
    records_by_photo = dict(zip(add_unread_photos(library, 3), (b"ab", b"cd", b"ef"), strict=True))
    append_embedding_records(library, records_by_photo)
    backups.create_backup_if_needed(library._catalog.database)

    # Rebuild the file with photos 2 and 3 swapped.
    embedding_store = library._catalog.embeddings
    os.truncate(embedding_store.get_path(BASE_ENCODER_ID), RECORD_SIZE * intact_record_count)
    embedding_store.scrub_files()
    rebuilt_ids = (1, 3, 2)[intact_record_count:]
    append_embedding_records(library, {photo_id: records_by_photo[photo_id] for photo_id in rebuilt_ids})
    library.close()

    restore_catalog(library.directory)
    with Library(library.directory) as restored_library:
        assert read_embedding_records(restored_library) == {1: b"ab"}
        assert sorted(restored_library._catalog.embeddings.list_pending_photo_ids(BASE_ENCODER_ID)) == [2, 3]
    assert not list(library.directory.glob("restoring*"))


def test_restore_is_refused_while_the_catalog_is_open(library, monkeypatch):
    monkeypatch.setattr(backups, "CLOSE_TIMEOUT_SECONDS", 0)
    photo_ids = add_unread_photos(library, 1)
    backups.create_backup(library._catalog.database)
    with pytest.raises(TaggerError, match="is open"):
        restore_catalog(library.directory)
    library.annotations.annotate_photos(photo_ids, add=["dog"])
    assert get_tag_states(library, 1) == {"dog": "confirmed"}

    with library._catalog.database.begin_read():  # like a thread that is still reading when the window closes
        library.close()
    assert restore_catalog(library.directory).exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_catalog_with_non_unicode_path_is_backed_up(empty_catalog, tmp_path):
    with Library(shutil.copytree(empty_catalog, tmp_path / os.fsdecode(b"caf\xe9"))) as library:
        library.tags.add_tags(["Rex"])
    assert len(backups.list_backups(library.directory)) == 1
