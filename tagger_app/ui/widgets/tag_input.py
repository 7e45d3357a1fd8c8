"""A text field that completes tag names and synonyms."""

from PySide6.QtCore import QModelIndex, QRect, QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QStandardItem, QStandardItemModel
from PySide6.QtWidgets import QAbstractItemView, QCompleter, QLineEdit

from tagger_app.tag_tree import MAX_NAME_LENGTH, SEPARATOR
from tagger_app.text import normalize_whitespace
from tagger_app.ui.icons import get_icon
from tagger_app.ui.session import Session

MAX_MATCH_COUNT = 8
MAX_POPUP_WIDTH = 420
TAG_ROLE = Qt.ItemDataRole.UserRole  # the value that `tag_chosen` emits for a completion


class TagInput(QLineEdit):
    """A text field with a popup of matching tags. Enter chooses the highlighted one.

    With `can_create`, the popup also offers the typed text as a new tag.
    The field is not cleared after a choice.
    """

    tag_chosen = Signal(object)  # the id of an existing tag (int), or the path of a new one (str)

    def __init__(self, session: Session, placeholder: str = "Add a tag", *, can_create: bool = True) -> None:
        # The text may be a path of several names.
        super().__init__(placeholderText=placeholder, maxLength=4 * MAX_NAME_LENGTH)
        self.setAccessibleName(placeholder)
        self._session = session
        self._can_create = can_create
        self._completions = QStandardItemModel(self)
        self._completer = QCompleter(self._completions, self, maxVisibleItems=MAX_MATCH_COUNT + 1)
        self._completer.setCompletionMode(QCompleter.CompletionMode.UnfilteredPopupCompletion)
        self._completer.setWidget(self)
        self._completer.activated[QModelIndex].connect(self._choose_completion)  # type: ignore[index]
        self.textEdited.connect(self._show_completions)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """On Enter, choose the highlighted completion, or the first one if the popup is closed."""
        popup = self._get_popup()
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.text().strip():
            if not popup.isVisible():
                self._show_completions(self.text())
            self._choose_completion(popup.currentIndex())
            popup.hide()
        else:
            super().keyPressEvent(event)

    def _get_popup(self) -> QAbstractItemView:
        popup = self._completer.popup()
        assert popup is not None
        return popup

    def _show_completions(self, text: str) -> None:
        """Open the popup with the completions of `text`, and highlight the first."""
        popup = self._get_popup()
        self._fill_completions(text)
        popup.setIconSize(QSize(14, 14))
        content_width = popup.sizeHintForColumn(0) + 2 * popup.frameWidth()
        popup_width = min(max(self.width(), content_width), MAX_POPUP_WIDTH)
        self._completer.complete(QRect(0, 0, popup_width, self.height()))
        popup.setCurrentIndex(self._completer.completionModel().index(0, 0))

    def _fill_completions(self, text: str) -> None:
        """List the tags that `text` names in full, then those with a word that starts with `text`.

        Synonyms count as names. With `can_create`, `text` itself is offered last if it names no tag.
        """
        tree = self._session.tag_tree
        photo_counts_by_tag = self._session.library.photos.cached_counts_by_tag
        self._completions.clear()
        for tag_id in tree.rank_completions(text, photo_counts_by_tag)[:MAX_MATCH_COUNT]:
            *ancestor_names, name = tree.get_path(tag_id)
            caption = f"{name}   ({ancestor_names[-1]})" if ancestor_names else name
            self._add_completion("tag", caption, tag_id)
        if self._can_create and text.strip(f" {SEPARATOR}") and not tree.find_tags(text):
            self._add_completion("plus", f"New tag “{normalize_whitespace(text)}”", text)

    def _add_completion(self, icon_name: str, caption: str, tag: int | str) -> None:
        item = QStandardItem(get_icon(icon_name, "dim_text"), caption)
        item.setData(tag, TAG_ROLE)
        self._completions.appendRow(item)

    def _choose_completion(self, index: QModelIndex) -> None:
        """Emit `tag_chosen` for the completion at `index`. An existing tag's name replaces the typed text."""
        tag = index.data(TAG_ROLE)
        if tag is None:
            return
        if tag in self._session.tag_tree:
            self.setText(self._session.tag_tree[tag].name)
        self.tag_chosen.emit(tag)
