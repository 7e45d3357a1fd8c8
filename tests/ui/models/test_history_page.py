"""The "What changed" page after a retrain of the scripted model."""

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.worker_api import TrainingOutcome


def retrain_and_open_history(driver):
    """Retrain so that the tag "cat" moves from the photo "grass" to "astronaut", and return the page."""
    driver.model.retrained_margins[driver.get_tag_id("cat")] = {
        driver.get_photo_id("grass"): -0.1,
        driver.get_photo_id("astronaut"): 0.2,
    }
    driver.press_keys("Ctrl+R")
    navigator = driver.window.navigator
    driver.wait_until(navigator.history_button.isVisible)
    assert not navigator.pages
    driver.click_widget(navigator.history_button)
    driver.wait_until(lambda: navigator.pages[-1].history)
    return navigator.pages[-1]


def test_page_shows_diff_and_switches_between_models(driver):
    page = retrain_and_open_history(driver)
    assert page.headline_label.text() == "2 photos changed: 1 suggestion gained, 1 lost"
    assert page.reason_label.text() == "It learned."
    assert [page.tag_table.currentItem().text(column) for column in range(5)] == ["cat", "2", "2", "+1", "−1"]
    assert driver.get_photo_names(page.gained_grid.photo_ids) == ["astronaut"]
    assert driver.get_photo_names(page.lost_grid.photo_ids) == ["grass"]

    driver.click_widget(page.rollback_button)
    driver.wait_for_value(page.reason_label.text, "You rolled back from model 2 to model 1.")
    assert driver.get_stored_state("grass", "cat") is TagState.SUGGESTED
    assert driver.get_photo_names(page.gained_grid.photo_ids) == ["grass"]
    assert not page.rollback_button.isVisible()

    page.use_buttons_by_model_id[2].setFocus()
    driver.press_keys("Return")
    driver.wait_until(lambda: driver.get_stored_state("grass", "cat") is TagState.BELOW)


def test_unadopted_model_is_explained_and_listed(driver):
    driver.model.outcome = TrainingOutcome(False, "The <i>new</i> one is worse.")
    page = retrain_and_open_history(driver)
    assert page.headline_label.text() == "The last retrain kept model 1"
    assert page.reason_label.text() == "The <i>new</i> one is worse."
    assert list(page.use_buttons_by_model_id) == [2]
    assert not page.tag_table.isVisible()


def test_enter_opens_review_of_selected_tag_and_escape_returns(driver):
    page = retrain_and_open_history(driver)
    driver.press_keys("Return")
    assert driver.window.navigator.pages[-1].title_label.text() == "Is this “cat”?"
    driver.press_keys("Esc")
    assert page.tag_table.hasFocus()


def test_covered_page_does_not_take_keyboard_focus(driver):
    history_page = retrain_and_open_history(driver)
    driver.press_keys("Return")
    review_page = driver.window.navigator.pages[-1]
    driver.wait_until(review_page.grid.hasFocus)

    driver.library.models.activate_model(1)
    driver.wait_until(lambda: "rolled back" in history_page.reason_label.text())
    assert review_page.grid.hasFocus()
    driver.click_menu_item(driver.window.menus.edit_menu, "Select all")
    assert review_page.grid.hasFocus()
