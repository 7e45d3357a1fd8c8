"""The browser: the grid of photos that match the filter and query, with its header and empty state."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QEvent, QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QComboBox, QFrame, QLabel, QSlider, QStackedWidget, QWidget

from tagger_app.catalog.database import Change
from tagger_app.catalog.photos.store import PhotoFilter, Sort
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.errors import TaggerError
from tagger_app.library import Library
from tagger_app.text import format_count, make_printable
from tagger_app.ui.grid.view import PhotoGrid
from tagger_app.ui.icons import load_app_icon
from tagger_app.ui.live_query import DISPLAYED_CHANGES, LiveQuery
from tagger_app.ui.photo_text import get_photo_datetime
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import ElidedLabel, create_button, create_label
from tagger_app.ui.widgets.layouts import create_column, create_frame, create_row

SORT_LABELS = {
    Sort.NEWEST: "Newest first",
    Sort.OLDEST: "Oldest first",
    Sort.NAME: "By name",
    Sort.CONFIDENCE: "By confidence",
}
RELEVANCE_LABEL = "Best match"  # offered after `SORT_LABELS`, only for a ranked query
WELCOME_TEXT = (
    "Add a folder, and Tagger tags the photos in it. Correct what it gets wrong, and it learns your way.\n\n"
    "Your photos never leave this computer."
)
EMPTY_TEXTS_BY_VIEW = {
    PhotoView.UNREVIEWED: "Every photo has been reviewed.",
    PhotoView.REVIEWED: "Select a photo and choose “Looks right” once its tags are correct.",
    PhotoView.UNTAGGED: "Every photo has a tag.",
    PhotoView.UNREADABLE: "Every file could be read.",
}
DEFAULT_EMPTY_TEXT = "Photos appear here as they are found in your folders."
MIN_CELL_WIDTH = 100
DEFAULT_CELL_WIDTH = 180
MAX_CELL_WIDTH = 420
CELL_WIDTH_STEP = 40
FADE_MARGIN_CELL_COUNT = 500  # outdated photos are faded only within this many cells of the viewport

# Keys in window.ini.
SORT_PREFERENCE = "sort"
CELL_WIDTH_PREFERENCE = "side"


class _PhotoRequest(NamedTuple):
    """The criteria for a list of photos."""

    photo_filter: PhotoFilter
    query: str

    def matches_except_for_sort(self, other: _PhotoRequest) -> bool:
        resorted_filter = replace(self.photo_filter, sort=other.photo_filter.sort)
        return _PhotoRequest(resorted_filter, self.query) == other


class _PhotoList(NamedTuple):
    """The photos that match a request, and whether the library has any root directory at all."""

    photo_ids: list[int]
    has_roots: bool


class EmptyState(QFrame):
    """Replaces the grid when there are no photos, with either the welcome screen or a message."""

    add_directory_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("canvas")
        self.title_label = create_label(role="title")
        self.text_label = create_label(role="dim", should_wrap=True)
        self.text_label.setFixedWidth(360)
        self.add_button = create_button(
            "Add a folder…", self.add_directory_requested.emit, "primary", "add_folder"
        )
        logo_label = QLabel()
        logo_label.setPixmap(load_app_icon().pixmap(96, 96))
        drop_hint_label = create_label("or drop one on this window", "dim")
        self._welcome_widgets = (logo_label, self.add_button, drop_hint_label)
        for label in (logo_label, self.title_label, self.text_label, drop_hint_label):
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        widgets = (logo_label, self.title_label, self.text_label, self.add_button, drop_hint_label)
        centered_rows = [create_row(None, widget, None) for widget in widgets]
        self.setLayout(create_column(None, *centered_rows, None, spacing=14))

    def show_welcome(self) -> None:
        """Show the introduction, with the logo and the button that adds the first directory."""
        self.show_message("Welcome to Tagger", WELCOME_TEXT)
        for widget in self._welcome_widgets:
            widget.show()

    def show_message(self, title: str, text: str) -> None:
        self.title_label.setText(title)
        self.text_label.setText(make_printable(text))
        for widget in self._welcome_widgets:
            widget.hide()


class Browser(QWidget):
    """Lists the photos that match `photo_filter` and `query`, and follows changes to the catalog.

    If an update would move photos while the user is working in the grid, it stays pending, and a refresh
    button applies it.
    """

    photos_listed = Signal()  # after every load, including a pending or failed one

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        saved_sort = session.preferences.value(SORT_PREFERENCE)
        self.photo_filter = PhotoFilter(sort=Sort(saved_sort) if saved_sort in list(Sort) else Sort.NEWEST)
        self.query = ""
        self.has_roots = True
        self._is_sorted_by_relevance = False
        self._pending_ids: list[int] | None = None
        self._displayed_request: _PhotoRequest | None = None  # None makes the next result replace the grid
        self.grid = PhotoGrid(session)
        self.empty_state = EmptyState()
        self.title_label = ElidedLabel("heading")
        self.count_label = ElidedLabel("dim")
        self.month_label = ElidedLabel("dim")
        self.refresh_button = create_button("Refresh", self.apply_pending_photos, "flat", "refresh")
        self.refresh_button.setToolTip(
            "The list has changed. It waits, so that nothing moves under you. (F5)"
        )
        self.sort_combo = _create_sort_combo(self.photo_filter.sort)
        self.cell_width_slider = _create_cell_width_slider()
        self._page_stack = QStackedWidget()
        self._page_stack.addWidget(self.grid)
        self._page_stack.addWidget(self.empty_state)
        self._header = self._create_header()
        self._layout = create_column(self._header, self._page_stack, spacing=0)
        self.setLayout(self._layout)
        self.refresh_button.hide()
        self._live_query = LiveQuery(
            session,
            self,
            DISPLAYED_CHANGES,
            self._build_request,
            self._on_photos_loaded,
            self._on_load_failed,
        )
        self.sort_combo.currentIndexChanged.connect(self._on_sort_index_changed)
        self.cell_width_slider.valueChanged.connect(self._set_cell_width)
        saved_cell_width = session.preferences.value(CELL_WIDTH_PREFERENCE, DEFAULT_CELL_WIDTH, int)
        self.cell_width_slider.setValue(int(str(saved_cell_width)))
        self.grid.selection_changed.connect(self._update_count_label)
        self.grid.thumbnail_cache.tiles_loaded.connect(self._update_month_label)
        self.grid.visible_photos_changed.connect(self._update_month_label)
        self.grid.visible_photos_changed.connect(self._prioritize_visible_photos)

    def set_filter(self, photo_filter: PhotoFilter, title: str) -> None:
        """List the photos that match `photo_filter` under `title`, keeping the current sort order."""
        self.photo_filter = replace(photo_filter, sort=self.photo_filter.sort)
        self.title_label.setText(title)
        self._live_query.refresh()

    def insert_below_header(self, widget: QWidget) -> None:
        self._layout.insertWidget(1, widget)

    def set_query(self, query: str, *, is_ranked: bool = False) -> None:
        """List the photos that match `query`. If `is_ranked`, offer and select the sort by relevance."""
        self.query = query
        self._is_sorted_by_relevance = is_ranked
        with QSignalBlocker(self.sort_combo):
            self.sort_combo.removeItem(len(SORT_LABELS))
            if is_ranked:
                self.sort_combo.addItem(RELEVANCE_LABEL)
            self.sort_combo.setCurrentText(
                RELEVANCE_LABEL if is_ranked else SORT_LABELS[self.photo_filter.sort]
            )
        self.reload_photos()

    def set_sort(self, sort: Sort) -> None:
        """Sort the photos by `sort` instead of by the previous order or by relevance, and save the choice."""
        if self._is_sorted_by_relevance:
            self._is_sorted_by_relevance = False
            self._displayed_request = None
        if sort is not self.photo_filter.sort or self._displayed_request is None:
            self.photo_filter = replace(self.photo_filter, sort=sort)
            self.sort_combo.setCurrentText(SORT_LABELS[sort])
            self._session.preferences.setValue(SORT_PREFERENCE, sort.value)
            self._live_query.refresh()

    def adjust_cell_width(self, delta_pixels: int) -> None:
        self.cell_width_slider.setValue(self.cell_width_slider.value() + delta_pixels)

    def reload_photos(self) -> None:
        """Load the list again and show it from the top, as after a change that the user asked for."""
        self._displayed_request = None
        self._live_query.refresh()

    def apply_pending_photos(self) -> None:
        """Show the pending list, if there is one, keeping the selection and scroll position."""
        if self._pending_ids is not None:
            self._show_photos(self._pending_ids, keep_position=True)

    def leaveEvent(self, _event: QEvent) -> None:
        """Retry the pending list, which may have been waiting only for the pointer to leave."""
        if self._pending_ids is not None:
            self._show_or_defer_update(self._pending_ids)

    def _create_header(self) -> QWidget:
        layout = create_row(
            self.title_label,
            self.count_label,
            self.month_label,
            None,
            self.refresh_button,
            self.sort_combo,
            self.cell_width_slider,
            spacing=10,
        )
        layout.setContentsMargins(12, 6, 14, 6)
        return create_frame("canvas", layout)

    def _on_sort_index_changed(self, index: int) -> None:
        if index < len(SORT_LABELS):
            self.set_sort(list(SORT_LABELS)[index])
        else:
            self.set_query(self.query, is_ranked=True)

    def _set_cell_width(self, cell_width: int) -> None:
        self.grid.set_cell_width(cell_width)
        self._session.preferences.setValue(CELL_WIDTH_PREFERENCE, cell_width)

    def _prioritize_visible_photos(self, photo_ids: list[int]) -> None:
        """Have the scheduler tag `photo_ids` before the other photos."""
        self._session.library.scheduler.visible_photo_ids = photo_ids

    def _build_request(self) -> Callable[[], _PhotoList]:
        """Return the read for the current criteria, and watch only the changes that can affect its result."""
        photo_filter = self.photo_filter
        depends_on_tags = bool(
            self.query
            or photo_filter.tag_ids
            or photo_filter.view is not PhotoView.ALL
            or photo_filter.sort is Sort.CONFIDENCE
        )
        self._live_query.watched_changes = DISPLAYED_CHANGES if depends_on_tags else Change.PHOTOS
        request = _PhotoRequest(photo_filter, self.query)
        return partial(_load_photo_list, self._session.library, request, self._is_sorted_by_relevance)

    def _on_photos_loaded(self, photo_list: _PhotoList) -> None:
        """Show the result at once if the filter or query has changed. Otherwise it may be kept pending."""
        self.has_roots = photo_list.has_roots
        previous_request = self._displayed_request
        request = self._displayed_request = _PhotoRequest(self.photo_filter, self.query)
        if previous_request == request:
            self._show_or_defer_update(photo_list.photo_ids)
        else:
            is_resorted = previous_request is not None and previous_request.matches_except_for_sort(request)
            self._show_photos(photo_list.photo_ids, keep_position=is_resorted and bool(self.grid.selection))
            if self.grid.selection:
                self.grid.scroll_to_index(self.grid.selection.current_index)
        self.photos_listed.emit()

    def _on_load_failed(self, error: TaggerError) -> None:
        self._displayed_request = None
        self._show_photos([], keep_position=False)
        self.empty_state.show_message("No photos to show", str(error))
        self.photos_listed.emit()

    def _show_or_defer_update(self, photo_ids: list[int]) -> None:
        """Show an updated list, or keep it pending and fade the photos that it no longer contains."""
        if not self._should_defer_update(photo_ids):
            self._show_photos(photo_ids, keep_position=True)
            return
        self._pending_ids = photo_ids
        visible_range = self.grid.get_visible_range()
        start = max(0, visible_range.start - FADE_MARGIN_CELL_COUNT)
        nearby_ids = self.grid.photo_ids[start : visible_range.stop + FADE_MARGIN_CELL_COUNT]
        self.grid.set_faded_photos(set(nearby_ids).difference(photo_ids))
        added_count = len(photo_ids) - len(self.grid.photo_ids)
        self.refresh_button.setText(f"Show {added_count:,} more" if added_count > 0 else "Refresh")
        self.refresh_button.show()

    def _should_defer_update(self, photo_ids: list[int]) -> bool:
        """Return whether showing `photo_ids` would disturb a grid that is hovered, scrolled or selected in.

        It would if a visible cell changes, or if the list changes at all while several photos are selected.
        """
        grid = self.grid
        is_in_use = grid.selection or grid.underMouse() or grid.verticalScrollBar().value()
        if not is_in_use:
            return False
        visible_range = grid.get_visible_range()
        visible_slice = slice(visible_range.start, visible_range.stop)
        if photo_ids[visible_slice] != grid.photo_ids[visible_slice]:
            return True
        return len(grid.selection) > 1 and photo_ids != grid.photo_ids

    def _show_photos(self, photo_ids: list[int], *, keep_position: bool) -> None:
        """Put `photo_ids` into the grid, discarding any pending list, or show the empty state."""
        self._pending_ids = None
        self.refresh_button.hide()
        if keep_position and photo_ids == self.grid.photo_ids:
            self.grid.set_faded_photos(())
        else:
            self.grid.set_photos(photo_ids, keep_position=keep_position)
        self._header.setVisible(self.has_roots)
        had_focus = self._page_stack.isAncestorOf(self.window().focusWidget())
        page = self.grid if photo_ids else self.empty_state
        self._page_stack.setCurrentWidget(page)
        if had_focus:
            page.setFocus()
        self._update_count_label()
        self._update_month_label()
        self._update_empty_state()

    def _update_empty_state(self) -> None:
        """Choose the text that explains an empty list under the current criteria."""
        if not self.has_roots:
            self.empty_state.show_welcome()
        elif self.query or self.photo_filter.tag_ids:
            advice = "Try fewer words, or choose “All photos” on the left."
            self.empty_state.show_message("No photos match", advice)
        else:
            text = EMPTY_TEXTS_BY_VIEW.get(self.photo_filter.view, DEFAULT_EMPTY_TEXT)
            self.empty_state.show_message("No photos here", text)

    def _update_month_label(self) -> None:
        """Show the month of the first visible photo, while the photos are sorted by date."""
        visible_range = self.grid.get_visible_range()
        is_date_sort = self.photo_filter.sort in (Sort.NEWEST, Sort.OLDEST)
        if not visible_range or self._is_sorted_by_relevance or not is_date_sort:
            self.month_label.clear()
            return
        first_tile = self.grid.thumbnail_cache.get_tile(self.grid.photo_ids[visible_range.start])
        if first_tile and first_tile.photo:
            self.month_label.setText(f"·   {get_photo_datetime(first_tile.photo):%B %Y}")

    def _update_count_label(self) -> None:
        total_text = format_count(len(self.grid.photo_ids), "photo")
        selected_count = len(self.grid.selection)
        if selected_count > 1:
            self.count_label.setText(f"{selected_count:,} of {total_text} selected")
        else:
            self.count_label.setText(total_text)


def _load_photo_list(library: Library, request: _PhotoRequest, sort_by_relevance: bool) -> _PhotoList:
    photo_ids = library.find_photos(request.query, request.photo_filter, sort_by_relevance=sort_by_relevance)
    return _PhotoList(photo_ids, has_roots=bool(library.roots.list_roots()))


def _create_sort_combo(initial_sort: Sort) -> QComboBox:
    combo = QComboBox()
    combo.setAccessibleName("Sort order")
    combo.addItems(list(SORT_LABELS.values()))
    combo.setCurrentText(SORT_LABELS[initial_sort])
    return combo


def _create_cell_width_slider() -> QSlider:
    slider = QSlider(Qt.Orientation.Horizontal)
    slider.setAccessibleName("Thumbnail size")
    slider.setToolTip("Thumbnail size")
    slider.setRange(MIN_CELL_WIDTH, MAX_CELL_WIDTH)
    slider.setSingleStep(CELL_WIDTH_STEP // 2)
    slider.setPageStep(CELL_WIDTH_STEP)
    slider.setFixedWidth(96)
    return slider
