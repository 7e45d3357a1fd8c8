"""A driver that operates the main window through simulated mouse and keyboard input."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QContextMenuEvent, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit, QMessageBox

from tagger_app.ui.browser.sidebar_nodes import NodeKey, NodeKind

NO_MODIFIER = Qt.KeyboardModifier.NoModifier


class WindowDriver:
    """Sends input to a `MainWindow`, and looks up the state that tests assert on.

    Photos are identified by their file name without its extension, and tags by their name.
    """

    def __init__(self, qtbot, window):
        self.qtbot = qtbot
        self.window = window
        self.library = window.session.library
        self.grid = window.browser.grid
        self.tag_editor = window.details_panel.tag_editor
        self.tag_list = self.tag_editor.tag_list

    def wait_until(self, predicate, timeout_seconds=20):
        """Process events until `predicate()` is truthy."""
        self.qtbot.waitUntil(lambda: bool(predicate()), timeout=timeout_seconds * 1000)

    def wait_for_value(self, get_value, expected, timeout_seconds=30):
        """Process events until `get_value()` equals `expected`. A timeout reports the last value."""

        def assert_expected_value():
            actual = get_value()
            assert actual == expected, f"got {actual!r}, expected {expected!r}"

        self.qtbot.waitUntil(assert_expected_value, timeout=timeout_seconds * 1000)

    def get_photo_names(self, photo_ids=None):
        """Return the names of `photo_ids`, or by default of the photos in the grid, in order."""
        if photo_ids is None:
            photo_ids = self.grid.photo_ids
        paths_by_id = self.library.photos.get_paths(photo_ids)
        return [Path(paths_by_id[photo_id]).stem for photo_id in photo_ids]

    def get_photo_id(self, photo_name):
        photo_ids = self.library.photos.list_ids()
        return photo_ids[self.get_photo_names(photo_ids).index(photo_name)]

    def get_tag_id(self, tag_name):
        return self.library.tags.get_tree().resolve_tag(tag_name).id

    def get_stored_state(self, photo_name, tag_name):
        """Return the `TagState` of a tag on a photo as the catalog has it, whatever the window shows."""
        photo_id = self.get_photo_id(photo_name)
        tags_by_photo = self.library.photos.get_requested_tags([photo_id], [self.get_tag_id(tag_name)], {})
        return tags_by_photo[photo_id][0].state

    def get_tag_rows(self):
        """Return the rows of the details panel's tag list by tag name, in display order."""
        return {row.name: row for row in self.tag_list.rows}

    def click_widget(self, widget, position=None, modifiers=NO_MODIFIER):
        """Left-click `widget` at `position`, by default its center."""
        position = position or widget.rect().center()
        self.qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, modifiers, position)

    def move_pointer(self, widget, position):
        """Move the pointer to `position` in `widget`, via the window, so that it gets enter events."""
        QTest.mouseMove(self.window.windowHandle(), widget.mapTo(self.window, position))

    def select_photo(self, photo_name, modifiers=NO_MODIFIER):
        """Click a photo in the grid, and wait until the details panel has loaded its tags."""
        index = self.grid.photo_ids.index(self.get_photo_id(photo_name))
        self.click_widget(self.grid.viewport(), self.grid.get_cell_rect(index).center(), modifiers)
        self.wait_until(lambda: self.tag_editor.is_ready)

    def click_tag_button(self, tag_name, button_state):
        """Click a tag's confirm or reject button. `button_state` is `TagState.CONFIRMED` or `REJECTED`."""
        row_index = list(self.get_tag_rows()).index(tag_name)
        button_rect = self.tag_list.get_button_rect(row_index, button_state)
        self.click_widget(self.tag_list.viewport(), button_rect.center())

    def click_sidebar_node(self, kind, value, modifiers=NO_MODIFIER):
        """Wait for the sidebar to list `NodeKey(kind, value)`, click its row and return the position."""
        sidebar, key = self.window.sidebar, NodeKey(NodeKind(kind), value)
        self.wait_until(lambda: sidebar.reveal_item(key) is not None)
        position = sidebar.visualItemRect(sidebar.reveal_item(key)).center()
        self.click_widget(sidebar.viewport(), position, modifiers)
        return position

    def open_sidebar_menu(self, kind, value):
        """Select the sidebar row of `NodeKey(kind, value)` and open its context menu."""
        position = self.click_sidebar_node(kind, value)
        viewport = self.window.sidebar.viewport()
        event = QContextMenuEvent(QContextMenuEvent.Reason.Mouse, position, viewport.mapToGlobal(position))
        QApplication.sendEvent(viewport, event)

    def press_keys(self, *shortcuts):
        """Press each of `shortcuts`, such as "Ctrl+Z" or "Esc", in turn."""
        for shortcut in shortcuts:
            combination = QKeySequence(shortcut)[0]
            self.qtbot.keyClick(_get_keyboard_target(), combination.key(), combination.keyboardModifiers())

    def type_text(self, text):
        """Type `text` one character at a time, following the focus as it moves."""
        for character in text:
            self.qtbot.keyClicks(_get_keyboard_target(), character)

    def click_menu_item(self, menu, text):
        """Open `menu` and click the action labeled `text`, which omits the `&` of its mnemonic."""
        menu.popup(self.window.pos())
        action = next(action for action in menu.actions() if action.text().replace("&", "") == text)
        self.click_widget(menu, menu.actionGeometry(action).center())

    def wait_for_dialog(self, dialog_class=QMessageBox):
        """Wait until the active modal widget is a `dialog_class`, and return it."""
        self.wait_until(lambda: isinstance(QApplication.activeModalWidget(), dialog_class))
        return QApplication.activeModalWidget()

    def answer_message_box(self, button_text):
        """Wait for a message box, click its button labeled `button_text` and return its message."""
        message_box = self.wait_for_dialog()
        message = message_box.text()
        self.click_widget(next(button for button in message_box.buttons() if button.text() == button_text))
        self.window.activateWindow()
        self.wait_until(self.window.isActiveWindow)
        return message

    def choose_path(self, path):
        """Wait for a file dialog, enter `path` and accept it."""
        dialog = self.wait_for_dialog(QFileDialog)
        dialog.findChild(QLineEdit).setText(str(path))
        dialog.accept()


def _get_keyboard_target():
    """Return the widget that receives key events: an open popup, or else the focused widget."""
    return QApplication.activePopupWidget() or QApplication.focusWidget()
