"""The window's job thread: backups, idle polling and failure reports."""

import queue

import pytest

from tagger_app.catalog import backups
from tagger_app.errors import CatalogDamagedError, TaggerError
from tagger_app.jobs import pipeline, scan
from tagger_app.jobs.scheduler import Activity


def run_until_idle(scheduler):
    """Run the scheduler's background steps on the calling thread."""
    while scheduler._run_next_step():
        pass


@pytest.fixture
def scheduler(library):
    """The scheduler of an empty library that has no base model. It is not started."""
    library.settings.update(model_directory=str(library.directory))
    return library.scheduler


def test_failed_backup_is_not_retried_at_every_poll(library, scheduler, monkeypatch):
    def raise_disk_full(_database):
        raise TaggerError("The disk is full.")

    monkeypatch.setattr(backups, "create_backup_if_needed", raise_disk_full)
    library.settings.update(is_paused=True)
    with pytest.raises(TaggerError, match="full"):
        run_until_idle(scheduler)
    assert not scheduler._run_next_step()


def test_idle_scheduler_consults_no_stage(scheduler, monkeypatch):
    activities = []
    scheduler.activity_listeners.append(activities.append)
    run_until_idle(scheduler)
    assert activities[-1] == Activity()

    for stage in pipeline.STAGES:
        monkeypatch.setattr(stage, "has_pending_work", lambda _context: pytest.fail("a stage was polled"))
    assert not scheduler._run_next_step()


def test_activity_carries_the_error_object(library, scheduler, tmp_path, monkeypatch):
    error = CatalogDamagedError(library.directory)

    def raise_error(*_arguments):
        raise error

    monkeypatch.setattr(scan, "scan_roots", raise_error)
    library.roots.add_root(tmp_path)
    activities = queue.Queue()
    scheduler.activity_listeners.append(activities.put)
    scheduler.start()
    assert activities.get(timeout=20).error is error
