"""Adjusting the threshold of the tag "cat", whose margin is 0.1 on the photo "grass" and 0.3 on "cat"."""

import pytest
from PySide6.QtCore import QPoint, Qt

from tagger_app.catalog.annotations.tag_states import TagState

LEFT_BUTTON = Qt.MouseButton.LeftButton


@pytest.fixture
def threshold_editor(driver, open_tag_manager):
    """The threshold editor of "cat", with its distribution loaded."""
    editor = open_tag_manager("cat").details.threshold_editor
    driver.wait_until(lambda: editor.distribution)
    return editor


def load_adjustment(driver):
    """Return the saved adjustment of "cat". A negative one raises the threshold."""
    return driver.library.tags.get_tree().resolve_tag("cat").adjustment


def test_dragging_previews_threshold_and_saves_one_edit_on_release(driver, threshold_editor, qtbot):
    histogram = threshold_editor.histogram
    assert driver.get_photo_names(threshold_editor.above_grid.photo_ids) == ["grass", "cat"]
    start_position = QPoint(round(histogram.map_value_to_x(0)), 30)
    end_position = QPoint(round(histogram.map_value_to_x(200)), 30)  # raises the threshold by 0.2

    qtbot.mousePress(histogram, LEFT_BUTTON, pos=start_position)
    qtbot.mouseMove(histogram, end_position)
    assert driver.get_photo_names(threshold_editor.above_grid.photo_ids) == ["cat"]
    assert driver.get_photo_names(threshold_editor.below_grid.photo_ids)[-1] == "grass"
    assert threshold_editor.count_label.text().startswith("Suggested on 1 photo, 1 fewer")
    assert load_adjustment(driver) == 0

    qtbot.mouseRelease(histogram, LEFT_BUTTON, pos=end_position)
    driver.wait_until(lambda: driver.get_stored_state("grass", "cat") is TagState.BELOW)
    assert load_adjustment(driver) == pytest.approx(-0.2, abs=0.002)

    driver.wait_until(driver.window.menus.undo_action.isEnabled)
    driver.press_keys("Ctrl+Z")
    driver.wait_for_value(histogram.value, 0)


def test_button_and_key_adjustments_are_saved_when_page_closes(driver, threshold_editor):
    driver.click_widget(threshold_editor.more_button)  # adds 0.02
    threshold_editor.histogram.setFocus()
    driver.press_keys("Left", "Left", "Esc")  # each arrow key adds 0.005
    driver.wait_for_value(lambda: load_adjustment(driver), 0.03)
