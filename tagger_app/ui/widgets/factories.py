"""Factories for labels, buttons and actions that display arbitrary text literally.

By default, Qt interprets `<b>` as markup and `&` as a mnemonic. Tag names and paths may contain both.
"""

import html
from collections.abc import Callable
from typing import Literal

from PySide6.QtCore import QPoint, QSize, Qt
from PySide6.QtGui import QAction, QKeySequence, QPainter, QPaintEvent
from PySide6.QtWidgets import QLabel, QMenu, QPushButton, QSizePolicy, QToolButton, QWidget

from tagger_app.text import make_printable
from tagger_app.ui.icons import get_icon

type KeyBinding = str | QKeySequence.StandardKey
# A role selects the widget's rules in resources/style.qss. The empty string is the default style.
type LabelRole = Literal["", "title", "heading", "section", "dim", "error"]
type ButtonRole = Literal["", "primary", "danger", "flat"]


def format_tooltip(text: str) -> str:
    """Return rich text that displays `text` literally in a tooltip, or "" if `text` is empty."""
    if not text:
        return ""
    return f'<p style="white-space: pre-wrap">{html.escape(make_printable(text))}</p>'


def escape_caption(text: str) -> str:
    """Return `text` with `&` escaped and whitespace collapsed, for a menu item or a button.

    A menu would display the text after a tab character as a shortcut.
    """
    return " ".join(make_printable(text).split()).replace("&", "&&")


class ElidedLabel(QLabel):
    """A single-line label that elides its text instead of widening its window."""

    def __init__(
        self, role: LabelRole = "", elide_mode: Qt.TextElideMode = Qt.TextElideMode.ElideRight
    ) -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self._elide_mode = elide_mode
        self.setProperty("role", role)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)

    def setText(self, text: str) -> None:
        """Display `text` on one line, and in full as the tooltip."""
        super().setText(" ".join(make_printable(text).splitlines()))
        self.setToolTip(format_tooltip(text))

    def minimumSizeHint(self) -> QSize:
        """Allow any width, however long the text is."""
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, _event: QPaintEvent) -> None:
        """Draw the text, elided to the current width."""
        text_rect = self.contentsRect()
        elided_text = self.fontMetrics().elidedText(self.text(), self._elide_mode, text_rect.width() + 1)
        with QPainter(self) as painter:
            painter.drawText(text_rect, self.alignment(), elided_text)


def create_label(text: str = "", role: LabelRole = "", *, should_wrap: bool = False) -> QLabel:
    """Create a plain-text label with the style of `role`."""
    label = QLabel(make_printable(text), textFormat=Qt.TextFormat.PlainText, wordWrap=should_wrap)
    label.setProperty("role", role)
    return label


def create_dim_label(text: str = "") -> ElidedLabel:
    """Create a single-line, elided label in the secondary text color."""
    label = ElidedLabel("dim")
    label.setText(text)
    return label


def create_button(
    text: str, on_click: Callable[[], object], role: ButtonRole = "", icon_name: str = ""
) -> QPushButton:
    """Create a push button that calls `on_click` without arguments.

    `icon_name` is the stem of a file in resources/icons.
    """
    button = QPushButton(escape_caption(text), autoDefault=False)
    button.setProperty("role", role)
    if icon_name:
        button.setIcon(get_icon(icon_name, "on_accent" if role == "primary" else "text"))
    button.clicked.connect(lambda: on_click())  # the lambda drops Qt's `checked` argument
    return button


def create_action(
    owner: QWidget, text: str, on_trigger: Callable[[], object], *keys: KeyBinding, icon_name: str = ""
) -> QAction:
    """Create an action that calls `on_trigger` without arguments, and add it to `owner`.

    `text` is not escaped, so it may mark a mnemonic with `&` and must not be user input.
    `keys` are the action's shortcuts, which work anywhere in the window of `owner`.
    """
    action = QAction(text, owner)
    action.setShortcuts(_expand_key_bindings(keys))
    shortcut_text = action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
    if shortcut_text:
        action.setToolTip(f"{action.iconText()} ({shortcut_text})")
    if icon_name:
        action.setIcon(get_icon(icon_name))
        action.setIconVisibleInMenu(False)
    action.triggered.connect(lambda: on_trigger())  # the lambda drops Qt's `checked` argument
    owner.addAction(action)
    return action


def create_tool_button(action: QAction, *, has_text: bool = False) -> QToolButton:
    """Create a tool button for `action`. With `has_text`, it shows the action's text beside the icon."""
    button = QToolButton()
    button.setAccessibleName(action.iconText())
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    button.setDefaultAction(action)
    button.setIconSize(QSize(18, 18))
    if has_text:
        button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
    return button


def show_context_menu(menu: QMenu, global_position: QPoint) -> None:
    """Show `menu` unless it is empty, and delete it afterwards."""
    menu.aboutToHide.connect(menu.deleteLater)
    if menu.isEmpty():
        menu.deleteLater()
    else:
        menu.popup(global_position)


def _expand_key_bindings(keys: tuple[KeyBinding, ...]) -> list[QKeySequence]:
    """Return the distinct key sequences of `keys`. A standard key may have several on this platform."""
    sequences_by_text = {}
    for key in keys:
        sequences = [QKeySequence(key)] if isinstance(key, str) else QKeySequence.keyBindings(key)
        for sequence in sequences:
            sequences_by_text[sequence.toString()] = sequence
    return list(sequences_by_text.values())
