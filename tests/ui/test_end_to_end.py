"""The complete workflow in the main window, with the real model."""

import time

import psutil

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.ui.browser.sidebar_nodes import NodeKind

TAGGING_TIMEOUT_SECONDS = 600
RETRAIN_TIMEOUT_MS = 300_000
MAX_CLOSE_SECONDS = 3


def list_child_processes():
    return set(psutil.Process().children(recursive=True))


def test_add_directory_annotate_retrain_and_close(open_window, library, real_model, sample_photos, qtbot):
    initial_processes = list_child_processes()
    driver = open_window(library)
    window, retrain_button = driver.window, driver.window.retrain_button

    def has_tagged_all_photos():
        return all(library.photos.get_photo_tags(library.photos.list_ids()).values())

    # Add the directory, and wait for its predictions.
    driver.click_widget(window.browser.empty_state.add_button)
    driver.choose_path(sample_photos)
    driver.wait_until(lambda: len(driver.grid.photo_ids) == 8)
    window.activateWindow()
    driver.wait_until(has_tagged_all_photos, TAGGING_TIMEOUT_SECONDS)
    driver.click_sidebar_node(NodeKind.TAG, driver.get_tag_id("cat"))
    driver.wait_until(lambda: driver.get_photo_names() == ["cat"])
    driver.click_sidebar_node(NodeKind.VIEW, PhotoView.ALL)
    driver.wait_until(lambda: len(driver.grid.photo_ids) == 8)

    # Confirm one suggestion and reject another.
    driver.select_photo("cat")
    cat_row = driver.get_tag_rows()["cat"]
    assert cat_row.score > cat_row.threshold
    driver.click_tag_button("cat", TagState.CONFIRMED)
    driver.select_photo("coffee")
    row_before = driver.tag_list.rows[0]
    driver.press_keys("1")
    driver.wait_until(lambda: retrain_button.text() == "Retrain (2 new)")

    # Retraining lowers the rejected tag's margin, and keeps both annotations.
    with qtbot.waitSignal(retrain_button.finished, timeout=RETRAIN_TIMEOUT_MS) as finished_signal:
        driver.click_widget(retrain_button)
    assert finished_signal.args[0].outcome.is_adopted
    driver.wait_until(lambda: driver.get_tag_rows()[row_before.name].threshold != row_before.threshold)
    row_after = driver.get_tag_rows()[row_before.name]
    assert row_after.score - row_after.threshold < row_before.score - row_before.threshold
    assert row_after.state is TagState.REJECTED
    assert driver.get_stored_state("cat", "cat") is TagState.CONFIRMED
    driver.wait_until(lambda: retrain_button.text() == "Retrain")

    # A new tag starts a job in the worker. Closing must not wait for it, or leave a process behind.
    library.tags.add_tags(["red kite"])
    qtbot.wait(100)
    close_started_at = time.monotonic()
    window.close()
    assert time.monotonic() - close_started_at < MAX_CLOSE_SECONDS
    assert list_child_processes() <= initial_processes
