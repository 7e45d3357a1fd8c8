"""Behavior common to all pages: lazy import, and opening from the menu."""

import subprocess
import sys

from PySide6.QtWidgets import QApplication

from tagger_app.ui.browser.sidebar_nodes import SidebarSection


def test_main_window_imports_neither_pages_nor_pyqtgraph():
    script = "import sys, tagger_app.ui.main_window; print(*sys.modules)"
    imported_modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "tagger_app.ui.navigator" in imported_modules
    assert not imported_modules & {"pyqtgraph", "tagger_app.ui.widgets.page"}


def test_menu_mnemonics_and_open_page_suppress_photo_shortcuts(driver):
    driver.select_photo("cat")
    driver.wait_until(lambda: driver.window.sidebar.get_section_nodes(SidebarSection.DIRECTORIES))
    driver.press_keys("Alt+F", "R")  # outside a menu, R marks the selected photo as reviewed
    assert QApplication.activePopupWidget().title() == "&Remove folder"

    driver.press_keys("Esc", "Esc", "Esc", "Alt+L", "T")
    assert [page.accessibleName() for page in driver.window.navigator.pages] == ["Review by tag"]
    driver.press_keys("Ctrl+L")  # would search for photos like the selection, which the page now covers
    assert driver.window.search_box.text() == ""
    assert driver.library.annotations.count_since_training() == 0
