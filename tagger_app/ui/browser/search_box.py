"""The search field with its completions, and the status line that describes the query."""

from functools import partial

from PySide6.QtCore import QEvent, QModelIndex, Qt, QTimer, Signal
from PySide6.QtGui import QKeyEvent, QStandardItem, QStandardItemModel
from PySide6.QtWidgets import QCompleter, QFrame, QHeaderView, QLineEdit, QTreeView

from tagger_app.errors import TaggerError
from tagger_app.jobs.search import QuerySummary
from tagger_app.query.completer import MAX_COMPLETIONS, Completion
from tagger_app.query.nodes import QueryError
from tagger_app.ui import theme
from tagger_app.ui.icons import get_icon
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import ElidedLabel, create_button, create_label, format_tooltip
from tagger_app.ui.widgets.layouts import create_row

TYPING_DEBOUNCE_MS = 250  # the query is parsed once typing has paused for this long
MIN_WORDS_TO_PRELOAD_MODEL = 3  # fewer words are usually a partly typed tag name
SYNTAX_HELP = """dog beach -person\ttags, each with the tags under it
(cat OR dog) NOT sofa\tAND, OR, NOT and brackets
kids building a sandcastle\tother words search by meaning
date:2024-07  folder:Italy\talso rating:4+  camera:  state:"""

_COMPLETION_REQUEST_KEY = "completions"


class QueryStatusLine(QFrame):
    """Shows the query in plain language, or its error, with a button to save it. Hidden while empty."""

    save_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("canvas")
        self.description_label = ElidedLabel()
        self.description_label.setAccessibleName("How the query was understood")
        self.error_label = ElidedLabel("error")
        self.status_label = create_label(role="dim")
        self.save_button = create_button("Save search…", self.save_requested.emit, "flat")
        layout = create_row(
            self.description_label, self.error_label, self.status_label, None, self.save_button
        )
        layout.setContentsMargins(12, 0, 8, 4)
        self.setLayout(layout)
        self.setMinimumHeight(self.sizeHint().height())  # the grid must not move when the button is hidden
        self.show_status()

    def show_status(self, description: str = "", status: str = "", *, error_message: str = "") -> None:
        """Replace all three texts, hiding the empty ones. Only a query with a `description` can be saved."""
        for label, text in (
            (self.description_label, description),
            (self.status_label, status),
            (self.error_label, error_message),
        ):
            label.setText(text)
            label.setVisible(bool(text))
        self.save_button.setVisible(bool(description))
        self.setVisible(bool(description or status or error_message))


class SearchBox(QLineEdit):
    """A query field that offers completions and previews the query in `status_line` while it is typed.

    Enter submits the query. Tab accepts the first or the highlighted completion, and Enter accepts only a
    highlighted one.
    """

    query_submitted = Signal(str, bool)  # a valid query, and whether it ranks photos by relevance
    photo_focus_requested = Signal()  # after Down or Esc

    def __init__(self, session: Session) -> None:
        super().__init__(placeholderText="Search by tags, or describe a photo")
        self.setAccessibleName("Search")
        self.setClearButtonEnabled(True)
        self.setToolTip(format_tooltip(SYNTAX_HELP))
        self.addAction(get_icon("search", "dim_text"), QLineEdit.ActionPosition.LeadingPosition)
        self.status_line = QueryStatusLine()
        self.submitted_query = ""
        self._session = session
        self._search_service = session.library.search
        self._has_preloaded_model = False
        self._completions: list[Completion] = []
        self._completion_model = QStandardItemModel(0, 2, self)
        self._completer = QCompleter(self._completion_model, self, maxVisibleItems=MAX_COMPLETIONS)
        self._completer.setCompletionMode(QCompleter.CompletionMode.UnfilteredPopupCompletion)
        self._completer.setWidget(self)
        self.completion_popup = QTreeView(rootIsDecorated=False, headerHidden=True)
        self.completion_popup.setAccessibleName("Completions")
        self._completer.setPopup(self.completion_popup)
        self.completion_popup.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self._completer.activated[QModelIndex].connect(self._on_completion_clicked)  # type: ignore[index]
        self._debounce_timer = QTimer(self, singleShot=True, interval=TYPING_DEBOUNCE_MS)
        self._debounce_timer.timeout.connect(self._preview_text)
        self.textEdited.connect(self._on_text_edited)

    def submit_query(self, query: str) -> None:
        """Replace the text with `query` and submit it, as if the user had pressed Enter."""
        self.setText(query)
        self._submit_text()

    def clear_searching_status(self) -> None:
        """Remove "Searching…" from the status line, unless the text was edited after it was submitted."""
        description = self.status_line.description_label.text()
        if self.text() == self.submitted_query and description:
            self.status_line.show_status(description)

    def event(self, event: QEvent) -> bool:
        """Handle key presses here, because Tab never reaches `keyPressEvent`."""
        if (
            isinstance(event, QKeyEvent)
            and event.type() == QEvent.Type.KeyPress
            and self._handle_key(event.key())
        ):
            event.accept()
            return True
        return super().event(event)

    def _handle_key(self, key: int) -> bool:
        """Act on Tab, Enter, Esc or Down, and return whether `key` was consumed."""
        is_popup_open = self.completion_popup.isVisible()
        highlighted_row = self.completion_popup.currentIndex().row() if is_popup_open else -1
        if key == Qt.Key.Key_Tab and is_popup_open:
            self._insert_completion(self._completions[max(highlighted_row, 0)])
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if highlighted_row >= 0:
                self._complete_and_submit(self._completions[highlighted_row])
            else:
                self._submit_text()
        elif key == Qt.Key.Key_Escape and not is_popup_open:
            self.submit_query("")
            self.photo_focus_requested.emit()
        elif key == Qt.Key.Key_Down and not is_popup_open:
            self.photo_focus_requested.emit()
        else:
            return False
        return True

    def _get_text_before_cursor(self) -> str:
        """Return the text up to the cursor, whose position Qt counts in UTF-16 code units."""
        encoded_text = self.text().encode("utf-16-le", "surrogatepass")
        return encoded_text[: 2 * self.cursorPosition()].decode("utf-16-le", "surrogatepass")

    def _on_text_edited(self, text: str) -> None:
        """Request completions and schedule a preview. A blank `text` is submitted, to clear the search."""
        if not text.strip():
            self._submit_text()
            return
        self._debounce_timer.start()
        prefix = self._get_text_before_cursor()
        self._session.submit_read(
            partial(self._search_service.complete_query, prefix),
            partial(self._show_completions, prefix),
            owner=self,
            request_key=_COMPLETION_REQUEST_KEY,
        )

    def _show_completions(self, prefix: str, completions: list[Completion]) -> None:
        """Open the popup with no row highlighted, or hide it if `completions` are empty or out of date."""
        if not (completions and self.hasFocus() and prefix == self._get_text_before_cursor()):
            self.completion_popup.hide()
            return
        self._completions = completions
        self._completion_model.setRowCount(0)
        for completion in completions:
            note_item = QStandardItem(f"  {completion.note}")
            note_item.setForeground(theme.MID_GRAY)
            self._completion_model.appendRow([QStandardItem(completion.label), note_item])
        self._completer.complete()
        self.completion_popup.setCurrentIndex(QModelIndex())

    def _close_completions(self) -> None:
        self.completion_popup.hide()
        self._session.cancel_request(_COMPLETION_REQUEST_KEY, owner=self)

    def _insert_completion(self, completion: Completion) -> None:
        """Replace the text from `completion.start` to the cursor, adding a space after a whole term."""
        start = _count_utf16_units(self.text()[: completion.start])
        self._close_completions()
        self.setSelection(start, self.cursorPosition() - start)
        self.insert(completion.text if _is_field_prefix(completion) else f"{completion.text} ")

    def _complete_and_submit(self, completion: Completion) -> None:
        """Insert `completion` and submit the query, unless it is a field name that still needs a value."""
        self._insert_completion(completion)
        if not _is_field_prefix(completion):
            self._submit_text()

    def _on_completion_clicked(self, model_index: QModelIndex) -> None:
        self._complete_and_submit(self._completions[model_index.row()])

    def _submit_text(self) -> None:
        self._close_completions()
        self._parse_text(is_submitted=True)

    def _preview_text(self) -> None:
        self._parse_text(is_submitted=False)

    def _parse_text(self, *, is_submitted: bool) -> None:
        """Parse the text on a reader thread. A preview has its own request key, so it cancels no search."""
        self._debounce_timer.stop()
        query = self.text()
        self._session.submit_read(
            partial(self._search_service.summarize_query, query),
            partial(self._on_query_parsed, query, is_submitted),
            partial(self._on_query_failed, query, is_submitted),
            owner=self,
            request_key="submit" if is_submitted else "preview",
        )

    def _on_query_parsed(self, query: str, is_submitted: bool, summary: QuerySummary) -> None:
        """Describe a valid `query` in the status line, and emit `query_submitted` if it was submitted."""
        description = summary.description[:1].upper() + summary.description[1:]
        # Clearing the box when no search is active must not reload the photos.
        should_search = is_submitted and bool(description or self.submitted_query)
        if should_search:
            self.submitted_query = query if description else ""
        if query == self.text():
            if description and should_search:
                status = "Searching…"
            elif description and query != self.submitted_query:
                status = "Press Enter to search"
            else:
                status = ""
            self.status_line.show_status(description, status)
        if should_search:
            self.query_submitted.emit(self.submitted_query, summary.is_ranked)
        elif summary.needs_text_model:
            self._preload_text_model(query)

    def _preload_text_model(self, query: str) -> None:
        """Start loading the text model, once, when `query` is long enough to be a search by meaning."""
        if len(query.split()) >= MIN_WORDS_TO_PRELOAD_MODEL and not self._has_preloaded_model:
            self._has_preloaded_model = True
            self._session.submit_read(partial(self._search_service.preload_text_model, query), owner=self)

    def _on_query_failed(self, query: str, is_submitted: bool, error: TaggerError) -> None:
        """Show `error` and select the offending span, or show only a hint if `query` was not submitted."""
        if query != self.text():
            return
        if not is_submitted:  # most queries are invalid while partly typed
            self.status_line.show_status(status=error.reason if isinstance(error, QueryError) else "")
            return
        self.status_line.show_status(error_message=str(error))
        if isinstance(error, QueryError):
            start = _count_utf16_units(query[: error.span.start])
            self.setSelection(start, _count_utf16_units(error.span.text))


def _is_field_prefix(completion: Completion) -> bool:
    """Return whether `completion` is a field name such as `date:`, which still needs its value."""
    return completion.text.endswith(":")


def _count_utf16_units(text: str) -> int:
    """Return the length of `text` as Qt counts it, where an emoji takes two units."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
