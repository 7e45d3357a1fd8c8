"""Creating, moving, merging and deleting tags on the "Manage tags" page."""

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QDragMoveEvent, QDropEvent

from tagger_app.ui.tag_manager.page import PromptDialog


def submit_prompt(driver, text):
    """Wait for a prompt dialog, type `text` and Enter into it, and return the dialog."""
    prompt = driver.wait_for_dialog(PromptDialog)
    driver.wait_until(prompt.text_input.hasFocus)
    driver.type_text(text)
    driver.press_keys("Return")
    return prompt


def test_create_move_merge_and_delete_tag(driver, open_tag_manager):
    page = open_tag_manager("cat")
    driver.press_keys("Ctrl+N")
    submit_prompt(driver, "Rex")
    driver.wait_for_value(page.details.name_input.text, "Rex")
    rex_id, dog_id = driver.get_tag_id("Rex"), driver.get_tag_id("dog")

    driver.click_widget(page.move_button)
    prompt = submit_prompt(driver, "Rex")
    driver.wait_until(lambda: "cannot go into itself" in prompt.error_label.text())
    driver.press_keys("Ctrl+A")
    submit_prompt(driver, "dog")
    driver.wait_until(lambda: page.path_label.text().endswith("dog › Rex"))

    driver.click_widget(page.merge_button)
    submit_prompt(driver, "dog")
    driver.wait_for_value(lambda: page.tag_id, dog_id)
    assert driver.library.tags.get_tree().tags_by_id[rex_id].merged_into_id == dog_id

    driver.window.activateWindow()  # without a display, a closed dialog does not reactivate its parent
    driver.wait_until(driver.window.isActiveWindow)
    page.tree_view.setFocus()
    driver.press_keys("Delete")
    assert "tags under it" in driver.answer_message_box("Delete")
    driver.wait_until(lambda: dog_id not in page.tree_view.items_by_tag_id)
    driver.press_keys("Ctrl+Z")
    driver.wait_until(lambda: dog_id in page.tree_view.items_by_tag_id)


def test_dropping_tag_on_another_reparents_it(driver, open_tag_manager):
    (rex_id,) = driver.library.tags.add_tags(["Rex"])
    driver.wait_until(lambda: rex_id in driver.window.session.tag_tree)
    tree_view = open_tag_manager("Rex").tree_view
    tree_view.filter_tags("")
    animal_id = driver.get_tag_id("animal")
    position = QPointF(tree_view.visualItemRect(tree_view.items_by_tag_id[animal_id]).center())
    mime_data = tree_view.mimeData([tree_view.items_by_tag_id[rex_id]])
    event_arguments = (
        position,
        Qt.DropAction.MoveAction,
        mime_data,
        Qt.MouseButton.LeftButton,
        Qt.KeyboardModifier.NoModifier,
    )

    # The platform's drag loop cannot run without a display, so call the handlers directly.
    tree_view.dragMoveEvent(QDragMoveEvent(*event_arguments))
    tree_view.dropEvent(QDropEvent(*event_arguments))
    driver.wait_for_value(lambda: driver.library.tags.get_tree()[rex_id].parent_id, animal_id)
