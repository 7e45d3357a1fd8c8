"""Embedding files of encoders whose record sizes differ, and the detection of damaged records."""

import os
from pathlib import Path

import pytest

from tagger_app.catalog import schema
from tagger_app.catalog.database import Change
from tagger_app.catalog.models import embeddings
from tagger_app.catalog.schema import BASE_MODEL_ID
from tagger_app.catalog.sql import get_state
from tagger_app.worker_api import TrainingOutcome
from tests.support.library_helpers import add_unread_photos

BASE_RECORD_SIZE = 16


@pytest.fixture
def catalog(library):
    return library._catalog


@pytest.fixture
def photo_ids(library):
    return add_unread_photos(library, 3)


def add_encoder(catalog):
    """Register a model that has its own encoder, and return its id."""
    return catalog.models.add_model("deep", None, Path("finetuned"), 0.0, TrainingOutcome(False, ""))


def append_records(catalog, encoder_id, photo_ids, record_size):
    """Store a distinct record of `record_size` bytes for each photo."""
    records_by_photo = {photo_id: bytes([photo_id]) * record_size for photo_id in photo_ids}
    with catalog.database.begin_write() as connection:
        catalog.embeddings.append_records(connection, encoder_id, records_by_photo)


def list_valid_photo_ids(catalog, encoder_id):
    """Run the length and checksum checks, and return the photos that still have an embedding."""
    catalog.embeddings.scrub_files()
    return list(catalog.embeddings.get_rows_by_photo(encoder_id))


@pytest.mark.parametrize("second_record_size", [4, 64], ids=["smaller", "larger"])
def test_second_record_size_drops_no_valid_rows(catalog, photo_ids, second_record_size):
    encoder_id = add_encoder(catalog)
    append_records(catalog, BASE_MODEL_ID, photo_ids[:2], BASE_RECORD_SIZE)
    append_records(catalog, encoder_id, photo_ids, second_record_size)
    assert list_valid_photo_ids(catalog, BASE_MODEL_ID) == photo_ids[:2]

    append_records(catalog, BASE_MODEL_ID, photo_ids[2:], BASE_RECORD_SIZE)
    assert list_valid_photo_ids(catalog, encoder_id) == photo_ids
    assert list_valid_photo_ids(catalog, BASE_MODEL_ID) == photo_ids


def test_truncation_is_measured_in_records_of_its_own_encoder(catalog, photo_ids):
    encoder_id = add_encoder(catalog)
    append_records(catalog, encoder_id, photo_ids, record_size=64)
    append_records(catalog, BASE_MODEL_ID, photo_ids, BASE_RECORD_SIZE)
    os.truncate(catalog.embeddings.get_path(encoder_id), 2 * 64 + 10)
    assert catalog.embeddings.list_pending_photo_ids(encoder_id) == photo_ids[2:]
    assert catalog.embeddings.list_pending_photo_ids(BASE_MODEL_ID) == []


def test_encoders_of_released_catalog_keep_the_shared_record_size(catalog, photo_ids):
    released_encoder_ids = [BASE_MODEL_ID, add_encoder(catalog)]
    for encoder_id in released_encoder_ids:
        append_records(catalog, encoder_id, photo_ids, BASE_RECORD_SIZE)
    with catalog.database.begin_write() as connection:
        # Release 0.1.0 stored only "record_bytes", with no key for each encoder.
        is_encoder_key = schema.state.c.key.startswith("record_bytes ")
        assert connection.execute(schema.state.delete().where(is_encoder_key)).rowcount == 2

    new_encoder_id = add_encoder(catalog)
    append_records(catalog, new_encoder_id, photo_ids, record_size=64)
    for encoder_id in (*released_encoder_ids, new_encoder_id):
        assert list_valid_photo_ids(catalog, encoder_id) == photo_ids
    with catalog.database.begin_read() as connection:
        assert get_state(connection, "record_bytes") == BASE_RECORD_SIZE


def rewrite_file(path, change_bytes):
    """Apply `change_bytes` to the file's content, with a new mtime even on a coarse file system clock."""
    path.write_bytes(change_bytes(path.read_bytes()))
    os.utime(path, (1, 1))


@pytest.fixture
def checked_rows(monkeypatch):
    """The row of each record that is read for verification."""
    rows, read_checksum = [], embeddings._read_checksum

    def record_row(file, row, record_size):
        rows.append(row)
        return read_checksum(file, row, record_size)

    monkeypatch.setattr(embeddings, "_read_checksum", record_row)
    return rows


@pytest.mark.parametrize(
    ("change_bytes", "expected_ids"),
    [
        (lambda data: bytes(len(data)), []),
        (lambda data: data[:20] + b"?" + data[21:], [1, 3]),
        (lambda data: data[16:32] + data[:16] + data[32:], [3]),
        (lambda data: data[:40], [1, 2]),
        (lambda data: data, [1, 2, 3]),
    ],
    ids=["zeroed", "flipped", "swapped", "truncated", "rewritten"],
)
def test_damaged_records_are_never_returned(catalog, photo_ids, change_bytes, expected_ids):
    append_records(catalog, BASE_MODEL_ID, photo_ids, BASE_RECORD_SIZE)
    assert list_valid_photo_ids(catalog, BASE_MODEL_ID) == photo_ids
    changes = []
    catalog.database.listeners.append(changes.append)
    rewrite_file(catalog.embeddings.get_path(BASE_MODEL_ID), change_bytes)
    assert list(catalog.embeddings.get_rows_by_photo(BASE_MODEL_ID)) == expected_ids
    assert set(catalog.embeddings.list_pending_photo_ids(BASE_MODEL_ID)) == {*photo_ids} - {*expected_ids}
    assert changes == ([] if expected_ids == photo_ids else [Change.EMBEDDINGS])


def test_append_does_not_hide_earlier_damage(catalog, photo_ids):
    append_records(catalog, BASE_MODEL_ID, photo_ids[:2], BASE_RECORD_SIZE)
    catalog.embeddings.scrub_files()
    rewrite_file(catalog.embeddings.get_path(BASE_MODEL_ID), lambda data: bytes(len(data)))
    append_records(catalog, BASE_MODEL_ID, photo_ids[2:], BASE_RECORD_SIZE)
    assert list(catalog.embeddings.get_rows_by_photo(BASE_MODEL_ID)) == photo_ids[2:]


def test_unmodified_file_is_read_only_by_the_scrub(catalog, photo_ids, checked_rows, monkeypatch):
    monkeypatch.setattr(embeddings, "ROWS_PER_SCRUB", 2)
    assert catalog.embeddings.list_pending_photo_ids(BASE_MODEL_ID)
    append_records(catalog, BASE_MODEL_ID, photo_ids, BASE_RECORD_SIZE)
    catalog.embeddings.get_rows_by_photo(BASE_MODEL_ID)
    assert checked_rows == []
    for _ in range(3):
        catalog.embeddings.scrub_files()
    assert checked_rows == [0, 1, 2, 0, 1]


def test_scrub_finds_damage_that_changed_no_stamp(catalog, photo_ids, monkeypatch):
    monkeypatch.setattr(embeddings, "ROWS_PER_SCRUB", 1)
    monkeypatch.setattr(catalog.embeddings, "_read_stamp", lambda _encoder_id: [1])
    append_records(catalog, BASE_MODEL_ID, photo_ids, BASE_RECORD_SIZE)
    catalog.embeddings.get_file(BASE_MODEL_ID)
    rewrite_file(catalog.embeddings.get_path(BASE_MODEL_ID), lambda data: data[:16] + bytes(32))
    assert [catalog.embeddings.scrub_files() for _ in range(3)] == [0, 2, 0]
