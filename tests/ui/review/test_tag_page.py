"""The "Review by tag" page and its annotation grid."""

import pytest
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication

from tagger_app.errors import TaggerError
from tagger_app.feedback import AnnotationSource

NO_MODIFIER = Qt.KeyboardModifier.NoModifier
SHIFT = Qt.KeyboardModifier.ShiftModifier


@pytest.fixture
def driver(review_driver):
    """The window on 130 photos, with "dog" suggested on 100, a near miss on 30, and "beach" on 10."""
    return review_driver


@pytest.fixture
def page(driver):
    """The open page, with its first batch loaded."""
    driver.press_keys("Ctrl+T")
    page = driver.window.navigator.pages[-1]
    driver.wait_until(lambda: page.is_showing_batch and page.grid.is_loaded)
    return page


def click_cell(driver, grid, index, modifiers=NO_MODIFIER):
    driver.click_widget(grid.viewport(), grid.get_cell_rect(index).center(), modifiers)


def send_return_key(widget, *, is_auto_repeat):
    """Send a Return key press directly to `widget`, without processing other events first."""
    event = QKeyEvent(QEvent.Type.KeyPress, Qt.Key.Key_Return, NO_MODIFIER, "", is_auto_repeat)
    QApplication.sendEvent(widget, event)


def load_dog_annotations(driver):
    """Return the catalog's annotations of "dog": True or False, by photo id."""
    status = driver.library.statistics.get_tag_status(driver.get_tag_id("dog"))
    return dict.fromkeys(status.confirmed_ids, True) | dict.fromkeys(status.rejected_ids, False)


def test_100_annotations_take_under_20_actions_at_10_percent_error_rate(driver, page):
    grid = page.grid
    assert page.title_label.text() == "Is this “dog”?"
    expected_annotations = {}
    action_count = 1  # opening the page
    while len(expected_annotations) < 100:
        driver.wait_until(lambda: grid.is_loaded)
        for index, (photo_id, is_suggested) in enumerate(list(grid.annotations.items())):
            assert photo_id not in expected_annotations
            is_model_wrong = len(expected_annotations) % 10 == 0
            expected_annotations[photo_id] = is_suggested != is_model_wrong
            if is_model_wrong:
                click_cell(driver, grid, index)
                action_count += 1
        driver.press_keys("Return")
        action_count += 1

    assert action_count < 20
    driver.wait_for_value(lambda: load_dog_annotations(driver), expected_annotations)
    driver.wait_for_value(driver.window.retrain_button.text, f"Retrain ({len(expected_annotations)} new)")
    tags_by_photo = driver.library.photos.get_photo_tags(expected_annotations)
    sources = {tag.source for photo_tags in tags_by_photo.values() for tag in photo_tags}
    assert sources == {AnnotationSource.BATCH, None}


def test_keyboard_annotates_batch_and_undo_restores_it(driver, page):
    grid = page.grid
    first_batch = list(grid.photo_ids)
    assert list(grid.annotations.values()) == [True] * 16 + [False] * 5

    # Mark all as positive, then the first as negative and the second as "not sure".
    driver.press_keys("Y", "Right", "Space", "Right", "Delete")
    expected_annotations = dict.fromkeys(first_batch[2:], True) | {first_batch[0]: False}
    assert page.save_button.text() == "Save 19 yes, 1 no"
    driver.press_keys("Return")
    driver.wait_for_value(lambda: load_dog_annotations(driver), expected_annotations)
    driver.wait_until(driver.window.menus.undo_action.isEnabled)
    second_batch = list(grid.photo_ids)

    driver.press_keys("Ctrl+Z")
    driver.wait_for_value(lambda: grid.photo_ids, first_batch)
    assert load_dog_annotations(driver) == {}
    assert grid.annotations == expected_annotations | {first_batch[1]: None}

    driver.press_keys("S")
    assert grid.photo_ids == second_batch
    driver.press_keys("Esc")
    assert driver.grid.hasFocus()
    assert load_dog_annotations(driver) == {}


def test_undo_of_other_edit_does_not_restore_batch(driver, page):
    driver.press_keys("Return")
    driver.wait_for_value(page.count_label.text, "21 answers")
    second_batch = list(page.grid.photo_ids)
    driver.library.tags.add_tags(["Rex"])
    driver.wait_until(lambda: "Rex" in driver.window.menus.undo_action.text())

    with driver.qtbot.waitSignal(driver.window.operations.edit_undone, timeout=20_000):
        driver.press_keys("Ctrl+Z")
    assert page.grid.photo_ids == second_batch
    assert page.count_label.text() == "21 answers"


def test_shift_click_toggles_range_and_preview_shows_last_photo(driver, page):
    grid = page.grid
    click_cell(driver, grid, 2)
    click_cell(driver, grid, 5, SHIFT)
    first_near_miss_id = grid.photo_ids[16]
    assert grid.list_photo_ids(is_positive=False)[:5] == [*grid.photo_ids[2:6], first_near_miss_id]

    driver.click_widget(page.enlarge_button)
    driver.wait_until(lambda: page.preview.photo and page.preview.photo.id == grid.photo_ids[5])
    assert grid.hasFocus()


def test_enter_is_ignored_when_auto_repeated_or_before_thumbnails_load(driver, page):
    grid = page.grid
    first_batch = list(grid.photo_ids)
    send_return_key(grid, is_auto_repeat=True)
    assert grid.photo_ids == first_batch

    driver.press_keys("Return")
    second_batch = list(grid.photo_ids)
    send_return_key(grid, is_auto_repeat=False)
    assert grid.photo_ids == second_batch != first_batch


def test_batch_is_restored_when_saving_fails(driver, page, monkeypatch):
    def raise_disk_full(*_arguments):
        raise TaggerError("The disk is full.")

    monkeypatch.setattr(driver.library.annotations, "annotate_tag", raise_disk_full)
    click_cell(driver, page.grid, 0)
    expected_annotations = dict(page.grid.annotations)
    driver.press_keys("Return")
    assert driver.answer_message_box("OK") == driver.window.session.errors.pop() == "The disk is full."
    assert page.grid.annotations == expected_annotations


def test_switching_tags_and_skipping_all_batches_saves_nothing(driver, page):
    driver.click_widget(page.next_tag_button)
    driver.wait_until(lambda: page.title_label.text() == "Is this “beach”?" and page.is_showing_batch)

    driver.press_keys("T")
    driver.type_text("dog")
    driver.press_keys("Return")
    driver.wait_until(lambda: page.tag_id == driver.get_tag_id("dog") and page.is_showing_batch)
    driver.window.activateWindow()  # without a display, a closed popup does not return the keyboard focus
    driver.wait_until(page.grid.hasFocus)

    driver.press_keys(*["S"] * 7)  # 130 photos in batches of 21
    driver.wait_for_value(page.placeholder.heading_label.text, "No more to ask about this tag")
    assert load_dog_annotations(driver) == {}
