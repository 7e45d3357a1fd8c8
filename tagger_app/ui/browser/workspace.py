"""The main page: the sidebar, the browser or viewer, and the details panel, and how they interact."""

from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath

from PySide6.QtCore import QByteArray, QPoint, Qt, Signal
from PySide6.QtWidgets import QMenu, QSplitter, QStackedWidget, QWidget

from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.tag_tree import TagTree
from tagger_app.ui.browser.details_panel import DetailsPanel
from tagger_app.ui.browser.sidebar import Sidebar
from tagger_app.ui.browser.sidebar_nodes import APPEARANCES_BY_VIEW, NodeKey, NodeKind
from tagger_app.ui.browser.view import Browser
from tagger_app.ui.browser.viewer import Viewer
from tagger_app.ui.session import Session
from tagger_app.ui.tag_editor.view import NUMBERED_ROW_COUNT
from tagger_app.ui.widgets.factories import create_action

DEFAULT_PANE_WIDTHS = [220, 730, 330]
MIN_SIDEBAR_WIDTH = 160

# Keys in window.ini.
SPLITTER_PREFERENCE = "splitter"
SIDEBAR_HIDDEN_PREFERENCE = "no_sidebar"
DETAILS_PANEL_HIDDEN_PREFERENCE = "no_panel"


class Workspace(QSplitter):
    """Three panes: `sidebar` filters `browser`, and `details_panel` follows the grid's selection.

    `viewer` replaces `browser` in the middle pane while a photo is open.
    """

    photo_menu_requested = Signal(QPoint)  # a global position; emitted only while photos are selected

    def __init__(
        self,
        session: Session,
        sidebar: Sidebar,
        browser: Browser,
        viewer: Viewer,
        details_panel: DetailsPanel,
    ) -> None:
        super().__init__(handleWidth=1, childrenCollapsible=False)
        self.sidebar = sidebar
        self.browser = browser
        self.viewer = viewer
        self.details_panel = details_panel
        self._session = session
        preferences = session.preferences
        self._is_sidebar_hidden = bool(preferences.value(SIDEBAR_HIDDEN_PREFERENCE, False, bool))
        self._is_details_panel_hidden = bool(preferences.value(DETAILS_PANEL_HIDDEN_PREFERENCE, False, bool))
        self._middle_stack = QStackedWidget()
        self._middle_stack.addWidget(browser)
        self._middle_stack.addWidget(viewer)
        for pane in (sidebar, self._middle_stack, details_panel):
            self.addWidget(pane)
        self.setStretchFactor(self.indexOf(self._middle_stack), 1)
        self.setSizes(DEFAULT_PANE_WIDTHS)
        sidebar.setMinimumWidth(MIN_SIDEBAR_WIDTH)
        self._add_tagging_shortcuts()
        self._connect_signals()

    def restore_pane_widths(self) -> None:
        """Apply the pane widths from the preferences, if any were saved."""
        saved_state = self._session.preferences.value(SPLITTER_PREFERENCE)
        if isinstance(saved_state, QByteArray):
            self.restoreState(saved_state)

    def save_layout(self) -> None:
        """Store the pane widths, and which side panes are hidden, in the preferences."""
        preferences = self._session.preferences
        preferences.setValue(SPLITTER_PREFERENCE, self.saveState())
        preferences.setValue(SIDEBAR_HIDDEN_PREFERENCE, self._is_sidebar_hidden)
        preferences.setValue(DETAILS_PANEL_HIDDEN_PREFERENCE, self._is_details_panel_hidden)

    def apply_sidebar_filter(self) -> None:
        """List the photos that match all selected sidebar rows, under a title that names the rows."""
        tag_tree = self._session.tag_tree
        keys = self.sidebar.get_selected_keys()
        values_by_kind = {key.kind: key.value for key in keys}
        photo_filter = PhotoFilter(
            view=values_by_kind.get(NodeKind.VIEW, PhotoView.ALL),
            tag_ids=tuple(key.value for key in keys if key.kind is NodeKind.TAG and key.value in tag_tree),
            directory=values_by_kind.get(NodeKind.DIRECTORY),
        )
        search_name = values_by_kind.get(NodeKind.SAVED_SEARCH)
        self.browser.set_filter(photo_filter, _format_filter_title(photo_filter, search_name, tag_tree))

    def open_viewer(self) -> None:
        """Show the photo under the grid's cursor, or else the first photo, in the viewer."""
        grid = self.browser.grid
        if grid.photo_ids:
            grid.select_index(grid.selection.current_index)
            self._show_middle_pane(self.viewer)

    def close_viewer(self) -> None:
        if self._middle_stack.currentWidget() is self.viewer:
            self._show_middle_pane(self.browser)

    def focus_photos(self) -> None:
        """Give the keyboard focus to the viewer if it is visible, or else to the grid."""
        photo_widget = self.viewer if self.viewer.isVisible() else self.browser.grid
        photo_widget.setFocus()

    def select_all_photos(self) -> None:
        self.close_viewer()
        self.browser.grid.selectAll()
        self.focus_photos()

    def focus_tag_input(self) -> None:
        """Give the keyboard focus to the "Add a tag" field, showing the details panel if it is hidden."""
        if self._is_details_panel_hidden:
            self.toggle_details_panel()
        self.details_panel.tag_editor.tag_input.setFocus()

    def toggle_sidebar(self) -> None:
        self._is_sidebar_hidden = not self._is_sidebar_hidden
        self._update_pane_visibility()

    def toggle_details_panel(self) -> None:
        self._is_details_panel_hidden = not self._is_details_panel_hidden
        self._update_pane_visibility()

    def on_root_removed(self, root_path: str) -> None:
        """Reload the photos, after dropping a directory filter that lies under `root_path`."""
        directory = self.browser.photo_filter.directory
        if directory and Path(directory).is_relative_to(root_path):
            self.sidebar.deselect_removed_node(NodeKey(NodeKind.DIRECTORY, directory))
        self.browser.reload_photos()

    def _add_tagging_shortcuts(self) -> None:
        """Bind T, R, 1-9 and Ctrl+1-9 while the focus is inside the workspace.

        As shortcuts of menu items, the letters would be taken away from the mnemonics of every open menu.
        """
        tag_list = self.details_panel.tag_editor.tag_list
        callbacks_by_key: dict[str, Callable[[], object]] = {
            "T": self.focus_tag_input,
            "R": self.details_panel.review_photos,
        }
        for row_index in range(NUMBERED_ROW_COUNT):
            callbacks_by_key[f"{row_index + 1}"] = partial(tag_list.toggle_row, row_index)
            callbacks_by_key[f"Ctrl+{row_index + 1}"] = partial(tag_list.confirm_row, row_index)
        for key, callback in callbacks_by_key.items():
            action = create_action(self, "", callback, key)
            action.setAutoRepeat(False)
            action.setShortcutContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)

    def _connect_signals(self) -> None:
        grid, tag_editor = self.browser.grid, self.details_panel.tag_editor
        self._session.tag_tree_changed.connect(self._on_tag_tree_changed)
        self.sidebar.selection_changed.connect(self.apply_sidebar_filter)
        self.browser.photos_listed.connect(self._update_pane_visibility)
        grid.selection_changed.connect(self._show_selection_details)
        grid.photo_opened.connect(self.open_viewer)
        for photo_widget in (grid, self.viewer):
            photo_widget.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
            photo_widget.customContextMenuRequested.connect(partial(self._request_photo_menu, photo_widget))
        self.viewer.closed.connect(self.close_viewer)
        tag_editor.tag_list.region_highlighted.connect(self.viewer.image_view.highlight_region)
        tag_editor.tag_list.menu_requested.connect(self._extend_tag_list_menu)
        tag_editor.typing_finished.connect(self.focus_photos)
        self.details_panel.photo_reviewed.connect(self._select_next_photo)

    def _on_tag_tree_changed(self) -> None:
        """Drop deleted tags from the filter, and reapply it so that the title shows the current names."""
        for tag_id in self.browser.photo_filter.tag_ids:
            if tag_id not in self._session.tag_tree:
                self.sidebar.deselect_removed_node(NodeKey(NodeKind.TAG, tag_id))
        if self.browser.photo_filter.tag_ids:
            self.apply_sidebar_filter()

    def _show_selection_details(self) -> None:
        self.details_panel.set_photos(self.browser.grid.get_selected_ids())

    def _select_next_photo(self) -> None:
        """Advance a single-photo selection by one, and return the focus to the photos."""
        grid = self.browser.grid
        if len(grid.selection) == 1:
            grid.select_index(grid.selection.current_index + 1)
        self.focus_photos()

    def _show_middle_pane(self, widget: QWidget) -> None:
        """Switch to `widget`, the browser or the viewer. The viewer makes the panel's preview redundant."""
        self._middle_stack.setCurrentWidget(widget)
        self.details_panel.set_preview_enabled(widget is self.browser)
        self._update_pane_visibility()
        self.focus_photos()

    def _update_pane_visibility(self) -> None:
        """Show the side panes that the user has not hidden.

        An empty library shows neither, and the viewer hides the sidebar.
        """
        has_roots = self.browser.has_roots
        is_browsing = self._middle_stack.currentWidget() is self.browser
        self.sidebar.setVisible(has_roots and is_browsing and not self._is_sidebar_hidden)
        self.details_panel.setVisible(has_roots and not self._is_details_panel_hidden)

    def _request_photo_menu(self, photo_widget: QWidget, position: QPoint) -> None:
        if self.browser.grid.selection:
            self.photo_menu_requested.emit(photo_widget.mapToGlobal(position))

    def _extend_tag_list_menu(self, menu: QMenu, tag_id: int) -> None:
        """Add a filter action, and the actions of the tag's sidebar row, to a menu of the details panel."""
        key = NodeKey(NodeKind.TAG, tag_id)

        def filter_by_tag() -> None:
            self.close_viewer()
            self.sidebar.select_node(key)

        menu.addSeparator()
        filter_action = menu.addAction("Show the photos with this tag", filter_by_tag)
        filter_action.setEnabled(self.sidebar.has_node(key))
        self.sidebar.context_menu_requested.emit(menu, key)


def _format_filter_title(photo_filter: PhotoFilter, search_name: str | None, tag_tree: TagTree) -> str:
    """Join the names of the saved search, view, directory and tags. "All photos" appears only by itself."""
    names = [] if search_name is None else [search_name]
    directory = photo_filter.directory
    has_other_criteria = bool(names or directory or photo_filter.tag_ids)
    if photo_filter.view is not PhotoView.ALL or not has_other_criteria:
        names.append(APPEARANCES_BY_VIEW[photo_filter.view].title)
    if directory:
        names.append(PurePath(directory).name or directory)
    names.extend(tag_tree[tag_id].name for tag_id in photo_filter.tag_ids)
    return " + ".join(names)
