"""The form and the statistics of the selected tag on the "Manage tags" page."""

from PySide6.QtCore import QPoint

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.catalog.tags import statistics


def load_tag(driver, tag_id):
    """Return the tag as the catalog has it now."""
    return driver.library.tags.get_tree()[tag_id]


def replace_text(driver, text_input, text):
    """Click `text_input`, replace its contents with `text` and press Enter."""
    driver.click_widget(text_input)
    driver.press_keys("Ctrl+A", "Backspace")
    driver.type_text(text)
    driver.press_keys("Return")


def test_name_synonyms_and_description_are_saved_and_undone(driver, open_tag_manager):
    page = open_tag_manager("cat")
    tag_id = driver.get_tag_id("cat")
    original_tag = load_tag(driver, tag_id)
    driver.press_keys("F2")
    driver.type_text("=1+1")
    driver.press_keys("Return")
    replace_text(driver, page.details.synonyms_input, "Katze; chat, noir")
    replace_text(driver, page.details.description_input, "a tabby")
    driver.wait_for_value(lambda: driver.window.session.tag_tree[tag_id].description, "a tabby")
    edited_tag = load_tag(driver, tag_id)
    assert (edited_tag.name, edited_tag.synonyms) == ("=1+1", "Katze\nchat, noir")
    assert page.tree_view.currentItem().text(0) == "=1+1"

    page.tree_view.setFocus()
    driver.press_keys("Ctrl+Z", "Ctrl+Z", "Ctrl+Z")
    driver.wait_for_value(page.details.name_input.text, "cat")
    assert load_tag(driver, tag_id) == original_tag


def test_invalid_name_shows_error_and_is_reverted(driver, open_tag_manager):
    details = open_tag_manager("cat").details
    replace_text(driver, details.name_input, "a|b")
    driver.wait_until(details.error_label.isVisible)
    assert "cannot contain" in details.error_label.text()
    assert details.name_input.text() == "cat"


def test_pending_edit_is_saved_to_its_tag_when_selection_changes(driver, open_tag_manager):
    page = open_tag_manager("cat")
    cat_id, dog_id = driver.get_tag_id("cat"), driver.get_tag_id("dog")
    driver.click_widget(page.details.description_input)
    driver.type_text("a tabby")
    page.tree_view.select_tag(dog_id)
    driver.wait_for_value(lambda: load_tag(driver, cat_id).description, "a tabby")
    assert load_tag(driver, dog_id).description == page.details.description_input.text() == ""


def test_unchecking_suggest_mutes_tag(driver, open_tag_manager):
    details = open_tag_manager("cat").details
    driver.click_widget(details.suggest_checkbox, QPoint(8, details.suggest_checkbox.height() // 2))
    driver.wait_until(lambda: driver.get_stored_state("cat", "cat") is TagState.BELOW)
    driver.wait_until(
        lambda: "Suggestions are off" in details.threshold_editor.placeholder.detail_label.text()
    )


def test_accuracy_is_hidden_below_minimum_sample_size(driver, open_tag_manager, monkeypatch):
    details = open_tag_manager("cat").details
    annotations = driver.library.annotations
    annotations.annotate_photos([driver.get_photo_id("cat")], mark_reviewed=True)
    driver.wait_until(lambda: "not known yet (1 of" in details.precision_label.text())
    assert driver.get_photo_names(details.examples_grid.photo_ids) == ["cat"]

    monkeypatch.setattr(statistics, "MIN_SAMPLE_SIZE", 2)
    annotations.annotate_photos([driver.get_photo_id("grass")], remove=["cat"], mark_reviewed=True)
    driver.wait_until(lambda: details.precision_label.text().startswith("Precision 50%"))
    assert "not known" in details.recall_label.text()
    assert "2 reviewed photos" in details.sample_label.text()


def test_custom_tag_shows_advice_until_it_has_description(driver, open_tag_manager):
    (tag_id,) = driver.library.tags.add_tags(["Rex"])
    driver.wait_until(lambda: tag_id in driver.window.session.tag_tree)
    details = open_tag_manager("Rex").details
    driver.wait_until(details.advice_label.isVisible)
    driver.library.tags.set_description(tag_id, "a pug")
    driver.wait_until(details.advice_label.isHidden)
