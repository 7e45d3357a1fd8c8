"""Filtering the grid by selecting sidebar rows."""

from PySide6.QtCore import QPoint, Qt

from tagger_app.catalog.search.filters import PhotoView
from tagger_app.ui.browser.sidebar import COUNT_COLUMN, NAME_COLUMN
from tagger_app.ui.browser.sidebar_nodes import NodeKey, NodeKind

CONTROL = Qt.KeyboardModifier.ControlModifier


def test_tag_rows_show_counts_and_combine_into_one_filter(driver):
    driver.click_sidebar_node(NodeKind.TAG, driver.get_tag_id("cat"))
    driver.wait_until(lambda: sorted(driver.get_photo_names()) == ["cat", "grass"])
    assert driver.window.sidebar.currentItem().text(COUNT_COLUMN) == "2"

    driver.click_sidebar_node(NodeKind.TAG, driver.get_tag_id("person"), CONTROL)
    driver.wait_until(lambda: driver.get_photo_names() == ["cat"])
    assert driver.window.browser.title_label.text() == "cat + person"

    driver.library.tags.delete_tag(driver.get_tag_id("person"))  # resets the filter
    driver.wait_until(lambda: len(driver.grid.photo_ids) == 8)
    driver.click_sidebar_node(NodeKind.VIEW, PhotoView.UNTAGGED)
    driver.wait_until(lambda: len(driver.grid.photo_ids) == 6)


def test_views_are_mutually_exclusive_and_click_on_empty_space_keeps_selection(driver):
    sidebar = driver.window.sidebar
    driver.click_sidebar_node(NodeKind.VIEW, PhotoView.REVIEWED)
    driver.click_sidebar_node(NodeKind.VIEW, PhotoView.UNTAGGED, CONTROL)
    driver.click_widget(sidebar.viewport(), QPoint(50, sidebar.viewport().height() - 5))
    assert [item.text(NAME_COLUMN) for item in sidebar.selectedItems()] == ["Untagged"]

    driver.click_sidebar_node(NodeKind.VIEW, PhotoView.UNTAGGED, CONTROL)  # deselects the last row
    assert sidebar.get_selected_keys() == [NodeKey(NodeKind.VIEW, PhotoView.ALL)]


def test_row_insertion_is_deferred_while_pointer_is_over_sidebar(driver):
    sidebar = driver.window.sidebar
    driver.click_sidebar_node(NodeKind.TAG, driver.get_tag_id("person"))
    row_rect = sidebar.visualItemRect(sidebar.currentItem())
    driver.move_pointer(sidebar.viewport(), row_rect.center())

    # The new tag "Aaron" sorts above "person".
    driver.library.annotations.annotate_photos([driver.get_photo_id("rocket")], add=["person", "Aaron"])
    driver.wait_until(lambda: sidebar.currentItem().text(COUNT_COLUMN) == "3")
    assert sidebar.visualItemRect(sidebar.currentItem()) == row_rect

    driver.move_pointer(driver.window.status_bar, QPoint(1, 1))
    assert sidebar.visualItemRect(sidebar.currentItem()).top() == row_rect.top() + row_rect.height()
