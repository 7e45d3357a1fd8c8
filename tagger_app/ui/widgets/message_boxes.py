"""Plain-text message boxes that do not block the caller."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox, QWidget

from tagger_app.text import make_printable
from tagger_app.ui.widgets.factories import escape_caption


def create_message_box(parent: QWidget | None, text: str) -> QMessageBox:
    """Create a message box without buttons, and do not show it yet.

    It has no informative text, because Qt would interpret markup there.
    """
    message_box = QMessageBox(parent)
    message_box.setWindowTitle("Tagger")
    message_box.setTextFormat(Qt.TextFormat.PlainText)
    message_box.setText(make_printable(text))
    message_box.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    return message_box


def show_message(parent: QWidget | None, text: str) -> QMessageBox:
    """Open a message box with an OK button, and return it immediately."""
    message_box = create_message_box(parent, text)
    message_box.addButton("OK", QMessageBox.ButtonRole.AcceptRole)
    message_box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    message_box.open()
    return message_box


def ask_confirmation(
    parent: QWidget,
    text: str,
    confirm_text: str,
    on_confirm: Callable[[], object],
    *,
    is_destructive: bool = False,
) -> QMessageBox:
    """Open a message box with a `confirm_text` button and a Cancel button, and return it immediately.

    The first button calls `on_confirm`. With `is_destructive`, it is red and Cancel is the default.
    """
    message_box = create_message_box(parent, text)
    confirm_button = message_box.addButton(escape_caption(confirm_text), QMessageBox.ButtonRole.AcceptRole)
    cancel_button = message_box.addButton("Cancel", QMessageBox.ButtonRole.RejectRole)
    confirm_button.setProperty("role", "danger" if is_destructive else "primary")
    confirm_button.style().polish(confirm_button)
    message_box.setDefaultButton(cancel_button if is_destructive else confirm_button)
    confirm_button.clicked.connect(lambda: on_confirm())
    message_box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    message_box.open()
    return message_box
