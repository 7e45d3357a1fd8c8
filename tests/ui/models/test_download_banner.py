"""The banner that downloads the base model on the first launch."""

import pytest

from tagger_app import model_cache
from tagger_app.catalog.annotations.tag_states import TagState
from tests.support.fake_download import FakeDownload


@pytest.fixture
def download(library, monkeypatch):
    """The fake download of `library`, whose base model is missing."""
    return FakeDownload(library, monkeypatch)


def test_download_starts_automatically_and_can_be_cancelled_and_retried(open_window, library, download):
    driver = open_window(library)
    banner = driver.window.download_banner
    assert driver.window.browser.empty_state.add_button.isVisible()
    driver.wait_until(lambda: "750 of 1,500 MB" in banner.message_label.text())

    driver.click_widget(banner.cancel_button)
    driver.wait_until(banner.download_button.isVisible)
    assert "1.5 GB" in banner.message_label.text()

    download.finish_gate.set()
    driver.click_widget(banner.download_button)
    driver.wait_until(banner.isHidden)
    assert download.attempt_count == 2


def test_failed_download_shows_error_and_allows_manual_tagging(
    open_window, ingested_library, download, tmp_path
):
    download.is_offline = True
    driver = open_window(ingested_library)
    banner = driver.window.download_banner
    driver.wait_until(lambda: "no network" in banner.message_label.text())
    assert banner.download_button.text() == "Try again"

    driver.select_photo("cat")
    driver.type_text("tcat")  # the first letter is the shortcut that focuses the tag field
    driver.press_keys("Return")
    driver.wait_until(lambda: driver.get_stored_state("cat", "cat") is TagState.CONFIRMED)

    driver.click_widget(banner.choose_button)
    driver.choose_path(tmp_path)
    assert "lacks config.json" in driver.answer_message_box("OK")
    driver.window.session.errors.clear()


def test_choosing_model_directory_cancels_download(open_window, library, download, monkeypatch, tmp_path):
    monkeypatch.setattr(model_cache, "validate_model_directory", lambda directory: None)
    driver = open_window(library)
    banner = driver.window.download_banner
    driver.wait_until(banner.cancel_button.isVisible)

    driver.click_widget(banner.choose_button)
    driver.choose_path(tmp_path)
    driver.wait_until(lambda: banner.isHidden() and banner.cancel_button.isHidden())
    assert library.settings.load().model_directory == str(tmp_path.resolve())
    assert not download.is_complete
