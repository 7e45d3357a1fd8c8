"""Sorting the browser's photos, and deferring updates while the grid is in use."""

from PySide6.QtCore import QPoint

from tagger_app.ui.browser.sidebar_nodes import NodeKind


def filter_by_cat_tag(driver):
    """Select the tag "cat" in the sidebar, and wait for its two photos, "cat" and "grass"."""
    driver.click_sidebar_node(NodeKind.TAG, driver.get_tag_id("cat"))
    driver.wait_until(lambda: len(driver.grid.photo_ids) == 2)


def test_sorting_keeps_selection(driver):
    driver.select_photo("coins")
    driver.qtbot.keyClicks(driver.window.browser.sort_combo, "By n")  # type-ahead selects "By name"
    driver.wait_until(lambda: driver.get_photo_names()[:3] == ["astronaut", "bricks", "cat"])
    assert driver.get_photo_names(driver.grid.get_selected_ids()) == ["coins"]


def test_update_is_deferred_while_pointer_is_over_grid(driver):
    filter_by_cat_tag(driver)
    initial_ids = list(driver.grid.photo_ids)
    driver.move_pointer(driver.grid.viewport(), driver.grid.get_cell_rect(0).center())

    driver.library.annotations.annotate_photos([driver.get_photo_id("rocket")], add=["cat"])
    driver.wait_until(driver.window.browser.refresh_button.isVisible)
    assert driver.grid.photo_ids == initial_ids

    driver.move_pointer(driver.window.status_bar, QPoint(1, 1))
    assert driver.get_photo_names()[0] == "rocket"


def test_photo_that_stops_matching_filter_stays_selected_until_refresh(driver):
    filter_by_cat_tag(driver)
    driver.select_photo("grass")

    driver.press_keys("1")  # rejects its first tag, "cat"
    driver.wait_until(driver.window.browser.refresh_button.isVisible)
    assert driver.get_photo_names(driver.grid.get_selected_ids()) == ["grass"]

    driver.press_keys("F5")
    assert driver.get_photo_names() == ["cat"]
    assert driver.tag_editor.photo_ids == []
