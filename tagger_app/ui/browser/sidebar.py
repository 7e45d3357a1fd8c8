"""The sidebar: a tree of views, saved searches, directories and tags, whose selection filters the grid."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import QEvent, QItemSelectionModel, QSize, Qt, Signal
from PySide6.QtGui import QContextMenuEvent, QFont
from PySide6.QtWidgets import QHeaderView, QMenu, QTreeWidget, QTreeWidgetItem

from tagger_app.catalog.database import Change
from tagger_app.library import Library
from tagger_app.ui import theme
from tagger_app.ui.browser.sidebar_nodes import (
    ALL_PHOTOS_KEY,
    NodeKey,
    NodeKind,
    SidebarNode,
    SidebarSection,
    build_directory_nodes,
    build_tag_nodes,
    build_view_nodes,
)
from tagger_app.ui.icons import get_icon
from tagger_app.ui.live_query import DISPLAYED_CHANGES, LiveQuery
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import format_tooltip, show_context_menu

NAME_COLUMN = 0
COUNT_COLUMN = 1
EXPANDED_NODES_PREFERENCE = "opened"  # in window.ini: one `NodeKey.to_stored_string` per line
SELECT_ONLY_ROW = QItemSelectionModel.SelectionFlag.ClearAndSelect | QItemSelectionModel.SelectionFlag.Rows


class _NodeItem(QTreeWidgetItem):
    """The tree item that displays one `SidebarNode`."""

    def __init__(self, node: SidebarNode) -> None:
        super().__init__()
        self.node = SidebarNode(node.key, "")
        self.setTextAlignment(COUNT_COLUMN, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.setForeground(COUNT_COLUMN, theme.MID_GRAY)
        self.set_node(node)

    def set_node(self, node: SidebarNode) -> None:
        """Display `node`, setting only what differs from the previous one. Child items are not touched."""
        previous, self.node = self.node, node
        if (previous.text, previous.icon_name, previous.tooltip) != (node.text, node.icon_name, node.tooltip):
            self.setText(NAME_COLUMN, node.text)
            self.setToolTip(NAME_COLUMN, format_tooltip(node.tooltip or node.text))
            if node.icon_name:
                self.setIcon(NAME_COLUMN, get_icon(node.icon_name, "accent"))
        if previous.photo_count != node.photo_count:
            self.setText(COUNT_COLUMN, "" if node.photo_count is None else f"{node.photo_count:,}")
        if bool(previous.children) != bool(node.children):
            policy = QTreeWidgetItem.ChildIndicatorPolicy
            self.setChildIndicatorPolicy(
                policy.ShowIndicator if node.children else policy.DontShowIndicatorWhenChildless
            )

    def list_child_items(self) -> list[_NodeItem]:
        children = map(self.child, range(self.childCount()))
        return [child for child in children if isinstance(child, _NodeItem)]


class Sidebar(QTreeWidget):
    """A tree of `SidebarNode`s with photo counts. Ctrl+click selects several rows to combine their filters.

    Child items are created only when their parent is expanded. While the pointer is over the sidebar, counts
    are updated but no row is inserted or removed, so that a click cannot hit the wrong one.
    """

    selection_changed = Signal(object)  # the list of selected `NodeKey`s
    context_menu_requested = Signal(QMenu, object)  # receivers add their actions for this `NodeKey`

    def __init__(self, session: Session) -> None:
        super().__init__(columnCount=2)
        self._configure_view()
        self._session = session
        self._items_by_section = {section: self._add_section_item(section) for section in SidebarSection}
        self._selected_keys = [ALL_PHOTOS_KEY]
        stored_keys = str(session.preferences.value(EXPANDED_NODES_PREFERENCE, ""))
        self._expanded_key_strings = set(stored_keys.splitlines())
        self._has_deferred_rows = False  # rows are to be inserted or removed once the pointer leaves
        self.set_section_nodes(SidebarSection.VIEWS, build_view_nodes({}))
        self.select_node(ALL_PHOTOS_KEY)
        self.itemExpanded.connect(self._sync_child_items)
        self.itemSelectionChanged.connect(self._on_item_selection_changed)
        self.itemClicked.connect(self._toggle_if_section)
        self.itemExpanded.connect(partial(self._save_expansion_state, True))
        self.itemCollapsed.connect(partial(self._save_expansion_state, False))
        self._live_queries = [
            self._create_section_query(SidebarSection.DIRECTORIES, Change.PHOTOS, build_directory_nodes),
            self._create_section_query(SidebarSection.TAGS, DISPLAYED_CHANGES, build_tag_nodes),
            self._create_section_query(SidebarSection.VIEWS, DISPLAYED_CHANGES, _load_view_nodes),
        ]

    def refresh(self) -> None:
        """Reload the directories, tags and view counts in the background."""
        for live_query in self._live_queries:
            live_query.refresh()

    def set_section_nodes(self, section: SidebarSection, nodes: Sequence[SidebarNode]) -> None:
        """Replace the top-level nodes of `section`. A section without rows is hidden."""
        section_item = self._items_by_section[section]
        section_item.set_node(section_item.node._replace(children=tuple(nodes)))
        if section is SidebarSection.VIEWS:
            total_photo_count = nodes[0].photo_count or 0  # the first view is "All photos"
            widest_text = f"{max(total_photo_count, 999):,}"
            self.setColumnWidth(COUNT_COLUMN, self.fontMetrics().horizontalAdvance(widest_text) + 16)
        self._sync_sections(section_item)

    def get_section_nodes(self, section: SidebarSection) -> Sequence[SidebarNode]:
        """Return the top-level nodes of `section`."""
        return self._items_by_section[section].node.children

    def has_node(self, key: NodeKey) -> bool:
        """Return whether any section contains `key`, even inside a collapsed branch."""
        return any(_find_key_path(item.node, key) for item in self._items_by_section.values())

    def reveal_item(self, key: NodeKey) -> QTreeWidgetItem | None:
        """Expand the ancestors of `key` and return its item, or None if no section contains it."""
        for item in self._items_by_section.values():
            if key_path := _find_key_path(item.node, key):
                for child_key in key_path:
                    item.setExpanded(True)
                    self._sync_child_items(item)
                    item = next(child for child in item.list_child_items() if child.node.key == child_key)
                return item
        return None

    def select_node(self, key: NodeKey) -> None:
        """Make `key` the only selected row, if any section contains it."""
        if item := self.reveal_item(key):
            self.setCurrentItem(item, NAME_COLUMN, SELECT_ONLY_ROW)

    def deselect_removed_node(self, removed_key: NodeKey) -> None:
        """Select "All photos" if `removed_key` is selected, so that its row can be removed.

        A selected row is otherwise kept even when its node is gone, as happens when it has no photos left.
        """
        if removed_key in self._selected_keys:
            self.select_node(ALL_PHOTOS_KEY)
            self._sync_sections(*self._items_by_section.values())

    def get_selected_keys(self) -> list[NodeKey]:
        """Return the keys of the selected rows: at least one, and at most one of each kind except tags."""
        return self._selected_keys

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        """Show the actions that the receivers of `context_menu_requested` offer for the row."""
        is_from_mouse = event.reason() == QContextMenuEvent.Reason.Mouse
        item = self.itemAt(event.pos()) if is_from_mouse else self.currentItem()
        if isinstance(item, _NodeItem):
            menu = QMenu(self)
            self.context_menu_requested.emit(menu, item.node.key)
            show_context_menu(menu, event.globalPos())

    def selectionCommand(self, index: Any, event: QEvent | None = None) -> QItemSelectionModel.SelectionFlag:
        """Keep the selection after a click on a section heading or on the space below the rows."""
        if Qt.ItemFlag.ItemIsSelectable not in self.model().flags(index):
            return QItemSelectionModel.SelectionFlag.NoUpdate
        return super().selectionCommand(index, event)

    def leaveEvent(self, _event: QEvent) -> None:
        """Insert and remove the rows that were deferred while the pointer was over the sidebar."""
        if self._has_deferred_rows:
            self._has_deferred_rows = False
            self._sync_sections(*self._items_by_section.values())

    def _configure_view(self) -> None:
        self.setAccessibleName("Views, folders and tags")
        self.setHeaderHidden(True)
        self.setObjectName("sidebar")
        self.setIndentation(14)
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setIconSize(QSize(16, 16))
        self.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(NAME_COLUMN, QHeaderView.ResizeMode.Stretch)

    def _add_section_item(self, section: SidebarSection) -> _NodeItem:
        """Append and return the unselectable heading of `section`, which is hidden until it has rows."""
        item = _NodeItem(SidebarNode(NodeKey(NodeKind.SECTION, section), section.value))
        item.setFlags(Qt.ItemFlag.ItemIsEnabled)
        font = self.font()
        font.setWeight(QFont.Weight.DemiBold)
        item.setFont(NAME_COLUMN, font)
        item.setForeground(NAME_COLUMN, theme.MID_GRAY)
        self.addTopLevelItem(item)
        item.setExpanded(True)
        item.setHidden(True)
        return item

    def _create_section_query(
        self,
        section: SidebarSection,
        watched_changes: Change,
        load_nodes: Callable[[Library], list[SidebarNode]],
    ) -> LiveQuery[list[SidebarNode]]:
        """Return a live query that fills `section` from `load_nodes` after any of `watched_changes`."""
        work = partial(load_nodes, self._session.library)
        on_result = partial(self.set_section_nodes, section)
        return LiveQuery(self._session, self, watched_changes, lambda: work, on_result)

    def _save_expansion_state(self, is_expanded: bool, item: _NodeItem) -> None:
        """Record in the preferences whether `item` is expanded."""
        key_string = item.node.key.to_stored_string()
        if is_expanded:
            self._expanded_key_strings.add(key_string)
        else:
            self._expanded_key_strings.discard(key_string)
        self._session.preferences.setValue(EXPANDED_NODES_PREFERENCE, "\n".join(self._expanded_key_strings))

    def _toggle_if_section(self, item: _NodeItem) -> None:
        """Expand or collapse a clicked section heading, which has no arrow of its own."""
        if item.node.key.kind is NodeKind.SECTION:
            item.setExpanded(not item.isExpanded())

    def _sync_sections(self, *section_items: _NodeItem) -> None:
        """Make the items of these sections match their nodes, keeping the top visible row in position."""
        top_item = self.itemAt(0, 0) if self.verticalScrollBar().value() else None
        for section_item in section_items:
            # An empty section has no row that could move under the pointer.
            should_defer_rows = self.underMouse() and section_item.childCount() > 0
            self._sync_child_items(section_item, should_defer_rows)
            is_empty = section_item.childCount() == 0
            if section_item.isHidden() != is_empty:
                section_item.setHidden(is_empty)
        if top_item and top_item.treeWidget():  # it has no tree widget if it was just removed
            self.scrollToItem(top_item, QTreeWidget.ScrollHint.PositionAtTop)

    def _sync_child_items(self, parent: _NodeItem, should_defer_rows: bool = False) -> None:
        """Make the child items of `parent` match its child nodes, recursing into populated branches.

        An item whose node is gone stays, with a count of 0, while it or a descendant is selected. With
        `should_defer_rows`, existing items are updated but none is inserted or removed.
        """
        nodes_by_key = {node.key: node for node in parent.node.children}
        items_by_key = {item.node.key: item for item in parent.list_child_items()}
        if should_defer_rows and nodes_by_key.keys() != items_by_key.keys():
            self._has_deferred_rows = True
        for key, item in items_by_key.items():
            item.set_node(nodes_by_key.get(key) or item.node._replace(photo_count=0, children=()))
            if item.childCount() or item.isExpanded():
                self._sync_child_items(item, should_defer_rows)
            if not (key in nodes_by_key or should_defer_rows or item.isSelected() or item.childCount()):
                parent.removeChild(item)
        if should_defer_rows:
            return
        for index, node in enumerate(nodes_by_key.values()):
            if node.key not in items_by_key:
                item = _NodeItem(node)
                parent.insertChild(min(index, parent.childCount()), item)
                if node.children and node.key.to_stored_string() in self._expanded_key_strings:
                    item.setExpanded(True)

    def _on_item_selection_changed(self) -> None:
        """Correct the selection if necessary, and otherwise emit `selection_changed` if it has changed.

        Several tags may be selected, but of any other kind only the row that was selected last stays.
        An empty selection becomes "All photos". Qt calls this method again after either correction.
        """
        items = [item for item in self.selectedItems() if isinstance(item, _NodeItem)]
        latest_items_by_kind = {item.node.key.kind: item for item in items}
        for item in items:
            kind = item.node.key.kind
            if kind is not NodeKind.TAG and item is not latest_items_by_kind[kind]:
                item.setSelected(False)
                return
        keys = [item.node.key for item in items]
        if not keys:
            self.select_node(ALL_PHOTOS_KEY)
        elif keys != self._selected_keys:
            self._selected_keys = keys
            self.selection_changed.emit(keys)


def _load_view_nodes(library: Library) -> list[SidebarNode]:
    return build_view_nodes(library.photos.count_by_view())


def _find_key_path(parent: SidebarNode, key: NodeKey) -> list[NodeKey]:
    """Return the keys from a child of `parent` down to `key`, or an empty list if `key` is not below it."""
    for node in parent.children:
        if node.key == key:
            return [key]
        if key_path := _find_key_path(node, key):
            return [node.key, *key_path]
    return []
