"""Atomic file writes."""

import os

import pytest

from trainer.storage import write_atomically


@pytest.fixture
def existing_path(tmp_path):
    """A file that contains "old", alone in its directory."""
    path = tmp_path / "model.json"
    path.write_text("old")
    return path


def test_complete_file_is_synced_before_rename(existing_path, monkeypatch):
    states_at_sync = []

    def record_sync(descriptor):
        states_at_sync.append((os.fstat(descriptor).st_size, existing_path.read_text()))

    monkeypatch.setattr(os, "fsync", record_sync)
    with write_atomically(existing_path) as temporary_path:
        temporary_path.write_text("new content")
    assert states_at_sync == [(len("new content"), "old")]
    assert existing_path.read_text() == "new content"


def test_failed_write_keeps_old_file_and_removes_temporary_file(existing_path):
    with pytest.raises(OSError, match="disk full"), write_atomically(existing_path) as temporary_path:
        temporary_path.write_text("incomplete")
        raise OSError("disk full")
    assert existing_path.read_text() == "old"
    assert list(existing_path.parent.iterdir()) == [existing_path]
