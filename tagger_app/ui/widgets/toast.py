"""Transient messages that need no response."""

import logging

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QLabel, QWidget

from tagger_app.text import make_printable

MAX_MESSAGE_COUNT = 3
MIN_DURATION_MS = 2000
DURATION_MS_PER_CHARACTER = 50

log = logging.getLogger(__name__)


class Toast(QLabel):
    """A message that floats above the bottom edge of its parent, and hides after a timeout."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        self.setObjectName("toast")
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setContentsMargins(14, 9, 14, 9)
        self._messages: list[str] = []
        self._hide_timer = QTimer(self, singleShot=True)
        self._hide_timer.timeout.connect(self.hide)
        self.hide()

    def show_message(self, text: str) -> None:
        """Log `text` and display it below the messages that are still visible, without duplicates."""
        log.info("%s", text)
        visible_messages = self._messages if self.isVisible() else []
        self._messages = [*visible_messages, make_printable(text)][-MAX_MESSAGE_COUNT:]
        self.setText("\n".join(dict.fromkeys(self._messages)))
        self._update_position()
        self.show()
        self.raise_()
        self._hide_timer.start(MIN_DURATION_MS + DURATION_MS_PER_CHARACTER * len(text))

    def _update_position(self) -> None:
        """Fit the toast to its text, within half of the parent's width, and center it near the bottom."""
        parent = self.parentWidget()
        assert parent is not None
        text_width = self.fontMetrics().size(0, self.text()).width()
        width = min(text_width + 36, parent.width() // 2)
        height = self.heightForWidth(width)
        self.setGeometry((parent.width() - width) // 2, parent.height() - height - 48, width, height)
