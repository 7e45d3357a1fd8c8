"""Annotating the selected photos in the details panel's tag editor.

The `driver` fixture's model suggests "cat", "person" and "animal" on the photo named "cat", with "dog" as a
near miss, and suggests "cat" and "animal" on the photo named "grass".
"""

from PySide6.QtCore import Qt

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.ui.tag_editor import editor
from tagger_app.ui.tag_editor.rows import Section

CONTROL = Qt.KeyboardModifier.ControlModifier


def test_rows_list_specific_tags_then_broader_tags_then_near_misses(driver):
    driver.select_photo("cat")
    assert [(row.name, row.section) for row in driver.tag_list.rows] == [
        ("cat", Section.TAGS),
        ("person", Section.TAGS),
        ("animal", Section.BROADER),
        ("dog", Section.NEAR_MISSES),
    ]
    cat_row = driver.get_tag_rows()["cat"]
    assert (cat_row.score, cat_row.threshold) == (0.8, 0.5)


def test_buttons_reject_confirm_and_clear_without_reordering_rows(driver):
    driver.select_photo("cat")
    initial_order = list(driver.get_tag_rows())
    driver.click_tag_button("person", TagState.REJECTED)
    driver.click_tag_button("dog", TagState.CONFIRMED)
    driver.wait_until(lambda: driver.get_stored_state("cat", "dog") is TagState.CONFIRMED)
    assert driver.get_stored_state("cat", "person") is TagState.REJECTED
    driver.wait_until(lambda: driver.get_tag_rows()["animal"].state is TagState.CONFIRMED)

    driver.click_tag_button("person", TagState.REJECTED)  # a second click clears the annotation
    driver.wait_until(lambda: driver.get_tag_rows()["person"].state is TagState.SUGGESTED)
    assert list(driver.get_tag_rows()) == initial_order


def test_number_keys_annotate_rows_whose_numbers_stay_stable(driver):
    driver.select_photo("cat")
    driver.press_keys("3")  # rejects "animal", and with it the descendant "cat"
    driver.wait_until(lambda: driver.get_tag_rows()["cat"].state is TagState.REJECTED)
    driver.press_keys("Ctrl+2")
    driver.wait_until(lambda: driver.get_stored_state("cat", "person") is TagState.CONFIRMED)


def test_keyboard_confirms_rejects_and_clears_rows(driver):
    driver.select_photo("cat")
    driver.press_keys("Tab", "Y", "N")
    driver.wait_until(lambda: driver.get_stored_state("cat", "person") is TagState.REJECTED)
    assert driver.get_stored_state("cat", "cat") is TagState.CONFIRMED

    driver.press_keys("Up", "Backspace", "Esc")
    driver.wait_until(lambda: driver.get_stored_state("cat", "person") is TagState.SUGGESTED)
    assert driver.grid.hasFocus()
    assert driver.window.details_panel.preview.highlighted_region is None


def test_tag_input_completes_synonym_and_creates_tag(driver):
    driver.select_photo("coffee")
    driver.press_keys("T")
    driver.type_text("alsat")
    driver.press_keys("Return", "T")
    driver.type_text("R2 <b>&more")
    driver.press_keys("Return")
    driver.wait_until(lambda: "R2 <b>&more" in driver.get_tag_rows())
    assert driver.get_stored_state("coffee", "German shepherd") is TagState.CONFIRMED
    assert driver.grid.hasFocus()

    undo_action = driver.window.menus.undo_action
    driver.wait_for_value(undo_action.text, "&Undo: Add R2 <b>&&more (1 photo)")
    assert "&lt;b&gt;&amp;more" in undo_action.toolTip()


def test_multiple_photos_show_shared_and_partial_tags_and_edit_in_one_undo_step(driver):
    menus = driver.window.menus
    driver.select_photo("cat")
    driver.select_photo("grass", CONTROL)
    rows = driver.get_tag_rows()
    assert (rows["cat"].section, rows["cat"].coverage_text) == (Section.SHARED, "2 of 2")
    assert (rows["person"].section, rows["person"].coverage_text) == (Section.PARTIAL, "1 of 2")

    driver.click_tag_button("person", TagState.CONFIRMED)
    driver.wait_for_value(lambda: driver.get_tag_rows()["person"].coverage_text, "2 of 2")
    driver.wait_until(menus.undo_action.isEnabled)
    driver.press_keys("Ctrl+Z")
    driver.wait_until(menus.redo_action.isEnabled)
    assert driver.get_stored_state("cat", "person") is TagState.SUGGESTED
    assert driver.get_stored_state("grass", "person") is TagState.BELOW

    driver.press_keys("Ctrl+Shift+Z")
    driver.wait_until(lambda: driver.get_stored_state("grass", "person") is TagState.CONFIRMED)


def test_edit_of_large_selection_requires_confirmation(driver, monkeypatch):
    monkeypatch.setattr(editor, "MAX_PHOTOS_WITHOUT_CONFIRMATION", 5)
    driver.press_keys("Ctrl+A")
    driver.wait_until(lambda: driver.tag_editor.is_ready)
    driver.click_tag_button("cat", TagState.REJECTED)
    assert driver.answer_message_box("Cancel") == "Reject “cat” on 8 photos?"
    driver.wait_until(lambda: driver.get_tag_rows()["cat"].state is not TagState.REJECTED)
    assert driver.library.undo_history.get_labels() == (None, None)

    driver.click_tag_button("cat", TagState.REJECTED)
    driver.answer_message_box("Reject")
    driver.wait_until(lambda: driver.get_stored_state("rocket", "cat") is TagState.REJECTED)


def test_review_confirms_suggestions_selects_next_photo_and_counts_as_new(driver):
    driver.select_photo("cat")
    next_photo_id = driver.grid.photo_ids[driver.grid.selection.current_index + 1]
    driver.press_keys("R")
    driver.wait_for_value(driver.window.retrain_button.text, "Retrain (1 new)")
    assert driver.get_stored_state("cat", "person") is TagState.CONFIRMED
    assert driver.get_stored_state("cat", "dog") is TagState.BELOW
    assert driver.grid.get_selected_ids() == [next_photo_id]
