"""The base class of the pages that open in place of the photo browser."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence
from PySide6.QtWidgets import QLayout, QLineEdit, QPushButton, QWidget

from tagger_app.catalog.undo import UndoStep
from tagger_app.ui.icons import get_icon
from tagger_app.ui.session import Session
from tagger_app.ui.widgets import factories
from tagger_app.ui.widgets.factories import ButtonRole, ElidedLabel, KeyBinding
from tagger_app.ui.widgets.layouts import LayoutItem, create_bar, create_column


class Page(QWidget):
    """A page with a title and a Back button, which replaces the photo browser until it emits `closed`."""

    closed = Signal()
    review_requested = Signal(int)  # the id of a tag to review
    photos_requested = Signal(int)  # the id of a tag whose photos the browser should list

    def __init__(self, session: Session, title: str) -> None:
        super().__init__(accessibleName=title)
        self.session = session
        self.library = session.library
        self.tag_id = 0  # the tag that the page displays, or 0 for none
        self.title_label = ElidedLabel("heading")
        self.title_label.setText(title)
        self.back_button = self.create_button("Back", self.closed.emit, role="flat")
        self.back_button.setToolTip("Back (Esc)")
        self.back_button.setIcon(get_icon("left", "accent"))

    def build_layout(self, header_items: list[LayoutItem], body: QWidget | QLayout) -> None:
        """Lay out a header bar with the Back button, the title and `header_items`, above `body`."""
        header = create_bar("bar", self.back_button, self.title_label, *header_items)
        layout = create_column(header, body, spacing=0)
        layout.setStretch(1, 1)
        self.setLayout(layout)

    def create_button(
        self,
        text: str,
        on_click: Callable[[], object],
        *keys: KeyBinding,
        role: ButtonRole = "",
        icon_name: str = "",
    ) -> QPushButton:
        """Create a button that does not take the keyboard focus when clicked.

        `keys` are shortcuts, which work while the button is visible and enabled.
        """
        button = factories.create_button(text, on_click, role, icon_name)
        button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        if keys:
            shortcut_action = factories.create_action(button, text, on_click, *keys)
            shortcut_action.setAutoRepeat(False)
            button.setToolTip(shortcut_action.toolTip())
        return button

    def run_default_action(self) -> None:
        """Handle the Enter key. Does nothing unless a subclass overrides it."""

    def on_undone(self, step: UndoStep) -> None:
        """Update the page after the user has undone `step`. Does nothing unless a subclass overrides it."""

    def event(self, event: QEvent) -> bool:
        """Suppress the window's Select All shortcut, which would select photos in the hidden browser."""
        if (
            isinstance(event, QKeyEvent)
            and event.type() == QEvent.Type.ShortcutOverride
            and event.matches(QKeySequence.StandardKey.SelectAll)
        ):
            event.accept()
            return True
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Close the page on Escape. On Enter, click the focused button or else run the default action."""
        focused_widget = self.focusWidget()
        if event.isAutoRepeat():  # a held key must not annotate photos that the user has not seen
            event.ignore()
        elif event.key() == Qt.Key.Key_Escape:
            self.closed.emit()
        elif event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            event.ignore()
        elif isinstance(focused_widget, QPushButton):
            focused_widget.click()
        elif not isinstance(focused_widget, QLineEdit):
            self.run_default_action()
