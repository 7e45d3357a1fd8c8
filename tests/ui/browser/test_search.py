"""The search box, its completions, and saved searches."""

import pytest
from PySide6.QtWidgets import QApplication, QInputDialog

from tagger_app.catalog.search.filters import PhotoView
from tagger_app.ui.browser.sidebar_nodes import ALL_PHOTOS_KEY, NodeKind, SidebarSection
from tagger_app.ui.main_window import MainWindow
from tests.support.library_helpers import get_photos_by_filename
from tests.support.window_driver import WindowDriver

SAMPLE_PHOTO_COUNT = 8
CONFIRMED_TAGS_BY_FILENAME = {
    "cat.jpg": ["cat", "<b>x</b>"],
    "grass.jpg": ["golden retriever", "beach"],
    "coins.jpg": ["beach"],
}


@pytest.fixture
def open_idle_window(qtbot, show_widget, monkeypatch):
    """A function that opens the main window on a session of the sample photos, with no background jobs."""

    def create_driver(session):
        monkeypatch.setattr(session.library.scheduler, "start", lambda: None)
        driver = WindowDriver(qtbot, show_widget(MainWindow(session)))
        wait_for_all_photos(driver)
        return driver

    return create_driver


@pytest.fixture
def driver(open_idle_window, session):
    """The main window on the sample photos, tagged with `CONFIRMED_TAGS_BY_FILENAME`."""
    photos_by_filename = get_photos_by_filename(session.library)
    for filename, tag_names in CONFIRMED_TAGS_BY_FILENAME.items():
        session.library.annotations.annotate_photos([photos_by_filename[filename].id], tag_names)
    return open_idle_window(session)


def type_and_submit_query(driver, query):
    driver.press_keys("Ctrl+F")
    driver.type_text(query)
    driver.press_keys("Return")


def wait_for_photos(driver, *expected_names):
    """Wait until the grid lists exactly these photos, in any order."""
    driver.wait_for_value(lambda: sorted(driver.get_photo_names()), sorted(expected_names))


def wait_for_all_photos(driver):
    driver.wait_for_value(lambda: len(driver.grid.photo_ids), SAMPLE_PHOTO_COUNT)


def wait_for_first_completion(driver, expected_label):
    popup = driver.window.search_box.completion_popup
    driver.wait_for_value(lambda: popup.isVisible() and popup.model().index(0, 0).data(), expected_label)


def trigger_saved_search_action(driver, search_name, action_index):
    """Open the context menu of a saved search, and trigger the action at `action_index` by keyboard."""
    driver.open_sidebar_menu(NodeKind.SAVED_SEARCH, search_name)
    for _ in range(action_index + 1):
        driver.press_keys("Down")
    driver.press_keys("Return")


def answer_name_dialog(driver, name):
    driver.wait_until(lambda: isinstance(QApplication.activeWindow(), QInputDialog))
    driver.type_text(name)
    driver.press_keys("Return")


def test_enter_submits_query_and_escape_clears_it(driver):
    search_box = driver.window.search_box
    status_line = search_box.status_line
    type_and_submit_query(driver, "animal -beach")
    wait_for_photos(driver, "cat")
    assert status_line.description_label.text() == "Tagged “animal” and not tagged “beach”"
    driver.wait_for_value(status_line.status_label.text, "")

    type_and_submit_query(driver, "<b>x</b> OR beach")
    wait_for_photos(driver, "cat", "grass", "coins")
    assert "“<b>x</b>”" in status_line.description_label.text()

    driver.press_keys("Esc")
    wait_for_all_photos(driver)
    assert search_box.text() == ""
    assert not status_line.isVisible()
    assert driver.grid.hasFocus()


def test_completion_is_accepted_by_tab_enter_or_click(driver):
    search_box = driver.window.search_box
    driver.press_keys("Ctrl+F")
    driver.type_text("beach -golden r")
    wait_for_first_completion(driver, "golden retriever")
    driver.press_keys("Tab")
    assert search_box.text() == 'beach -"golden retriever" '

    driver.type_text("state")
    wait_for_first_completion(driver, "state:")
    driver.press_keys("Tab")
    wait_for_first_completion(driver, "reviewed")
    driver.press_keys("Down", "Down", "Return")
    wait_for_photos(driver, "coins")
    assert search_box.text() == 'beach -"golden retriever" state:unreviewed '

    driver.press_keys("Ctrl+F")
    driver.type_text("<b")
    wait_for_first_completion(driver, "<b>x</b>")
    popup = search_box.completion_popup
    driver.click_widget(popup.viewport(), popup.visualRect(popup.model().index(0, 0)).center())
    wait_for_photos(driver, "cat")


def test_invalid_query_selects_offending_span_and_keeps_results(driver):
    search_box = driver.window.search_box
    status_line = search_box.status_line
    type_and_submit_query(driver, "beach")
    wait_for_photos(driver, "grass", "coins")

    search_box.setText('"🐕" ')  # one character, but two UTF-16 code units
    driver.type_text("date:2023-02-30 cat")
    driver.wait_for_value(status_line.status_label.text, "The calendar has no 2023-02-30.")
    assert not status_line.error_label.isVisible()

    driver.press_keys("Return")
    driver.wait_for_value(search_box.selectedText, "date:2023-02-30")
    assert "character 5" in status_line.error_label.text()
    wait_for_photos(driver, "grass", "coins")


def test_saved_search_is_created_updated_renamed_replaced_and_deleted(driver):
    search_box, sidebar = driver.window.search_box, driver.window.sidebar
    list_searches = driver.library.saved_searches.list_searches

    def list_sidebar_names():
        return [node.text for node in sidebar.get_section_nodes(SidebarSection.SAVED_SEARCHES)]

    type_and_submit_query(driver, "beach")
    wait_for_photos(driver, "grass", "coins")
    driver.press_keys("Ctrl+Shift+S")
    answer_name_dialog(driver, "<i>Sea</i>")
    driver.wait_for_value(list_searches, [("<i>Sea</i>", "beach")])

    search_box.submit_query("cat")
    wait_for_photos(driver, "cat")
    driver.click_sidebar_node(NodeKind.SAVED_SEARCH, "<i>Sea</i>")
    wait_for_photos(driver, "grass", "coins")
    assert search_box.text() == "beach"
    assert driver.window.browser.title_label.text() == "<i>Sea</i>"

    driver.library.tags.rename_tag(driver.get_tag_id("beach"), "strand")
    driver.wait_for_value(lambda: search_box.submitted_query, 'tag:"strand"')
    driver.click_sidebar_node(NodeKind.VIEW, PhotoView.ALL)
    wait_for_all_photos(driver)

    trigger_saved_search_action(driver, "<i>Sea</i>", action_index=0)  # Rename
    answer_name_dialog(driver, "Sea")
    driver.wait_for_value(list_sidebar_names, ["Sea"])

    search_box.submit_query("cat")
    wait_for_photos(driver, "cat")
    driver.click_widget(search_box.status_line.save_button)
    answer_name_dialog(driver, "sea")
    driver.answer_message_box("Replace")
    driver.wait_for_value(list_searches, [("sea", "cat")])

    trigger_saved_search_action(driver, "sea", action_index=1)  # Delete
    driver.answer_message_box("Delete")
    driver.wait_for_value(list_searches, [])
    driver.wait_for_value(sidebar.get_selected_keys, [ALL_PHOTOS_KEY])


def test_semantic_and_similarity_search_with_real_model(open_idle_window, tagged_session):
    driver = open_idle_window(tagged_session)
    sort_combo, status_line = driver.window.browser.sort_combo, driver.window.search_box.status_line
    type_and_submit_query(driver, '"a tabby with green eyes" OR rating:0')
    driver.wait_for_value(
        lambda: (driver.get_photo_names()[0], status_line.status_label.text(), sort_combo.currentText()),
        ("cat", "", "Best match"),
    )
    assert status_line.description_label.text() == "“a tabby with green eyes” by meaning or unrated"

    sort_combo.setFocus()
    driver.press_keys("Up", "Up")  # "By confidence", then "By name"
    driver.wait_for_value(driver.get_photo_names, sorted(driver.get_photo_names()))

    driver.window.workspace.focus_photos()
    driver.press_keys("End", "Ctrl+L")
    driver.wait_for_value(status_line.description_label.text, "Like “rocket.jpg”")
    driver.wait_for_value(lambda: driver.get_photo_names()[0], "rocket")
    assert len(driver.grid.photo_ids) < SAMPLE_PHOTO_COUNT
