"""The "Review by photo" page."""

import pytest

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.ui.review import photo_page


@pytest.fixture
def driver(review_driver):
    """The window on 130 photos. The 10 with the highest ids have the suggestions "beach" and "dog"."""
    return review_driver


def script_review_queue(driver, photo_count):
    """Queue the `photo_count` highest photo ids, the second as a random sample, and return them in order."""
    photo_ids = sorted(driver.library.photos.list_ids(), reverse=True)[:photo_count]
    driver.model.review_queue = [(photo_id, index == 1) for index, photo_id in enumerate(photo_ids)]
    return photo_ids


def open_photo_page(driver):
    """Open the page, and return it when its first photo is loaded."""
    driver.press_keys("Ctrl+P")
    page = driver.window.navigator.pages[-1]
    driver.wait_until(lambda: page.is_loaded)
    return page


def test_page_follows_queue_and_records_random_samples(driver):
    first_id, second_id, third_id = script_review_queue(driver, 3)
    page = open_photo_page(driver)
    assert [row.name for row in page.editor.tag_list.rows] == ["beach", "dog"]

    # Reject "beach", add a tag and accept the first photo; accept the second; skip the third.
    driver.press_keys("1", "T")
    driver.type_text("<b>Rex")
    driver.press_keys("Return", "Return")
    driver.wait_until(lambda: page.is_loaded and page.photo_id == second_id)
    driver.click_widget(page.accept_button)
    driver.wait_until(lambda: page.is_loaded and page.photo_id == third_id)
    driver.press_keys("Right")
    driver.wait_for_value(page.placeholder.detail_label.text, "You skipped 1 photo.")
    driver.wait_for_value(driver.window.retrain_button.text, "Retrain (3 new)")

    tree = driver.library.tags.get_tree()
    photo_tags = driver.library.photos.get_photo_tags([first_id])[first_id]
    assert {tree[tag.tag_id].name: tag.state for tag in photo_tags} == {
        "beach": TagState.REJECTED,
        "dog": TagState.CONFIRMED,
        "<b>Rex": TagState.CONFIRMED,
    }
    driver.press_keys("Ctrl+R")
    driver.wait_until(lambda: driver.model.last_feedback)
    reviews = driver.model.last_feedback.reviews
    assert {review.photo_id: review.is_random_sample for review in reviews} == {
        first_id: False,
        second_id: True,
    }


def test_undo_returns_to_reviewed_photo(driver):
    first_id = script_review_queue(driver, 3)[0]
    page = open_photo_page(driver)
    driver.press_keys("Return")
    driver.wait_until(lambda: page.is_loaded and driver.window.menus.undo_action.isEnabled())

    driver.press_keys("Ctrl+Z")
    driver.wait_for_value(lambda: page.photo_id, first_id)
    assert not driver.library.photos.get_photos([first_id])[first_id].is_reviewed
    assert page.count_label.text() == ""


def test_queue_refills_without_duplicates(driver, monkeypatch):
    monkeypatch.setattr(photo_page, "FETCH_SIZE", 2)
    monkeypatch.setattr(photo_page, "REFILL_THRESHOLD", 1)
    expected_ids = script_review_queue(driver, 7)
    page = open_photo_page(driver)
    shown_ids = []
    for key in ("Return", "S", "S", "S", "Return", "Return", "Return"):
        driver.wait_until(lambda: page.is_loaded)
        shown_ids.append(page.photo_id)
        driver.press_keys(key)
    assert shown_ids == expected_ids
    driver.wait_for_value(page.placeholder.heading_label.text, "Nothing more to review")
