"""How the window displays the scheduler's progress and errors."""

import pytest

from tagger_app.errors import CatalogDamagedError, TaggerError
from tagger_app.jobs.scheduler import Activity
from tagger_app.worker_api import Progress
from tests.support.fake_download import FakeDownload


@pytest.fixture
def driver(open_window, library, monkeypatch):
    """The window on an empty library whose scheduler is stopped, so only the test publishes activity."""
    FakeDownload(library, monkeypatch)
    return open_window(library)


def test_status_bar_shows_progress_and_error_and_pauses_tagging(driver, library):
    status_bar = driver.window.status_bar
    publish_activity = library.scheduler._publish_activity
    publish_activity(Activity(Progress("Tagging", 1204, 8310, "photos"), seconds_left=720))
    driver.wait_for_value(status_bar.status_label.text, "Tagging: 1,204 of 8,310, 12 min left")

    driver.click_widget(status_bar.pause_button)
    publish_activity(Activity(error=TaggerError("The disk is full.")))
    publish_activity(Activity())
    driver.wait_for_value(status_bar.pause_button.text, "Resume")
    driver.wait_for_value(status_bar.status_label.text, "Tagging is paused")
    assert library.settings.load().is_paused
    assert status_bar.error_label.text() == "The disk is full."

    driver.click_widget(status_bar.pause_button)
    driver.wait_until(lambda: not library.settings.load().is_paused)


def test_catalog_damage_in_background_job_offers_restore(driver, library, qtbot):
    library.scheduler._publish_activity(Activity(error=CatalogDamagedError(library.directory)))
    with qtbot.waitSignal(driver.window.restore_requested):
        assert "is damaged" in driver.answer_message_box("Restore the backup")
