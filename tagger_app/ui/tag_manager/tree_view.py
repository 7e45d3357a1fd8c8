"""The tree of all tags, which the user can filter, select from and rearrange."""

from collections.abc import Mapping

from PySide6.QtCore import QPoint, Qt, Signal
from PySide6.QtGui import QDrag, QDropEvent
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from tagger_app.tag_tree import TagTree
from tagger_app.text import normalize_key
from tagger_app.ui import theme
from tagger_app.ui.widgets.factories import format_tooltip

NAME_COLUMN, COUNT_COLUMN = 0, 1
TAG_ID_ROLE = Qt.ItemDataRole.UserRole  # in `NAME_COLUMN`
MAX_MATCH_COUNT = 200


class TagTreeView(QTreeWidget):
    """Displays a `TagTree` with each tag's photo count.

    A drop does not move any row. It emits `tag_dropped`, and the next `show_tree` displays the result.
    """

    tag_selected = Signal(int)  # a tag id
    tag_dropped = Signal(int, object)  # a tag id, and the id of its new parent or None for the top level

    def __init__(self) -> None:
        super().__init__(columnCount=2)
        self.items_by_tag_id: dict[int, QTreeWidgetItem] = {}
        self._tree = TagTree([])
        self._photo_counts_by_tag: Mapping[int, int] = {}
        self._filter_text = ""
        self.setAccessibleName("All tags")
        self.setHeaderHidden(True)
        self.setUniformRowHeights(True)
        self.setObjectName("sidebar")
        self.setIndentation(14)
        self.setDragDropMode(QTreeWidget.DragDropMode.InternalMove)
        self.setAutoExpandDelay(700)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(NAME_COLUMN, QHeaderView.ResizeMode.Stretch)
        self.setColumnWidth(COUNT_COLUMN, self.fontMetrics().horizontalAdvance("000,000") + 12)
        self.currentItemChanged.connect(self._on_current_item_changed)

    def show_tree(self, tree: TagTree) -> None:
        """Rebuild the rows from `tree`, keeping the expanded rows, the filter and the scroll position."""
        expanded_ids = {tag_id for tag_id, item in self.items_by_tag_id.items() if item.isExpanded()}
        scroll_position = self.verticalScrollBar().value()
        self._tree = tree
        self.items_by_tag_id = {}
        self.blockSignals(True)
        self.clear()
        self.addTopLevelItems(self._create_child_items(None))
        for tag_id in expanded_ids & self.items_by_tag_id.keys():
            self.items_by_tag_id[tag_id].setExpanded(True)
        self.blockSignals(False)
        self.show_counts(self._photo_counts_by_tag)
        if self._filter_text:
            self.filter_tags(self._filter_text)
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scroll_position)

    def show_counts(self, photo_counts_by_tag: Mapping[int, int]) -> None:
        """Display each tag's photo count, or "off" if the tag is muted."""
        self._photo_counts_by_tag = photo_counts_by_tag
        for tag_id, item in self.items_by_tag_id.items():
            count_text = f"{photo_counts_by_tag[tag_id]:,}" if tag_id in photo_counts_by_tag else ""
            item.setText(COUNT_COLUMN, "off" if self._tree[tag_id].is_muted else count_text)

    def select_tag(self, tag_id: int) -> None:
        """Make the tag's row current and scroll to it."""
        item = self.items_by_tag_id[tag_id]
        self.setCurrentItem(item)
        self.scrollToItem(item)

    def filter_tags(self, text: str) -> int | None:
        """Show only the tags that match `text`, with their ancestors and descendants; all if it is blank.

        A tag matches if `text` names it in full, or starts a word of its name or of a synonym. Returns the id
        of the top-ranked match, or None. Full matches rank first, then names, then synonyms.
        """
        self._filter_text = text.strip()
        match_ids = self._tree.rank_completions(text)[:MAX_MATCH_COUNT]
        ancestor_ids: set[int] = set()
        subtree_ids: set[int] = set()
        for match_id in match_ids:
            ancestor_ids.update(self._tree.get_path_ids(match_id)[:-1])
            subtree_ids.update(self._tree.get_subtree_ids(match_id))
        visible_ids = ancestor_ids | subtree_ids
        for tag_id, item in self.items_by_tag_id.items():
            item.setHidden(bool(self._filter_text) and tag_id not in visible_ids)
            item.setExpanded(tag_id in ancestor_ids)
        return match_ids[0] if match_ids else None

    def startDrag(self, actions: Qt.DropAction) -> None:
        """Drag the current row with its image below the pointer, where it does not cover the drop target."""
        if item := self.currentItem():
            drag = QDrag(self)
            drag.setMimeData(self.mimeData([item]))
            drag.setPixmap(self.viewport().grab(self.visualItemRect(item)))
            drag.setHotSpot(QPoint(-16, -16))
            drag.exec(actions)

    def dropEvent(self, event: QDropEvent) -> None:
        """Emit `tag_dropped` with the row under the pointer, or with its parent for a drop between rows."""
        parent_item = self.itemAt(event.position().toPoint())
        if parent_item and self.dropIndicatorPosition() != QTreeWidget.DropIndicatorPosition.OnItem:
            parent_item = parent_item.parent()
        dragged_id = self.currentIndex().siblingAtColumn(NAME_COLUMN).data(TAG_ID_ROLE)
        parent_id = parent_item.data(NAME_COLUMN, TAG_ID_ROLE) if parent_item else None
        self.tag_dropped.emit(dragged_id, parent_id)
        event.setDropAction(Qt.DropAction.IgnoreAction)
        self.setState(QTreeWidget.State.NoState)
        self.viewport().update()

    def _on_current_item_changed(self, item: QTreeWidgetItem | None) -> None:
        if item:
            self.tag_selected.emit(item.data(NAME_COLUMN, TAG_ID_ROLE))

    def _create_child_items(self, parent_id: int | None) -> list[QTreeWidgetItem]:
        """Create the items of a tag's children recursively, sorted by name, and add them to the index."""
        items = []
        for tag in sorted(self._tree.get_children(parent_id), key=lambda tag: normalize_key(tag.name)):
            item = QTreeWidgetItem([tag.name])
            self.items_by_tag_id[tag.id] = item
            item.setData(NAME_COLUMN, TAG_ID_ROLE, tag.id)
            item.setToolTip(NAME_COLUMN, format_tooltip(tag.name))
            item.setTextAlignment(COUNT_COLUMN, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            item.setForeground(COUNT_COLUMN, theme.MID_GRAY)
            item.addChildren(self._create_child_items(tag.id))
            items.append(item)
        return items
