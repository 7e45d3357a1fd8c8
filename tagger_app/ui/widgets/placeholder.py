"""The message that a page displays instead of its photos."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame

from tagger_app.errors import TaggerError
from tagger_app.text import make_printable
from tagger_app.ui.widgets.factories import create_button, create_label, escape_caption
from tagger_app.ui.widgets.layouts import create_column, create_row
from tagger_app.ui.widgets.progress_bar import ProgressBar


class Placeholder(QFrame):
    """A centered message with an optional button, for a page's loading, empty and error states."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("canvas")
        self._button_callback: Callable[[], object] | None = None
        self.heading_label = create_label(role="heading", should_wrap=True)
        self.detail_label = create_label(role="dim", should_wrap=True)
        for label in (self.heading_label, self.detail_label):
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.progress_bar = ProgressBar("Progress")
        self.button = create_button("", self._on_button_clicked)
        self.setLayout(
            create_column(
                None,
                self.heading_label,
                self.detail_label,
                create_row(None, self.progress_bar, None),
                create_row(None, self.button, None),
                None,
                margin=24,
            )
        )
        self.show_message("")

    def show_message(
        self,
        heading: str,
        detail: str = "",
        button_text: str = "",
        on_click: Callable[[], object] | None = None,
    ) -> None:
        """Replace the message. The progress bar, and each label or button whose text is empty, is hidden."""
        self.heading_label.setText(make_printable(heading))
        self.detail_label.setText(make_printable(detail))
        self.button.setText(escape_caption(button_text))
        self._button_callback = on_click
        self.heading_label.setVisible(bool(heading))
        self.detail_label.setVisible(bool(detail))
        self.button.setVisible(bool(button_text))
        self.progress_bar.hide()

    def show_loading(self, text: str) -> None:
        """Display `text`, which says what is being loaded, without a heading."""
        self.show_message("", text)

    def show_error(self, error: TaggerError, on_retry: Callable[[], object]) -> None:
        """Display `error` with a button that calls `on_retry`."""
        self.show_message("That did not work", str(error), "Try again", on_retry)

    def _on_button_clicked(self) -> None:
        if self._button_callback:
            self._button_callback()
