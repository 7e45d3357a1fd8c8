"""The "Teach a tag" page."""

from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QLabel

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.jobs.progress import JobControl
from tagger_app.worker_api import TrainingOutcome

CONTROL = Qt.KeyboardModifier.ControlModifier
REAL_MODEL_TIMEOUT_SECONDS = 120


def open_few_shot_page(driver, tag_name):
    """Open the page with the examples "cat" and "coffee", type `tag_name`, and return the page.

    The similarity search is stubbed to return the photos "grass", "bricks" and "coins".
    """
    similar_ids = [driver.get_photo_id(name) for name in ("grass", "bricks", "coins")]
    driver.library.find_similar_photos = lambda example_ids, count: list(similar_ids)
    driver.select_photo("cat")
    driver.select_photo("coffee", CONTROL)
    driver.press_keys("Ctrl+K")
    driver.type_text(tag_name)
    return driver.window.navigator.pages[-1]


def test_page_does_not_open_without_selection(driver):
    driver.press_keys("Ctrl+K")
    assert not driver.window.navigator.pages
    assert "Select a few photos" in driver.window.toast.text()


def test_trained_tag_is_applied_across_library(driver):
    tag_name = "<b>R&x</b>"
    page = open_few_shot_page(driver, tag_name)
    driver.press_keys("Return")
    driver.wait_until(lambda: page.is_showing_batch and page.grid.is_loaded)
    assert not page.grid.list_photo_ids(is_positive=True)

    driver.model.retrained_margins[driver.get_tag_id(tag_name)] = {driver.get_photo_id("rocket"): 0.2}
    driver.press_keys("Right", "Space", "Return")  # mark "grass" as positive, and train
    driver.wait_until(page.result_grid.isVisible)
    assert page.title_label.text() == f"“{tag_name}” is on 4 photos"
    assert all(label.textFormat() == Qt.TextFormat.PlainText for label in page.findChildren(QLabel))
    assert driver.get_photo_names(page.result_grid.photo_ids)[:2] == ["rocket", "grass"]
    assert driver.get_stored_state("grass", tag_name) is TagState.CONFIRMED
    assert driver.get_stored_state("bricks", tag_name) is TagState.REJECTED

    driver.press_keys("Return")
    driver.wait_for_value(lambda: sorted(driver.get_photo_names()), ["cat", "coffee", "grass", "rocket"])
    assert driver.grid.hasFocus()


def test_real_model_suggests_few_shot_tag_on_unannotated_photo(
    open_window, tagged_library, sample_photos, tmp_path
):
    crop_directory = tmp_path / "crops"
    crop_directory.mkdir()
    with Image.open(sample_photos / "cat.jpg") as cat_image:
        for index, left in enumerate((0, 50, 100)):
            top = 10 * index
            cat_image.crop((left, top, left + 340, top + 270)).save(crop_directory / f"crop{index}.jpg")
    tagged_library.scan_roots([tagged_library.roots.add_root(crop_directory)], JobControl())
    tagged_library.run_pending_work(JobControl())

    driver = open_window(tagged_library)
    for photo_name in ("crop0", "crop1", "crop2"):
        driver.select_photo(photo_name, CONTROL)
    driver.press_keys("Ctrl+K")
    driver.type_text("Chelsea")
    driver.press_keys("Return")
    page = driver.window.navigator.pages[-1]
    driver.wait_until(lambda: page.is_showing_batch and page.grid.is_loaded, REAL_MODEL_TIMEOUT_SECONDS)
    assert driver.get_photo_names(page.grid.photo_ids)[0] == "cat"

    driver.press_keys("Right", "Delete", "Return")  # leave "cat" unannotated, for the model to find
    driver.wait_until(page.result_grid.isVisible, REAL_MODEL_TIMEOUT_SECONDS)
    assert driver.get_stored_state("cat", "Chelsea") is TagState.SUGGESTED
    assert len(page.result_grid.photo_ids) == 4


def test_result_reports_unadopted_model(driver):
    driver.model.outcome = TrainingOutcome(False, "Kept the current model.")
    page = open_few_shot_page(driver, "Rex")
    driver.press_keys("Return")
    driver.wait_until(lambda: page.is_showing_batch)
    driver.click_widget(page.skip_button)
    driver.wait_until(page.result_grid.isVisible)
    assert page.outcome_label.text() == "Kept the current model."
    assert driver.get_stored_state("grass", "Rex") is TagState.BELOW


def test_undo_removes_tag_and_returns_to_name_step(driver):
    page = open_few_shot_page(driver, "Rex")
    driver.press_keys("Return")
    driver.wait_until(lambda: page.is_showing_batch and driver.window.menus.undo_action.isEnabled())
    driver.press_keys("Ctrl+Z")
    driver.wait_until(
        lambda: page.name_input.hasFocus() and page.name_hint_label.text().startswith("A new tag")
    )
    assert not driver.library.tags.get_tree().find_tags("Rex")


def test_existing_name_selects_that_tag_unless_separate_is_checked(driver):
    page = open_few_shot_page(driver, "Rose")
    flower_tag_id = driver.get_tag_id("rose")
    assert "existing tag" in page.name_hint_label.text()

    driver.click_widget(page.separate_checkbox, QPoint(8, page.separate_checkbox.height() // 2))
    driver.click_widget(page.continue_button)
    driver.wait_until(lambda: page.is_showing_batch)
    assert page.tag_id == driver.get_tag_id("|Rose") != flower_tag_id
