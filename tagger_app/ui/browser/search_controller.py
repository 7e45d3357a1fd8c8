"""Connects the search box to the workspace, and implements saved searches and "More like this"."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QInputDialog, QMenu, QWidget

from tagger_app.catalog.database import Change
from tagger_app.catalog.search.saved_searches import SavedSearch
from tagger_app.text import normalize_key
from tagger_app.ui.browser.search_box import SearchBox
from tagger_app.ui.browser.sidebar_nodes import ALL_PHOTOS_KEY, NodeKey, NodeKind, SidebarNode, SidebarSection
from tagger_app.ui.browser.workspace import Workspace
from tagger_app.ui.live_query import LiveQuery
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import create_action
from tagger_app.ui.widgets.message_boxes import ask_confirmation

MAX_EXAMPLE_COUNT = 100  # photos in one `like:` query
MAX_DEFAULT_NAME_LENGTH = 60


class SearchController(QObject):
    """Runs the search box's queries in the browser, and keeps the box and the saved searches consistent.

    `dialog_parent` owns the controller and its dialogs.
    """

    def __init__(
        self, session: Session, search_box: SearchBox, workspace: Workspace, dialog_parent: QWidget
    ) -> None:
        super().__init__(dialog_parent)
        self._session = session
        self._library = session.library
        self._search_box = search_box
        self._workspace = workspace
        self._sidebar = workspace.sidebar
        self._dialog_parent = dialog_parent
        self._saved_queries_by_name: dict[str, str] = {}
        self._active_search_name: str | None = None  # the saved search whose query is in the box
        search_box.status_line.save_requested.connect(self._save_current_query)
        search_box.query_submitted.connect(self._run_query)
        search_box.photo_focus_requested.connect(workspace.focus_photos)
        workspace.browser.photos_listed.connect(search_box.clear_searching_status)
        self._sidebar.selection_changed.connect(self._on_sidebar_selection_changed)
        self._sidebar.context_menu_requested.connect(self._extend_sidebar_menu)
        LiveQuery(
            session,
            self,
            Change.SEARCHES | Change.TAGS,
            lambda: self._library.saved_searches.list_searches,
            self._on_saved_searches_loaded,
            min_cooldown_ms=0,
        ).refresh()

    def create_search_actions(self, menu: QMenu) -> list[QAction]:
        """Append "Find" and "Save search" to `menu`, and return them."""
        return [
            create_action(menu, "&Find", self._focus_search_box, QKeySequence.StandardKey.Find, "/"),
            create_action(menu, "&Save search…", self._save_current_query, "Ctrl+Shift+S"),
        ]

    def create_selection_actions(self, menu: QMenu) -> list[QAction]:
        """Append the searches that start from the selected photos to `menu`, and return them."""
        return [create_action(menu, "More &like this", self._search_similar_photos, "Ctrl+L")]

    def _focus_search_box(self) -> None:
        self._search_box.setFocus()
        self._search_box.selectAll()

    def _run_query(self, query: str, is_ranked: bool) -> None:
        """List the photos that match `query`, deselecting the active saved search if its query differs."""
        active_name = self._active_search_name
        if active_name is not None and query != self._saved_queries_by_name.get(active_name):
            self._deactivate_saved_search()
        if query:
            self._workspace.close_viewer()
        self._workspace.browser.set_query(query, is_ranked=is_ranked)

    def _search_similar_photos(self) -> None:
        """Search the whole library for photos like the selected ones."""
        example_ids = self._workspace.browser.grid.get_selected_ids()[:MAX_EXAMPLE_COUNT]
        if example_ids:
            self._active_search_name = None
            self._sidebar.select_node(ALL_PHOTOS_KEY)
            self._search_box.submit_query(f"like:{','.join(map(str, example_ids))}")

    def _on_saved_searches_loaded(self, searches: list[SavedSearch]) -> None:
        """List `searches` in the sidebar, and deselect the active one if it is no longer among them.

        If its query has changed, run the new query, unless the user has edited the text in the box.
        """
        self._saved_queries_by_name = dict(searches)
        nodes = [
            SidebarNode(NodeKey(NodeKind.SAVED_SEARCH, name), name, icon_name="search", tooltip=query)
            for name, query in searches
        ]
        self._sidebar.set_section_nodes(SidebarSection.SAVED_SEARCHES, nodes)
        if self._active_search_name is None:
            return
        saved_query = self._saved_queries_by_name.get(self._active_search_name)
        submitted_query = self._search_box.submitted_query
        is_text_unedited = self._search_box.text() == submitted_query
        if saved_query is None:
            self._deactivate_saved_search()
        elif is_text_unedited and submitted_query != saved_query:  # one of its tags has changed
            self._search_box.submit_query(saved_query)

    def _on_sidebar_selection_changed(self, keys: list[NodeKey]) -> None:
        """Run the saved search that was selected, or clear the box if it was deselected."""
        name = next((key.value for key in keys if key.kind is NodeKind.SAVED_SEARCH), None)
        if name != self._active_search_name:
            self._active_search_name = name
            self._search_box.submit_query("" if name is None else self._saved_queries_by_name.get(name, ""))

    def _deactivate_saved_search(self) -> None:
        """Deselect the active saved search in the sidebar, leaving the text in the box."""
        name, self._active_search_name = self._active_search_name, None
        self._sidebar.deselect_removed_node(NodeKey(NodeKind.SAVED_SEARCH, name))

    def _extend_sidebar_menu(self, menu: QMenu, key: NodeKey) -> None:
        if key.kind is NodeKind.SAVED_SEARCH:
            menu.addAction("Rename…", partial(self._rename_saved_search, key.value))
            menu.addAction("Delete…", partial(self._delete_saved_search, key.value))

    def _save_current_query(self) -> None:
        """Ask for a name, and save the text of the search box under it."""
        query = self._search_box.text()
        if not query.strip():
            self._session.message_posted.emit("Type a search first, and then save it.")
            self._focus_search_box()
            return
        default_name = query.strip()[:MAX_DEFAULT_NAME_LENGTH]
        self._prompt_for_name("Save search", default_name, partial(self._save_or_confirm_replacing, query))

    def _save_or_confirm_replacing(self, query: str, name: str) -> None:
        """Save `query` as `name`, asking first if a saved search already has that name."""
        if normalize_key(name) in map(normalize_key, self._saved_queries_by_name):
            prompt = f"There already is a saved search “{name}”. Replace it?"
            replace_search = partial(self._store_search, query, name, should_replace=True)
            ask_confirmation(self._dialog_parent, prompt, "Replace", replace_search)
        else:
            self._store_search(query, name, should_replace=False)

    def _store_search(self, query: str, name: str, *, should_replace: bool) -> None:
        self._session.submit_edit(
            partial(self._library.search.save_search, name, query, replace=should_replace),
            lambda _result: self._session.message_posted.emit(f"Saved “{name}” in the sidebar."),
        )

    def _rename_saved_search(self, name: str) -> None:
        """Ask for a new name for the saved search `name`."""

        def submit_rename(new_name: str) -> None:
            self._session.submit_edit(partial(self._library.saved_searches.rename_search, name, new_name))

        self._prompt_for_name("Rename search", name, submit_rename)

    def _delete_saved_search(self, name: str) -> None:
        """Delete the saved search `name`, after confirmation."""

        def submit_deletion() -> None:
            self._session.submit_edit(partial(self._library.saved_searches.delete_search, name))

        prompt = f"Delete the saved search “{name}”? Its photos stay."
        ask_confirmation(self._dialog_parent, prompt, "Delete", submit_deletion, is_destructive=True)

    def _prompt_for_name(self, title: str, default_name: str, on_entered: Callable[[str], object]) -> None:
        """Open a dialog that asks for a name, without blocking. `on_entered` receives the accepted name."""
        dialog = QInputDialog(self._dialog_parent)
        dialog.setWindowTitle(title)
        dialog.setLabelText("Name")
        dialog.setTextValue(default_name)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.textValueSelected.connect(on_entered)
        dialog.resize(380, dialog.sizeHint().height())
        dialog.open()
